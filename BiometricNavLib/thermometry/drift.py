"""Field drift, as a polynomial over the slice that is fitted along with the heat."""

import numpy as np

from BiometricNavLib.thermometry.heat_state import Box
from BiometricNavLib.thermometry.phase import polynomial_basis, wrapped

_FLOOR_QUANTILE = 0.1
_CURVED_MM = 50.0
"""Across a smaller image, curvature is far likelier to be heat than drift."""
_SETTLING_S = 60.0
"""Curvature younger than this may yet prove to be the start of broad heating."""


class Drift:
    def __init__(self, shape: tuple[int, ...], spacing_mm: np.ndarray, order: int | None) -> None:
        self._order = -1 if order is None else order
        if min(spacing_mm * shape) < _CURVED_MM:
            self._order = min(self._order, 1)
        self._curved, self._plane = (
            polynomial_basis(shape, one).astype(np.float32) for one in (self._order, min(self._order, 1))
        )
        self._basis = self._curved
        self.phase_rad = np.zeros(shape, np.float32)
        self._settled_rad = np.zeros(shape, np.float32)

    def reset(self) -> None:
        self.phase_rad[:] = self._settled_rad[:] = 0

    def allow_curvature(self, elapsed_s: float) -> None:
        if self._basis is self._plane:
            self._basis, self._settled_rad = self._curved, self.phase_rad.copy()
        self._settled_rad += min(elapsed_s / _SETTLING_S, 1) * (self.phase_rad - self._settled_rad)

    def hold_curvature(self) -> np.ndarray:
        """Fit only a plane from now on. Gives up the curvature of late, and returns its phase."""
        if self._basis is self._plane:
            return np.zeros_like(self.phase_rad)
        self._basis = self._plane
        self.weigh(self._weight)
        recent_rad = self.phase_rad - self._settled_rad
        recent_rad -= self.fit(recent_rad)
        self.phase_rad -= recent_rad
        return recent_rad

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
        flat = self._basis.reshape(len(self._basis), weight.size)
        values, vectors = np.linalg.eigh(((flat * weight.ravel()) @ flat.T).astype(float))
        kept = values > 1e-6 * values.max(initial=0)
        self._terms = np.tensordot((vectors[:, kept] / np.sqrt(values[kept])).T.astype(np.float32), self._basis, 1)

    def fit(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(np.tensordot(self._terms, self._weight * values, 2), self._terms, 1)

    def level(self, change_c: np.ndarray, sign: int) -> np.ndarray:
        """The floor that a map's heat stands on, by quantile regression: drift that was mistaken for heat.

        `sign` is 1 for heat and -1 for cold; 0 takes the larger.
        """
        measured = self._weight[::2, ::2] > 0
        if self._order < 0 or not measured.any():
            return np.zeros_like(change_c)
        basis, values = self._basis[:, ::2, ::2][:, measured].astype(float), change_c[::2, ::2][measured]
        sign = sign or (1 if values.max() > -values.min() else -1)
        misfit = values - np.quantile(values, 0.5 - sign * (0.5 - _FLOOR_QUANTILE))
        for _ in range(6):
            weighted = basis * (np.abs((sign * misfit < 0) - _FLOOR_QUANTILE) / (np.abs(misfit) + 0.01))
            terms = np.linalg.lstsq(weighted @ basis.T, weighted @ values, rcond=1e-6)[0]
            misfit = values - terms @ basis
        return np.tensordot(terms.astype(np.float32), self._basis, 1)

    def overlap(self, weighted_modes: np.ndarray, box: Box) -> np.ndarray:
        """(modes, terms): how much of each weighted mode, given within the box, could pass for drift."""
        return np.tensordot(weighted_modes, self._terms[:, *box], ((1, 2), (1, 2)))
