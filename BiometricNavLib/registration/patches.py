"""The current images about the region, as one stack of flat patches, whatever their number and orientation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from BiometricNavLib.registration.volume import Volume


@dataclass(frozen=True, eq=False)
class Patches:
    values: np.ndarray
    """(patches, rows, columns)."""
    filled: np.ndarray
    """0 where a small patch is padded."""
    points_ras_mm: np.ndarray
    """(3, pixels), in the current frame."""
    pixel_mm: float
    image_numbers: np.ndarray
    """Which image each patch is from."""

    def posed(self, pose: np.ndarray) -> np.ndarray:
        pose = pose.astype(np.float32)
        return pose[:3, :3] @ self.points_ras_mm + pose[:3, 3:]


def as_acquired(volume: Volume) -> Volume:
    """With the axis across its slices first."""
    spacing_mm = np.where(np.equal(volume.values.shape, 1), np.inf, volume.spacing_mm)
    across = int(np.argmax(spacing_mm * [1.01, 1, 1]))
    order = [across, *(axis for axis in range(3) if axis != across)]
    return Volume(volume.values.transpose(order), volume.kji_to_ras[:, [*order, 3]])


def cut_patches(
    images: Sequence[Volume], outline_ras_mm: np.ndarray, margin_mm: float, step_mm: float, blur_mm: float
) -> Patches | None:
    """The images' own pixels, about a step apart, within a margin of the outline's points; None if there are none."""
    parts = {}
    for number, image in enumerate(images):
        if (part := image.around(outline_ras_mm, margin_mm)).values.size and min(part.values.shape[1:]) > 1:
            parts[number] = part.smoothed(blur_mm, np.array([max(2.0, 1.5 * step_mm), step_mm, step_mm]))
    if not parts:
        return None
    shape = np.max([part.values.shape[1:] for part in parts.values()], axis=0)
    values, filled, points = [], [], []
    for part in parts.values():
        padding = [(0, 0), *((0, lack) for lack in shape - part.values.shape[1:])]
        values.append(np.pad(part.values, padding))
        filled.append(np.pad(np.ones_like(part.values), padding))
        points.append(Volume(values[-1], part.kji_to_ras).points_ras_mm.reshape(-1, 3).T)
    return Patches(
        np.concatenate(values),
        np.concatenate(filled),
        np.ascontiguousarray(np.concatenate(points, axis=1), np.float32),
        float(np.mean([part.spacing_mm[1:] for part in parts.values()])),
        np.repeat(list(parts), list(map(len, values))),
    )
