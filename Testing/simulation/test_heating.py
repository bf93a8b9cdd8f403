from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.bioheat import BioheatSolver, Spot, ThermalTissue
from BiometricNavLib.simulation.heat import CLOUD, Balls, CloudShape
from BiometricNavLib.simulation.kspace import SliceEncoder, bore_weight
from BiometricNavLib.simulation.solids import Layer, Phantom, ellipsoid
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_3_6, FAST_LIVER_THERMOMETRY, SuiteSettings
from BiometricNavLib.simulation.virtual_suite import VirtualSuite
from Testing.simulation.test_kspace import BUILT, pose, signal_at

STILL = [(0, 0), (1, 0)]
HELD = [(0, 0), (1, 12), (99, 12)]
QUIET = {"sample_rate_hz": 25e6, "n_samples": 256, "snr": np.inf}
GEL = replace(EXPERIMENT_3_6, matrix=51, field_of_view_mm=51, **QUIET)
LIVER = replace(FAST_LIVER_THERMOMETRY, drift_ppm_per_min=0, drift_slope_ppm_per_min=(0, 0, 0), **QUIET)
RAD_PER_C = -2 * np.pi * 42.576 * 1.5 * 0.0117 * 0.01


def wait(suite, seconds):
    return list(suite.run(seconds))


def scan(suite):
    """One image, in a plane that follows the organ exactly."""
    suite.set_sequence("imaging")
    while True:
        plane = np.array(suite.settings.plane_to_ras)
        plane[:3, 3] += suite.patient.posture(suite.next_time_s).displacement_ras_mm
        suite.send_plane(plane)
        if (shot := suite.step()) and shot.image:
            suite.set_sequence("stopped")
            return shot.image


def a_suite(base, **changes):
    return VirtualSuite(replace(base, delay_s=0, **changes))


def test_a_riding_focus_heats_a_moving_gel_as_the_grid_solver_says():
    suite = a_suite(GEL, perfusion_per_s=0.01)
    suite.send("sonicate", power_w=8.3, seconds=30)
    wait(suite, 50)
    truth = suite.heat_truth()
    solver = BioheatSolver(ThermalTissue(0.14, 0.01), (51, 51, 61), (1, 1, 1))
    for time_s, seconds, rate in ((2, 2, 8.3 * 0.15), (30, 28, 8.3 * 0.15), (50, 20, 0)):
        solver.advance(seconds, [Spot(rate, (1.5, 1.5, 6))])
        expected_c = solver.rise_c[:, :, 30]
        assert np.abs(truth.change_c(time_s, slice_mm=0) - expected_c).max() < 0.005 * expected_c.max()
        assert np.interp(time_s, truth.time_s, truth.peak_c) == pytest.approx(expected_c.max(), rel=0.005)
    assert truth.energy_j[-1] == pytest.approx(8.3 * 30)


def test_the_dose_at_a_round_focus_is_the_integral_of_its_closed_form():
    suite = a_suite(GEL, beam_sigma_mm=1.5)
    suite.send("sonicate", power_w=10, seconds=20)
    wait(suite, 20)
    above_c = 1.5 * 1.5**2 / 0.14 * (1 - 1.5 / np.sqrt(1.5**2 + 0.28 * np.arange(0.005, 20, 0.01))) - 6
    expected = (np.where(above_c < 0, 0.25, 0.5) ** -above_c).sum() * 0.01 / 60
    assert suite.heat_truth().dose_cem43(slice_mm=0)[25, 25] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("mode", "focus_ras_mm"), [("fixed", (0, 0, 30)), ("steered", None)])
