from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from BiometricNavLib.pseudoposition.lmds import Pairs, constrained_lmds, majorization_step, spectral_start


def pairs_of(points, threshold):
    return Pairs(len(points), *np.triu_indices(len(points), 1), pdist(points), threshold)


@given(st.integers(0, 1000), st.floats(0, 0.1))
def test_the_stress_is_the_printed_sum_with_each_pair_counted_once(seed, repulsion):
    truth, positions = np.random.default_rng(seed).normal(size=(2, 7, 3))
    expected = 0
    for one, other in combinations(range(7), 2):
        measured, apart = (np.linalg.norm(points[one] - points[other]) for points in (truth, positions))
        expected += (apart - measured) ** 2 if measured <= 2 else min(apart - 2, 0) ** 2
        expected -= repulsion * apart**2
    assert pairs_of(truth, 2).stress(positions, repulsion) == pytest.approx(expected)


def test_repulsion_is_stable_just_below_the_algebraic_connectivity_and_not_above():
    chain = pairs_of(np.arange(20.0)[:, None], 1.5)
    start, connectivity = spectral_start(chain, 4)
    assert connectivity == pytest.approx(2 - 2 * np.cos(np.pi / 20))
    assert chain.stress(1e6 * start[:, :1], 0.99 * connectivity / 20) > 0
    assert chain.stress(1e6 * start[:, :1], 1.01 * connectivity / 20) < 0


def test_each_axis_of_the_start_has_the_same_energy():
    chain = pairs_of(np.arange(120.0)[:, None], 5.5)
    start = spectral_start(chain, 4)[0]
    energies = np.vecdot(start.T, (chain.laplacian(chain.attractive) @ start).T)
    np.testing.assert_allclose(energies, energies[0], rtol=1e-3)


def test_steps_lower_the_stress_and_recover_a_sheet_from_its_short_distances():
    points = np.random.default_rng(0).uniform(0, [4, 2], (60, 2))
    pairs = pairs_of(points, 1.2)
    start = spectral_start(pairs, 4)[0]
    assert pairs.stress(majorization_step(pairs, start, 1e-4), 1e-4) < pairs.stress(start, 1e-4)
    assert np.corrcoef(pdist(constrained_lmds(pairs, 4)), pdist(points))[0, 1] > 0.97
