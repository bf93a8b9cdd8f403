import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from BiometricNavLib.thermometry.dose import DoseMeter, dose_cem43
from Testing.thermometry.analytic import INTERVAL_S, images_of, measure, sonication


def summed_cem43(temperature_c, step_s):
    return np.sum(np.where(temperature_c >= 43, 0.5, 0.25) ** (43 - temperature_c), axis=0) * step_s / 60


@pytest.mark.parametrize(("temperature_c", "minutes"), [(43, 1), (44, 2), (42, 0.25), (56, 8192)])
def test_a_minute_at_one_temperature(temperature_c, minutes):
    assert dose_cem43(np.float32(temperature_c), np.float32(temperature_c), 60) == pytest.approx(minutes, rel=2e-3)


@settings(derandomize=True, max_examples=50)
@given(st.floats(20, 100), st.floats(20, 100))
def test_a_ramp_matches_a_fine_sum(start_c, end_c):
    ramp_c = start_c + (end_c - start_c) * (np.arange(3000) + 0.5) / 3000
    assert dose_cem43(start_c, end_c, 3.0) == pytest.approx(summed_cem43(ramp_c, 1e-3), rel=2e-3)


def test_dose_follows_uneven_times_and_body_temperature():
    times_s = np.cumsum(np.random.default_rng(0).uniform(2.5, 3.5, 40))
    truth = sonication(times_s, size=48, on_s=(25, 80))
    fine_s = np.arange(0, times_s[-1], 0.01)
    heat = measure(images_of(truth, snr=1e4), frame_interval_s=None, times_s=times_s, body_c=30)
    expected = summed_cem43(30 + np.interp(fine_s, times_s, truth[:, 30, 35]), 0.01)
    assert heat.dose_cem43[30, 35] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("lost", [slice(0), slice(23, 31), slice(22, None)], ids=["none", "summit", "the rest"])
def test_the_bounds_hold_the_true_dose_whichever_frames_are_lost(lost):
    truth = sonication(np.arange(40) * INTERVAL_S, peak_c=15)
    valid = np.ones(40, bool)
    valid[lost] = False
    heat = measure(images_of(truth), valid=valid)
    dose = summed_cem43(37 + truth, INTERVAL_S)
    hot = dose > 1
    assert np.mean((heat.dose_lower_cem43 <= dose)[hot] & (dose <= heat.dose_upper_cem43)[hot]) > 0.95
    assert np.all((heat.dose_lower_cem43 <= heat.dose_cem43) & (heat.dose_cem43 <= heat.dose_upper_cem43))
    if valid.all():
        assert np.all((heat.dose_upper_cem43 < 5 * heat.dose_lower_cem43)[hot])


def doses_after_a_gap(gap_s, unpowered_since_s):
    meter = DoseMeter((1,), 37, 0)
    meter.unpowered_since_s = unpowered_since_s
    for time_s in (1, 2, 3):
        meter.add(np.array([2.0 * time_s]), np.array([0.01]), time_s, 1)
    during = meter.read(3 + gap_s)[2, 0]
    meter.add(np.zeros(1), np.array([0.01]), 3 + gap_s, 1)
    return during, *meter.read(3 + gap_s)[:, 0]


def test_the_upper_bound_supposes_heating_in_a_gap_only_until_the_power_is_off():
    assert doses_after_a_gap(60, np.inf)[3] > 1e9
    during, _, _, upper = doses_after_a_gap(60, 4)
    assert 1 < during < upper < 4.2  # One more second at 2 C/s makes 45 C, and a minute of that is 4.


def test_a_clock_that_jumps_a_year_adds_no_dose():
    assert doses_after_a_gap(3e7, np.inf)[1] < 0.1
    assert doses_after_a_gap(3e7, 3) == pytest.approx(doses_after_a_gap(200, 3))


def test_a_pause_in_imaging_adds_no_dose_once_the_tissue_has_cooled():
    doses = []
    for pause_s in (60, 86_400):
        meter = DoseMeter((1,), 37, 0)
        for time_s, change_c in [(1, 5), (2, 10), (3, 15), (4, 20), (4 + pause_s, 0)]:
            meter.add(np.array([change_c], float), np.array([0.5]), time_s, 1)
        doses.append(meter.read(time_s)[:2, 0])
    assert doses[1] == pytest.approx(doses[0], rel=0.01)
    assert doses[1][1] < 100
