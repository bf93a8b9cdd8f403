"""The simulator against the gel-phantom measurements of Schwartz 2012, sections 2.4.3 and 4.1.2."""

import numpy as np
import pytest

from BiometricNavLib.simulation.speckle import Tissue

ROW_MM = np.linspace(-35, 35, 256)


@pytest.fixture
def gel():
    """The default 41 microseconds, sampled more coarsely to keep brute force quick."""
    return Tissue(sample_rate_hz=25e6, n_samples=1024, clutter=0)


def squared_dissimilarities(first, second):
    """Equation 3.11 for every pair, one shift at a time."""
    best = first @ second.T
    for shift in range(1, first.shape[1]):
        np.maximum(best, first[:, :-shift] @ second[:, shift:].T, out=best)
        np.maximum(best, first[:, shift:] @ second[:, :-shift].T, out=best)
    return np.sum(first**2, axis=1)[:, None] + np.sum(second**2, axis=1) - 2 * best


def test_dissimilarity_grows_and_saturates_as_in_figure_2_2(gel):
    along_mm = np.random.default_rng(0).uniform(-15, 15, 180)
    squared = squared_dissimilarities(gel.echoes(along_mm), gel.echoes(along_mm)) / gel.n_samples
    distances_mm = abs(along_mm[:, None] - along_mm)
    near, far = distances_mm < 0.5, distances_mm > 2

    edges_mm = np.linspace(0, 0.5, 6)
    rings = [near & (np.digitize(distances_mm, edges_mm) == ring) for ring in range(1, 6)]
    means = np.array([(np.mean(distances_mm[ring] ** 2), squared[ring].mean()) for ring in rings])
    linearity = np.corrcoef(means.T)[0, 1]
    offset = np.polyfit(*means.T, 1)[1]
    saturation = squared[far & (distances_mm < 2.2)].mean() / squared[distances_mm > 5].mean()
    print(f"r {linearity:.3f}, offset {offset:.2f}, saturation {saturation:.2f}")  # noqa: T201
    print(f"near at most {squared[near].max():.2f}, far at least {squared[far].min():.2f}")  # noqa: T201

    assert linearity > 0.99
    assert offset == pytest.approx(2 / 3, rel=0.05)  # twice the noise power
    assert saturation > 0.93
    assert squared[near].max() < squared[far].min()


@pytest.mark.parametrize(("sideways_mm", "thesis", "tolerance"), [(1.0, 1, 0), (1.2, 0.96, 0.04), (1.8, 0.21, 0.15)])
def test_sideways_shift_spoils_tracking_as_in_figure_4_1(gel, sideways_mm, thesis, tolerance):
    true_mm = ROW_MM[::2]
    nearest = squared_dissimilarities(gel.echoes(true_mm, sideways_mm), gel.echoes(ROW_MM)).argmin(axis=1)
    within_1_mm = np.mean(abs(ROW_MM[nearest] - true_mm) < 1)
    print(f"{sideways_mm} mm sideways: {within_1_mm:.0%} within 1 mm")  # noqa: T201
    assert within_1_mm == pytest.approx(thesis, abs=tolerance)
