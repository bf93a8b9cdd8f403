"""A block of voxels in RAS that can be cut, smoothed and sampled quickly."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.images import ijk_to_ras_of

_CACHED_POINTS = 12_000
"""So many are sampled at once, since their intermediate arrays then stay in the processor's cache."""


def corners_of(box: np.ndarray) -> np.ndarray:
    """The eight corners of a box that two opposite ones (2, 3) give."""
    return np.array(list(product(*box.T)))


def along_axes(values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """Apply a matrix along each of the last three axes."""
    first, second, third = matrices
    values = (first @ values.reshape(*values.shape[:-2], -1)).reshape(*values.shape[:-3], -1, *values.shape[-2:])
    return second @ (values @ third.T)


def gaussian_rows(n_pixels: int, centres: np.ndarray, sigma: float) -> np.ndarray:
    """A matrix (centres, pixels) of weighted means."""
    weights = np.exp(-0.5 * np.square((np.arange(n_pixels) - centres[:, None]) / max(sigma, 0.1)))
    weights[weights < 1e-4] = 0  # subnormal numbers would slow every product
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Volume:
    values: np.ndarray
    """(slices, rows, columns)."""
    kji_to_ras: np.ndarray
    """From the array's own indices."""

    @classmethod
    def of(cls, image: sitk.Image) -> "Volume":
        """A view, which must not outlive the image."""
        return cls(sitk.GetArrayViewFromImage(image), ijk_to_ras_of(image)[:, [2, 1, 0, 3]])

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.kji_to_ras[:3, :3], axis=0)

    @property
    def corners_ras_mm(self) -> np.ndarray:
        return posed(self.kji_to_ras, corners_of(np.array([[0, 0, 0], self.values.shape]) - 0.5))

    @property
    def points_ras_mm(self) -> np.ndarray:
        """Of every voxel: (slices, rows, columns, 3)."""
        return posed(self.kji_to_ras, np.moveaxis(np.indices(self.values.shape), 0, -1))

    @cached_property
    def _ras_to_kji(self) -> np.ndarray:
        return np.linalg.inv(self.kji_to_ras).astype(np.float32)

    def indices(self, points_ras_mm: np.ndarray) -> np.ndarray:
        return posed(np.linalg.inv(self.kji_to_ras), points_ras_mm)

    def around(self, points_ras_mm: np.ndarray, margin_mm: float) -> "Volume":
        """The part that holds these points; it may be empty."""
        indices, margin = self.indices(points_ras_mm), margin_mm / self.spacing_mm
        low = np.clip(np.ceil(indices.min(axis=0) - margin - 0.5), 0, self.values.shape).astype(int)
        high = np.clip(np.floor(indices.max(axis=0) + margin + 1.5), 0, self.values.shape).astype(int)
        kji_to_ras = self.kji_to_ras.copy()
        kji_to_ras[:3, 3] = posed(self.kji_to_ras, low)
        return Volume(self.values[tuple(map(slice, low, high))], kji_to_ras)

    def standardised(self) -> "Volume":
        """As float32 about zero with unit spread. What is not a number becomes as dark as the darkest voxel."""
        if not (values := self.values).size:
            return Volume(values.astype(np.float32), self.kji_to_ras)
        if not (finite := np.isfinite(values)).all():
            values = np.where(finite, values, values[finite].min() if finite.any() else 0)
        some = values.ravel()[:: values.size // 20_011 + 1].astype(float)
        low, middle, high = np.percentile(some, [2, 50, 98])
        spread = (high - low) / 4 or some.std() or 1.0
        return Volume(np.clip((values - middle) / spread, -30, 30).astype(np.float32), self.kji_to_ras)

    def smoothed(self, sigma_mm: float | np.ndarray, step_mm: float | np.ndarray = 0.0) -> "Volume":
        """Blurred, and thinned to every so many voxels as fit in a step."""
        strides = np.maximum(np.floor(step_mm / self.spacing_mm + 0.2), 1).astype(int)
        matrices = [
            gaussian_rows(n, np.arange(0, n, stride), sigma)
            for n, stride, sigma in zip(self.values.shape, strides, sigma_mm / self.spacing_mm, strict=True)
        ]
        return Volume(along_axes(self.values, matrices), self.kji_to_ras * [*strides, 1])

    def refined(self, step_mm: float) -> "Volume":
        """With voxels added between thick slices by Lanczos interpolation, since a linear one blurs them unevenly."""
        factors = np.clip(np.rint(self.spacing_mm / step_mm), 1, 4).astype(int)
        matrices = []
        for n, factor in zip(self.values.shape, factors, strict=True):
            gaps = np.linspace(0, n - 1, (n - 1) * factor + 1)[:, None] - np.arange(n)
            weights = np.round(np.sinc(gaps) * np.sinc(gaps / 3) * (np.abs(gaps) < 3), 6)
            matrices.append((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
        return Volume(along_axes(self.values, matrices), self.kji_to_ras / [*factors, 1])

    def sample(self, points_ras_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At points (3, n): trilinear values, their gradients (3, n), and 1 inside, fading to 0 at the outer faces."""
        if (n := points_ras_mm.shape[1]) > _CACHED_POINTS:
            parts = map(self.sample, np.array_split(points_ras_mm, n // _CACHED_POINTS + 1, axis=1))
            values, gradients, inside = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
            return values, gradients, inside
        ras_to_kji = self._ras_to_kji
        last = np.array(self.values.shape, np.float32)[:, None] - 1
        indices = ras_to_kji[:3, :3] @ points_ras_mm + ras_to_kji[:3, 3:]
        within = np.minimum(np.maximum(indices, 0), last)
        inside = np.maximum(1 - 2 * np.abs(indices - within).max(axis=0), 0)
        cells = np.minimum(np.floor(within), np.maximum(last - 1, 0))
        along_k, along_j, along_i = within - cells
        _, n_rows, n_columns = self.values.shape
        k, j, i = cells.astype(np.intp)
        first = (k * n_rows + j) * n_columns + i
        steps = np.array([n_rows * n_columns, n_columns, 1]) * (last[:, 0] > 0)
        flat = self.values.ravel()
        corner = np.empty((2, 2, 2, len(first)), flat.dtype)
        for row, offset in zip(corner.reshape(8, -1), _CORNERS @ steps, strict=True):
            flat[offset:].take(first, out=row, mode="clip")
        d_k = corner[1] - corner[0]
        face = corner[0] + along_k * d_k
        d_j = face[1] - face[0]
        edge = face[0] + along_j * d_j
        d_i = edge[1] - edge[0]
        d_k = d_k[0] + along_j * (d_k[1] - d_k[0])
        slopes = np.stack([d_k[0] + along_i * (d_k[1] - d_k[0]), d_j[0] + along_i * (d_j[1] - d_j[0]), d_i])
        return edge[0] + along_i * d_i, ras_to_kji[:3, :3].T @ slopes, inside


_CORNERS = corners_of(np.array([[0, 0, 0], [1, 1, 1]]))
