"""How well the planning volume explains the current patches, and which way each pixel pulls.

In every small window, current = gain x planning + offset + noise, each with its own gain, offset and noise level. So
shading and contrast, even reversed, do not matter, and a window that does not fit has little say. Pixels that stand
out from the fit, as a needle's void does, are weighted down.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from BiometricNavLib.registration.patches import Patches
from BiometricNavLib.registration.volume import Volume, gaussian_rows

_FAINTEST = 1e-4
"""The variance of a window without detail, as a share of the image's."""
_MODEL_ERROR = 0.002
"""The share of a window's variance that even a perfect alignment is not trusted to explain."""
_AMPLE_PIXELS = 50_000
_OUTLIER = 4.0
"""The misfit, in standard deviations, that leaves a pixel a quarter of its weight."""


class Windows:
    """Overlapping Gaussian windows on each patch, one width apart."""

    def __init__(self, shape: tuple[int, ...], sigma_pixels: float) -> None:
        self._rows, self._columns = (
            gaussian_rows(n, np.linspace(0, n - 1, int(n / sigma_pixels / 1.2) + 2), sigma_pixels) for n in shape[-2:]
        )
        self._to_rows, self._to_columns = self._rows / self._rows.sum(axis=0), self._columns / self._columns.sum(axis=0)

    def pool(self, pixels: np.ndarray) -> np.ndarray:
        return self._rows @ pixels @ self._columns.T

    def spread(self, windows: np.ndarray) -> np.ndarray:
        return self._to_rows.T @ windows @ self._to_columns


@dataclass(frozen=True, eq=False)
class Match:
    """A pixel's cost changes by -pull g.d + stiffness (g.d)^2 / 2 for a small move d, where g is its gradient."""

    gradients: np.ndarray
    """(3, pixels)."""
    pull: np.ndarray
    stiffness: np.ndarray
    explained: np.ndarray
    """Each pixel's squared local correlation."""
    counted: np.ndarray
    """Each pixel's weight: 0 outside either image and where neither has detail."""
    overlap: float
    """The weight of the pixels that lie in both images."""

    @property
    def similarity(self) -> float:
        return float(self.explained @ self.counted / (self.counted.sum() + 1e-9))


