"""What Lasso (2011) does to images before registering them: N4 bias correction, and the sparse volume of slices."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.registration.images import checked_image, ijk_to_ras_of, image_of
from BiometricNavLib.registration.patches import as_acquired
from BiometricNavLib.registration.points import posed
from BiometricNavLib.registration.volume import Volume

BIAS_WIDTH, NOISE, N_LEVELS, CONVERGENCE, N_ITERATIONS, SHRINK = 0.5, 0.01, 4, 0.001, 50, 3
"""Table 3-1."""


def correct_bias(image: sitk.Image, progress: Progress = no_progress) -> sitk.Image:
    """A volume or slice without its coil shading, by N4, as float32. Otsu's foreground informs the field."""
    progress("Correcting shading", 0.0)
    image = as_float(checked_image("The image", image))
    values = sitk.GetArrayFromImage(image)
    spread_out = [axis for axis in range(3) if image.GetSize()[axis] > 1]
    if len(spread_out) > 1 and (positive := values[values > 0]).size and np.ptp(positive):
        plain = sitk.GetImageFromArray(values.squeeze())
        plain.SetSpacing([image.GetSpacing()[axis] for axis in spread_out])
        small = sitk.Shrink(plain, [min(SHRINK, size // 2) for size in plain.GetSize()])
        n4 = sitk.N4BiasFieldCorrectionImageFilter()
        n4.SetBiasFieldFullWidthAtHalfMaximum(BIAS_WIDTH)
        n4.SetWienerFilterNoise(NOISE)
        n4.SetConvergenceThreshold(CONVERGENCE)
        n4.SetMaximumNumberOfIterations([N_ITERATIONS] * N_LEVELS)
        n4.Execute(small, sitk.OtsuThreshold(small, 0, 1, 200) & (small > 0))
        values /= np.exp(sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(plain))).reshape(values.shape)
    return image_of(values, ijk_to_ras_of(image))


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
    values = np.full((high - low + 1).astype(int), np.nan, np.float32)
    grid = _image(Volume(values, kji_to_ras))
    for image in images:
        part = as_acquired(Volume.of(image))
        if len(part.values) == 1:
            normal = part.kji_to_ras[:3, 0] / part.spacing_mm[0]
            part.kji_to_ras[:3, 0] = normal * np.abs(normal @ kji_to_ras[:3, :3]).max()
        copied = sitk.GetArrayFromImage(sitk.Resample(_image(part), grid, sitk.Transform(), sitk.sitkLinear, np.nan))
        values = np.where(np.isnan(values), copied, values)
    return _image(Volume(np.nan_to_num(values), kji_to_ras)), _image(Volume(np.isfinite(values), kji_to_ras))


def _image(volume: Volume) -> sitk.Image:
    return image_of(volume.values, volume.kji_to_ras[:, [2, 1, 0, 3]])
