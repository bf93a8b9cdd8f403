import numpy as np
import pytest

import BiometricNavLib as bn
from BiometricNavLib.thermometry.dose import dose_cem43
from BiometricNavLib.thermometry.frame import COLD_FOCUS, HIDDEN_HEAT
from Testing.thermometry.analytic import INTERVAL_S, RAD_PER_C, SCAN, images_of, measure, rms, sonication

TIMES_S = np.arange(40) * INTERVAL_S
RADII = np.hypot(*(np.indices((64, 64)) - 32))


def held_block(size, side):
    truth, edge = np.zeros((28, size, size)), (size - side) // 2
    truth[7:, edge : edge + side, edge : edge + side] = 10
    return truth


@pytest.mark.parametrize("snr", [15, 1e6])
def test_broad_heat_in_a_phantom_is_not_read_as_curved_drift(snr):
    truth = sonication(TIMES_S, at=(32, 32), widths_mm=(7, 7))
    heat = measure(images_of(truth, snr, magnitude=RADII < 29))
    assert heat.peak_c[20:] == pytest.approx(truth.max(axis=(1, 2))[20:], abs=1)


def test_curved_drift_is_corrected_again_once_broad_heat_has_gone():
    times_s = np.arange(110) * INTERVAL_S
    truth = sonication(times_s, at=(32, 32), widths_mm=(7, 7), loss=0.04)
    drift_c = 0.005 * times_s[:, None, None] * (RADII / 32) ** 2
    heat = measure(images_of(truth, 30, field_rad=RAD_PER_C * drift_c))
    assert np.abs(heat.change_c[-1]).max() < 0.5


@pytest.mark.parametrize(("size", "side", "snr"), [(32, 20, 1e6), (32, 20, 15), (64, 40, 15)])
def test_a_step_over_much_of_the_image_is_measured(size, side, snr):
    truth = held_block(size, side)
    heat = measure(images_of(truth, snr))
    assert heat.valid.all()
    assert heat.change_c[7:, truth[-1] > 0].mean(axis=1) == pytest.approx(10, abs=1.3)


def test_a_held_step_gives_the_dose_worked_by_hand():
    # A minute at 47 C is 16 CEM43; the ramp from the last baseline adds 0.1.
    assert measure(images_of(held_block(32, 20), 1e6)).dose_cem43[16, 16] == pytest.approx(16.4, rel=0.05)


def test_a_wide_step_with_the_wrong_sign_reads_cold():
    heat = measure(images_of(-held_block(32, 20), 30))
    assert COLD_FOCUS in [alarm.kind for alarm in heat.alarms]
    assert heat.peak_c.max() < 3


@pytest.mark.parametrize("side", [12, 24])
def test_a_plateaus_peak_does_not_overshoot(side):
    heat = measure(images_of(held_block(40, side)))
    assert rms(heat.peak_c[7:] - 10) < 1
    assert np.mean(np.abs(heat.peak_c[7:] - 10) < 2 * heat.peak_uncertainty_c[7:]) > 0.9


@pytest.mark.parametrize("drift_c_per_s", [0, 0.05, -0.05])
def test_heat_that_reaches_the_rim_is_told_from_drift_by_the_drifts_trend(drift_c_per_s):
    truth = sonication(TIMES_S, size=32, at=(16, 16), widths_mm=(8, 8))
    heat = measure(images_of(truth, 30, field_rad=RAD_PER_C * drift_c_per_s * TIMES_S[:, None, None]))
    errors_c = heat.peak_c - truth.max(axis=(1, 2))
    assert truth[-1, 0, 16] > 3
    assert rms(errors_c) < 0.7
    assert np.all(np.abs(errors_c) <= np.maximum(2.5 * heat.peak_uncertainty_c, 1.1))


def test_the_uncertainty_covers_a_narrow_spot_that_is_not_yet_found():
    truth = sonication(TIMES_S[:14], size=32, at=(16, 16), widths_mm=(0.66, 0.66), diffusivity=0.02, peak_c=6)
    heat = measure(images_of(truth))
    unfound = np.equal(heat.states, "no heating found")
    assert truth[unfound].max() > 3
    assert np.all(truth.max(axis=(1, 2))[unfound] - heat.peak_c[unfound] < 2 * heat.peak_uncertainty_c[unfound])


def test_a_change_of_the_whole_image_is_noted_as_drift():
    assert "+10 C" in measure(images_of(held_block(16, 16), 100), fat_suppressed=True).notes[0]


