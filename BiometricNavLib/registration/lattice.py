"""Carry a field's waves to the current pixels and back, by way of a lattice on which they are separable."""

import numpy as np
from scipy import sparse

from BiometricNavLib.registration.field import Waves
from BiometricNavLib.registration.matching import Matcher
from BiometricNavLib.registration.volume import along_axes, corners_of

_NODES_A_WAVE = 3
"""In half of the shortest wave."""


class Lattice:
    """A volume's own pixels if they lie along the waves' axes. Other pixels are interpolated between even nodes."""

    def __init__(self, waves: Waves, matcher: Matcher, pose: np.ndarray) -> None:
        places = waves.places(matcher.patches.posed(pose)).clip(0, 1)
        k, j, i = places.reshape(3, *matcher.patches.values.shape)
        nodes = [k[:, :1, :1], j[:1, :, :1], i[:1, :1, :]]
        if all(np.abs(line - every).max() < 1e-4 for line, every in zip(nodes, (k, j, i), strict=True)):
            self._blend = sparse.eye_array(k.size, dtype=np.float32, format="csr")[matcher.used]
        else:
            nodes = [np.linspace(0, 1, _NODES_A_WAVE * count + 1) for count in waves.counts]
            self._blend = _trilinear(places.take(matcher.used, axis=1), np.array([len(line) for line in nodes]))
        self._waves, self._nodes = waves, [line.ravel() for line in nodes]
        self._cosines = [waves.cosines(axis, line) for axis, line in enumerate(self._nodes)]

    def at_pixels(self, amplitudes: np.ndarray) -> np.ndarray:
        """(3, waves) to (3, pixels)."""
        return np.stack(
            [self._blend @ part.ravel() for part in along_axes(self._waves.cube(amplitudes), self._cosines)]
        )

    def project(self, fields: np.ndarray) -> np.ndarray:
        """The transpose of `at_pixels`."""
        return along_axes(self._on_nodes(fields), [matrix.T for matrix in self._cosines])[:, *self._waves.orders]

    def products(self, weights: np.ndarray, n_waves: int) -> tuple[np.ndarray, np.ndarray]:
        """Summed with weights (n, pixels): the longest waves times each other, and every wave squared."""
        weights, orders = self._on_nodes(weights), self._waves.orders[:, :n_waves]
        counts = orders.max(axis=1) + 1
        where = np.ravel_multi_index(tuple(orders[:, :, None] * counts[:, None, None] + orders[:, None]), counts**2)
        squares = along_axes(weights, [matrix.T**2 for matrix in self._cosines])[:, *self._waves.orders]
        sums = along_axes(weights, [_doubled(line, n) for line, n in zip(self._nodes, counts, strict=True)])
        return along_axes(sums, list(map(_pairs, counts))).reshape(len(weights), -1).take(where, axis=-1), squares

    def _on_nodes(self, fields: np.ndarray) -> np.ndarray:
        return np.stack([self._blend.T @ field for field in fields]).reshape(len(fields), *map(len, self._cosines))


def _doubled(places: np.ndarray, count: int) -> np.ndarray:
    """The cosines (orders, places) that products of two of the first `count` consist of."""
    return np.cos(np.pi * np.outer(np.arange(2 * count), places), dtype=np.float32)


def _pairs(count: int) -> np.ndarray:
    """Each product of two waves from `_doubled`, since 2 cos a cos b = cos(a + b) + cos(a - b)."""
    a, b = np.indices((count, count)).reshape(2, -1)
    one = np.eye(2 * count, dtype=np.float32)
    return (one[a + b] + one[abs(a - b)]) * np.sqrt((1 + (a > 0)) * (1 + (b > 0)) / 4, dtype=np.float32)[:, None]


def _trilinear(places: np.ndarray, shape: np.ndarray) -> sparse.csr_array:
    """The matrix (points, nodes) that interpolates at places (3, points) from 0 to 1."""
    places = places * (shape[:, None] - 1 - 1e-6)
    cells = places.astype(np.int32)
    beyond = (places - cells).astype(np.float32)
    x, y, z = np.stack([1 - beyond, beyond], axis=1)
    weights = (x[:, None, None] * y[:, None] * z).reshape(8, -1).T
    strides = np.array([shape[1] * shape[2], shape[2], 1], np.int32)
    nodes = (strides @ cells)[:, None] + (corners_of(np.array([[0, 0, 0], [1, 1, 1]], np.int32)) @ strides)
    starts = np.arange(0, nodes.size + 1, 8, dtype=np.int32)
    return sparse.csr_array((weights.ravel(), nodes.ravel(), starts), shape=(len(nodes), shape.prod()))
