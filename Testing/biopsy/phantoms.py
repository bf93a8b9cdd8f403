"""Images drawn without the product's simulator: each voxel is sampled at its centre, in SimpleITK's own coordinates."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

FLIP = np.array([-1, -1, 1])
RODS_MM = 30 * np.array(
    [
        [(1, -1, -1), (1, -1, 1)],
        [(1, 1, -1), (1, -1, 1)],
        [(1, 1, -1), (1, 1, 1)],
        [(-1, 1, -1), (1, 1, 1)],
        [(-1, 1, -1), (-1, 1, 1)],
        [(-1, -1, -1), (-1, 1, 1)],
        [(-1, -1, -1), (-1, -1, 1)],
    ]
)


def pose(turn_deg=(0, 0, 0), origin_mm=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3] = np.c_[Rotation.from_rotvec(np.array(turn_deg, float), degrees=True).as_matrix(), origin_mm]
    return matrix


def placed(matrix, points_mm):
    return np.asarray(points_mm) @ matrix[:3, :3].T + matrix[:3, 3]


def errors(found, truth):
    """Millimetres and degrees."""
    turn = Rotation.from_matrix(found[:3, :3].T @ truth[:3, :3])
    return np.linalg.norm(found[:3, 3] - truth[:3, 3]), np.degrees(turn.magnitude())


class Canvas:
    def __init__(self, size, spacing_mm, turn_deg=(0, 0, 0), centre_ras_mm=(0, 0, 0)):
        axes = pose(turn_deg)[:3, :3]
        origin = centre_ras_mm * FLIP - axes @ ((np.array(size) - 1) / 2 * spacing_mm)
        self.geometry = origin.tolist(), [float(mm) for mm in spacing_mm], axes.ravel().tolist()
        source = sitk.PhysicalPointSource(sitk.sitkVectorFloat32, size, *self.geometry)
        self.points_mm = sitk.GetArrayFromImage(source) * FLIP.astype(np.float32)
        self.values = np.zeros(size[::-1], np.float32)

    def rods(self, ends_mm, radius_mm, value, blur_mm=0.7):
        """With rounded ends."""
        for start, end in np.asarray(ends_mm, np.float32):
            offset, run = self.points_mm - start, end - start
            along = (offset @ run / max(run @ run, 1e-9)).clip(0, 1)
            offset -= along[..., None] * run
            share = (0.5 + (radius_mm - np.sqrt(np.einsum("...i,...i", offset, offset))) / blur_mm).clip(0, 1)
            self.values += share * (value - self.values)
        return self

    def body(self, centre_mm, radius_mm, value, seed=0):
        """A ball of blotchy tissue."""
        blotches = sitk.GetImageFromArray(np.random.default_rng(seed).standard_normal(self.values.shape, np.float32))
        blotches.SetSpacing(self.geometry[1])
        texture = sitk.GetArrayFromImage(sitk.Normalize(sitk.DiscreteGaussian(blotches, 4.0)))
        inside = np.linalg.norm(self.points_mm - np.float32(centre_mm), axis=-1) < radius_mm
        self.values[inside] = value * np.exp(0.25 * texture[inside])
        return self

    def image(self, noise=0.0, dtype=np.float32, seed=0):
        values = np.abs(
            self.values + noise * np.random.default_rng(seed).standard_normal(self.values.shape, np.float32)
        )
        image = sitk.GetImageFromArray(values.astype(dtype))
        for setter, value in zip((image.SetOrigin, image.SetSpacing, image.SetDirection), self.geometry, strict=True):
            setter(value)
        return image