@pytest.mark.parametrize(("width_mm", "baselines"), [(20, 7), (60, 7), (60, 1)])
def test_heat_that_fills_the_image_is_covered_and_raises_an_alarm(width_mm, baselines):
    truth = sonication(TIMES_S[:24], size=24, at=(12, 12), widths_mm=(width_mm, width_mm))
    heat = measure(images_of(truth), baselines=baselines)
    hot = truth[:, 12, 12] > 5
    assert np.all((heat.peak_c + 2.2 * heat.peak_uncertainty_c > truth[:, 12, 12])[hot])
    assert np.mean((heat.change_c + 2 * heat.uncertainty_c > truth)[hot]) > 0.9
    dose = dose_cem43(37 + truth[:-1], 37 + truth[1:], INTERVAL_S).sum(axis=0)[12, 12]
    assert heat.dose_lower_cem43[12, 12] < dose < heat.dose_upper_cem43[12, 12]
    assert [alarm.kind for alarm in heat.alarms] == [HIDDEN_HEAT]


@pytest.mark.parametrize("drift_c", [0.1 * TIMES_S, -0.3 * TIMES_S, 30 * (TIMES_S > 40), 30 * (np.arange(40) == 12)])
def test_steady_drift_and_steps_of_the_scanners_frequency_are_not_suspected(drift_c):
    heat = measure(images_of(np.zeros((20, 24, 24)), field_rad=RAD_PER_C * drift_c[:20, None, None]))
    assert not heat.alarms
    assert heat.dose_upper_cem43.max() < 0.05


def slow_warming(**options):
    """Ten minutes of drift at 1 C a minute, and from the second on as much warming, except in the first six rows."""
    minutes = np.arange(60)[:, None, None] / 6
    truth = np.maximum(minutes - 1.2, 0) * (np.indices((24, 24))[0] >= 6)
    signal = 1 if options else truth[-1] > 0
    images = images_of(truth, 30, magnitude=signal, field_rad=RAD_PER_C * minutes)
    return truth[:, 15, 12], measure(images, frame_interval_s=10, **options)


def test_slow_warming_of_the_whole_image_is_covered_and_raises_an_alarm():
    true_c, heat = slow_warming()
    assert np.all(true_c <= heat.change_c[:, 15, 12] + 2 * heat.uncertainty_c[:, 15, 12])
    assert heat.dose_upper_cem43[15, 12] > dose_cem43(37 + true_c[:-1], 37 + true_c[1:], 10).sum()
    assert [alarm.kind for alarm in heat.alarms] == [HIDDEN_HEAT]


def test_fat_tells_slow_warming_from_drift():
    true_c, heat = slow_warming(fat_mask=np.indices((24, 24))[0] < 6)
    assert heat.change_c[:, 15, 12] == pytest.approx(true_c, abs=0.8)
    assert HIDDEN_HEAT not in [alarm.kind for alarm in heat.alarms]


def test_steady_drift_through_baselines_at_several_positions_is_not_suspected():
    times_s = np.arange(40) * 5.0
    images = images_of(np.zeros((40, 24, 24)), field_rad=RAD_PER_C * times_s[:, None, None] / 20)
    assert not measure(images, baselines=12, frame_interval_s=5, positions_mm=3 * np.sin(1.46 * times_s)).alarms


def test_a_second_narrow_spot_that_is_not_yet_found_is_within_its_pixels_uncertainty():
    truth = sonication(TIMES_S[:20], size=32, at=(22, 22))
    truth[10:, 8, 8] = 3
    heat = measure(images_of(truth))
    assert np.all(3 - heat.change_c[10:, 8, 8] < 3 * heat.uncertainty_c[10:, 8, 8])


def test_heat_hidden_in_new_baselines_is_still_covered():
    truth = np.minimum(np.maximum(np.arange(24) - 6, 0), 10)[:, None, None] * np.ones((16, 16))
    thermometer = bn.Thermometer(bn.ThermometrySettings(**SCAN))
    for index, image in enumerate(images_of(truth, 30)):
        if index == 18:
            thermometer.rebaseline()
        frame = (thermometer.add_baseline if index % 18 < 4 else thermometer.update)(image, TIMES_S[index])
    assert frame.hidden_c == pytest.approx(10, abs=1.5)


@pytest.mark.parametrize("side", [1, 2, 3])
def test_the_uncertainty_covers_heat_a_few_pixels_wide(side):
    truth = held_block(16, side)[:19]
    runs = [measure(images_of(truth, seed=seed)) for seed in range(3)]
    assert np.mean([(np.abs(heat.change_c - truth) < 2 * heat.uncertainty_c)[truth > 0] for heat in runs]) > (
        0.8 if side == 1 else 0.85
    )
