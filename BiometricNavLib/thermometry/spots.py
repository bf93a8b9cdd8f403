"""Find what a temperature map has missed, by matched filters of several widths."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.polynomial import hermite_e

from BiometricNavLib.thermometry.phase import robust_sd

WIDTHS = (0.7, 1.1, 1.7, 2.6, 4.0, 6.0, 9.0, 14.0, 21.0)
"""Standard deviations, in pixels."""
_PIXEL_WIDTH = 0.45
"""Of a spot in one pixel, which needs no filter."""
_NARROW_PENALTY = 0.4
"""Raises the threshold for narrow spots, since noise has more chances to imitate them."""
_WIDEST_STRETCHED = 6.0
_STRETCH_COST = 4.0
"""The fall in chi squared that a long spot must earn over a round one."""
_SHAPE_ORDER = 4
_SHAPE_DECAY = 0.45
_TERMS = [(i, order - i) for order in range(_SHAPE_ORDER + 1) for i in range(order + 1)]


@dataclass(frozen=True)
class Spot:
    row: int
    column: int
    width: float
    height_c: float
    excess: float
    """Its significance over the threshold where it lies."""
    stretch: float = 1.0
    """Its length over its width."""
    turn_rad: float = 0.0

    @property
    def reach(self) -> float:
        return self.width * max(4, 3 * self.stretch)

    def coordinates(self, box: tuple[slice, slice]) -> np.ndarray:
        """(2, rows, columns): along and across the spot, in standard deviations."""
        rows = np.arange(box[0].start - self.row, box[0].stop - self.row, dtype=np.float32)[:, None] / self.width
        columns = np.arange(box[1].start - self.column, box[1].stop - self.column, dtype=np.float32) / self.width
        cos, sin = math.cos(self.turn_rad), math.sin(self.turn_rad)
        return np.array([(cos * rows + sin * columns) / self.stretch, cos * columns - sin * rows])

    def profile(self, box: tuple[slice, slice]) -> np.ndarray:
        """The Gaussian, of height 1."""
        return _gaussian(self.coordinates(box))

    def shapes(self, box: tuple[slice, slice]) -> np.ndarray:
        """(terms, rows, columns): the Gaussian and its derivatives, which move, stretch, skew and flatten it."""
        places = np.clip(self.coordinates(box), -6, 6)
        sizes = np.array([_SHAPE_DECAY**n / math.sqrt(math.factorial(n)) for n in range(_SHAPE_ORDER + 1)], np.float32)
        along, across = np.moveaxis(hermite_e.hermevander(places, _SHAPE_ORDER) * sizes, -1, 1)
        return abs(self.height_c) * _gaussian(places) * np.stack([along[i] * across[j] for i, j in _TERMS])


def _gaussian(places: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(np.sum(places**2, axis=0) / 2, 30))


@lru_cache(maxsize=128)
def gaussian_rows(size: int, width: float, stride: int = 1) -> np.ndarray:
    """A matrix whose rows are Gaussians of height 1, centred on every `stride`-th pixel."""
    exponent = 0.5 * ((np.arange(0, size, stride)[:, None] - np.arange(size)) / width) ** 2
    return np.where(exponent < 12, np.exp(-np.minimum(exponent, 12)), 0).astype(np.float32)


def blurred(values: np.ndarray, width: float, stride: int = 1) -> np.ndarray:
    """A Gaussian blur, with zeros beyond the edges, at every `stride`-th pixel."""
    return _blur(len(values), width, stride)[0] @ values @ _blur(values.shape[1], width, stride)[1]


@lru_cache(maxsize=128)
def _blur(size: int, width: float, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix for one axis, and its transpose."""
    rows = gaussian_rows(size, width, stride) / gaussian_rows(1 + 10 * math.ceil(width), width).sum(axis=1).max()
    return rows, rows.T.copy()


