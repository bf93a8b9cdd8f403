import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import find_peaks

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.breathing import irregular_breathing, motor_phantom, recorded_breathing


def test_irregular_breaths_vary_around_the_settings_and_dwell_at_expiration():
    times_s = np.arange(0, 600, 0.01)
    positions_mm = irregular_breathing(600, amplitude_mm=12, period_s=5)(times_s)
    peaks = find_peaks(positions_mm)[0]
    for values, setting in (positions_mm[peaks], 12), (np.diff(times_s[peaks]), 5):
        assert values.mean() == pytest.approx(setting, rel=0.05)
        assert 0.08 < values.std() / setting < 0.2
    assert positions_mm.min() == 0
    assert np.mean(positions_mm < 1.2) > 0.35


@settings(max_examples=50, deadline=None, derandomize=True)
@given(duration_s=st.floats(0.1, 100), period_s=st.floats(1, 10), seed=st.integers(0, 1000))
def test_irregular_breathing_is_bounded_continuous_and_repeatable(duration_s, period_s, seed):
    times_s = np.linspace(0, duration_s, 5000)
    positions_mm = irregular_breathing(duration_s, 10, period_s, seed)(times_s)
    assert 0 <= positions_mm.min() <= positions_mm.max() <= 12.5
    assert abs(np.diff(positions_mm)).max() / times_s[1] < 70 / period_s
    np.testing.assert_array_equal(positions_mm, irregular_breathing(2 * duration_s, 10, period_s, seed)(times_s))


def test_motor_phantom_has_the_spread_and_speed_of_experiment_3_4():
    times_s = np.linspace(0, 9 * 9.9, 9000, endpoint=False)
    phantom = motor_phantom(65, 9.9)
    positions_mm = phantom(times_s)
    assert (positions_mm.min(), positions_mm.max()) == pytest.approx((0, 65))
    assert positions_mm.std() == pytest.approx(25.3, abs=0.05)
    # Removing a delay of 27 ms took the thesis's residual from 0.57 to 0.35 mm.
    assert np.std(positions_mm - phantom(times_s - 0.027)) == pytest.approx(np.sqrt(0.57**2 - 0.35**2), rel=0.03)


def test_recorded_breathing_follows_the_motion_between_uneven_samples():
    times_s = 100 + np.cumsum(np.random.default_rng(0).uniform(0.05, 0.15, 200))
    trace = recorded_breathing(times_s, 5 * np.sin(times_s))
    between_s = np.linspace(times_s[0], times_s[-1], 3000)
    np.testing.assert_allclose(trace(between_s), 5 * np.sin(between_s), atol=0.02)


def test_recorded_breathing_does_not_overshoot_a_jump():
    positions_mm = recorded_breathing(range(6), [0, 0, 0, 9, 9, 9])(np.linspace(0, 5, 200))
    assert (positions_mm.min(), positions_mm.max()) == pytest.approx((0, 9))


@pytest.mark.parametrize("trace", [irregular_breathing(5), motor_phantom(), recorded_breathing([0, 5], [0, 1])])
def test_a_number_gives_a_number_and_an_array_keeps_its_shape(trace):
    assert isinstance(trace(1), float)
    assert trace(np.ones((2, 3))).shape == (2, 3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: irregular_breathing(5)([1, 5.5]), "no position at 5.5 s"),
        (lambda: motor_phantom()(np.inf), "no position"),
        (lambda: irregular_breathing(1e12), "breaths"),
        (lambda: motor_phantom(period_s=0), "period_s"),
        (lambda: recorded_breathing([0, 1, 1], [0, 1, 2]), "point 2"),
        (lambda: recorded_breathing([0, 1], [0, np.nan]), "finite"),
        (lambda: recorded_breathing([0, 1], [0, 1, 2]), "equally many"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
