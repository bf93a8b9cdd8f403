"""Field drift, as a polynomial over the slice that is fitted along with the heat."""

import numpy as np

from BiometricNavLib.thermometry.heat_state import Box
from BiometricNavLib.thermometry.phase import combined, polynomial_basis, wrapped

_FLOOR_QUANTILE = 0.1
_SAMPLES = 32
"""Along each side: enough to judge what is as smooth as drift."""
_CURVED_MM = 50.0
"""Across a smaller image, curvature is far likelier to be heat than drift."""


class Drift:
    def __init__(self, shape: tuple[int, ...], spacing_mm: np.ndarray, order: int | None) -> None:
        self._order = -1 if order is None else order
        if min(spacing_mm * shape) < _CURVED_MM:
            self._order = min(self._order, 1)
        self._curved, self._plane = (polynomial_basis(shape, one) for one in (self._order, min(self._order, 1)))
        self._basis = self._curved
        self.sampled = tuple(slice(None, None, max(size // _SAMPLES, 1)) for size in shape)
        self.phase_rad, self.weight = np.zeros((2, *shape), np.float32)

    @property
    def terms_rad(self) -> np.ndarray:
        """The coefficients of `phase_rad`; the first is its mean."""
        values = self.phase_rad[self.sampled].ravel()
        basis = self._curved[:, *self.sampled].reshape(-1, values.size)
        return np.linalg.solve(basis @ basis.T, basis @ values)

    def map_of(self, terms: np.ndarray) -> np.ndarray:
        return combined(terms, self._curved)

    def allow_curvature(self) -> None:
        self._basis = self._curved

    def hold_curvature(self, expected_rad: np.ndarray) -> np.ndarray:
        """Fit only a plane from now on. Gives up the curvature that was not expected, and returns its phase."""
        if self._basis is not self._plane:
            self._basis = self._plane
            self.weigh(self.weight)
        excess_rad = self.phase_rad - expected_rad
        excess_rad -= self.fit(excess_rad)
        self.phase_rad -= excess_rad
        return excess_rad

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
        self.weight = weight
        flat = self._basis.reshape(len(self._basis), weight.size)
        values, vectors = np.linalg.eigh(((flat * weight.ravel()) @ flat.T).astype(float))
        kept = values > 1e-6 * values.max(initial=0)
        self._terms = combined((vectors[:, kept] / np.sqrt(values[kept])).T, self._basis)

    def fit(self, values: np.ndarray) -> np.ndarray:
        return combined(self._terms.reshape(-1, values.size) @ (self.weight * values).ravel(), self._terms)

    def level(self, change_c: np.ndarray, sign: int) -> np.ndarray:
        """The floor that a map's heat stands on, by quantile regression: drift that was mistaken for heat.

        `sign` is 1 for heat and -1 for cold; 0 takes the larger.
        """
        measured = self.weight[self.sampled] > 0
        if self._order < 0 or not measured.any():
            return np.zeros_like(change_c)
        basis, values = self._basis[:, *self.sampled][:, measured].astype(float), change_c[self.sampled][measured]
        sign = sign or (1 if values.max() > -values.min() else -1)
        misfit = values - np.sort(values)[int(len(values) * (0.5 - sign * (0.5 - _FLOOR_QUANTILE)))]
        for _ in range(5):
            weighted = basis * (np.abs((sign * misfit < 0) - _FLOOR_QUANTILE) / (np.abs(misfit) + 0.01))
            terms = np.linalg.solve(weighted @ basis.T + 1e-6 * np.eye(len(basis)), weighted @ values)
            misfit = values - terms @ basis
        return combined(terms, self._basis)

    def overlap(self, weighted_modes: np.ndarray, box: Box) -> np.ndarray:
        """(modes, terms): how much of each weighted mode, given within the box, could pass for drift."""
        flat = weighted_modes.reshape(len(weighted_modes), -1)
        return flat @ self._terms[:, *box].reshape(-1, flat.shape[1]).T
