import numpy as np
import pytest

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.disturbances import with_heated_speckle, with_hifu, with_rf_spikes
from BiometricNavLib.simulation.speckle import Tissue


def test_interference_is_the_harmonics_in_the_band_at_a_new_phase_in_every_echo():
    added = with_hifu(np.zeros((400, 1000)), 100e6, 3, np.random.default_rng(0), therapy_hz=0.8e6)
    assert added.std() == pytest.approx(3, rel=1e-3)
    assert np.flatnonzero(np.abs(np.fft.rfft(added[0])) > 1).tolist() == list(range(16, 100, 8))
    assert added.mean(axis=0).std() < 0.4


def test_spikes_are_brief_and_occasional():
    added = with_rf_spikes(np.zeros((2000, 2048)), 100e6, 30, np.random.default_rng(0), rate=0.05)
    struck = added[added.any(axis=1)]
    assert 70 < len(struck) < 130
    assert struck.max(axis=1) == pytest.approx(30)
    assert (np.abs(struck) > 3).sum(axis=1).max() < 231


def test_speckle_beyond_the_heat_comes_early_and_speckle_within_it_decorrelates():
    tissue = Tissue(snr=np.inf, clutter=0, along_mm=(0, 0), sideways_mm=(0, 0))
    cold = tissue.echoes(0)[0]
    hot = with_heated_speckle(cold, 100e6, [30, 38], [20, 20], tissue.start_depth_mm)
    near, within, far = (np.abs(tissue.depths_mm - depth_mm) < 3 for depth_mm in (25, 34, 44))
    assert hot[near] == pytest.approx(cold[near], abs=1e-4)
    assert np.corrcoef(hot[far], np.roll(cold, -21)[far])[0, 1] > 0.99  # 0.16 mm is 20.8 samples.
    assert max(np.corrcoef(hot[within], np.roll(cold, -lag)[within])[0, 1] for lag in range(22)) < 0.8


def test_a_profile_must_match_its_depths():
    with pytest.raises(InputError, match="rising"):
        with_heated_speckle(np.zeros(99), 100e6, [3, 1], [5, 5])