class SpotFinder:
    def __init__(self, shape: tuple[int, ...]) -> None:
        strides = {width: max(1, int(width / 1.3)) for width in WIDTHS if width <= max(min(shape) / 6, 1.1)}
        self._filters = [
            (width, stride, gaussian_rows(shape[0], width, stride), gaussian_rows(shape[1], width, stride).T.copy())
            for width, stride in strides.items()
        ]
        self._squares = [(down**2, across**2) for _, _, down, across in self._filters]
        self._bars: list[np.ndarray] = []
        """The sum under each filter at which a spot is believed."""
        self._norms: list[np.ndarray] = []
        self._weight = self._pixel_bar = np.zeros(shape, np.float32)

    def weigh(self, weight: np.ndarray, threshold: np.ndarray) -> None:
        """Set one over each pixel's variance, and its threshold in deviations, for the searches that follow."""
        threshold = np.where(weight > 0, threshold, np.inf)
        self._weight, self._pixel_bar = weight, (threshold + _NARROW_PENALTY / WIDTHS[0] ** 2) ** 2
        self._norms = [np.sqrt(down @ weight @ across + np.float32(1e-12)) for down, across in self._squares]
        self._bars = [
            norm * (threshold[::stride, ::stride] + _NARROW_PENALTY / width**2)
            for (width, stride, _, _), norm in zip(self._filters, self._norms, strict=True)
        ]

    def noise_gain(self, residual_c: np.ndarray) -> float:
        """How much noisier small patches are than independent pixels would be, as with ghosts."""
        _, _, down, across = self._filters[1]
        scores = down @ (self._weight * residual_c) @ across / self._norms[1]
        return robust_sd(scores[self._weight > 0])

    def strongest(self, residual_c: np.ndarray, noise_share: float = 1.0) -> Spot:
        """The spot that stands highest over the thresholds, in a map with this share of a frame's noise."""
        weighted = self._weight * residual_c
        caution = noise_share**0.25  # Errors of the reference, which no mean over frames lessens, favour single pixels.
        excess = weighted * residual_c / self._pixel_bar
        row, column = at = divmod(int(excess.argmax()), excess.shape[1])
        best = Spot(row, column, _PIXEL_WIDTH, float(residual_c[at]), float(excess[at]) ** 0.5 * caution)
        for (width, stride, down, across), norm, bar in zip(self._filters, self._norms, self._bars, strict=True):
            sums = down @ weighted @ across
            excess = np.abs(sums) / bar
            row, column = at = divmod(int(excess.argmax()), excess.shape[1])
            if excess[at] > best.excess:
                best = Spot(row * stride, column * stride, width, float(sums[at] / norm[at] ** 2), float(excess[at]))
        return replace(best, excess=best.excess / noise_share)

    def stretched(self, spot: Spot, residual_c: np.ndarray) -> Spot:
        """The spot, or a long one in its place where that fits clearly better."""
        if spot.width > _WIDEST_STRETCHED:
            return spot
        half = math.ceil(5 * spot.width)
        down, across = (
            slice(max(at - half, 0), min(at + half + 1, size))
            for at, size in zip((spot.row, spot.column), residual_c.shape, strict=True)
        )
        weight = self._weight[down, across]

        def fitted(candidate: Spot) -> tuple[float, Spot]:
            shape = candidate.profile((down, across))
            evidence, norm = np.vdot(weight * shape, residual_c[down, across]), np.vdot(weight * shape, shape)
            gain = evidence**2 / norm - _STRETCH_COST * (candidate.stretch > 1)
            return float(gain), replace(candidate, height_c=float(evidence / norm))

        long_ones = [
            replace(spot, width=max(spot.width * stretch**-0.6, 0.7), stretch=stretch, turn_rad=turn_rad)
            for stretch in (2.0, 4.0)
            for turn_rad in (turn * math.pi / 12 for turn in range(12))
        ]
        return max(map(fitted, [spot, *long_ones]), key=lambda fit: fit[0])[1]
