"""An image as an array that knows where it is."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy import ndimage

from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.images import checked_image, ijk_to_ras_of


@dataclass(frozen=True, eq=False)
class Scan:
    values: np.ndarray
    """float32 (slices, rows, columns)."""
    ijk_to_ras: np.ndarray

    @classmethod
    def of(cls, image: sitk.Image) -> "Scan":
        """Complex values give their magnitude, and those that are not finite give zero."""
        image = checked_image("The image", image)
        values = sitk.GetArrayViewFromImage(image).astype(np.float32)
        values[~np.isfinite(values)] = 0
        return cls(values, ijk_to_ras_of(image))

    @property
    def spacing_mm(self) -> np.ndarray:
        """Along i, j and k."""
        return np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)

    def to_ras(self, ijk: np.ndarray) -> np.ndarray:
        return posed(self.ijk_to_ras, ijk)

    def to_ijk(self, ras_mm: np.ndarray) -> np.ndarray:
        return posed(np.linalg.inv(self.ijk_to_ras), ras_mm)

    def holds(self, ras_mm: np.ndarray) -> np.ndarray:
        size = np.array(self.values.shape[::-1])
        return (np.abs(self.to_ijk(ras_mm) - (size - 1) / 2) <= size / 2).all(axis=-1)

    def at(self, ras_mm: np.ndarray) -> np.ndarray:
        """Linear interpolation at (..., 3) points; outside the image, the nearest voxel."""
        kji = np.moveaxis(self.to_ijk(ras_mm), -1, 0)[::-1]
        return ndimage.map_coordinates(self.values, kji, order=1, mode="nearest")

    def sliced_along(self, axis: int) -> "Scan":
        """The same voxels, with the index i (0), j (1) or k (2) counting the slices."""
        order = [*(other for other in range(3) if other != axis), axis]
        return Scan(self.values.transpose([2 - each for each in order[::-1]]), self.ijk_to_ras[:, [*order, 3]])

    def shrunk(self, voxel_mm: tuple[float, float, float]) -> "Scan":
        """Averaged over blocks of voxels, up to these sizes along i, j and k."""
        blocks = np.clip((np.array(voxel_mm) / self.spacing_mm).astype(int), 1, self.values.shape[::-1])
        values = self.values
        for axis, block in enumerate(blocks[::-1]):
            lines = values.swapaxes(0, axis)
            whole = len(lines) // block * block
            values = np.mean([lines[start:whole:block] for start in range(block)], axis=0).swapaxes(0, axis)
        coarse_to_fine = np.diag([*blocks, 1.0])
        coarse_to_fine[:3, 3] = (blocks - 1) / 2
        return Scan(values, self.ijk_to_ras @ coarse_to_fine)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def frame_along(direction: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """A right-handed pose whose z axis is the unit `direction`, and whose x axis is as near to R as it can be."""
    towards = np.eye(3)[int(abs(direction[0]) > 0.9)]
    across = unit(towards - (towards @ direction) * direction)
    pose = np.eye(4)
    pose[:3] = np.c_[across, np.cross(direction, across), direction, origin]
    return pose
