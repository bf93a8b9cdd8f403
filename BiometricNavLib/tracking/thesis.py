"""The method as printed: Schwartz 2012, sections 3.1 and 3.2."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyfftw
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.tracking.estimate import UNRECOGNISED, Estimate
from BiometricNavLib.tracking.settings import MAX_LEVEL

N_ENTRIES = 256
_ENTRIES_PER_TRANSFORM = 4  # the quickest: product, transform and maximum then stay in cache


def dissimilarity(u: ArrayLike, v: ArrayLike) -> float:
    """The squared distance between two echoes (samples,) at their best overlapping shift.

    Equation 3.11: d**2 = P + Q - 2 max R. The result is summed in float64 from differences, so it is never negative.
    """
    x, y = real_array("u", u).astype(float), real_array("v", v).astype(float)
    if x.ndim != 1 or x.shape != y.shape or not len(x):
        raise InputError(f"u and v must be single echoes of one length, not of shapes {x.shape} and {y.shape}.")
    if not (np.abs([x, y]) < 1e100).all():
        raise InputError("u and v must be finite, and below 1e100.")
    n, n_fft = len(x), pyfftw.next_fast_len(2 * len(x) - 1)
    correlation = np.fft.irfft(np.fft.rfft(x[::-1], n_fft) * np.fft.rfft(y, n_fft), n_fft)[: 2 * n - 1]
    shift = int(correlation.argmax()) - (n - 1)
    if shift < 0:
        x, y, shift = y, x, -shift
    return float(sum(part @ part for part in (x[: n - shift] - y[shift:], x[n - shift :], y[:shift])))


def measured_plans() -> str:
    return pyfftw.export_wisdom()[1].decode()


class DissimilaritySearch:
    """Equation 3.11 against every entry, with the entries' transforms kept (section 3.2.1). One thread, float32."""

    def __init__(self, echoes: np.ndarray) -> None:
        self._n_entries, n_samples = echoes.shape
        n_fft = 2 * pyfftw.next_fast_len(n_samples)
        self._energies = np.vecdot(echoes, echoes, dtype=float)
        padded = np.pad(echoes, [(0, -len(echoes) % _ENTRIES_PER_TRANSFORM), (0, 0)])
        spectra = np.fft.rfft(padded, n_fft).conj() / n_fft
        self._spectra = spectra.astype(np.complex64).reshape(-1, _ENTRIES_PER_TRANSFORM, n_fft // 2 + 1)
        self._forward = pyfftw.builders.rfft(pyfftw.zeros_aligned(n_fft, np.float32), planner_effort="FFTW_MEASURE")
        self._backward = pyfftw.builders.irfft(self._spectra[0].copy(), planner_effort="FFTW_MEASURE")
        self._forward.input_array[:] = 0

    def __call__(self, echo: np.ndarray, entries: slice = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each of a run of entries: d**2, that as a share of P + Q, and the shift in samples."""
        first, end, _ = entries.indices(self._n_entries)
        samples = self._forward.input_array[: len(echo)]
        samples[:] = echo
        self._forward.execute()
        spectrum, correlations = self._forward.output_array, self._backward.output_array
        shifts = np.empty(self._spectra.shape[:2], int)
        peaks = np.empty(self._spectra.shape[:2])
        rows = np.arange(_ENTRIES_PER_TRANSFORM)
        for group in range(first // _ENTRIES_PER_TRANSFORM, math.ceil(end / _ENTRIES_PER_TRANSFORM)):
            np.multiply(self._spectra[group], spectrum, self._backward.input_array)
            self._backward.execute()
            peaks[group] = correlations[rows, correlations.argmax(axis=1, out=shifts[group])]
        total = self._energies[first:end] + float(np.vecdot(samples, samples, dtype=float))
        squares = total - 2 * peaks.ravel()[first:end]
        n_fft = correlations.shape[1]
        return squares, squares / total, (shifts.ravel()[first:end] + n_fft // 2) % n_fft - n_fft // 2


@dataclass(frozen=True, eq=False)
class ThesisMap:
    """Single echoes at evenly spaced positions. An estimate is the position of the least dissimilar."""

    echoes: np.ndarray
    """float32 (entries, samples in the window)."""
    positions_mm: np.ndarray
    first_sample: int
    sample_mm: float
    threshold: float
    """The similarity, 1 - d**2 / (P + Q), that a valid match needs. The thesis leaves its choice open."""
    plans: str
    """FFTW's wisdom from training. Measuring the transforms again would hold up a live loop for half a second."""

    @property
    def depth_mm(self) -> tuple[float, float]:
        return self.first_sample * self.sample_mm, (self.first_sample + self.echoes.shape[1]) * self.sample_mm

    def similarities(self, rows: slice) -> np.ndarray:
        search = DissimilaritySearch(self.echoes[rows])
        return 1 - np.array([search(echo)[1] for echo in self.echoes[rows]])

    def envelopes(self) -> np.ndarray:
        return np.abs(np.fft.ifft(2 * np.fft.rfft(self.echoes), self.echoes.shape[1]))

    def locator(self, *, shortcuts: bool = True) -> Callable[[np.ndarray], Estimate]:
        pyfftw.import_wisdom((b"", self.plans.encode(), b""))
        search = DissimilaritySearch(self.echoes)
        n_components = self.positions_mm.shape[1]

        def locate(echo: np.ndarray) -> Estimate:
            window = echo[self.first_sample :][: self.echoes.shape[1]]
            if not max(abs(float(window.max())), abs(float(window.min()))) < MAX_LEVEL:
                return Estimate.lost(n_components, "not finite")
            squares, shares, shifts = search(window)
            best = squares.argmin()
            similarity = 1 - float(shares[best])
            if not similarity >= self.threshold:
                return Estimate.lost(n_components, UNRECOGNISED, similarity)
            return Estimate(
                True, self.positions_mm[best].copy(), similarity, math.nan, shifts.item(best) * self.sample_mm
            )

        return locate
