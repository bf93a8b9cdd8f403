import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.simulation.transducer import ANIMAL_TRANSDUCER, PHANTOM_TRANSDUCER

ROW_MM = np.linspace(-40, 40, 81)
PURE = {"snr": np.inf, "clutter": 0}
LEVEL = {**PURE, "attenuation_db_cm_mhz": 0}
both_transducers = pytest.mark.parametrize("transducer", [PHANTOM_TRANSDUCER, ANIMAL_TRANSDUCER])


@pytest.fixture(scope="module")
def pure():
    return Tissue(**PURE)


@pytest.fixture(scope="module")
def level():
    return Tissue(**LEVEL)


def independent_echoes(tissue):
    return np.concatenate([tissue.echoes(ROW_MM, sideways_mm) for sideways_mm in (-5, -2.5, 0, 2.5, 5)])


def correlation(first, second):
    return np.sum(first * second) / np.sqrt(np.sum(first**2) * np.sum(second**2))


def direct_sum(tissue, along_mm, sideways_mm, axial_mm, stretch):
    """Add up every scatterer's pulse, under the textbook Gaussian beam at the depth that it has moved to."""
    probe, points = tissue.transducer, tissue.scatterers
    middle_mm = tissue.depths_mm[tissue.n_samples // 2]
    depths_mm = points.depths_mm + axial_mm + stretch * (points.depths_mm - middle_mm)
    radius_squared = (points.along_mm[:, None] - along_mm) ** 2 + (points.sideways_mm - sideways_mm) ** 2
    waist_mm = probe.beam_width_mm / np.sqrt(2 * np.log(2))
    spread = 1 + 2j * (depths_mm - probe.focus_mm) / probe.focal_length_mm
    one_way = np.exp(-radius_squared[..., None] / (waist_mm**2 * spread)) / spread
    # The simulator leaves one Gouy phase, the same for a whole layer, in the scatterers' random phases.
    layers = np.sum(points.strengths * one_way**2, axis=(0, 1)) * spread / abs(spread)
    layers *= 10 ** (-0.5 * probe.centre_hz / 1e6 * 2 * depths_mm / 10 / 20)
    delays_s = 2 * (tissue.depths_mm[:, None] - depths_mm) / 1540e3
    envelopes = np.exp(-((np.pi * probe.bandwidth_hz * delays_s) ** 2) / (4 * np.log(2)))
    return (envelopes * np.exp(2j * np.pi * probe.centre_hz * delays_s) @ layers).real


@both_transducers
@pytest.mark.parametrize(
    ("motion", "tolerance"),
    [((0.3, -0.2, 0, 0), 0.003), ((-1.11, 0.77, 0.123, 0.004), 0.005), ((0.5, 0.1, -3, -0.05), 0.09)],
)
def test_echo_matches_a_direct_sum_over_scatterers(transducer, motion, tolerance):
    """Scatterers keep the wavefront curvature of their rest depth, which costs shift * sqrt(2) / focal length."""
    tissue = Tissue(transducer, along_mm=(-5, 5), sample_rate_hz=25e6, n_samples=1024, **PURE)
    echo, expected = tissue.echoes(*motion)[0], direct_sum(tissue, *motion)
    assert np.linalg.norm(echo / echo.std() - expected / expected.std()) / np.sqrt(len(echo)) < tolerance


@both_transducers
def test_spectrum_is_half_amplitude_where_the_hydrophone_saw_half_power(transducer):
    frequencies_hz, power = signal.welch(independent_echoes(Tissue(transducer, **LEVEL)), 100e6, nperseg=2048)
    power = power.mean(axis=0)
    assert np.average(frequencies_hz, weights=power) == pytest.approx(transducer.centre_hz, rel=0.005)
    width_hz = np.sum(power > power.max() / 4) * frequencies_hz[1]
    assert width_hz == pytest.approx(transducer.bandwidth_hz, rel=0.06)


def test_envelope_is_rayleigh():
    envelope = abs(signal.hilbert(independent_echoes(Tissue(**LEVEL))))[:, 1500:2600:50].ravel()
    assert envelope.mean() / envelope.std() == pytest.approx(1.913, rel=0.03)
    assert stats.kstest(envelope, "rayleigh", (0, np.sqrt(np.mean(envelope**2) / 2))).statistic < 0.02


@both_transducers
@pytest.mark.parametrize("distance_mm", [0.1, 0.5, 1, 2, 4])
def test_correlation_across_the_beam_is_the_beams_autocorrelation(transducer, distance_mm):
    tissue = Tissue(transducer, **LEVEL)
    expected = 4 ** -((distance_mm / transducer.beam_width_mm) ** 2)
    for along_mm, sideways_mm in (distance_mm, 0), (0, distance_mm):
        found = correlation(tissue.echoes(ROW_MM), tissue.echoes(ROW_MM + along_mm, sideways_mm))
        assert 1 - found == pytest.approx(1 - expected, rel=0.08)


def test_small_steps_change_the_echo_equally_everywhere(pure):
    echoes = pure.echoes(np.arange(0, 3, 0.005))
    steps = np.linalg.norm(np.diff(echoes, axis=0), axis=1)
    assert np.max(abs(np.diff(steps))) < 0.01 * steps.mean()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(along_mm=st.floats(-45, 45), sideways_mm=st.floats(-5, 5), samples=st.integers(1, 1298))
def test_axial_shift_delays_the_echo_by_the_round_trip(level, along_mm, sideways_mm, samples):
    before, after = level.echoes(along_mm, sideways_mm, [0, samples * 1540e3 / 2 / 100e6])
    assert correlation(before[:-samples], after[samples:]) > 0.995


def test_shift_and_stretch_far_below_a_sample_turn_the_phase_as_predicted(level):
    before, after = (signal.hilbert(level.echoes(ROW_MM, 0, *motion)) for motion in [(0, 0), (0.002, 0.001)])
    shifts_mm = np.angle(np.sum(before * after.conj(), axis=0)) / (4 * np.pi * 5.3e6 / 1540e3)
    stretch, axial_mm = np.polyfit(level.depths_mm[200:-200] - 36, shifts_mm[200:-200], 1)
    assert (axial_mm, stretch) == pytest.approx((0.002, 0.001), rel=0.02)


def test_stretch_leaves_the_pulses_frequency_alone(level):
    frequencies_hz, power = signal.welch(level.echoes(ROW_MM, stretch=0.2), 100e6, nperseg=2048)
    assert np.average(frequencies_hz, weights=power.mean(axis=0)) == pytest.approx(5.3e6, rel=0.01)


@pytest.mark.parametrize(("axial_mm", "stretch"), [(10, -0.2), (-10, -0.2), (10, 0.2), (-10, 0.2)])
def test_speckle_fills_the_record_at_the_limits_of_motion(level, axial_mm, stretch):
    power = level.echoes(ROW_MM, 5, axial_mm, stretch) ** 2
    assert min(power[:, :30].mean(), power[:, -30:].mean()) > 0.4


def test_attenuation_is_two_way_at_the_centre_frequency(pure):
    power = np.mean(independent_echoes(pure) ** 2, axis=0)
    shallow, deep = (power[abs(pure.depths_mm - depth_mm) < 1].mean() for depth_mm in (26, 46))
    assert 10 * np.log10(shallow / deep) == pytest.approx(2 * 0.5 * 5.3 * 2, abs=0.7)


@pytest.mark.parametrize("snr", [0.5, 3, 100])
def test_snr_is_speckle_power_over_noise_power(pure, snr):
    speckle = independent_echoes(pure)
    noise = independent_echoes(Tissue(snr=snr, clutter=0)) - speckle
    assert speckle.var() / noise.var() == pytest.approx(snr, rel=0.06)


def test_noise_is_fresh_and_fills_the_receivers_band():
    noise = Tissue(clutter=0).lifted_echoes(200)
    frequencies_hz, power = signal.welch(noise, 100e6, nperseg=1024)
    power = power.mean(axis=0)
    assert power[(frequencies_hz > 1.3e6) & (frequencies_hz < 9.7e6)] == pytest.approx(1 / 3 / 9e6, rel=0.15)
    assert power[frequencies_hz > 10.5e6].max() < 1e-4 * power.max()
    assert abs(correlation(noise[1:], noise[:-1])) < 0.02


def test_clutter_is_strong_shallow_and_still(pure):
    motion = [0, 20], [0, 3], [0, 2], [0, 0.05]
    clutter = Tissue(snr=np.inf).echoes(*motion) - pure.echoes(*motion)
    np.testing.assert_allclose(clutter[0], clutter[1], atol=1e-5)
    past_start_mm = pure.depths_mm - pure.start_depth_mm
    assert abs(clutter[0]).max() > 4 * pure.echoes(ROW_MM)[:, past_start_mm < 7].std()
    assert abs(clutter[0, past_start_mm > 10]).max() < 0.02


def test_lifted_probe_only_rings_down():
    peaks = abs(Tissue(snr=np.inf).lifted_echoes()[0]).reshape(64, -1).max(axis=1)
    assert peaks[0] > 9
    assert np.all(np.diff(peaks) < 0)


def test_gain_scales_the_whole_echo():
    tissue = Tissue()
    plain, scaled = (tissue.echoes([1, 2], gain=gain, rng=np.random.default_rng(1)) for gain in (1, [2, 0.5]))
    np.testing.assert_array_equal(scaled, plain * [[2], [0.5]])


def test_a_batch_equals_its_shots_made_singly(pure):
    motion = np.random.default_rng(0).uniform(-1, 1, (70, 4)) * [45, 5, 10, 0.2]
    batch = pure.echoes(*motion.T)
    assert (batch.shape, batch.dtype) == ((70, 4096), np.float32)
    np.testing.assert_allclose(batch, np.concatenate([pure.echoes(*shot) for shot in motion]), atol=1e-4)
    assert pure.echoes([]).shape == (0, 4096)


def test_the_seed_decides_the_tissue(pure):
    np.testing.assert_array_equal(Tissue(seed=4).echoes(0), Tissue(seed=4).echoes(0))
    assert abs(correlation(pure.echoes(ROW_MM), Tissue(seed=1, **PURE).echoes(ROW_MM))) < 0.08


def test_scratch_memory_is_small_beside_the_echoes(pure):
    tracemalloc.start()
    echoes = pure.echoes(np.zeros(2000))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes - echoes.nbytes < 8e6


@settings(max_examples=30, deadline=None, derandomize=True)
@given(rate_hz=st.floats(17e6, 500e6), n_samples=st.integers(16, 2000), start_mm=st.floats(0, 150))
def test_speckle_has_unit_power_in_any_record(rate_hz, n_samples, start_mm):
    tissue = Tissue(sample_rate_hz=rate_hz, n_samples=n_samples, start_depth_mm=start_mm, axial_mm=(0, 0), **PURE)
    assert np.mean(independent_echoes(tissue) ** 2) == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"along_mm": [0, 45.1]}, "along_mm is 45.1 in shot 1.*-45 to 45"),
        ({"along_mm": np.nan}, "along_mm is nan"),
        ({"sideways_mm": -6}, "sideways_mm"),
        ({"axial_mm": 11}, "axial_mm"),
        ({"stretch": 0.3}, "stretch"),
        ({"gain": -1}, "gain"),
        ({"along_mm": "left"}, "must be numbers"),
        ({"along_mm": [0, 1], "gain": [1, 1, 1]}, "shapes"),
        ({"along_mm": np.zeros((2, 2))}, "shapes"),
        ({"along_mm": np.zeros(300_000)}, "at most"),
    ],
)
def test_impossible_motion_is_refused(pure, arguments, cause):
    with pytest.raises(InputError, match=cause):
        pure.echoes(**{"along_mm": 0, **arguments})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sample_rate_hz": 10e6}, "sample_rate_hz"),
        ({"n_samples": 100.5}, "whole number"),
        ({"n_samples": 10**9}, "n_samples"),
        ({"along_mm": (5, -5)}, "lowest, highest"),
        ({"along_mm": (-900, 900), "sideways_mm": (-900, 900)}, "scatterers"),
        ({"snr": 0}, "snr"),
        ({"clutter": None}, "clutter"),
        ({"seed": -1}, "seed"),
        ({"transducer": replace(PHANTOM_TRANSDUCER, centre_hz=5.3)}, "centre_hz"),
    ],
)
def test_impossible_settings_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Tissue(**arguments)


def test_a_transducer_needs_positive_figures():
    with pytest.raises(InputError, match="beam_width_mm"):
        replace(PHANTOM_TRANSDUCER, beam_width_mm=0)