def test_a_fixed_focus_smears_along_the_path_and_a_steered_one_does_not(mode, focus_ras_mm):
    suite = a_suite(GEL, amplitude_mm=10, period_s=4, trigger="free")
    suite.send_gate(False)
    suite.send("sonicate", power_w=8, seconds=10, mode=mode, focus_ras_mm=focus_ras_mm)
    times_s, centres_mm = [], []
    for shot in suite.run(10):
        suite.send_gate(True)
        suite.send_target(shot.displacement_ras_mm + np.array([0, 0, 35]))
        times_s.append(shot.time_s)
        centres_mm.append(-5 - shot.displacement_ras_mm[2] if mode == "fixed" else 0)
    variance = 1.5**2 + 0.28 * (10 - np.array(times_s))
    along = np.exp(-((np.arange(-25, 26)[:, None] - centres_mm) ** 2) / 2 / variance)
    expected_c = along @ (0.01 * 8 * 0.15 * 1.5**2 / variance * 6 / np.sqrt(variance + 36 - 1.5**2))
    assert np.abs(suite.heat_truth().change_c(10, slice_mm=0)[25] - expected_c).max() < 0.015 * expected_c.max()


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(0.8, 20), st.floats(1, 25), st.integers(0, 1000))
def test_balls_add_up_to_their_cloud(sigma_mm, elongation, seed):
    rng = np.random.default_rng(seed)
    beam_mm = min(sigma_mm * elongation, 20)
    shape = CloudShape(SuiteSettings(focus_sigma_mm=sigma_mm, beam_sigma_mm=beam_mm, beam_direction=rng.normal(size=3)))
    cloud = np.array([(shape.volume_mm3(sigma_mm**2), sigma_mm**2, (1, 2, 3))], CLOUD)
    balls, points_mm = shape.balls(cloud), rng.normal((1, 2, 3), sigma_mm, (50, 3))
    summed = np.prod([balls.along(axis, points_mm[:, axis]) for axis in range(3)], axis=0) @ balls.peak_c
    assert summed == pytest.approx(shape.rise_c(cloud, points_mm), abs=2e-3)


@pytest.mark.parametrize(
    ("base", "changes", "tolerance"),
    [
        (GEL, {}, 0.01),
        (GEL, {"phase_sign": -1, "beam_direction": (1, 0.5, 0.7)}, 0.01),
        (LIVER, {"trace": HELD, "phantom": "plain_gel", "plane_to_ras": GEL.plane_to_ras}, 0.01),
        (LIVER, {"trace": HELD}, 0.05),  # Bright, cool tissue rings into the dark lesion, as in any real image.
    ],
)
def test_an_image_shows_the_true_temperature(base, changes, tolerance):
    heated, cold = a_suite(base, **changes), a_suite(base, **changes)
    heated.send("sonicate", power_w=8.3, seconds=60)
    wait(heated, 30), wait(cold, 30)
    image = scan(heated)
    read_c = np.angle(image.pixels * scan(cold).pixels.conj())[0] / RAD_PER_C * heated.settings.phase_sign
    true_c = heated.heat_truth().change_c(image.source_time_s - 36_000)
    assert true_c.max() > 8
    assert np.abs(read_c - true_c)[true_c > 0.2].max() < tolerance * true_c.max()


def test_a_hot_oblique_slice_in_a_changed_field_matches_a_dense_sum_over_points():
    plane, organ = pose([1.2, 0.3, -0.4], [72, 3, -17]), pose([0, 0.1, 0], [2, 3, -10])
    heat = Balls(np.array([40.0, 15]), np.array([9.0, 30]), np.array([[74.0, 0, 7], [66, 2, 0]]))

    def field_at(points):
        return 0.2 * np.sin(points[..., 0] / 30 + points[..., 2] / 45)

    def field(frame, first, second):
        return field_at(first[:, None, None] * frame[:3, 0] + second[:, None] * frame[:3, 1] + frame[:3, 3])

    encoder = SliceEncoder(BUILT["liver"], 48, 72, 3, rad_per_ppm=5)
    hot, cold = (np.array([encoder.line(plane, organ, line, field, h) for line in range(48)]) for h in (heat, None))
    along_mm = (np.arange(192) - 95.5) * 0.375
    points = np.stack(np.meshgrid(along_mm, along_mm, (np.arange(5) - 2) * 0.6, [1]), -1)[:, :, :, 0] @ plane[:3].T
    apart_mm = ((points - organ[:3, 3]) @ organ[:3, :3])[..., None, :] - heat.centre_mm
    rise_c = np.exp(-(apart_mm**2).sum(axis=-1) / 2 / heat.variance_mm2) @ heat.peak_c
    water = Phantom(
        [replace(layer, signal=layer.signal * (not layer.fat)) for layer in BUILT["liver"].layers], (0, 0, 0)
    )
    weight = bore_weight(points) * np.exp(5j * field_at(points[:, :, 2:3]))
    waves = np.exp(-2j * np.pi * np.outer(np.arange(48) - 24, along_mm) / 72) / 4
    for kspace, signal in (
        (cold, signal_at(BUILT["liver"], points, organ)),
        (hot - cold, signal_at(water, points, organ) * (np.exp(-0.05j * rise_c) - 1)),
    ):
        dense = waves @ (signal * weight).mean(axis=2) @ waves.T / 48
        seen, truth = (np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(k)))[5:-5, 5:-5] for k in (kspace, dense))
        assert np.linalg.norm(seen - truth) < 0.025 * np.linalg.norm(truth)


