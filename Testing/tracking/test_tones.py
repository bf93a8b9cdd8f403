from dataclasses import replace

import numpy as np
import pytest

import BiometricNavLib as bn
from BiometricNavLib.simulation.disturbances import with_hifu, with_rf_spikes
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.tracking.frontend import Demodulator

TISSUE = Tissue()
PATH_MM = np.linspace(1, 14, 200)


@pytest.fixture(scope="module")
def table():
    sweep_mm = np.linspace(0, 15, 1000)
    return bn.train(TISSUE.echoes(sweep_mm), sweep_mm, sample_rate_hz=100e6)


@pytest.mark.parametrize("therapy_hz", [0.65e6, 1.2e6, 1.77e6])
@pytest.mark.parametrize("level", [3, 300])
def test_tracking_goes_on_under_a_therapy_transducers_harmonics(table, level, therapy_hz):
    track = bn.track(table, with_hifu(TISSUE.echoes(PATH_MM), 100e6, level, np.random.default_rng(0), therapy_hz))
    assert track.valid.mean() > 0.97
    assert np.nanmax(np.abs(track.position_mm[:, 0] - PATH_MM)) < 0.5
    assert np.median(track.off_path_mm) < 0.8


@pytest.mark.parametrize("level", [3, 300])
def test_removing_the_waves_makes_nothing_of_other_tissue_or_a_lifted_probe(table, level):
    echoes = np.concatenate([TISSUE.lifted_echoes(300), TISSUE.echoes(PATH_MM, sideways_mm=4)])
    assert not bn.track(table, with_hifu(echoes, 100e6, level, np.random.default_rng(0))).valid.any()


def test_a_new_therapy_frequency_is_learnt(table):
    rng = np.random.default_rng(0)
    echoes = [with_hifu(TISSUE.echoes(PATH_MM), 100e6, 30, rng, therapy_hz) for therapy_hz in (1.2e6, 1.1e6)]
    assert bn.track(table, np.concatenate(echoes)).valid[-180:].all()


def test_short_speckle_is_not_taken_for_a_wave():
    rng, positions_mm = np.random.default_rng(1), np.linspace(0, 20, 120)
    cycles = (np.arange(512) - rng.uniform(0, 512, (1000, 1))) / 20
    pulses = rng.normal(size=(1000, 1)) * np.exp(-(cycles**2)) * np.cos(2 * np.pi * cycles)
    echoes = np.exp(-((positions_mm[:, None] - rng.uniform(-2, 22, 1000)) ** 2)) @ pulses
    front = bn.train(echoes, positions_mm, sample_rate_hz=100e6).model.front
    without = replace(front, most_peaked=np.inf)
    np.testing.assert_array_equal(Demodulator(front).lines(echoes)[0], Demodulator(without).lines(echoes)[0])


def test_spikes_from_the_scanner_leave_the_position_right(table):
    track = bn.track(table, with_rf_spikes(TISSUE.echoes(PATH_MM), 100e6, 100, np.random.default_rng(0), rate=1))
    assert track.valid.mean() > 0.97
    assert np.nanmax(np.abs(track.position_mm[:, 0] - PATH_MM)) < 0.5
