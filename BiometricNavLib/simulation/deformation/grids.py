"""SimpleITK images, whose frame is LPS, addressed by points in RAS."""

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike
from scipy import ndimage

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.images import checked_image, ijk_to_ras_of
from BiometricNavLib.registration.points import FLIP

_AXIAL = np.eye(3)


def blank_grid(
    centre_ras_mm: np.ndarray, extent_mm: ArrayLike, spacing_mm: ArrayLike, axes_lps: np.ndarray = _AXIAL
) -> sitk.Image:
    """An empty image with an odd number of voxels each way, so that one lies at the centre."""
    spacing_mm = np.full(3, spacing_mm, float)
    half = np.floor(np.divide(extent_mm, spacing_mm) / 2)
    grid = sitk.Image((2 * half + 1).astype(int).tolist(), sitk.sitkUInt8)
    grid.SetSpacing(spacing_mm.tolist())
    grid.SetDirection(axes_lps.ravel().tolist())
    grid.SetOrigin((centre_ras_mm * FLIP - axes_lps @ (half * spacing_mm)).tolist())
    return grid


def voxel_points(grid: sitk.Image) -> np.ndarray:
    """(slices, rows, columns, 3): each voxel's centre in RAS."""
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    return sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry)) * FLIP


def image_like(grid: sitk.Image, voxels: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    image.CopyInformation(grid)
    return image


def sample(image: sitk.Image, points_ras_mm: np.ndarray) -> np.ndarray:
    """Linear interpolation at (..., 3) points; zero outside. A vector image adds a last axis."""
    indices = np.moveaxis(posed(np.linalg.inv(ijk_to_ras_of(image)), points_ras_mm), -1, 0)[::-1]
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.ndim == 3:
        return ndimage.map_coordinates(voxels, indices, float, order=1)
    return np.stack([ndimage.map_coordinates(part, indices, float, order=1) for part in np.moveaxis(voxels, 3, 0)], -1)


def smooth_mask(gland: sitk.Image, margin_mm: float = 6.0) -> tuple[sitk.Image, np.ndarray]:
    """The gland on a 1 mm grid around it, with its surface at 0.5; and its centroid in RAS."""
    inside, shape = checked_image("The gland's mask", gland) != 0, sitk.LabelShapeStatisticsImageFilter()
    shape.ComputePerimeterOff()
    shape.Execute(inside)
    if not shape.HasLabel(1):
        raise InputError("The gland's mask is empty.")
    size_mm = np.multiply(shape.GetBoundingBox(1)[3:], gland.GetSpacing())
    if size_mm.min() < 8 or size_mm.max() > 120:
        spans = " x ".join(f"{each:.0f}" for each in size_mm)
        raise InputError(f"A gland is 8 to 120 mm across, but the mask spans {spans} mm.")
    centre_mm = shape.GetCentroid(1) * FLIP
    grid = blank_grid(centre_mm, 1.3 * size_mm.max() + 2 * margin_mm, 1.0)
    coverage = sitk.Resample(inside, grid, outputPixelType=sitk.sitkFloat32)
    return sitk.SmoothingRecursiveGaussian(coverage, 1.0), centre_mm
