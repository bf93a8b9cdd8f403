import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import BiometricNavLib as bn
from BiometricNavLib.benchmarks.cine_real import real_readouts
from BiometricNavLib.mri.poses import compose, in_plane, inverse
from BiometricNavLib.mri.rigid import RigidMatcher
from BiometricNavLib.mri.scan import KspaceScan
from BiometricNavLib.pseudoposition.correction import corrected_frames
from Testing.pseudoposition.scans import FIELD_MM, MATRIX, as_matrix, image_at, readouts_at

LINES = np.arange(MATRIX)
POSES = st.tuples(st.floats(-8, 8), st.floats(-8, 8), st.floats(-0.2, 0.2)).map(np.array)


def corrected(readouts, poses, field_mm=FIELD_MM):
    scan = KspaceScan.of(readouts, np.arange(len(readouts)), field_of_view_mm=field_mm)
    return corrected_frames(scan, poses, scan.frames())


@given(POSES, POSES)
def test_poses_compose_as_their_matrices_do(one, other):
    expected = in_plane(as_matrix(one) @ np.linalg.inv(as_matrix(other)))
    np.testing.assert_allclose(compose(one, inverse(other)), expected, atol=1e-12)


@given(POSES, POSES, st.booleans())
def test_lines_scanned_on_the_move_give_the_object_at_rest(start, end, turning):
    poses = np.linspace(start, end, MATRIX) * [1, 1, turning]
    image = corrected(readouts_at(poses, LINES), poses).corrected[0]
    assert np.abs(image - image_at((0, 0, 0))).max() < 0.05


@given(POSES)
def test_registration_finds_a_pose_despite_shading(pose):
    shaded = image_at(pose) * np.linspace(0.8, 1.2, MATRIX)
    found, _ = RigidMatcher(image_at((0, 0, 0)), np.ones(shaded.shape), (5, 5))(shaded, np.zeros(3))
    np.testing.assert_allclose(found * [1, 1, 57], pose * [1, 1, 57], atol=0.3)


def test_many_coils_are_compressed_without_losing_signal():
    gains = np.exp(1j * np.arange(20))[:, None] / np.sqrt(20)
    frames = corrected(readouts_at(np.zeros((MATRIX, 3)), LINES)[:, None] * gains, np.zeros((MATRIX, 3)))
    np.testing.assert_allclose(np.abs(frames.corrected[0]), image_at((0, 0, 0)), atol=0.002)


def test_frames_follow_the_scanners_images_whatever_their_order():
    def starts(lines):
        return [run[0] for run in KspaceScan.of(np.ones((len(lines), 32)), lines, field_of_view_mm=1).frames()]

    assert starts(np.arange(10, 110) % 32) == [22, 54]
    assert starts(31 - np.arange(70) % 32) == [0, 32]
    assert starts(np.tile(np.r_[0:32:2, 1:32:2], 2)) == [0, 32]


@pytest.mark.parametrize(
    ("lines", "message"),
    [(LINES + 1, "count from 0"), (LINES - 16, "count from 0"), (2 * LINES, "undersampled"), (LINES / 2, "whole")],
)
def test_line_numbers_that_would_misplace_kspace_are_refused(lines, message):
    with pytest.raises(bn.InputError, match=message):
        KspaceScan.of(np.ones((MATRIX, MATRIX)), lines, field_of_view_mm=FIELD_MM)


def test_oversampling_is_not_assumed_where_the_object_fills_the_readout():
    with pytest.raises(bn.InputError, match="give oversampling"):
        KspaceScan.of(np.random.default_rng(0).normal(size=(32, 64)), LINES, field_of_view_mm=FIELD_MM)


def test_a_real_object_that_turned_and_folded_over_is_restored(real_data):
    poses = np.linspace([-6, -9, -0.1], [5, 12, 0.08], 160)
    frames = corrected(real_readouts(real_data, poses, np.arange(160)), poses, 200)
    kspace = np.load(real_data / "kspace" / "gre_kspace.npy")
    still = np.linalg.norm(np.fft.fftshift(np.fft.ifft2(kspace), axes=(1, 2)), axis=0)[:, 80:240] * np.sqrt(160 * 320)
    after, before = (np.linalg.norm(np.abs(images[0]) - still) for images in (frames.corrected, frames.uncorrected))
    assert after < before / 5
