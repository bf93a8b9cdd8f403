"""Fit the displacement field by Gauss-Newton steps, and say how well the images pin it down."""

from functools import cache

import numpy as np
from scipy import linalg

from BiometricNavLib.registration.field import Waves
from BiometricNavLib.registration.lattice import Lattice
from BiometricNavLib.registration.matching import Match, Matcher

LEAST_VOLUME = 0.25
"""No step may squeeze tissue to less of its volume than this."""
_STIFFEST = 0.1
_SHORT, _MOST_PREDICTED = 0.25, 4
"""A move in pixels, and a number of steps, after which the images are compared again."""
_PAIRS = [(a, b) for a in range(3) for b in range(a + 1)]


class FieldFit:
    """Planning point = y + u(y), where y is the current point after the rigid pose."""

    def __init__(self, waves: Waves, pose: np.ndarray) -> None:
        self.waves, self.pose = waves, pose
        self._variances = np.repeat(waves.variances(), 3)
        self._amplitudes = np.zeros_like(self._variances)
        self._diagonal = 1 / self._variances
        self._lattice = cache(lambda matcher: Lattice(waves, matcher, pose))
        self._root = np.empty((0, 0), np.float32)
        """Its transpose times itself is the posterior covariance of the longest waves."""

    @property
    def amplitudes(self) -> np.ndarray:
        return self._amplitudes.reshape(-1, 3).T

    def moved(self, matcher: Matcher) -> np.ndarray:
        """The planning points (3, pixels) of a matcher's pixels."""
        return matcher.posed(self.pose) + self._lattice(matcher).at_pixels(self.amplitudes)

    def refine(self, matcher: Matcher, n_steps: int, n_joint: int) -> None:
        """Conjugate gradients. The Hessian preconditions the `n_joint` longest waves, and its diagonal the others."""
        n_free = 3 * n_joint
        points, lattice = self.moved(matcher), self._lattice(matcher)
        direction, newton, old_downhill = np.zeros((3, len(self._amplitudes)), np.float32)
        matched, pixel_mm = points, matcher.patches.pixel_mm
        for count in range(n_steps):
            # Sampling the images costs most of a step, and after a short one their gradients predict the result.
            if count % _MOST_PREDICTED == 0 or np.abs(points - matched).max() > _SHORT * pixel_mm:
                match, matched = matcher.match(points), points
                pull = match.pull
            if count == 0:
                self._invert_hessian(matcher, match, lattice, n_free)
            downhill = lattice.project(match.gradients * pull).T.ravel() - self._amplitudes / self._variances
            before = newton @ old_downhill
            newton = downhill / self._diagonal
            newton[:n_free] = self._root.T @ (self._root @ downhill[:n_free])
            direction = newton + direction * (
                np.clip(newton @ (downhill - old_downhill) / before, 0, 1) if before else 0
            )
            old_downhill, moves = downhill, lattice.at_pixels(direction.reshape(-1, 3).T)
            change = matcher.noticeable(match, np.einsum("ap,ap->p", match.gradients, moves))
            curvature = change**2 @ match.stiffness + direction**2 @ (1 / self._variances)
            length = min(downhill @ direction / (curvature + 1e-20), 1.5 * pixel_mm / (np.abs(moves).max() + 1e-9))
            length = self._unfolding(direction, float(length))
            self._amplitudes += length * direction
            points, pull = points + length * moves, pull - length * match.stiffness * change
            if np.linalg.norm(length * direction) < 0.005 * pixel_mm:
                break

    def stiffen(self) -> None:
        """Where the images show less deformation than is usual, expect less (MacKay's evidence update).

        Never more, since what two real scans do not share would pass for it.
        """
        n = len(self._root)
        known = 1 - np.square(self._root).sum(axis=0) / self._variances[:n]
        energy = self._amplitudes[:n] ** 2 / self._variances[:n]
        self._variances *= np.clip((energy.sum() + 2) / (known.sum() + 2), _STIFFEST, 1)

    def spread_mm(self, points_ras_mm: np.ndarray) -> np.ndarray:
        """The root of the summed posterior variances along the three axes, at points (n, 3)."""
        waves = self.waves.at(points_ras_mm, len(self._root) // 3)
        covariance = sum(part.T @ part for part in (np.ascontiguousarray(self._root[:, axis::3]) for axis in range(3)))
        return np.sqrt(np.maximum(((waves @ covariance) * waves).sum(axis=1), 0))

    def _unfolding(self, direction: np.ndarray, length: float) -> float:
        """As much of a step as squeezes no tissue too far."""
        for tried in length, length / 3, length / 10:
            changes = self.waves.volume_changes((self._amplitudes + tried * direction).reshape(-1, 3).T)
            if changes.values.min() > LEAST_VOLUME:
                return tried
        return 0.0

    def _invert_hessian(self, matcher: Matcher, match: Match, lattice: Lattice, n_free: int) -> None:
        gradients = np.array([matcher.noticeable(match, part) for part in match.gradients])
        weighted = gradients * match.stiffness
        blocks, squares = lattice.products(np.stack([weighted[a] * gradients[b] for a, b in _PAIRS]), n_free // 3)
        self._diagonal = squares[[0, 2, 5]].T.ravel() + 1 / self._variances
        hessian = np.empty((n_free, n_free), np.float32)
        for (a, b), block in zip(_PAIRS, blocks, strict=True):
            hessian[a::3, b::3] = hessian[b::3, a::3] = block
        # The small share keeps it positive in single precision.
        hessian[np.diag_indices(n_free)] += 1 / self._variances[:n_free] + 1e-4 * hessian.diagonal()
        factor = linalg.cholesky(hessian.T, lower=True, overwrite_a=True, check_finite=False)
        self._root = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)[0]
