import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from BiometricNavLib.errors import InputError
from BiometricNavLib.files.echoes import Recording
from BiometricNavLib.files.pairing import positions_at_echoes
from BiometricNavLib.files.positions import Positions


def recording(n_shots, **known):
    return Recording(np.zeros((n_shots, 16)), **known)


def positions(values_mm, times_s=None, **known):
    return Positions(np.array(values_mm, float)[:, None], None if times_s is None else np.array(times_s), **known)


def test_equal_counts_pair_row_for_row_and_borrow_the_times():
    pairing = positions_at_echoes(recording(4), positions([1, nan, 3, 0], [5, 6, nan, 8]))
    assert_array_equal(pairing.positions_mm[:, 0], [1, nan, 3, 0])
    assert_array_equal(pairing.times_s, [5, 6, 7, 8])


def test_shots_beside_dropped_padding_have_no_position():
    pairing = positions_at_echoes(recording(3), positions([1, 2], n_padding_rows=1))
    assert_array_equal(pairing.positions_mm[:, 0], [1, 2, nan])
    assert pairing.times_s is None


@given(st.floats(5, 500), st.floats(8, 100))
def test_any_two_rates_reproduce_a_breath_within_the_interpolation_bound(echo_rate_hz, position_rate_hz):
    breath = positions(10 * np.sin(1.5 * np.arange(int(11 * position_rate_hz)) / position_rate_hz))
    rates = {"echo_rate_hz": echo_rate_hz, "position_rate_hz": position_rate_hz}
    pairing = positions_at_echoes(recording(int(10 * echo_rate_hz)), breath, **rates)
    truth_mm = 10 * np.sin(1.5 * np.arange(int(10 * echo_rate_hz)) / echo_rate_hz)
    assert_allclose(pairing.positions_mm[:, 0], truth_mm, atol=10 * (1.5 / position_rate_hz) ** 2 / 8)


def test_shots_outside_the_span_or_in_a_long_gap_have_no_position():
    known = positions([1, 2, nan, 4, nan, nan, 7, 8], np.arange(1.0, 9))
    pairing = positions_at_echoes(recording(10), known, echo_rate_hz=1)
    assert_array_equal(pairing.positions_mm[:, 0], [nan, 1, 2, 3, 4, nan, nan, 7, 8, nan])
    assert pairing.notes[-1].endswith(": 4.")


def test_dropped_pulses_do_not_shift_later_shots():
    shots = recording(4, pulse_numbers=np.array([0, 1, 3, nan]))
    pairing = positions_at_echoes(shots, positions([0, 10, 20, 30], [0, 0.1, 0.2, 0.3]), echo_rate_hz=10)
    assert_allclose(pairing.positions_mm[:, 0], [0, 10, 30, nan])


def test_rows_with_one_stamp_are_averaged():
    pairing = positions_at_echoes(recording(2), positions([1, 3, 5], [0.0, 0, 1]), echo_rate_hz=1)
    assert_array_equal(pairing.positions_mm[:, 0], [2, 5])


def test_clocks_with_different_origins_are_aligned_only_when_asked():
    shots, known = recording(3, times_s=np.array([100, 100.5, 101])), positions([0, 2, 4], [0.0, 1, 2])
    with pytest.raises(InputError, match=r"--time-offset.* to 100\.0"):
        positions_at_echoes(shots, known)
    assert_array_equal(positions_at_echoes(shots, known, time_offset_s=100).positions_mm[:, 0], [0, 1, 2])


@pytest.mark.parametrize(
    ("times_s", "options", "cause"),
    [
        (None, {}, "5 echoes but 3 positions.*--echo-rate.* and --position-rate"),
        ([0.0, 1, 2], {}, r"give --echo-rate \(echo_rate_hz=\)\.$"),
        (None, {"echo_rate_hz": 10}, "give --position-rate"),
        (None, {"echo_rate_hz": 0}, "positive"),
        (None, {"time_offset_s": 1}, "needs times"),
    ],
)
def test_a_pairing_that_cannot_be_known_names_what_is_missing(times_s, options, cause):
    with pytest.raises(InputError, match=cause):
        positions_at_echoes(recording(5), positions([1, 2, 3], times_s), **options)


def test_arrays_in_place_of_what_the_readers_give_are_refused():
    with pytest.raises(InputError, match="from read_echoes"):
        positions_at_echoes(np.zeros(3), np.zeros(3))
