"""The planning volume and the current images about the region, at each level of detail."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.matching import Matcher
from BiometricNavLib.registration.patches import Patches, as_acquired, cut_patches
from BiometricNavLib.registration.region import Region
from BiometricNavLib.registration.volume import Volume


class UntrustedError(Exception):
    """The images cannot be registered. Its message becomes the result's reason."""


@dataclass(frozen=True)
class Level:
    """For a gland. All but the margin grow with the region."""

    step_mm: float
    blur_mm: float
    window_mm: float
    margin_mm: float
    """How much of the surroundings counts."""
    thinning: float = 1.0
    """Under 1 where the step grows less than the rest."""


SEARCH = Level(3, 1.5, 8, 22)
MIDDLE = Level(2, 1, 5, 12)
FINE = Level(1, 0.4, 3, 12, 0.8)
PLAIN = Level(1, 1.5, 5, 12, 0.8)
"""In place of FINE where the scans share little fine detail: the gradients of noise would pass for structure."""

_KEPT_MM, _THICKEST_MM, _RIM_MM = 55.0, 10.0, 1.0
_VOLUME_BLUR_MM = 0.55
_SLACK_MM = 12.0
"""Room for the fit to move pixels in."""
NO_OVERLAP = "The current images do not overlap the region: are they of this patient, in the same table position?"


class Pair:
    def __init__(self, planning: sitk.Image, current: Sequence[sitk.Image], region: Region, start: np.ndarray) -> None:
        self.region, self.scale = region, region.coarseness
        self.outline_ras_mm = region.some_points(1000)
        self._planning = Volume.of(planning).around(self.outline_ras_mm, _KEPT_MM).standardised()
        if not np.ptp(self._planning.around(self.outline_ras_mm, 0).values):
            raise UntrustedError("The planning volume is blank in the region.")
        outline = posed(np.linalg.inv(start), self.outline_ras_mm)
        self._current = [as_acquired(Volume.of(image)).around(outline, _KEPT_MM).standardised() for image in current]
        for number, image in enumerate(self._current, 1):
            if image.values.size and not np.ptp(image.values):
                raise UntrustedError(f"Current image {number} is blank about the region.")
        self.voxel_mm = max(self._planning.spacing_mm.max(), *(i.spacing_mm[1:].max() for i in self._current))
        self._levels: dict[Level, Volume] = {}
        self.is_alone = False
        """Whether the region's surroundings are left out."""

    def planning(self, level: Level) -> Volume:
        if level not in self._levels:
            blur_mm = self._blur_mm(level)
            near = self._planning.around(
                self.outline_ras_mm, _KEPT_MM if level == SEARCH else level.margin_mm + _SLACK_MM
            )
            self._levels[level] = near.smoothed(blur_mm, max(blur_mm, self.scale / 2)).refined(max(blur_mm, 1))
        return self._levels[level]

    def patches(self, level: Level, pose: np.ndarray) -> tuple[Patches, np.ndarray]:
        """What the pose brings near the region, and how much each pixel matters."""
        outline = posed(np.linalg.inv(pose), self.outline_ras_mm)
        step_mm, blur_mm = level.step_mm * max(1, level.thinning * self.scale), self._blur_mm(level)
        margin_mm, inset_mm = (_RIM_MM, self.region.inset_mm) if self.is_alone else (level.margin_mm, 0)
        if patches := cut_patches(self._current, outline, max(margin_mm, 2 * step_mm), step_mm, blur_mm):
            weights = self.region.nearness(patches.posed(pose), margin_mm, inset_mm) * patches.filled.ravel()
            if np.count_nonzero(weights) > 20:
                return patches, weights
        raise UntrustedError(NO_OVERLAP)

    def _blur_mm(self, level: Level) -> float:
        """Interpolated noise pulls a fit towards half voxels. A volume has the pixels to spare for more blur."""
        has_volume = any(len(image.values) > 1 for image in self._current)
        return max(self.scale * level.blur_mm, _VOLUME_BLUR_MM * has_volume)

    def matcher(self, level: Level, pose: np.ndarray) -> Matcher:
        return Matcher(self.planning(level), *self.patches(level, pose), level.window_mm * self.scale)

    def box_to_ras(self, pose: np.ndarray) -> np.ndarray:
        """Takes the unit cube to the region and its margin, along the first image's axes as the pose turns them."""
        axes = np.linalg.qr(pose[:3, :3] @ self._current[0].kji_to_ras[:3, :3])[0]
        axes[:, 0] *= np.sign(np.linalg.det(axes))
        places_mm = self.region.points_ras_mm @ axes
        box_to_ras = np.eye(4)
        box_to_ras[:3, :3] = axes * (np.ptp(places_mm, axis=0) + 2 * FINE.margin_mm)
        box_to_ras[:3, 3] = axes @ (places_mm.min(axis=0) - FINE.margin_mm)
        return box_to_ras

    def through_mm(self, pose: np.ndarray) -> np.ndarray:
        """(images, 3): the standard deviation of each slice's profile, less the blur that the planning voxels have."""
        slices_mm = np.array([image.kji_to_ras[:3, 0] for image in self._current]) @ pose[:3, :3].T
        normals = slices_mm / np.linalg.norm(slices_mm, axis=1, keepdims=True)
        extra_mm2 = (slices_mm**2 - (normals @ self._planning.kji_to_ras[:3, :3]) ** 2).sum(axis=1, keepdims=True)
        return normals * np.sqrt(extra_mm2.clip(0, _THICKEST_MM**2) / 12)

    def alone(self) -> "Pair":
        """For an organ that slides within its surroundings."""
        alone = copy(self)
        alone.is_alone = True
        return alone

    def about(self, part: Region) -> "Pair":
        """For a part of the region, alone and in full detail."""
        piece = self.alone()
        piece.region, piece.scale, piece.outline_ras_mm, piece._levels = part, 1.0, part.some_points(300), {}
        return piece

    def with_only(self, number: int) -> "Pair":
        """Of the current images, counted from 1."""
        single = copy(self)
        single._current = [self._current[number - 1]]
        return single

    def in_current_contrast(self, matcher: Matcher, moved_ras_mm: np.ndarray) -> "Pair":
        """With the current images' grey levels in the planning volume, if a curve explains them better than a line."""
        before = matcher.match(moved_ras_mm).similarity
        knots, levels = matcher.contrast(moved_ras_mm)
        if matcher.similarity_through(moved_ras_mm, knots, levels) < before + 0.02:
            return self
        near, curved = self._planning.around(self.outline_ras_mm, FINE.margin_mm + _SLACK_MM), copy(self)
        curved._planning = Volume(np.interp(near.values, knots, levels).astype(np.float32), near.kji_to_ras)
        curved._levels = {}
        return curved
