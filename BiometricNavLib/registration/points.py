"""Move RAS points through SimpleITK transforms, which map current to planning points in LPS."""

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import LPS_TO_RAS, posed

FLIP = LPS_TO_RAS.diagonal()[:3]
"""Multiplies RAS points into LPS, and back."""

_TOLERANCE_MM = 1e-5
_PROBE_MM = 0.01


def checked_points(name: str, points: ArrayLike) -> np.ndarray:
    array = np.atleast_2d(real_array(name, points).astype(float))
    if not array.size:
        return np.empty((0, 3))
    if array.ndim != 2 or array.shape[1] != 3 or not np.isfinite(array).all():
        raise InputError(f"{name} must be rows of three finite numbers, in RAS millimetres.")
    return array


def to_planning(transform: sitk.Transform, current_ras_mm: ArrayLike) -> np.ndarray:
    """Where the tissue at these points (n, 3) was when it was planned."""
    points_lps = checked_points("The points", current_ras_mm) * FLIP
    return np.reshape([transform.TransformPoint(point) for point in points_lps.tolist()], (-1, 3)) * FLIP


def to_current(transform: sitk.Transform, planning_ras_mm: ArrayLike) -> np.ndarray:
    """Where planned points (n, 3) are now: the inverse, by damped Newton steps. NaN where there is none."""
    goals = checked_points("The points", planning_ras_mm)
    points, miss = goals.copy(), goals - to_planning(transform, goals)
    reach = np.ones((len(goals), 1))
    for _ in range(60):
        if not (todo := np.flatnonzero(np.linalg.norm(miss, axis=1) > _TOLERANCE_MM)).size:
            break
        probed = to_planning(transform, (points[todo, None] + _PROBE_MM * np.eye(3)).reshape(-1, 3)).reshape(-1, 3, 3)
        slopes = (probed - (goals - miss)[todo, None]) / _PROBE_MM
        tried = points[todo] + reach[todo] * (miss[todo, None] @ np.linalg.pinv(slopes))[:, 0]
        new_miss = goals[todo] - to_planning(transform, tried)
        better = np.linalg.norm(new_miss, axis=1) < np.linalg.norm(miss[todo], axis=1)
        points[todo[better]], miss[todo[better]] = tried[better], new_miss[better]
        reach[todo] = np.where(better[:, None], 1, reach[todo] / 2)
    return np.where(np.linalg.norm(miss, axis=1, keepdims=True) <= _TOLERANCE_MM, points, np.nan)


def fit_pose(from_mm: np.ndarray, to_mm: np.ndarray) -> np.ndarray:
    """The rotation and translation that take points (n, 3) closest to their partners, as a 4 x 4 matrix."""
    left, _, right = np.linalg.svd((to_mm - to_mm.mean(axis=0)).T @ (from_mm - from_mm.mean(axis=0)))
    pose = np.eye(4)
    pose[:3, :3] = left * [1, 1, np.linalg.det(left @ right)] @ right
    pose[:3, 3] = (to_mm - posed(pose, from_mm)).mean(axis=0)
    return pose


def rigid_transform(pose_ras: np.ndarray) -> sitk.Transform:
    """The same mapping as a 4 x 4 RAS matrix, for LPS points."""
    pose_lps = LPS_TO_RAS @ pose_ras @ LPS_TO_RAS
    return sitk.AffineTransform(pose_lps[:3, :3].ravel().tolist(), pose_lps[:3, 3].tolist())
