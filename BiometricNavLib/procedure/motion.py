"""A stored transform between two times, which runs both ways on many points at once."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.ndimage import map_coordinates

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import LPS_TO_RAS, posed
from BiometricNavLib.procedure.contents import checked_affine, pack, unpack

_TOLERANCE_MM = 1e-4
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Warp:
    """A displacement on a grid, which is zero outside it, as in ITK."""

    grid_mm: np.ndarray
    """(3, slices, rows, columns): RAS displacements if `order` is 1, and B-spline coefficients otherwise."""
    ijk_to_ras: np.ndarray
    order: int
    margin: float
    """From the outermost nodes to where the displacement ends, in nodes, inward."""

    def apply(self, points: np.ndarray) -> np.ndarray:
        kji = posed(np.linalg.inv(self.ijk_to_ras), points)[:, ::-1]
        inside = ((kji >= self.margin) & (kji <= np.subtract(self.grid_mm.shape[1:], 1 + self.margin))).all(axis=1)
        at, moved = kji[inside].T, points.copy()
        moved[inside] += np.transpose(
            [map_coordinates(part, at, float, self.order, "nearest", prefilter=False) for part in self.grid_mm]
        )
        return moved

    def undo(self, goals: np.ndarray) -> np.ndarray:
        """By Broyden's method, halving any step that does not help. NaN where nothing maps to a goal."""
        points, found = goals.copy(), np.full_like(goals, np.nan)
        miss, rows = goals - self.apply(goals), np.arange(len(goals))
        gain = np.tile(np.eye(3), (len(goals), 1, 1))
        for _ in range(_MOST_STEPS):
            distance = np.linalg.norm(miss, axis=1)
            found[rows[distance <= _TOLERANCE_MM]] = points[distance <= _TOLERANCE_MM]
            todo = distance > _TOLERANCE_MM
            if not todo.any():
                break
            points, miss, rows, gain, distance = (each[todo] for each in (points, miss, rows, gain, distance))
            step = np.einsum("nij,nj->ni", gain, miss)
            new_miss = goals[rows] - self.apply(points + step)
            change = miss - new_miss
            scale = change / np.maximum(np.sum(change**2, axis=1, keepdims=True), 1e-20)
            gain += (step - np.einsum("nij,nj->ni", gain, change))[:, :, None] * scale[:, None]
            better = np.linalg.norm(new_miss, axis=1) < distance
            points[better], miss[better] = (points + step)[better], new_miss[better]
        return found


@dataclass(frozen=True, eq=False)
class Motion:
    steps: tuple[np.ndarray | Warp, ...]
    """4 x 4 matrices and warps. In this order they take RAS points from the end to the start, as images need."""

    @classmethod
    def from_itk(cls, transform: Any) -> Self:
        """From a SimpleITK transform of LPS points at the end to those at the start."""
        return cls(tuple(_itk_steps(transform)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = unpack(data)
        return cls(
            tuple(
                Warp(arrays[f"grid{n}"], matrix, int(order), margin) if order else matrix
                for n, (matrix, (order, margin)) in enumerate(zip(arrays["matrices"], arrays["splines"], strict=True))
            )
        )

    def to_bytes(self) -> bytes:
        warps = {n: step for n, step in enumerate(self.steps) if isinstance(step, Warp)}
        matrices = [step.ijk_to_ras if isinstance(step, Warp) else step for step in self.steps]
        splines = [(warps[n].order, warps[n].margin) if n in warps else (0, 0) for n in range(len(self.steps))]
        grids = {f"grid{n}": warp.grid_mm for n, warp in warps.items()}
        return pack({"matrices": np.reshape(matrices, (-1, 4, 4)), "splines": np.reshape(splines, (-1, 2))} | grids)

    @property
    def is_linear(self) -> bool:
        return not any(isinstance(step, Warp) for step in self.steps)

    @property
    def linear_part(self) -> np.ndarray:
        """4 x 4, from start to end, without the warps."""
        matrices = [step for step in self.steps[::-1] if not isinstance(step, Warp)]
        return np.linalg.inv(reduce(np.matmul, matrices, np.eye(4)))

    def to_start(self, points: np.ndarray) -> np.ndarray:
        for step in self.steps:
            points = step.apply(points) if isinstance(step, Warp) else posed(step, points)
        return points

    def to_end(self, points: np.ndarray) -> np.ndarray:
        for step in self.steps[::-1]:
            points = step.undo(points) if isinstance(step, Warp) else posed(np.linalg.inv(step), points)
        return points


def _itk_steps(transform: Any) -> list[np.ndarray | Warp]:
    import SimpleITK as sitk  # noqa: N813

    from BiometricNavLib.registration.images import ijk_to_ras_of
    from BiometricNavLib.registration.points import to_planning

    if not isinstance(transform, sitk.Transform) or transform.GetDimension() != 3:
        raise InputError("A registration's transform must be a SimpleITK transform in three dimensions.")
    transform = transform.Downcast()
    if isinstance(transform, sitk.CompositeTransform):
        last_first = reversed(range(transform.GetNumberOfTransforms()))
        return [step for number in last_first for step in _itk_steps(transform.GetNthTransform(number))]
    if transform.IsLinear():
        origin, *ends = to_planning(transform, np.eye(4, 3, -1))
        matrix = np.vstack([np.column_stack([*np.subtract(ends, origin), origin]), [0, 0, 0, 1]])
        return [checked_affine("A registration's transform", matrix)]
    if isinstance(transform, sitk.BSplineTransform) and (order := transform.GetOrder()) in (1, 3):
        parts = transform.GetCoefficientImages()
        grid, grid_lps, margin = parts[0], np.stack([sitk.GetArrayFromImage(part) for part in parts]), (order - 1) / 2
    elif isinstance(transform, sitk.DisplacementFieldTransform):
        grid = transform.GetDisplacementField()
        grid_lps, order, margin = np.moveaxis(sitk.GetArrayFromImage(grid), -1, 0), 1, -0.5
    else:
        raise InputError(f"A {transform.GetName()} cannot be kept: turn it into a displacement field.")
    if not np.isfinite(grid_lps).all():
        raise InputError("A registration's displacements must be finite.")
    grid_mm = np.ascontiguousarray(grid_lps * LPS_TO_RAS.diagonal()[:3, None, None, None], np.float32)
    return [Warp(grid_mm, ijk_to_ras_of(grid), order, margin)]
