"""A block of voxels in the organ frame. This file needs only numpy."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from BiometricNavLib.engine.thermal.scans import Scan

_SAME_PLACE_MM = 1.0


@dataclass(frozen=True, eq=False)
class Grid:
    """Indices are (slice, row, column), while the matrix takes (column, row, slice)."""

    shape: tuple[int, ...]
    ijk_to_organ: np.ndarray

    @classmethod
    def of(cls, scan: "Scan") -> Self:
        return cls((scan.shape[0], *scan.shape[2:]), scan.ijk_to_organ)

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.ijk_to_organ[:3, 2::-1], axis=0)

    @cached_property
    def centres_mm(self) -> np.ndarray:
        """(slices, rows, columns, 3)."""
        return self.points_mm(np.moveaxis(np.indices(self.shape), 0, -1))

    def points_mm(self, indices: np.ndarray) -> np.ndarray:
        return indices @ self.ijk_to_organ[:3, 2::-1].T + self.ijk_to_organ[:3, 3]

    def indices(self, points_mm: np.ndarray) -> np.ndarray:
        to_index = np.linalg.inv(self.ijk_to_organ)[2::-1]
        return points_mm @ to_index[:, :3].T + to_index[:, 3]

    def nearest(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices (..., 3) of points, and whether each index is within the grid along its own axis."""
        indices = np.floor(self.indices(points_mm) + 0.5).astype(int)
        return indices, (indices >= 0) & (indices < self.shape)

    def pixel_of(self, point_mm: np.ndarray | None) -> tuple[int, ...] | None:
        """None for a point outside the grid."""
        if point_mm is None:
            return None
        index, within = self.nearest(point_mm)
        return tuple(index.tolist()) if within.all() else None

    def matches(self, other: "Grid") -> bool:
        corners = np.array(list(itertools.product(*((0, size - 1) for size in self.shape))))
        apart_mm = np.linalg.norm(self.points_mm(corners) - other.points_mm(corners), axis=1)
        return self.shape == other.shape and bool(apart_mm.max() <= _SAME_PLACE_MM)

    def moved(self, old_to_new: np.ndarray) -> "Grid":
        return Grid(self.shape, old_to_new @ self.ijk_to_organ)

    def resampled(self, values: np.ndarray, source: "Grid") -> np.ndarray:
        """`values` (..., source's shape) at the nearest voxel, and zero beyond the source."""
        indices, within = source.nearest(self.centres_mm)
        slices, rows, columns = np.moveaxis(indices * within, -1, 0)
        return values[..., slices, rows, columns] * within.all(axis=-1)
