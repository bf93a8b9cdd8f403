"""What therapy and the scanner do to echoes. Each function takes (shots, samples), or one echo, and returns float32.

Levels are in the echoes' own units; those of `Tissue` have a speckle RMS of 1.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from BiometricNavLib.arrays import positive_number, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.signals import DEPTH_MM_PER_S
from BiometricNavLib.simulation.checks import number_within
from BiometricNavLib.simulation.speckle import RECEIVER_BAND_HZ

STRAIN_PER_C = -1e-3
"""Sound is faster in warm tissue that is not fat, so echoes from beyond it come early."""
_JITTER_MM_PER_C, _JITTER_SCALE_MM = 1e-3, 0.15
_SPIKE_DECAY_S = 1e-6


def with_hifu(
    echoes: ArrayLike, sample_rate_hz: float, level: float, rng: np.random.Generator, therapy_hz: float = 1.2e6
) -> np.ndarray:
    """Add the therapy frequency's harmonics that the receiver passes, the nth with amplitude 1 / n; `level` is the RMS.

    The wave is not locked to the pulses, so every echo catches it at a new phase.
    """
    lines = _lines(echoes)
    orders = np.arange(1, RECEIVER_BAND_HZ[1] // number_within("therapy_hz", therapy_hz, 2e5, 1e7) + 1)
    orders = orders[orders * therapy_hz >= RECEIVER_BAND_HZ[0]]
    waves = _waves(tuple(orders * therapy_hz / positive_number("sample_rate_hz", sample_rate_hz)), lines.shape[-1])
    amplitudes = number_within("level", level, 0, 1e9) * math.sqrt(2) / orders / np.linalg.norm(1 / orders)
    phasors = amplitudes * np.exp(1j * orders * rng.uniform(0, 2 * np.pi, (*lines.shape[:-1], 1)))
    return lines + (phasors.astype(np.complex64) @ waves).real


def with_rf_spikes(
    echoes: ArrayLike, sample_rate_hz: float, level: float, rng: np.random.Generator, rate: float = 0.02
) -> np.ndarray:
    """With the chance `rate`, an echo gets a spike that starts at `level` and rings down over a microsecond.

    Its time is random, and so is its frequency within the receiver's band.
    """
    lines = _lines(echoes)
    level, rate = number_within("level", level, 0, 1e9), number_within("rate", rate, 0, 1)
    times_s = np.arange(lines.shape[-1]) / positive_number("sample_rate_hz", sample_rate_hz)
    for line in np.atleast_2d(lines):
        if rng.random() < rate:
            after_s = times_s[: rng.integers(len(times_s)) + 1]
            turn_per_s = 2j * np.pi * rng.uniform(*RECEIVER_BAND_HZ) - 1 / _SPIKE_DECAY_S
            line[-len(after_s) :] += level * np.exp(turn_per_s * after_s).real
    return lines


def with_heated_speckle(
    echoes: ArrayLike, sample_rate_hz: float, depths_mm: ArrayLike, rise_c: ArrayLike, start_depth_mm: float = 0.0
) -> np.ndarray:
    """Warp echoes whose beam is `rise_c` warmer at the rising `depths_mm`, and unheated outside them.

    Speckle moves towards the probe by 0.1% of the heated path for each degree. Within the heat it is also displaced at
    random, by 1 micrometre (RMS) a degree, which decorrelates it; the pattern is fixed, so cooling undoes it.
    """
    lines, depths_mm, rise_c = _lines(echoes), real_array("depths_mm", depths_mm), real_array("rise_c", rise_c)
    if depths_mm.ndim != 1 or rise_c.shape != depths_mm.shape or len(rise_c) < 2 or not (np.diff(depths_mm) > 0).all():
        raise InputError("rise_c needs one value for each of two or more rising depths_mm.")
    sample_mm = DEPTH_MM_PER_S / positive_number("sample_rate_hz", sample_rate_hz)
    samples = np.arange(lines.shape[-1])
    seen_mm = start_depth_mm + samples * sample_mm
    path_c_mm = np.r_[0, np.cumsum(np.diff(depths_mm) * (rise_c[1:] + rise_c[:-1]) / 2)]
    shift_mm = STRAIN_PER_C * np.interp(seen_mm, depths_mm, path_c_mm)
    shift_mm += _JITTER_MM_PER_C * np.interp(seen_mm, depths_mm, rise_c, 0, 0) * _jitter(len(samples), sample_mm)
    for line in np.atleast_2d(lines):
        line[:] = ndimage.map_coordinates(line, [samples - shift_mm / sample_mm], mode="mirror")
    return lines


def _lines(echoes: ArrayLike) -> np.ndarray:
    lines = real_array("echoes", echoes).astype(np.float32)
    if lines.ndim not in (1, 2) or not lines.shape[-1]:
        raise InputError(f"echoes must be (shots, samples) or (samples,), not {lines.shape}.")
    return lines


@lru_cache(maxsize=2)
def _waves(cycles_per_sample: tuple[float, ...], n_samples: int) -> np.ndarray:
    return np.exp(2j * np.pi * np.outer(cycles_per_sample, np.arange(n_samples))).astype(np.complex64)


@lru_cache(maxsize=2)
def _jitter(n_samples: int, sample_mm: float) -> np.ndarray:
    smooth = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(size=n_samples), _JITTER_SCALE_MM / sample_mm)
    return smooth / np.sqrt(np.mean(smooth**2))
