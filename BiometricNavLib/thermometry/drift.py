"""Field drift, as a polynomial over the slice that is fitted along with the heat."""

import numpy as np

from BiometricNavLib.thermometry.heat_state import Box
from BiometricNavLib.thermometry.phase import polynomial_basis, wrapped

_FLOOR_QUANTILE = 0.1
_CURVED_MM = 50.0
"""Across a smaller image, curvature is far likelier to be heat than drift."""


class Drift:
    def __init__(self, shape: tuple[int, ...], spacing_mm: np.ndarray, order: int | None) -> None:
        self._order = -1 if order is None else order
        if min(spacing_mm * shape) < _CURVED_MM:
            self._order = min(self._order, 1)
        self._basis = polynomial_basis(shape, self._order).astype(np.float32)
        self._flat = self._basis.reshape(len(self._basis), shape[0] * shape[1])
        self.phase_rad = np.zeros(shape, np.float32)

    def unwrap(self, phase_rad: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Take the drift so far from a wrapped phase, then any jump in its mean and slope, however large."""
        phase_rad = phase_rad - self.phase_rad
        if self._order < 0:
            return wrapped(phase_rad)
        jump = np.zeros_like(phase_rad)
        if self._order > 0:
            phasors = weight * (np.cos(phase_rad) + 1j * np.sin(phase_rad))
            down = np.angle(np.vdot(phasors[:-1], phasors[1:]))
            across = np.angle(np.vdot(phasors[:, :-1], phasors[:, 1:]))
            jump += down * np.arange(len(jump))[:, None] + across * np.arange(jump.shape[1])
        level = phase_rad - jump
        jump += np.arctan2(np.vdot(weight, np.sin(level)), np.vdot(weight, np.cos(level)))
        self.phase_rad += jump
        return wrapped(phase_rad - jump)

    def weigh(self, weight: np.ndarray) -> None:
        """Make the terms orthonormal under these weights, for the calls that follow."""
        self._weight = weight
        values, vectors = np.linalg.eigh(((self._flat * weight.ravel()) @ self._flat.T).astype(float))
        kept = values > 1e-6 * values.max(initial=0)
        self._terms = np.tensordot((vectors[:, kept] / np.sqrt(values[kept])).T.astype(np.float32), self._basis, 1)

    def fit(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(np.tensordot(self._terms, self._weight * values, 2), self._terms, 1)

    def level(self, change_c: np.ndarray) -> np.ndarray:
        """The floor that a map's heat stands on, by quantile regression: drift that was mistaken for heat."""
        measured = self._weight[::2, ::2] > 0
        if self._order < 0 or not measured.any():
            return np.zeros_like(change_c)
        basis, values = self._basis[:, ::2, ::2][:, measured].astype(float), change_c[::2, ::2][measured]
        sign = 1 if values.max() > -values.min() else -1
        misfit = values - np.quantile(values, 0.5 - sign * (0.5 - _FLOOR_QUANTILE))
        for _ in range(6):
            weighted = basis * (np.abs((sign * misfit < 0) - _FLOOR_QUANTILE) / (np.abs(misfit) + 0.01))
            terms = np.linalg.lstsq(weighted @ basis.T, weighted @ values, rcond=1e-6)[0]
            misfit = values - terms @ basis
        return np.tensordot(terms.astype(np.float32), self._basis, 1)

    def overlap(self, weighted_modes: np.ndarray, box: Box) -> np.ndarray:
        """(modes, terms): how much of each weighted mode, given within the box, could pass for drift."""
        return np.tensordot(weighted_modes, self._terms[:, *box], ((1, 2), (1, 2)))
