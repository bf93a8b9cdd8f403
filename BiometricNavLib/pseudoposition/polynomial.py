"""A smooth map from pseudo-position to one component of the motion."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander

_HIGHEST_DEGREE = {1: 16, 2: 7, 3: 3, 4: 2}
"""By the number of axes."""
_RIDGES = 1e-7, 1e-4, 1e-3, 1e-2
_WORTH_IT = 0.9  # of the squared error, for a fit with more terms


@dataclass(frozen=True, eq=False)
class Polynomial:
    """In Legendre's basis, over the box that the seeds span along the first few axes."""

    centre: np.ndarray
    half_width: np.ndarray
    degree: int
    coefficients: np.ndarray
    left_out_errors: np.ndarray
    """At each seed, of a fit to the others."""

    @classmethod
    def fit(
        cls, seeds: np.ndarray, values: np.ndarray, weights: np.ndarray, degree: int, ridge: float = _RIDGES[0]
    ) -> "Polynomial":
        centre, half_width = (seeds.max(axis=0) + seeds.min(axis=0)) / 2, np.ptp(seeds, axis=0) / 2 + 1e-12
        terms, orders = _terms((seeds - centre) / half_width, degree)
        weighted = terms.T * weights
        solver = np.linalg.solve(
            weighted @ terms + np.diag(ridge * (orders * (orders - 1)) ** 2 / 16 + 1e-10), weighted
        )
        coefficients = solver @ values
        leverage = np.einsum("st,ts->s", terms, solver)
        return cls(centre, half_width, degree, coefficients, (values - terms @ coefficients) / (1 + 1e-9 - leverage))

    @classmethod
    def best(cls, seeds: np.ndarray, values: np.ndarray, weights: np.ndarray) -> "Polynomial":
        """With the axes and degree that best predict seeds left out. A component that does not move gets degree 0."""
        best = cls.fit(seeds[:, :1], values, weights, 0)
        for n_axes in range(1, seeds.shape[1] + 1):
            for degree, ridge in product(range(1, min(_HIGHEST_DEGREE[n_axes], len(seeds) // 2) + 1), _RIDGES):
                fit = cls.fit(seeds[:, :n_axes], values, weights, degree, ridge)
                margin = _WORTH_IT if best.degree else 0.6
                if weights @ fit.left_out_errors**2 < margin * (weights @ best.left_out_errors**2):
                    best = fit
        return best

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """Past the seeds it goes straight on, since a high degree would soon swing wide."""
        scaled = (positions[:, : len(self.centre)] - self.centre) / self.half_width
        edge = scaled.clip(-1, 1)
        inward = edge - 0.1 * np.sign(scaled - edge)
        at_edge, inside = (_terms(points, self.degree)[0] @ self.coefficients for points in (edge, inward))
        return at_edge + (at_edge - inside) * np.abs(scaled - edge).max(axis=1) / 0.1


def _terms(scaled: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """(points, terms), and each term's degree."""
    powers = np.array([power for power in product(range(degree + 1), repeat=scaled.shape[1]) if sum(power) <= degree])
    factors = [legvander(axis, degree)[:, power] for axis, power in zip(scaled.T, powers.T, strict=True)]
    return np.prod(factors, axis=0), powers.sum(axis=1)
