"""A navigator profile as still tissue plus one moving edge, and the search for that edge's shift.

In k-space a readout is gain * (static + moving(d) * exp(-i w d)) for a shift of d pixels. The sum is complex, so still
tissue drops out whatever its brightness and phase. The moving part changes slowly with d, because the coils and the
field stay with the bore. Everything here is in pixels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft

REACH_PX = 20
"""How far past the fitted range a shift is still measured."""
SHAPE_TERMS = 4
_STEP_PX = 0.5
_RIVAL_PX = 8
_MIN_LEAD = 8.0
"""The log-likelihood by which the best shift must beat every shift more than _RIVAL_PX from it."""
_MIN_LEAD_CONTRAST = 0.05
"""A further lead, as a share of the contrast: a lone edge can look like another one, however low the noise."""


def frequencies(samples: int) -> np.ndarray:
    """Radians per pixel along a centred readout."""
    return 2 * np.pi * (np.arange(samples) - samples // 2) / samples


def to_profile(readouts: np.ndarray) -> np.ndarray:
    return fft.fftshift(fft.ifft(fft.ifftshift(readouts, axes=-1), norm="ortho"), axes=-1)


def to_readout(profiles: np.ndarray) -> np.ndarray:
    return fft.fftshift(fft.fft(fft.ifftshift(profiles, axes=-1), norm="ortho"), axes=-1)


def power(values: np.ndarray) -> np.ndarray:
    return values.real**2 + values.imag**2


def phase_roll(shift_px: np.ndarray, samples: int) -> np.ndarray:
    """(shifts, samples): the factors on a readout that move its profile toward higher pixels."""
    return np.exp(-1j * shift_px[:, None] * frequencies(samples))


def shape_terms(shift_px: np.ndarray, range_px: np.ndarray) -> np.ndarray:
    """(shifts, SHAPE_TERMS): polynomials in the shift, held constant outside the fitted range."""
    return np.polynomial.legendre.legvander(np.interp(shift_px, range_px, (-1, 1)), SHAPE_TERMS - 1)


class Match(NamedTuple):
    """One value a readout."""

    shift_px: np.ndarray
    error_px: np.ndarray
    """The standard error that the residual implies."""
    misfit: np.ndarray
    """The fraction of the energy in the window that the model leaves unexplained."""
    contrast: np.ndarray
    """The fraction that the best shift explains beyond what an arbitrary one does."""
    distinct: np.ndarray
    """Whether the shift is within reach, and no distant one fits nearly as well."""


@dataclass(frozen=True, eq=False)
class MovingEdge:
    passband: np.ndarray
    """(samples,) k-space weights that keep edges and drop smooth shading."""
    window: np.ndarray
    """(samples,) weights on the profile."""
    static: np.ndarray
    """(samples,) k-space, within the passband."""
    moving: np.ndarray
    """(SHAPE_TERMS, samples), likewise."""
    range_px: np.ndarray
    """The least and greatest shift that the fit saw."""

    @cached_property
    def _search(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The shifts tried, the matrix from readout to window, unit templates, and the noise's degrees of freedom."""
        samples, inside = self.window.size, self.window > 0
        # Shifts a little out of reach are tried too, so that they are recognised rather than mistaken.
        spare_px = min(REACH_PX + _RIVAL_PX, max((samples - _RIVAL_PX - np.ptp(self.range_px)) / 2, 1))
        shifts = np.arange(self.range_px[0] - spare_px, self.range_px[1] + spare_px, _STEP_PX)
        spectra = self.static + shape_terms(shifts, self.range_px) @ self.moving * phase_roll(shifts, samples)
        templates = (to_profile(spectra) * self.window)[:, inside]
        templates /= np.linalg.norm(templates, axis=1, keepdims=True)
        to_window = (to_profile(np.diag(self.passband)) * self.window)[:, inside]
        freedom = float(power(to_window).sum())
        return shifts, to_window.astype(np.complex64), templates.conj().T.astype(np.complex64), freedom

    def match(self, readouts: np.ndarray) -> Match:
        """Find the shift of each readout (shots, samples) by least squares, with a free complex gain."""
        shifts, to_window, templates, freedom = self._search
        seen = readouts @ to_window
        scores = power(seen @ templates) / np.maximum(power(seen).sum(axis=1, keepdims=True), 1e-30)
        best = scores[:, 1:-1].argmax(axis=1) + 1
        before, peak, after = scores[np.arange(len(best))[:, None], best[:, None] + (-1, 0, 1)].T.astype(float)
        bend = np.maximum(2 * peak - before - after, 1e-12)
        offset = np.minimum(np.maximum((after - before) / (2 * bend), -1), 1)
        shift_px = shifts[best] + _STEP_PX * offset
        misfit = np.maximum(1 - peak - bend * offset**2 / 2, 1e-6)
        noise = misfit / freedom
        contrast = peak - scores.sum(axis=1) / len(shifts)
        rival = (scores * (np.abs(shifts - shift_px[:, None]) > _RIVAL_PX)).max(axis=1)
        in_reach = (shift_px > self.range_px[0] - REACH_PX) & (shift_px < self.range_px[1] + REACH_PX)
        distinct = in_reach & (np.abs(offset) < 1) & (peak - rival > _MIN_LEAD * noise + _MIN_LEAD_CONTRAST * contrast)
        return Match(shift_px, _STEP_PX * np.sqrt(noise / bend), misfit, contrast, distinct)
