import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from BiometricNavLib.errors import InputError
from BiometricNavLib.mri.navigator import Navigator
from BiometricNavLib.simulation import virtual_suite
from BiometricNavLib.simulation.suite_settings import CLOCK_START_S, CORONAL, SuiteSettings
from BiometricNavLib.simulation.virtual_suite import VirtualSuite

TR_S = 0.0089
STILL = [(0, 0), (1, 0)]
OBLIQUE = np.array(CORONAL, float)
OBLIQUE[:3, :3] = Rotation.from_euler("xyz", [15, 15, 15], degrees=True).as_matrix() @ OBLIQUE[:3, :3]


def a_suite(**settings):
    quick = {"phantom": "gel", "sample_rate_hz": 25e6, "n_samples": 256, "matrix": 32, "sequence": "imaging"}
    return VirtualSuite(SuiteSettings(**quick | settings))


def moved(plane, displacement_mm):
    plane = np.array(plane, float)
    plane[:3, 3] += displacement_mm
    return plane


def follow(suite, duration_s):
    """Answer every shot with the ideal plane."""
    shots = []
    for shot in suite.run(duration_s):
        suite.send_plane(moved(suite.settings.plane_to_ras, shot.displacement_ras_mm))
        shots.append(shot)
    return shots


def last_image(shots):
    return [shot.image for shot in shots if shot.image][-1]


@pytest.mark.parametrize(("phantom", "window_mm"), [("gel", 11), ("liver", 12)])
def test_the_target_lands_on_its_ras_point_in_an_oblique_off_centre_plane(phantom, window_mm):
    target_mm = np.add({"gel": (22, 0, 35), "liver": (70, 0, 0)}[phantom], (0, 12, -16))
    plane = moved(OBLIQUE, target_mm + OBLIQUE[:3, :2] @ [23.4, -17.9])
    geometry = {"plane_to_ras": plane, "matrix": 96, "field_of_view_mm": 120, "slice_mm": 2}
    suite = a_suite(phantom=phantom, trace=[(0, 20), (1, 20)], direction=(0, 3, -4), **geometry)
    image = last_image(suite.run(96 * TR_S))
    rows, columns = np.indices((96, 96))
    points_mm = np.stack([columns, rows, 0 * rows, 1 + 0 * rows], -1) @ image.ijk_to_ras[:3].T
    dark = (image.pixels[0] < 0.6) & (np.linalg.norm(points_mm - target_mm, axis=-1) < window_mm + 1)
    assert dark.sum() > 100
    assert points_mm[dark].mean(axis=0) == pytest.approx(target_mm, abs=0.25)
    assert image.source_time_s == pytest.approx(CLOCK_START_S + 48 * TR_S)


@pytest.mark.parametrize("plane", [CORONAL, moved(np.eye(4), (0, 0, 35)), OBLIQUE], ids=["in", "through", "oblique"])
def test_following_the_organ_removes_its_artifacts(plane):
    settings = {"plane_to_ras": plane, "matrix": 64, "field_of_view_mm": 220, "snr": math.inf, "delay_s": 0}
    still = last_image(a_suite(trace=STILL, **settings).run(0.6)).pixels
    settings["trace"] = [(0, 0), (1, 20)]
    blurred = last_image(a_suite(**settings).run(0.6)).pixels
    corrected = last_image(follow(a_suite(**settings), 0.6)).pixels
    assert np.linalg.norm(corrected - still) < np.linalg.norm(blurred - still) / 5


@pytest.mark.parametrize("phantom", ["liver", "gel"])
def test_the_navigator_reads_the_truth_with_and_without_an_applied_shift(phantom):
    motion = {"repetition_time_s": 0.025, "period_s": 4, "amplitude_mm": 20, "delay_s": 0.2}
    suite = a_suite(phantom=phantom, sequence="navigator", matrix=128, **motion)
    frozen = [shot.readout.samples for shot in suite.run(5)]
    steered = [shot.readout.samples for shot in follow(suite, 4)]
    truth = suite.truth()
    assert np.ptp(truth.plane_centre_ras_mm[:, 2]) > 10
    navigator = Navigator.fit(frozen, field_of_view_mm=320)
    error_mm = navigator.positions(frozen + steered, truth.plane_centre_ras_mm[:, 2]) - truth.displacement_ras_mm[:, 2]
    assert error_mm.std() < 0.15


def test_noise_is_as_large_as_the_settings_say():
    image = last_image(a_suite(trace=STILL, matrix=64, snr=20, complex_images=True).run(0.6)).pixels[0]
    assert image[:16].real.std() == pytest.approx(1 / 20, rel=0.1)
    shots = a_suite(trace=STILL, sequence="navigator", snr=math.inf, navigator_noise_mm=0.3).run(3)
    samples = np.array([shot.readout.samples[0] for shot in shots])
    turns = np.angle(samples[:, 17] / samples[:, 15]) / (4 * np.pi)  # The field's phase is common to both.
    assert 320 * turns.std() == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize(
    ("delay_s", "answer_s", "late"), [(0.027, 0, 3), (0.027, 0.004, 3), (0.027, 0.005, 4), (0, 0, 1)]
)
def test_a_plane_is_used_about_one_delay_after_its_echo(delay_s, answer_s, late):
    suite = a_suite(delay_s=delay_s)
    applied_mm = []
    for shot in suite.run(0.3):
        suite.time_s += answer_s
        suite.send_plane(moved(CORONAL, (0, 0, shot.echo.trigger + 1)))
        applied_mm.append(shot.readout.plane_to_ras[2, 3])
    assert applied_mm == [max(count + 1 - late, 0) for count in range(len(applied_mm))]
    assert suite.truth().plane_centre_ras_mm[:, 2].tolist() == applied_mm


