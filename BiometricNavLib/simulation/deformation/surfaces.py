"""Imperfect segmentations, and the rigid registration of two of them (Lasso 2011, 3.4.5.1.3)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy.interpolate import BSpline

from BiometricNavLib.registration.points import FLIP
from BiometricNavLib.simulation.deformation.grids import image_like, voxel_points

_BELL = BSpline.basis_element(np.linspace(-1, 1, 5))
_SAMPLING_MM = 2


@dataclass(frozen=True, eq=False)
class SegmentationError:
    """The contour is moved by `vector_ras_mm` at one place, and less and less up to `reach_mm` from it each way."""

    place_ras_mm: np.ndarray
    vector_ras_mm: np.ndarray
    reach_mm: float = 20.0


def apex_and_base_errors(coverage: sitk.Image, rng: np.random.Generator, largest_mm: float) -> list[SegmentationError]:
    """One at each end of the gland, where it is hardest to segment, uniform within `largest_mm` along each axis."""
    inside_mm = voxel_points(coverage)[sitk.GetArrayViewFromImage(coverage) > 0.5]
    ends = (np.abs(inside_mm[:, 2] - extreme(inside_mm[:, 2])) < 1 for extreme in (np.min, np.max))
    return [SegmentationError(inside_mm[end].mean(axis=0), rng.uniform(-largest_mm, largest_mm, 3)) for end in ends]


def with_errors(coverage: sitk.Image, errors: Iterable[SegmentationError]) -> sitk.Image:
    """Warp an image of the gland by a cubic B-spline for each error."""
    points_mm = voxel_points(coverage)
    back_mm = np.zeros_like(points_mm)
    for error in errors:
        offsets = (points_mm - error.place_ras_mm) / error.reach_mm
        near = (np.abs(offsets) < 1).all(axis=3)
        back_mm[near] -= np.outer((_BELL(offsets[near]) / _BELL(0)).prod(axis=1), error.vector_ras_mm)
    return sitk.Resample(coverage, sitk.DisplacementFieldTransform(image_like(coverage, back_mm * FLIP)))


def register_surfaces(planned: sitk.Image, current: sitk.Image) -> sitk.Transform:
    """From current to planning points: a versor and a translation, by gradient descent on mean squares.

    The optimizer is that of the thesis's table 3-4. The masks are blurred, to give it a slope to descend.
    """
    fixed, moving = (
        sitk.SmoothingRecursiveGaussian(sitk.Cast(mask, sitk.sitkFloat32), 1.5) for mask in (current, planned)
    )
    moments = sitk.CenteredTransformInitializerFilter.MOMENTS
    transform = sitk.CenteredTransformInitializer(fixed, moving, sitk.VersorRigid3DTransform(), moments)
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetMetricFixedMask(sitk.Abs(fixed - 0.5) < 0.48)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(0.5, 1e-4, 400, 0.8, gradientMagnitudeTolerance=1e-9)
    method.SetOptimizerScales([1] * 3 + [1e-4] * 3)
    method.SetShrinkFactorsPerLevel([_SAMPLING_MM])
    method.SetInitialTransform(transform)
    return method.Execute(fixed, moving)
