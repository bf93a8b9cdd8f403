"""The part of the planning volume that must be put in place: from a mask, a box, targets, or all of it."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.images import checked_image, image_of
from BiometricNavLib.registration.points import checked_points
from BiometricNavLib.registration.volume import Volume, corners_of

TARGET_RADIUS_MM = 15.0
"""The tissue about a target that stands for it."""
ORGAN_COARSENESS = 1.2
"""A coarser region is a large part of the volume."""
SURROUNDINGS_MM = 32.0
"""How far from the region its distance is known."""
_FEWEST_CELLS, _MOST_CELLS_ACROSS = 10, 60
_FEWEST_MM, _INSET_MM = 24.0, 5.0


@dataclass(frozen=True, eq=False)
class Region:
    points_ras_mm: np.ndarray
    """(n, 3), filling it evenly."""
    distance_mm: Volume
    """From the region; negative inside."""
    targets_ras_mm: np.ndarray
    inset_mm: float
    """How far within its edge the organ is sure to begin: a mask says where, and targets or a box do not."""

    @property
    def box_ras_mm(self) -> np.ndarray:
        return np.array([self.points_ras_mm.min(axis=0), self.points_ras_mm.max(axis=0)])

    @property
    def centre_ras_mm(self) -> np.ndarray:
        return self.points_ras_mm.mean(axis=0)

    @property
    def coarseness(self) -> float:
        """1 for a gland. A larger region is sampled more thinly, by this factor, so that it takes no longer."""
        return max(1.0, float(np.prod(np.ptp(self.box_ras_mm, axis=0) + 24)) ** (1 / 3) / 85)

    def some_points(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.points_ras_mm)[:count]

    def nearness(self, points_ras_mm: np.ndarray, margin_mm: float, inset_mm: float = 0.0) -> np.ndarray:
        """At points (3, n): 1 from the inset inwards, fading to 0 over the margin."""
        distance_mm, _, known = self.distance_mm.sample(points_ras_mm)
        return known * np.maximum(1 - np.square(np.maximum(distance_mm + inset_mm, 0) / margin_mm), 0)


def ball(centre_ras_mm: np.ndarray, radius_mm: float) -> Region:
    grid_to_ras, reach = np.diag([2.0, 2, 2, 1]), int(radius_mm / 2) + 3
    grid_to_ras[:3, 3] = centre_ras_mm - 2 * reach
    points = Volume(np.empty((2 * reach + 1,) * 3), grid_to_ras).points_ras_mm
    distance_mm = (np.linalg.norm(points - centre_ras_mm, axis=-1) - radius_mm).astype(np.float32)
    return Region(points[distance_mm < 0], Volume(distance_mm, grid_to_ras), np.empty((0, 3)), 0.0)


def region_of(
    planning: sitk.Image, mask: sitk.Image | None, box_ras_mm: ArrayLike | None, targets_ras_mm: ArrayLike | None
) -> Region:
    """The union of what is given, within the planning volume."""
    volume = Volume.of(planning)
    targets = checked_points("The targets", [] if targets_ras_mm is None else targets_ras_mm)
    if (outside := np.flatnonzero(~_holds(volume, targets))).size:
        raise InputError(f"Target number {outside[0] + 1} lies outside the planning volume. Are RAS and LPS mixed up?")
    box = None if box_ras_mm is None else np.sort(checked_points("The box", box_ras_mm), axis=0)
    if box is not None and len(box) != 2:
        raise InputError("The box must be two opposite corners, in RAS millimetres.")
    marked = None if mask is None else _marked(checked_image("The mask", mask))
    outline = [targets - TARGET_RADIUS_MM, targets + TARGET_RADIUS_MM]
    outline += [] if box is None else [box]
    outline += [] if marked is None else [marked.corners_ras_mm]
    is_whole = not sum(map(len, outline))
    whole = volume.corners_ras_mm
    extent = np.clip(whole if is_whole else np.concatenate(outline), whole.min(axis=0), whole.max(axis=0))

    step_mm = max(2.0, (np.ptp(extent, axis=0).max() + 2 * SURROUNDINGS_MM) / _MOST_CELLS_ACROSS)
    grid_to_ras = np.diag([step_mm, step_mm, step_mm, 1])
    grid_to_ras[:3, 3] = extent.min(axis=0) - SURROUNDINGS_MM
    shape = np.ceil((np.ptp(extent, axis=0) + 2 * SURROUNDINGS_MM) / step_mm).astype(int) + 1
    points = np.indices(shape).reshape(3, -1).T * step_mm + grid_to_ras[:3, 3]
    seeds = np.full(len(points), is_whole)
    if box is not None:
        seeds |= (np.abs(points - box.mean(axis=0)) <= np.maximum(np.ptp(box, axis=0), step_mm) / 2).all(axis=1)
    if marked is not None:
        seeds[_cells(grid_to_ras, shape, posed(marked.kji_to_ras, np.argwhere(marked.values)))] = True
        if marked.spacing_mm.max() > step_mm:
            seeds |= _holds(marked, points)
    in_volume = _holds(volume, points)
    if (mask is not None or box is not None) and not (seeds & in_volume).any():
        raise InputError("The mask or box lies outside the planning volume. Are RAS and LPS mixed up?")
    inside = _grown(seeds.reshape(shape), step_mm)
    if len(targets):
        at_targets = np.zeros(shape, bool)
        at_targets.flat[_cells(grid_to_ras, shape, targets)] = True
        at_targets &= _distance_mm(inside, step_mm) > 2 * step_mm if inside.any() else True
        inside |= at_targets.any() and _distance_mm(at_targets, step_mm) <= TARGET_RADIUS_MM
    inside &= in_volume.reshape(shape)
    if inside.sum() < _FEWEST_CELLS:
        raise InputError("The planning volume holds too little of the region. Is its voxel size in millimetres?")
    distance_mm = Volume(_distance_mm(inside, step_mm), grid_to_ras)
    return Region(points[inside.ravel()], distance_mm, targets, _INSET_MM if mask is None else 0.0)


def _marked(mask: sitk.Image) -> Volume:
    """The mask's bounding box."""
    volume = Volume.of(mask)
    inside = volume.values > 0
    if not inside.any():
        raise InputError("The mask is empty.")
    spans = [np.flatnonzero(inside.any(axis=others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
    return Volume(inside, volume.kji_to_ras).around(posed(volume.kji_to_ras, corners_of(np.transpose(spans))), 0)


def _cells(grid_to_ras: np.ndarray, shape: np.ndarray, points_ras_mm: np.ndarray) -> np.ndarray:
    indices = np.rint(posed(np.linalg.inv(grid_to_ras), points_ras_mm)).astype(int)
    return np.ravel_multi_index(tuple(indices.T), tuple(shape), mode="clip")


def _holds(volume: Volume, points_ras_mm: np.ndarray) -> np.ndarray:
    """Whether points lie in a volume or, if it is a mask, in its marked voxels."""
    indices = np.rint(volume.indices(points_ras_mm)).astype(int)
    inside = ((indices >= 0) & (indices < volume.values.shape)).all(axis=1)
    if volume.values.dtype == bool:
        inside[inside] = volume.values[tuple(indices[inside].T)]
    return inside


def _grown(inside: np.ndarray, step_mm: float) -> np.ndarray:
    """A lesion's mask, or one drawn on a single slice, holds too little tissue to be recognised by itself."""
    if inside.any() and (lack_mm := _FEWEST_MM - step_mm * np.ptp(np.argwhere(inside), axis=0).min()) > 0:
        return _distance_mm(inside, step_mm) <= lack_mm / 2
    return inside


def _distance_mm(inside: np.ndarray, step_mm: float) -> np.ndarray:
    image = image_of(inside, np.eye(4))
    return float(step_mm) * sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(image, squaredDistance=False))
