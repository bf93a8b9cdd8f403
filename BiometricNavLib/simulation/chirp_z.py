"""Exact spectra of evenly spaced impulses, whatever their delay and spacing."""

import numpy as np
from scipy import fft


def impulse_spectra(strengths: np.ndarray, first: np.ndarray, pitch: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Sum strengths[:, k] * exp(-2 pi i bins (first + k pitch)) over k, by Bluestein's chirp z-transform.

    Unlike scipy's, every row has its own `first` and `pitch`, both (shots, 1).
    """
    n_impulses = strengths.shape[1]
    impulses = np.arange(n_impulses)
    lags = np.arange(bins[0] - n_impulses + 1, bins[-1] + 1)
    n_fft = fft.next_fast_len(len(lags))
    half_pitch = pitch / 2
    chirped = fft.fft(strengths * _phasor(-half_pitch * impulses**2), n_fft)
    chirped *= fft.fft(_phasor(half_pitch * lags**2), n_fft)
    return fft.ifft(chirped)[:, n_impulses - 1 : len(lags)] * _phasor(-bins * (first + half_pitch * bins))


def phasor(radians: np.ndarray) -> np.ndarray:
    """exp(i radians). Single-precision sines are many times faster than a complex exp."""
    radians = radians.astype(np.float32, copy=False)
    result = np.empty(radians.shape, np.complex64)
    result.real, result.imag = np.cos(radians), np.sin(radians)
    return result


def _phasor(turns: np.ndarray) -> np.ndarray:
    return phasor(2 * np.pi * (turns - np.rint(turns)))  # Whole turns would cost precision.
