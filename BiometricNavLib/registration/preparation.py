"""What Lasso (2011) does to images before registering them: N4 bias correction, and the sparse volume of slices."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.images import ijk_to_ras_of, image_of
from BiometricNavLib.registration.patches import as_acquired
from BiometricNavLib.registration.volume import Volume

BIAS_WIDTH, NOISE, N_LEVELS, CONVERGENCE, N_ITERATIONS = 0.5, 0.01, 4, 0.001, 50
"""Table 3-1."""
_CUBE_MM, _CUBE_VOXELS = 200.0, 33


def correct_bias(images: Sequence[sitk.Image], points_ras_mm: np.ndarray) -> list[sitk.Image]:
    """A volume or slices of float32 without their shading about these points, by N4 on Otsu's foreground.

    N4 makes its field as flexible as its input is small, and leaves the gain open. So the images are shrunk into one
    cube, of the same size for slices as for a volume, and share one field.
    """
    step_mm = max(_CUBE_MM, 1.2 * np.ptp(points_ras_mm, axis=0).max()) / _CUBE_VOXELS
    kji_to_ras = np.diag([step_mm, step_mm, step_mm, 1])
    kji_to_ras[:3, 3] = points_ras_mm.mean(axis=0) - step_mm * (_CUBE_VOXELS - 1) / 2
    values = np.nan_to_num(_gathered(images, kji_to_ras, [_CUBE_VOXELS] * 3))
    if not (positive := values[values > 0]).size or not np.ptp(positive):
        return list(images)
    cube = _image(Volume(values, kji_to_ras))
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetBiasFieldFullWidthAtHalfMaximum(BIAS_WIDTH)
    n4.SetWienerFilterNoise(NOISE)
    n4.SetConvergenceThreshold(CONVERGENCE)
    n4.SetMaximumNumberOfIterations([N_ITERATIONS] * N_LEVELS)
    otsu = sitk.OtsuThresholdImageFilter()
    otsu.SetMaskValue(1)
    otsu.Execute(cube, cube > 0)
    n4.Execute(cube, cube > otsu.GetThreshold())
    field = sitk.Exp(n4.GetLogBiasFieldAsImage(cube))
    return [sitk.Divide(image, sitk.Resample(field, image, useNearestNeighborExtrapolator=True)) for image in images]


def as_float(image: sitk.Image) -> sitk.Image:
    """As float32, with 0 for what is not a number."""
    values = np.nan_to_num(sitk.GetArrayViewFromImage(image).astype(np.float32), posinf=0, neginf=0)
    return image_of(values, ijk_to_ras_of(image))


def cropped(image: sitk.Image, points_ras_mm: np.ndarray, margin_mm: float) -> sitk.Image:
    return _image(Volume.of(image).around(points_ras_mm, margin_mm))


def sparse_volume(
    images: Sequence[sitk.Image], points_ras_mm: np.ndarray, margin_mm: float
) -> tuple[sitk.Image, sitk.Image]:
    """Figure 3-11: the slices copied into one volume about these points, and the mask of the voxels that they fill.

    The volume extends the first image's grid. Each slice fills one layer of voxels, where the first comes first.
    """
    first = as_acquired(Volume.of(images[0]))
    indices, margin = first.indices(points_ras_mm), margin_mm / first.spacing_mm
    low, high = np.floor(indices.min(axis=0) - margin), np.ceil(indices.max(axis=0) + margin)
    kji_to_ras = first.kji_to_ras.copy()
    kji_to_ras[:3, 3] = posed(first.kji_to_ras, low)
    values = _gathered(images, kji_to_ras, (high - low + 1).astype(int).tolist())
    return _image(Volume(np.nan_to_num(values), kji_to_ras)), _image(Volume(np.isfinite(values), kji_to_ras))


def _gathered(images: Sequence[sitk.Image], kji_to_ras: np.ndarray, shape: list[int]) -> np.ndarray:
    """The images on one grid, with NaN where there is none."""
    values = np.full(shape, np.nan, np.float32)
    grid = _image(Volume(values, kji_to_ras))
    for image in images:
        part = as_acquired(Volume.of(image))
        if len(part.values) == 1:
            normal = part.kji_to_ras[:3, 0] / part.spacing_mm[0]
            part.kji_to_ras[:3, 0] = normal * np.abs(normal @ kji_to_ras[:3, :3]).max()
        copied = sitk.GetArrayFromImage(sitk.Resample(_image(part), grid, sitk.Transform(), sitk.sitkLinear, np.nan))
        values = np.where(np.isnan(values), copied, values)
    return values


def _image(volume: Volume) -> sitk.Image:
    return image_of(volume.values, volume.kji_to_ras[:, [2, 1, 0, 3]])
