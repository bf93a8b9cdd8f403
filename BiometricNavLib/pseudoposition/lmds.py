"""Constrained local multidimensional scaling, as printed: Schwartz 2012, section 5.1.1.1."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, lobpcg

from BiometricNavLib.progress import Progress, no_progress

_ITERATIONS = 100
_SETTLED = 1e-4  # of the layout's size, in one iteration
_CG_STEPS = 30


@dataclass(frozen=True, eq=False)
class Pairs:
    """The measured pairs, each once. All have the confidence K = 1."""

    n_points: int
    one: np.ndarray
    other: np.ndarray
    distance: np.ndarray
    threshold: float
    """T: a distance above it is only known to be at least T."""

    @property
    def attractive(self) -> np.ndarray:
        return self.distance <= self.threshold

    def among(self, points: np.ndarray) -> "Pairs":
        """Those between the points of a mask, renumbered."""
        kept, numbers = points[self.one] & points[self.other], np.cumsum(points) - 1
        one, other = numbers[self.one[kept]], numbers[self.other[kept]]
        return Pairs(int(points.sum()), one, other, self.distance[kept], self.threshold)

    def laplacian(self, weights: np.ndarray) -> sparse.csr_array:
        """Equation 5.20, for one weight a pair. The diagonal sums those weights alone."""
        used = np.flatnonzero(weights)
        upper = sparse.csr_array(
            (weights[used].astype(float), (self.one[used], self.other[used])), shape=(self.n_points,) * 2
        )
        both = upper + upper.T
        return sparse.csr_array(sparse.diags_array(both.sum(axis=1)) - both)

    def apart(self, positions: np.ndarray) -> np.ndarray:
        return np.sqrt(sum((axis.take(self.one) - axis.take(self.other)) ** 2 for axis in positions.T.copy()))

    def stress(self, positions: np.ndarray, repulsion: float) -> float:
        """Equations 5.3 to 5.5, with every pair of points counted once.

        That makes the repulsion `repulsion * n` times the sum of squares about the centre, as equations 5.21 to 5.23
        need. Equation 5.15 has twice that, because it counts each pair both ways.
        """
        errors = self.apart(positions) - self.distance.clip(max=self.threshold)
        errors = np.where(self.attractive, errors, errors.clip(max=0))
        return float(errors @ errors - repulsion * self.n_points * np.sum((positions - positions.mean(axis=0)) ** 2))


def constrained_lmds(pairs: Pairs, n_dimensions: int, progress: Progress = no_progress) -> np.ndarray:
    """Positions (points, n_dimensions) that minimise the stress. The attractive pairs must connect all the points."""
    progress("Finding the spectral start", 0)
    positions, connectivity = spectral_start(pairs, n_dimensions)
    repulsion = connectivity / (5 * pairs.n_points)
    for iteration in range(_ITERATIONS):
        progress("Minimising the stress", iteration / _ITERATIONS)
        before, positions = positions, majorization_step(pairs, positions, repulsion)
        if np.linalg.norm(positions - before) < _SETTLED * np.linalg.norm(positions):
            break
    return positions


def spectral_start(pairs: Pairs, n_dimensions: int) -> tuple[np.ndarray, float]:
    """Steps 2 to 6, and the algebraic connectivity. Unit energy on each axis takes the eigenvalue's square root."""
    laplacian = pairs.laplacian(pairs.attractive)
    if pairs.n_points < 100:  # too few for LOBPCG
        values, vectors = (part[..., 1 : n_dimensions + 1] for part in np.linalg.eigh(laplacian.toarray()))
    else:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # A start need not have converged.
            values, vectors = lobpcg(
                laplacian,
                np.random.default_rng(0).normal(size=(pairs.n_points, n_dimensions)),
                M=sparse.diags_array(1 / laplacian.diagonal()),
                Y=np.ones((pairs.n_points, 1)),
                largest=False,
                tol=1e-4,
                maxiter=400,
            )
    start = vectors / np.sqrt(values)
    apart = pairs.apart(start)[pairs.attractive]
    return start * (apart @ pairs.distance[pairs.attractive]) / (apart @ apart), float(values.min())


def majorization_step(pairs: Pairs, positions: np.ndarray, repulsion: float) -> np.ndarray:
    """Steps 7 and 8. A pair that is only known to be far acts as a spring of length T while it is nearer than that."""
    apart = pairs.apart(positions)
    active = pairs.attractive | (apart < pairs.threshold)
    springs = pairs.laplacian(active)
    pulls = pairs.laplacian(active * pairs.distance.clip(max=pairs.threshold) / (apart + 1e-12)) @ positions

    def curvature(flat: np.ndarray) -> np.ndarray:
        points = flat.reshape(positions.shape)
        return (springs @ points - repulsion * pairs.n_points * (points - points.mean(axis=0))).ravel()

    system = LinearOperator((positions.size,) * 2, curvature, dtype=float)
    scaling = sparse.diags_array(np.repeat(1 / springs.diagonal(), positions.shape[1]))
    moved = cg(system, pulls.ravel(), positions.ravel(), maxiter=_CG_STEPS, M=scaling)[0].reshape(positions.shape)
    return moved - moved.mean(axis=0)