class Matcher:
    def __init__(self, planning: Volume, patches: Patches, weights: np.ndarray, window_mm: float) -> None:
        """`weights` (pixels,) says how much each pixel matters."""
        self.planning, self.patches, self._window_mm = planning, patches, window_mm
        self.weights = weights.reshape(patches.values.shape) * patches.filled
        self._inliers = np.ones_like(self.weights)
        self._windows = Windows(patches.values.shape, max(window_mm / patches.pixel_mm, 1.5))
        self.used = np.flatnonzero(self.weights > 0)
        self.points_ras_mm = patches.points_ras_mm.take(self.used, axis=1)
        self.image_numbers = patches.image_numbers[self.used // patches.values[0].size]
        self._through_mm: np.ndarray | None = None

    @property
    def inliers(self) -> np.ndarray:
        """Each pixel's weight, from 1 where it fits to 0 where it stands out."""
        return self._inliers.take(self.used)

    def unexplained(self) -> np.ndarray:
        """Each pixel's misfit in the last match, beyond the usual, as a share of the detail about it.

        Only what is brighter than the fit counts, which no void is.
        """
        residual, detail, noise, telling = self._last
        if not telling.any():
            return np.zeros(len(self.used))
        usual = np.maximum(np.median(noise[telling]), np.median((noise / detail)[telling]) * detail)
        usual, whole = self._windows.spread(usual), self._windows.spread(usual + detail)
        return (np.minimum(2 * np.maximum(residual, 0) ** 2 / whole, 3) - usual / whole).take(self.used)

    def posed(self, pose: np.ndarray) -> np.ndarray:
        return pose[:3, :3].astype(np.float32) @ self.points_ras_mm + pose[:3, 3:].astype(np.float32)

    def thinned(self) -> "Matcher":
        """Of every so many patches, where that leaves ample pixels for a figure that describes them all."""
        if (stride := len(self.used) // _AMPLE_PIXELS) < 2 or stride > len(self.weights):
            return self
        patches, kept = self.patches, slice(stride // 2, None, stride)
        points = patches.points_ras_mm.reshape(3, len(patches.values), -1)[:, kept].reshape(3, -1)
        few = Patches(patches.values[kept], patches.filled[kept], points, patches.pixel_mm, patches.image_numbers[kept])
        thin = Matcher(self.planning, few, self.weights[kept], self._window_mm)
        thin._inliers, thin._through_mm = self._inliers[kept], self._through_mm
        return thin

    def noticeable(self, match: Match, change: np.ndarray) -> np.ndarray:
        """The part of a change in grey levels (pixels,) that the windows' offsets would not absorb."""
        pool, weights = self._windows.pool, self._on_patches(match.stiffness)
        means = pool(weights * self._on_patches(change)) / (pool(weights) + 1e-9)
        return change - self._windows.spread(means).take(self.used)

    def match(self, moved_ras_mm: np.ndarray, *, learn_outliers: bool = True) -> Match:
        """For `points_ras_mm` (3, pixels) at these places in the planning volume."""
        if self._through_mm is None:
            return self._compare(*self.planning.sample(moved_ras_mm), learn_outliers)
        through_mm = self._through_mm.take(self.image_numbers, axis=1)
        sides = self.planning.sample(moved_ras_mm - through_mm), self.planning.sample(moved_ras_mm + through_mm)
        sampled, gradients, inside = ((near + far) / 2 for near, far in zip(*sides, strict=True))
        return self._compare(sampled, gradients, inside, learn_outliers)

    def try_thick_slices(self, moved_ras_mm: np.ndarray, through_mm: np.ndarray) -> None:
        """From now on, average the planning volume at these offsets (images, 3) either way, if that fits better."""
        thin = self.match(moved_ras_mm, learn_outliers=False).similarity
        self._through_mm = through_mm.T.astype(np.float32)
        if self.match(moved_ras_mm, learn_outliers=False).similarity < thin:
            self._through_mm = None

    def shared_detail(self, moved_ras_mm: np.ndarray) -> float:
        """From 0 where the two images' finest detail is noise to 1 where it always bends the same way."""
        both = np.stack([self.patches.values, self._on_patches(self.planning.sample(moved_ras_mm)[0])])
        bends = sum(np.roll(both, step, axis) - both for step in (-1, 1) for axis in (2, 3))
        return abs(float(np.sign(np.prod(bends, axis=0)).take(self.used).mean()))

    def similarity_through(self, moved_ras_mm: np.ndarray, knots: np.ndarray, levels: np.ndarray) -> float:
        """If the planning volume's grey levels went through a curve."""
        sampled, gradients, inside = self.planning.sample(moved_ras_mm)
        return self._compare(np.interp(sampled, knots, levels), gradients, inside, learn_outliers=False).similarity

    def _compare(self, sampled: np.ndarray, gradients: np.ndarray, inside: np.ndarray, learn_outliers: bool) -> Match:
        current, planned, counted = self.patches.values, self._on_patches(sampled), self._on_patches(inside)
        counted *= self.weights
        weights = counted * self._inliers
        pool, spread = self._windows.pool, self._windows.spread

        mass = pool(weights) + 1e-6
        weighted_current, weighted_planned = weights * current, weights * planned
        mean_current, mean_planned = pool(weighted_current) / mass, pool(weighted_planned) / mass
        var_current = np.maximum(pool(weighted_current * current) / mass - mean_current**2, 0) + _FAINTEST
        var_planned = np.maximum(pool(weighted_planned * planned) / mass - mean_planned**2, 0) + _FAINTEST
        covariance = pool(weighted_current * planned) / mass - mean_current * mean_planned
        gain = covariance / var_planned
        offset = mean_current - gain * mean_planned
        explained = np.minimum(gain * covariance / var_current, 1)
        noise = var_current * (1 - explained + _MODEL_ERROR)

        trust = gain / noise
        stiffness = spread(trust * gain)
        pull = current * spread(trust) - planned * stiffness - spread(trust * offset)
        detailed = np.maximum(var_current, var_planned) > 4 * _FAINTEST
        # A wide void would pass for noise in its own windows, so their noise is capped by that of the others.
        telling = detailed & (mass > 0.2 * mass.max())
        cap = 3 * np.median(noise[telling]) if telling.any() else np.inf
        residual = current - spread(gain) * planned - spread(offset)
        misfit = residual / np.sqrt(spread(np.minimum(noise, cap)))
        self._last = residual, var_current, noise, telling
        if learn_outliers:
            self._inliers = 1 / (1 + np.square(misfit / _OUTLIER)) ** 2
        weights *= _independence(misfit * weights)
        overlap = float(counted.sum())
        counted *= spread(detailed.astype(np.float32))
        fields = weights * pull, weights * stiffness, spread(explained), counted
        pull, stiffness, explained, counted = (field.take(self.used) for field in fields)
        return Match(gradients, pull, stiffness, explained, counted, overlap)

    def contrast(self, moved_ras_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The curve, as knots and values, that best turns the planning volume's grey levels into the current ones."""
        sampled, _, inside = self.planning.sample(moved_ras_mm)
        knots = np.unique(np.percentile(sampled, [0.2, 8, 20, 35, 50, 65, 80, 90, 96, 99.8]))
        if len(knots) < 3:
            return np.array([-30, 30]), np.array([-30, 30])
        ramps = [self._on_patches(np.clip(sampled, low, high)) for low, high in pairwise(knots)]
        weights = self._on_patches(inside) * self.weights * self._inliers
        pool, spread = self._windows.pool, self._windows.spread
        details = np.stack([*ramps, self.patches.values])
        mass = pool(weights) + 1e-6
        details -= spread(pool(details * weights) / mass)
        weights /= spread(np.sqrt(pool(details[-1] ** 2 * weights) / mass + _FAINTEST))
        rows = details.reshape(len(details), -1)
        products = ((rows * weights.ravel()) @ rows.T).astype(float)
        bends = np.diff(np.eye(len(ramps)), axis=0)
        normal = products[:-1, :-1] + 1e-3 * np.trace(products[:-1, :-1]) * bends.T @ bends
        slopes = np.linalg.lstsq(normal, products[:-1, -1])[0]
        return knots, np.cumsum([0, *slopes * np.diff(knots)])

    def _on_patches(self, values: np.ndarray) -> np.ndarray:
        pixels = np.zeros_like(self.weights)
        pixels.ravel()[self.used] = values
        return pixels


def _independence(misfit: np.ndarray) -> float:
    """How many independent measurements a pixel is worth, from the correlation of neighbours' misfits."""
    power = float(np.vdot(misfit, misfit)) + 1e-9
    flat = misfit.ravel()
    neighbours = np.clip([flat[lag:] @ flat[:-lag] / power for lag in (1, misfit.shape[2])], 0.1, 0.95)
    # A Gaussian correlation r^(lag^2) sums to sqrt(pi / -ln r).
    return float(np.prod(np.sqrt(-np.log(neighbours) / np.pi)))