@pytest.mark.parametrize("fat", [True, False])
def test_fat_shows_no_shift(fat):
    phantom = Phantom([Layer(1, [ellipsoid((0, 0, 0), (30, 30, 30))], fat=fat)], (0, 0, 0))
    encoder, heat = SliceEncoder(phantom, 32, 80, 3, 5), Balls(np.array([20.0]), np.array([25.0]), np.zeros((1, 3)))
    hot, cold = (encoder.line(np.eye(4), np.eye(4), 16, None, each) for each in (heat, None))
    assert np.array_equal(hot, cold) == fat


def test_the_field_drifts_and_breathing_changes_it_most_near_the_lung():
    changes = {"trace": [(0, 15), (1, 15)], "drift_ppm_per_min": 0.1, "drift_slope_ppm_per_min": (0, 0, 0.2)}
    changed, plain = a_suite(LIVER, **changes), a_suite(LIVER, trace=changes["trace"], breathing_ppm_per_mm=0)
    wait(changed, 30), wait(plain, 30)
    image = scan(changed)
    read_ppm = np.angle(image.pixels * scan(plain).pixels.conj())[0] / (-100 * RAD_PER_C)
    for row, column in ((31, 12), (31, 31), (22, 45)):
        ras_mm = (image.ijk_to_ras @ [column, row, 0, 1])[:3]
        breath_ppm = 0.15 * (1 + np.sum((ras_mm - [52, 14, 60]) ** 2) / 50**2) ** -1.5
        assert read_ppm[row, column] == pytest.approx(breath_ppm + 30.15 / 60 * (0.1 + 0.002 * ras_mm[2]), abs=0.002)


def outputs(suite):
    return [(round(time_s, 6), power_w, active) for time_s, power_w, active in suite.therapy.changes]


def test_the_device_fires_only_while_the_gate_is_open_and_fresh_and_for_its_shut_off_delay():
    suite = a_suite(GEL)
    suite.send_gate(False)
    suite.send("sonicate", power_w=5, seconds=2, mode="fixed")
    for seconds, is_open, age_s in ((0.2, True, 0), (0.05, False, 0), (0.25, True, 0.03), (0.5, True, 0.2)):
        wait(suite, seconds)
        suite.send_gate(is_open, age_s)
    wait(suite, 2)
    switches = [(0, 0, True), (0.2, 5, True), (0.27, 0, True), (0.5, 5, True), (0.59, 0, True), (2, 0, False)]
    assert outputs(suite) == switches
    assert suite.heat_truth().energy_j[-1] == pytest.approx(5 * 0.16)


def test_a_steered_focus_waits_for_a_target():
    suite = a_suite(GEL)
    suite.send_gate(True)
    suite.send("sonicate", power_w=5, seconds=2, mode="steered")
    wait(suite, 0.05)
    suite.send_target((0, 0, 35))
    wait(suite, 0.05)
    assert outputs(suite) == [(0, 0, True), (0.05, 5, True)]


def test_pauses_leave_clean_echoes_and_stopping_ends_the_sonication():
    quiet, loud = (a_suite(GEL, trigger="free", pause_s=0.025, hifu_level=level) for level in (0, 5))
    for suite in (quiet, loud):
        suite.send("sonicate", power_w=5, seconds=9)
    added = [
        (b.echo.samples - a.echo.samples).std() for a, b in zip(wait(quiet, 0.095), wait(loud, 0.095), strict=True)
    ]
    assert added == pytest.approx([5000] * 8 + [0] * 2, rel=0.05)
    wait(loud, 0.025)
    loud.send("stop_sonication")
    wait(loud, 1)
    assert outputs(loud) == [(0, 5, True), (0.075, 0, True), (0.1, 5, True), (0.12, 0, False)]


@pytest.mark.parametrize("crosses", [True, False])
def test_heat_changes_the_speckle_only_where_the_beam_crosses_it(crosses):
    probe = {"probe_ras_mm": (34, 0, 0), "probe_direction": "R"} if crosses else {}
    hot, cold = (a_suite(LIVER, trace=STILL, n_samples=1024, trigger="free", free_rate_hz=1, **probe) for _ in range(2))
    hot.send("sonicate", power_w=20, seconds=20)
    after, before = (wait(suite, 20)[-1].echo.samples for suite in (hot, cold))
    assert np.corrcoef(after[:150], before[:150])[0, 1] > 0.99
    assert (np.corrcoef(after[600:], before[600:])[0, 1] < 0.5) == crosses


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"mode": "fixed"}, "gate"), ({"mode": "steered"}, "gate"), ({"mode": "x"}, "mode"), ({"watts": 1}, "watts")],
)
def test_bad_sonications_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        a_suite(GEL).send("sonicate", power_w=1, seconds=1, **arguments)
