import numpy as np
import pytest

import BiometricNavLib as bn
from BiometricNavLib.thermometry.heat_filter import shrunk_while_doubted
from BiometricNavLib.thermometry.phase import phase_map
from Testing.thermometry.analytic import SCAN

ROWS, COLUMNS = np.indices((64, 64))
ORGAN = 0.08 + (np.hypot(ROWS - 32, COLUMNS - 30) < 22) * (1 - 0.7 * (np.hypot(ROWS - 25, COLUMNS - 25) < 5))
RAD_PER_C = -2 * np.pi * 42.576 * 0.01 * SCAN["field_t"] * SCAN["echo_time_s"]


def peaks_c(seed, rise_c):
    """Each line of k-space is taken a fraction of a pixel out of place, as after imperfect correction."""
    rng = np.random.default_rng(seed)
    thermometer, peaks = bn.Thermometer(bn.ThermometrySettings(**SCAN)), []
    for frame in range(50):
        shifts = 0.3 * (rng.normal() + rng.normal() * 3.4 * np.fft.fftfreq(64))[:, None]
        tissue = ORGAN * np.exp(1j * RAD_PER_C * rise_c * np.clip((frame - 20) / 20, 0, 1))
        image = np.fft.ifft2(np.fft.fft2(tissue) * np.exp(2j * np.pi * np.fft.fftfreq(64) * shifts))
        image += rng.normal(0, 0.02, (64, 64, 2)) @ [1, 1j]
        if frame < 20:
            thermometer.add_baseline(image, frame)
        else:
            peaks.append(thermometer.update(image, frame).peak_c)
    return np.array(peaks)


@pytest.mark.parametrize("seed", range(20, 24))
def test_residual_motion_does_not_heat_an_edge(seed):
    assert peaks_c(seed, 0).max() < 2


def test_heat_at_an_edge_is_still_measured():
    rise_c = 15 * np.exp(-((ROWS - 32) ** 2 + (COLUMNS - 50) ** 2) / 12)
    assert peaks_c(0, rise_c)[-8:].mean() == pytest.approx(15, abs=1.5)


def test_a_ghost_in_the_air_of_a_clean_image_is_unmeasured():
    noise = np.random.default_rng(0).normal(0, 0.002, (2, 1, 64, 64, 2)) @ [1, 1j]
    image, reference = ((ROWS >= 32) + noise).astype(np.complex64)
    image[0, :32, 20:23] -= 0.04
    reference[0, :32, 20:23] += 0.015
    weight = phase_map(image, reference, 1.0, np.zeros((64, 64), bool)).weight
    assert not weight[:32].any()
    assert weight[32:].all()


def test_air_that_noise_lifts_over_the_threshold_beside_tissue_is_unmeasured():
    noise = np.random.default_rng(0).normal(0, 0.02, (2, 1, 64, 64, 2)) @ [1, 1j]
    image, reference = (np.where(ROWS < 32, 0, np.where(ROWS < 40, 0.2, 1)) + noise).astype(np.complex64)
    image[0, 31, 20], reference[0, 31, 20] = -0.08, 0.08
    weight = phase_map(image, reference, 1.0, np.zeros((64, 64), bool)).weight
    assert not weight[:32].any()
    assert weight[32:37].all()


def test_cooling_shows_only_faintly_until_it_is_certain():
    variance = np.full(3, 2.3**2)
    assert shrunk_while_doubted(np.array([-7.0, 0, 7]), variance) == pytest.approx([-1, 0, 7], abs=0.1)
    assert shrunk_while_doubted(np.array([-12.0, -3, 0]), variance) == pytest.approx([-12, -3, 0])