def test_a_bridge_changes_plane_between_images_and_falls_behind_a_fast_sender():
    suite = a_suite(follows="image")
    for number in range(1, 50):
        suite.send_plane(moved(CORONAL, (0, 0, number)))
    list(suite.run(127.5 * TR_S))
    # Images start every 0.285 s, and a message is read every 0.1 s.
    assert suite.truth().plane_centre_ras_mm[:, 2].tolist() == np.repeat([0, 3, 6, 9], 32).tolist()


def test_a_recording_scanner_ignores_planes_and_may_hide_its_own():
    suite = a_suite(follows="record", reports_plane=False, stamps=False, counts=False)
    shots = follow(suite, 1)
    assert not suite.truth().plane_centre_ras_mm.any()
    echo, readout = shots[-1].echo, shots[-1].readout
    assert echo.trigger is readout.trigger is readout.plane_to_ras is None
    assert np.isnan([echo.source_time_s, readout.source_time_s, last_image(shots).source_time_s]).all()


def test_a_scan_starts_from_line_zero_in_the_plane_sent_before_it():
    suite = a_suite(sequence="stopped", follows="image")
    assert not list(suite.run(1))
    suite.set_sequence("navigator")
    assert {shot.readout.line for shot in suite.run(0.2)} == {None}
    suite.send_plane(OBLIQUE)
    suite.set_sequence("imaging")
    readouts = [shot.readout for shot in suite.run(0.3) if shot.readout.line is not None]
    assert [readout.line for readout in readouts[:3]] == [0, 1, 2]
    assert np.array_equal(readouts[0].plane_to_ras, OBLIQUE)


def test_a_missed_trigger_does_not_advance_the_digitizer_whose_clock_is_its_own():
    suite = a_suite(missed_trigger_rate=0.2, clock_offset_s=-7, clock_drift_ppm=500)
    shots = list(suite.run(3))
    heard = [shot for shot in shots if shot.echo]
    assert len(heard) / len(shots) == pytest.approx(0.8, abs=0.06)
    assert [shot.echo.trigger for shot in heard] == list(range(len(heard)))
    assert [shot.readout.trigger for shot in shots] == list(range(len(shots)))
    assert suite.truth().echo_trigger.tolist() == [shot.echo.trigger if shot.echo else -1 for shot in shots]
    gaps_s = [shot.echo.source_time_s - shot.readout.source_time_s for shot in heard]
    assert gaps_s == pytest.approx([-7 + 5e-4 * shot.time_s for shot in heard], abs=1e-9)


@pytest.mark.parametrize(("sequence", "n_readouts"), [("stopped", 0), ("navigator", 23)])
def test_free_pulses_keep_their_own_rate_and_carry_no_count(sequence, n_readouts):
    suite = a_suite(sequence=sequence, trigger="free", free_rate_hz=1000)
    shots = list(suite.run(0.1995))
    assert [shot.echo.trigger for shot in shots if shot.echo] == [None] * 200
    assert sum(shot.readout is not None for shot in shots) == n_readouts
    suite.set_trigger("scanner")
    assert all(shot.echo and shot.readout for shot in suite.run(0.1))


def test_the_same_seed_gives_the_same_run():
    first, again, other = (list(a_suite(seed=seed).run(0.05))[-1] for seed in (1, 1, 2))
    for part in ("echo", "readout"):
        assert np.array_equal(getattr(first, part).samples, getattr(again, part).samples)
        assert not np.array_equal(getattr(first, part).samples, getattr(other, part).samples)


def test_the_truth_keeps_only_the_newest_excitations(monkeypatch):
    monkeypatch.setattr(virtual_suite, "HISTORY", 10)
    suite = a_suite()
    list(suite.run(24.5 * TR_S))
    assert suite.truth().trigger.tolist() == list(range(15, 25))
    assert suite.truth(23).time_s == pytest.approx([23 * TR_S, 24 * TR_S])
    assert suite.truth(99).sequence.size == 0


def test_settings_survive_json():
    settings = SuiteSettings(plane_to_ras=OBLIQUE, direction=np.ones(3), trace=np.eye(2), matrix=np.int64(64))
    assert SuiteSettings.from_dict(json.loads(json.dumps(settings.to_dict()))) == settings != replace(settings, seed=1)


@pytest.mark.parametrize(
    "values",
    [
        {"phantom": "heart"},
        {"free_rate_hz": 1001},
        {"matrix": 64.5},
        {"snr": None},
        {"stamps": "no"},
        {"direction": "down"},
        {"plane_to_ras": np.eye(4) * 2},
        {"trace": [1, 2]},
        {"breathing": "recorded"},
        {"scanner_is_client": True, "scanner_port": 0},
        {"version": 2},
        {"colour": 1},
    ],
    ids=lambda values: next(iter(values)),
)
def test_bad_settings_are_refused_by_name(values):
    with pytest.raises(InputError, match=list(values)[-1].replace("breathing", "needs a trace")):
        SuiteSettings.from_dict(values)
