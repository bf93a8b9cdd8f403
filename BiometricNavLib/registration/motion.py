"""Describe motion as Lasso (2011, 3.4.5.2 and 3.5.1) does: by targets against the needle, and by contours."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import direction_ras, posed
from BiometricNavLib.registration.images import checked_image, ijk_to_ras_of
from BiometricNavLib.registration.points import checked_points


@dataclass(frozen=True, eq=False)
class TargetMotion:
    """One row a target. What refers to the needle is NaN without one."""

    ras_mm: np.ndarray
    distance_mm: np.ndarray
    along_mm: np.ndarray
    """Positive in the direction of insertion."""
    across_mm: np.ndarray
    across_ras_mm: np.ndarray


def target_motion(
    planned_ras_mm: ArrayLike, moved_ras_mm: ArrayLike, needle_ras: str | ArrayLike | None = None
) -> TargetMotion:
    """`needle_ras` is the direction of insertion: a letter such as "S", a vector, or one vector for each target."""
    planned = checked_points("The planned targets", planned_ras_mm)
    moved = np.atleast_2d(real_array("The moved targets", moved_ras_mm))
    if moved.shape != planned.shape:
        raise InputError(f"The planned targets have the shape {planned.shape}, but the moved ones {moved.shape}.")
    if needle_ras is None:
        needles = np.full((1, 3), np.nan)
    else:
        listed = [needle_ras] if isinstance(needle_ras, str) else np.atleast_2d(real_array("The needle", needle_ras))
        needles = np.array([direction_ras(needle) for needle in listed])
    if len(needles) not in (1, len(planned)):
        raise InputError(f"There are {len(planned)} targets but {len(needles)} needle directions.")
    shift = moved - planned
    along = (shift * needles).sum(axis=1)
    across = shift - along[:, None] * needles
    return TargetMotion(shift, np.linalg.norm(shift, axis=1), along, np.linalg.norm(across, axis=1), across)


def move_mask(mask: sitk.Image, transform: sitk.Transform, onto: sitk.Image) -> sitk.Image:
    """A planning mask at its current position, on the grid of `onto`."""
    inside = sitk.Cast(checked_image("The mask", mask) != 0, sitk.sitkFloat32)
    return sitk.Resample(inside, onto, transform, sitk.sitkLinear) >= 0.5


def dice(first: sitk.Image, second: sitk.Image) -> float:
    """Twice the shared volume over the sum of the volumes. The masks may be on different grids."""
    first, second = _filled(first), _filled(second)
    shared = first & sitk.Resample(second, first, sitk.Transform(), sitk.sitkNearestNeighbor)
    both, *each = (sitk.GetArrayViewFromImage(m).sum() * np.prod(m.GetSpacing()) for m in (shared, first, second))
    return min(float(2 * both / sum(each)), 1.0)


def hausdorff_mm(first: sitk.Image, second: sitk.Image, percentile: float = 95) -> float:
    """That percentile of the distances from one mask's surface to the other's, in the worse direction."""
    from scipy.spatial import KDTree

    if not 0 <= percentile <= 100:
        raise InputError(f"The percentile must be from 0 to 100, not {percentile}.")
    surfaces = _surface_ras_mm(_filled(first)), _surface_ras_mm(_filled(second))
    return max(float(np.percentile(KDTree(a).query(b)[0], percentile)) for a, b in (surfaces, surfaces[::-1]))


def _filled(mask: sitk.Image) -> sitk.Image:
    inside = checked_image("A mask", mask) != 0
    if not sitk.GetArrayViewFromImage(inside).any():
        raise InputError("A mask is empty, so it has no contour to compare.")
    return inside


def _surface_ras_mm(mask: sitk.Image) -> np.ndarray:
    """The centres of the faces between inside and outside; a single slice has only its outline."""
    inside = sitk.GetArrayViewFromImage(mask).T.astype(bool)
    axes = [axis for axis in range(3) if inside.shape[axis] > 1] or [0]
    faces = [np.argwhere(np.diff(inside, axis=a, prepend=False, append=False)) - np.eye(3)[a] / 2 for a in axes]
    return posed(ijk_to_ras_of(mask), np.concatenate(faces))
