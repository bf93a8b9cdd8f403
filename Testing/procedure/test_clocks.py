import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from BiometricNavLib.procedure.clocks import SourceClock

TRUE_S = np.arange(3000) * 0.01
OFFSETS = st.floats(2e4, 2e9)
DRIFTS = st.floats(-200e-6, 200e-6)


def jitter_s(n=3000):
    return np.random.default_rng(0).exponential(0.0005, n)


def follow(source_s, arrival_s):
    clock = SourceClock()
    times_s = zip(source_s.tolist(), np.maximum.accumulate(arrival_s).tolist(), strict=True)
    return np.array([clock.age_s(*times) for times in times_s]), clock


@pytest.mark.parametrize("drift", [-200e-6, 200e-6])
def test_drift_over_three_hours_is_not_age(drift):
    true_s = np.arange(0, 3 * 3600, 0.05)
    delay_s = jitter_s(len(true_s))
    ages_s, clock = follow(1e9 + true_s * (1 + drift), true_s + delay_s)
    assert abs(ages_s - delay_s)[100:].max() < 0.001
    assert clock.offset_s == pytest.approx(-1e9 - drift * true_s[-1], abs=0.001)
    assert clock.jumps == clock.off_pace == clock.missing == clock.repeated == 0


@given(OFFSETS, DRIFTS, st.floats(0.01, 3), st.booleans())
def test_a_growing_lag_is_age(offset_s, drift, growth, stepwise):
    lag_s = growth * (TRUE_S // 5 * 5 if stepwise else TRUE_S)
    ages_s, _ = follow(offset_s + TRUE_S * (1 + drift), TRUE_S + lag_s + jitter_s())
    assert (ages_s >= 0.9 * lag_s - 0.005).all()
    assert (ages_s <= lag_s + 0.01).all()


@given(OFFSETS, st.floats(0.05, 15))
def test_a_burst_after_a_stall_has_its_true_age(offset_s, stall_s):
    arrival_s = np.maximum.accumulate(TRUE_S + jitter_s() + stall_s * (TRUE_S == 5))
    ages_s, clock = follow(offset_s + TRUE_S, arrival_s)
    assert ages_s == pytest.approx(arrival_s - TRUE_S, abs=0.01)
    assert clock.jumps == clock.off_pace == 0


@given(OFFSETS, st.floats(0.011, 1e4), st.sampled_from([-1, 1]), st.sampled_from([0, 0.5]), st.sampled_from([0, 20]))
def test_a_jump_of_the_clock_errs_stale_and_recovers(offset_s, size_s, sign, stall_s, pause_s):
    if pause_s:  # The jump hides in the pause.
        size_s += 0.11
    true_s = TRUE_S + pause_s * (TRUE_S >= 10)
    arrival_s = np.maximum.accumulate(true_s + jitter_s() + stall_s * (TRUE_S[990] == TRUE_S))
    ages_s, _ = follow(offset_s + true_s + sign * size_s * (TRUE_S >= 10), arrival_s)
    hidden_s = size_s if sign > 0 and size_s < stall_s + 0.11 else 0  # It looks like a backlog being dropped.
    assert (ages_s >= arrival_s - true_s - hidden_s - 0.015).all()
    assert ages_s[TRUE_S > 12.6].max() < 0.02


@pytest.mark.parametrize("wrong_s", [-500, 500])
@pytest.mark.parametrize("lasts_s", [0.005, 100])
def test_a_jump_or_a_corrupt_stamp_does_not_excuse_a_lag(wrong_s, lasts_s):
    lag_s = np.minimum(TRUE_S / 5, 1)
    wrong = (TRUE_S >= 15) & (15 + lasts_s > TRUE_S)
    ages_s, clock = follow(1000 + TRUE_S + wrong_s * wrong, TRUE_S + lag_s + jitter_s())
    assert (ages_s > lag_s - 0.03).all()
    assert ages_s[-1] == pytest.approx(1, abs=0.03)
    assert clock.jumps in (1, 2)


def test_stamps_that_say_nothing_give_no_age_and_are_counted():
    source_s = 100 + TRUE_S
    source_s[[0, 50, 51, 52]], source_s[60:65] = [np.nan, 0, np.inf, -np.inf], source_s[59]
    ages_s, clock = follow(source_s, TRUE_S * 1.1)
    assert not ages_s[[0, 50, 51, 52, 60, 64]].any()
    assert ages_s[65] == pytest.approx(0.064, abs=0.001)
    assert (clock.missing, clock.repeated, clock.jumps) == (4, 5, 0)


@pytest.mark.parametrize("pace", [1.5, 10, 100, 1000])
def test_fast_stamps_and_shot_numbers_are_counted_and_give_no_age(pace):
    ages_s, clock = follow(1 + TRUE_S * pace, TRUE_S + jitter_s() / 10)
    assert ages_s[2:].max() < 0.001
    assert clock.off_pace > 2800
    assert clock.pace == pytest.approx(pace, rel=0.1)


def test_an_unpaced_sender_is_recognised():
    ages_s, clock = follow(1 + TRUE_S, np.full(3000, 7.0))
    assert not ages_s.any()
    assert clock.off_pace > 2700


def test_a_slow_replay_is_counted_but_stays_stale():
    ages_s, clock = follow(1 + TRUE_S, 2 * TRUE_S)
    assert ages_s[-1] == pytest.approx(30, abs=0.1)
    assert clock.off_pace > 2700
    assert clock.pace == pytest.approx(0.5)
