import numpy as np
import pytest

import BiometricNavLib as bn
from Testing.tracking.scatterers import Medium, breathing_mm


@pytest.fixture(scope="session")
def the_tissue():
    return Medium(beam_mm=2, noise=0.5)


@pytest.fixture
def a_medium(the_tissue):
    return the_tissue.afresh(1)


@pytest.fixture(scope="session")
def a_breathing_run(the_tissue):
    """Echoes, and their positions with 0.2 mm of noise."""
    true_mm = breathing_mm(np.arange(900))
    return the_tissue.afresh(2).echoes(true_mm), true_mm + 0.2 * np.random.default_rng(1).normal(size=len(true_mm))


@pytest.fixture(scope="session")
def a_table(the_tissue, a_breathing_run):
    return bn.train(*a_breathing_run, sample_rate_hz=the_tissue.rate_hz)


@pytest.fixture(scope="session")
def a_thesis_table(the_tissue, a_breathing_run):
    return bn.train(*a_breathing_run, sample_rate_hz=the_tissue.rate_hz, method="thesis", n_entries=41)
