"""A smooth map from pseudo-position to one component of the motion."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander

_HIGHEST_DEGREE = {1: 14, 2: 7, 3: 3, 4: 2}
"""By the number of axes."""
_RIDGES = 1e-6, 1e-4, 1e-2
_WORTH_IT, _WORTH_MOVING = 0.85, 0.6  # of the squared error, for more terms, and for any but a constant


@dataclass(frozen=True, eq=False)
class Samples:
    """What the bins measured of one component."""

    places: np.ndarray
    """(bins, axes)."""
    values: np.ndarray
    weights: np.ndarray
    independent: np.ndarray
    """(bins, bins): False where two bins share so many readouts that one cannot vouch for the other."""
    box: np.ndarray
    """(2, axes): the lowest and highest pseudo-positions of the path."""


@dataclass(frozen=True, eq=False)
class Polynomial:
    """In Legendre's basis, over a box of the first few axes."""

    box: np.ndarray
    degree: int
    coefficients: np.ndarray
    left_out_errors: np.ndarray
    """At each bin, of a fit to the bins that are independent of it."""

    @classmethod
    def fit(cls, samples: Samples, n_axes: int, degree: int, ridge: float = _RIDGES[0]) -> "Polynomial":
        """`ridge` weighs against curvature."""
        box = samples.box[:, :n_axes]
        terms, orders = _terms(_scaled(samples.places, box), degree)
        used = np.vstack([samples.independent, np.ones(len(terms))]) * samples.weights
        weighted = terms.T * used[:, None]
        normal = weighted @ terms + np.diag(ridge * (orders * (orders - 1)) ** 2 / 16 + 1e-9)
        coefficients = np.linalg.solve(normal, (weighted @ samples.values)[..., None])[..., 0]
        return cls(box, degree, coefficients[-1], samples.values - np.vecdot(terms, coefficients[:-1]))

    @classmethod
    def best(cls, samples: Samples) -> "Polynomial":
        """With the axes and degree that best predict bins left out. A component that does not move gets degree 0."""
        best = cls.fit(samples, 1, 0)
        n_independent = int(np.sum(1 / (~samples.independent).sum(axis=1)))
        for n_axes in range(1, samples.places.shape[1] + 1):
            highest = min(_HIGHEST_DEGREE[n_axes], max(n_independent // 2, 2))
            for degree, ridge in product(range(1, highest + 1), _RIDGES):
                fit = cls.fit(samples, n_axes, degree, ridge)
                margin = _WORTH_IT if best.degree else _WORTH_MOVING
                if samples.weights @ fit.left_out_errors**2 < margin * (samples.weights @ best.left_out_errors**2):
                    best = fit
        return best

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """(n,) for (n, axes). Past the box it goes straight on, since a high degree would soon swing wide."""
        scaled = _scaled(positions, self.box)
        edge = scaled.clip(-1, 1)
        inward = edge - 0.1 * np.sign(scaled - edge)
        at_edge, inside = (_terms(points, self.degree)[0] @ self.coefficients for points in (edge, inward))
        return at_edge + (at_edge - inside) * np.abs(scaled - edge).max(axis=1) / 0.1


def _scaled(positions: np.ndarray, box: np.ndarray) -> np.ndarray:
    return 2 * (positions[:, : box.shape[1]] - box[0]) / (box[1] - box[0] + 1e-12) - 1


def _terms(scaled: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """(points, terms), and each term's degree."""
    powers = np.array([power for power in product(range(degree + 1), repeat=scaled.shape[1]) if sum(power) <= degree])
    factors = [legvander(axis, degree)[:, power] for axis, power in zip(scaled.T, powers.T, strict=True)]
    return np.prod(factors, axis=0), powers.sum(axis=1)
