"""Following the anatomy, against movements made by SciPy's splines."""

import numpy as np
import pytest
from scipy import ndimage

from BiometricNavLib.vessels.flow import find_flows, pyramid
from BiometricNavLib.vessels.run import prepare_run
from BiometricNavLib.vessels.steadying import steadied
from Testing.vessels.runs import make_run

SHAPE = (100, 130)
COURSE = np.sin(np.linspace(0, 3, 12)) ** 2
Y, X = np.indices(SHAPE)
MOVES = {"shift": (3 + 0 * Y, -2 + 0 * X), "turn": ((X - 65) / 30, (50 - Y) / 30), "bend": (2 * np.sin(X / 40), 0 * X)}


def moved(down, across, noise=1.0):
    rng = np.random.default_rng(1)
    anatomy = 300 * ndimage.gaussian_filter(rng.normal(size=SHAPE), 2.5)
    frames = [ndimage.map_coordinates(anatomy, [Y - s * down, X - s * across], mode="nearest") for s in COURSE]
    return prepare_run(frames + rng.normal(0, noise, (len(COURSE), *SHAPE)), 4, None, 1, linear=False)


def test_a_shift_is_measured_to_a_tenth_of_a_pixel():
    flows = find_flows(pyramid(moved(*MOVES["shift"]).frames, [48, 96]))
    shifts_px = np.median(flows - flows[0], axis=(1, 2)) * SHAPE[::-1]
    np.testing.assert_allclose(shifts_px, np.outer(COURSE, [-2, 3]), atol=0.1)


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_nine_tenths_of_the_movement_are_taken_out_and_its_time_course_is_known(move):
    run = moved(*move)
    steady = steadied(run)
    before, after = (frames[:, 8:-8, 8:-8].std(axis=0).mean() for frames in (run.frames, steady.frames))
    assert after < np.hypot(1, 0.1 * before)
    assert abs(np.corrcoef(steady.movement[0], COURSE)[0, 1]) > 0.999


@pytest.mark.parametrize("noise", [0, 6])
def test_contrast_alone_is_no_movement(noise):
    run = prepare_run(make_run(noise=noise).frames, 4, None, 1, linear=False)
    assert steadied(run) is run
