"""A synthetic T2-weighted pelvis, for when no real volume is at hand."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.geometry import checked_point
from BiometricNavLib.registration.points import FLIP
from BiometricNavLib.simulation.deformation.grids import blank_grid, image_like, voxel_points

GLAND_RADII_MM = (22.0, 17.0, 19.0)
_LESIONS_RAS_MM = np.array([[12.0, -9, -3], [-11, -8, 6], [-5, 8, -6]])
_EXTENT_MM = (150.0, 150.0, 96.0)
# Each part covers those before it: centre, radii, signal, and how strongly it is textured.
_PARTS = [
    *(((x, -2, -8), (13, 38, 44), 0.22, 0.2) for x in (-47, 47)),  # obturator muscles
    *(((x, -12, -26), (5, 30, 22), 0.25, 0.2) for x in (-24, 24)),  # levator muscles
    *(((x, -70, 0), (40, 18, 90), 0.25, 0.3) for x in (-48, 48)),  # gluteal muscles
    *(((x, 8, 26), (21, 22, 22), 0.55, 0.15) for x in (-78, 78)),  # femoral heads
    *(((x, 42, -6), (21, 10, 21), 0.1, 0.1) for x in (-21, 21)),  # pubic bones
    *(((x, 42, -6), (18.5, 7.5, 18.5), 0.6, 0.15) for x in (-21, 21)),
    ((0, 16, 44), (35, 32, 26), 0.25, 0.1),  # bladder
    ((0, 16, 44), (31, 28, 22), 1.4, 0.02),
    *(((x, -14, 25), (13, 7, 8), 1.0, 0.4) for x in (-14, 14)),  # seminal vesicles
    ((0, -32, 0), (15, 14, 200), 0.3, 0.2),  # rectum
    ((0, -32, 0), (11, 10, 200), 0.08, 0.2),
    ((0, 0, 0), np.add(GLAND_RADII_MM, 1), 0.35, 0.1),  # capsule
    ((0, 0, 0), GLAND_RADII_MM, 1.1, 0.15),  # peripheral zone
    ((0, 4, 2), (15, 12, 15), 0.6, 0.35),  # transition zone
    ((0, 2, 0), (2, 2, 19), 1.2, 0.1),  # urethra
    *((centre, (4, 3.5, 4), 0.3, 0.1) for centre in _LESIONS_RAS_MM),
]


@dataclass(frozen=True, eq=False)
class Pelvis:
    """The gland's centre is at the origin."""

    volume: sitk.Image
    gland: sitk.Image
    targets_ras_mm: np.ndarray
    """(3, 3): dark lesions."""


def synthetic_pelvis(seed: int = 0, spacing_mm: ArrayLike = (0.75, 0.75, 3.0)) -> Pelvis:
    """Axial and free of noise. The seed sets the tissue's texture, which is the same at any spacing."""
    grid = blank_grid(np.zeros(3), _EXTENT_MM, checked_point("spacing_mm", spacing_mm))
    points_mm = voxel_points(grid).astype(np.float32)
    axes_mm = points_mm[:1, :1, :, 0], points_mm[:1, :, :1, 1], points_mm[:, :1, :1, 2]
    texture = _texture(grid, np.random.default_rng(seed))
    voxels = 0.85 * np.exp(0.2 * texture)  # fat
    for centre_mm, radii_mm, signal, roughness in _PARTS:
        reach = np.sqrt(
            sum(((axis - at) / radius) ** 2 for axis, at, radius in zip(axes_mm, centre_mm, radii_mm, strict=True))
        )
        cover = np.clip(0.5 + (1 - reach) * min(radii_mm) / 1.5, 0, 1)
        near = cover > 0
        voxels[near] += cover[near] * (signal * np.exp(roughness * texture[near]) - voxels[near])
    volume = image_like(grid, 400 * voxels)
    return Pelvis(volume, ellipsoid_gland(volume), _LESIONS_RAS_MM.copy())


def ellipsoid_gland(
    volume: sitk.Image, centre_ras_mm: ArrayLike | None = None, radii_mm: ArrayLike = GLAND_RADII_MM
) -> sitk.Image:
    """A mask for a volume that has none. By default it lies at the volume's centre."""
    if centre_ras_mm is None:
        centre_ras_mm = volume.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in volume.GetSize()]) * FLIP
    offsets = (voxel_points(volume) - checked_point("centre_ras_mm", centre_ras_mm)) / checked_point(
        "radii_mm", radii_mm
    )
    return image_like(volume, (np.einsum("...i,...i", offsets, offsets) <= 1).astype(np.uint8))


def _texture(grid: sitk.Image, rng: np.random.Generator) -> np.ndarray:
    """Blotches a few millimetres across, of unit variance."""
    lattice = blank_grid(np.zeros(3), np.add(_EXTENT_MM, 6), 1.5)
    noise = image_like(lattice, rng.standard_normal(lattice.GetSize()[::-1], np.float32))
    blotches = sitk.Normalize(sitk.SmoothingRecursiveGaussian(noise, 1.5))
    return sitk.GetArrayFromImage(sitk.Resample(blotches, grid, outputPixelType=sitk.sitkFloat32))
