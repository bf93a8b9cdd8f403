import numpy as np
import pyfftw
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import BiometricNavLib as bn
from BiometricNavLib.tracking.thesis import DissimilaritySearch


def by_brute_force(u, v):
    """The least squared distance over every shift at which the echoes overlap, and that shift."""
    n = len(u)
    u, v = (np.pad(np.asarray(echo, float), n) for echo in (u, v))
    return min((np.sum((np.roll(u, shift) - v) ** 2), shift) for shift in range(1 - n, n))


def pairs_of(dtype, elements=None):
    return st.integers(1, 40).flatmap(lambda n: arrays(dtype, (2, n), elements=elements))


@given(pairs_of(float, st.floats(-1e3, 1e3)) | pairs_of(np.int16) | pairs_of(np.uint8))
def test_dissimilarity_is_the_least_squared_distance_over_shifts(pair):
    energy = np.sum(pair.astype(float) ** 2)
    assert bn.dissimilarity(*pair) == pytest.approx(by_brute_force(*pair)[0], abs=1e-12 * energy + 1e-300)


def test_dissimilarity_of_a_shifted_copy_is_zero():
    assert bn.dissimilarity([0, 1, -2, 3, 0, 0], [0, 0, 0, 1, -2, 3]) == 0


@pytest.mark.parametrize(
    ("u", "v"), [([1, 2], [1]), ([], []), ([[1]], [[1]]), ([np.nan], [1]), ([1e200], [1]), ([1j], [1]), ("a", "b")]
)
def test_dissimilarity_refuses_what_is_not_two_echoes(u, v):
    with pytest.raises(bn.InputError):
        bn.dissimilarity(u, v)


@pytest.mark.parametrize(("n_entries", "n_samples"), [(1, 64), (7, 101), (8, 128)])
def test_the_search_gives_equation_3_11_for_every_entry(n_entries, n_samples):
    echo, *entries = np.random.default_rng(0).normal(size=(n_entries + 1, n_samples)).astype(np.float32)
    squares, shares, shifts = DissimilaritySearch(np.array(entries))(echo)
    expected, expected_shifts = np.transpose([by_brute_force(entry, echo) for entry in entries])
    assert squares == pytest.approx(expected, rel=1e-5)
    assert shares == pytest.approx(expected / (np.sum(np.square(entries), axis=1) + echo @ echo), rel=1e-5)
    assert shifts.tolist() == expected_shifts.tolist()


def test_the_table_holds_single_echoes_at_evenly_spaced_positions(a_thesis_table, a_breathing_run):
    echoes, given_mm = a_breathing_run
    positions_mm = a_thesis_table.positions_mm[:, 0]
    assert positions_mm == pytest.approx(np.linspace(given_mm.min(), given_mm.max(), 41), abs=0.2)
    rows = [given_mm.tolist().index(position_mm) for position_mm in positions_mm]
    assert np.array_equal(a_thesis_table.model.echoes, echoes[rows].astype(np.float32))


def test_the_estimate_is_the_least_dissimilar_entry(a_thesis_table, a_medium):
    echoes = a_medium.echoes(np.linspace(1, 19, 8), axial_mm=0.4)
    nearest = [np.argmin([bn.dissimilarity(entry, echo) for entry in a_thesis_table.model.echoes]) for echo in echoes]
    track = bn.track(a_thesis_table, echoes)
    assert np.array_equal(track.position_mm, a_thesis_table.positions_mm[nearest])
    assert track.axial_shift_mm == pytest.approx(0.4, abs=0.04)


def test_noise_and_faulty_echoes_are_lost(a_thesis_table, a_medium):
    echoes = a_medium.lifted(20)
    echoes[0], echoes[1, 5] = 0, np.nan
    assert not bn.track(a_thesis_table, echoes).valid.any()


def test_a_stored_table_brings_its_measured_plans_so_that_a_live_loop_need_not_wait(a_thesis_table):
    table, measured = bn.MappingTable.from_bytes(a_thesis_table.to_bytes()), pyfftw.export_wisdom()
    pyfftw.forget_wisdom()
    bn.Tracker(table)
    assert set(table.model.plans.splitlines()) == set(pyfftw.export_wisdom()[1].decode().splitlines())
    pyfftw.import_wisdom(measured)
