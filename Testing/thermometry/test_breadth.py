import numpy as np
import pytest

from BiometricNavLib.thermometry.frame import COLD_FOCUS
from Testing.thermometry.analytic import INTERVAL_S, RAD_PER_C, images_of, measure, sonication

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


def test_the_uncertainty_of_a_plateaus_peak_allows_for_its_many_summits():
    heat = measure(images_of(held_block(64, 12)))
    assert np.mean(np.abs(heat.peak_c[7:] - 10) < 2 * heat.peak_uncertainty_c[7:]) > 0.7
