"""Lasso's (2011) methods as printed in 3.4.1 to 3.4.3, on SimpleITK.

The thesis's large region, about the gland, rectum and pubic bone, is here the region's box and 30 mm more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy.optimize import minimize_scalar

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import posed
from BiometricNavLib.progress import Progress
from BiometricNavLib.registration.images import image_of
from BiometricNavLib.registration.pair import UntrustedError
from BiometricNavLib.registration.points import FLIP
from BiometricNavLib.registration.preparation import as_float, correct_bias, cropped, sparse_volume
from BiometricNavLib.registration.region import Region
from BiometricNavLib.registration.volume import corners_of

N_SAMPLES, N_BINS, PENALTY = 50_000, 32, 0.5
"""Table 3-2."""
GRID_MM, MOST_DEFORMATION_MM = 30.0, 10.0
"""Table 3-3."""
RELAXATION, LONGEST_STEP, TRANSLATION_SCALE = 0.8, 0.5, 1e-4
"""Table 3-4."""
CONVERGENCE_FACTOR, GRADIENT_TOLERANCE, N_CORRECTIONS = 1e5, 1e-7, 12
"""Table 3-5."""
_LARGE_MARGIN_MM, _GLAND_MARGIN_MM = 30.0, 5.0
_INVERSE_STEP_MM = 4.0


@dataclass(frozen=True)
class _Effort:
    shortest_step: float
    rigid_iterations: int
    spline_iterations: int


_CHARACTERISATION, _COMPENSATION = _Effort(1e-5, 1500, 1500), _Effort(1e-4, 400, 300)
"""The two columns of tables 3-4 and 3-5."""


def register_as_printed(
    method: str,
    planning: sitk.Image,
    current: Sequence[sitk.Image],
    region: Region,
    start: np.ndarray,
    n4: bool,
    progress: Progress,
) -> tuple[sitk.Transform, sitk.Transform]:
    """The whole transform and its rigid stage, from current to planning points."""
    if method == "three-stage" and (len(current) > 1 or min(current[0].GetSize()) < 2):
        raise InputError('The three-stage method needs one current volume; for slices, use "multi-slice".')
    planning, *current = map(as_float, (planning, *current))
    if n4:
        corners = corners_of(region.box_ras_mm)
        progress("Correcting shading", 0.0)
        (planning,) = correct_bias([planning], corners)
        progress("Correcting shading", 0.5)
        current = correct_bias(current, posed(np.linalg.inv(start), corners))
    if method == "three-stage":
        return _three_stage(planning, current[0], region, start, progress)
    return _multi_slice(planning, current, region, start, progress)


def _three_stage(
    planning: sitk.Image, current: sitk.Image, region: Region, start: np.ndarray, progress: Progress
) -> tuple[sitk.Transform, sitk.Transform]:
    """Section 3.4.1. The planning volume is the fixed image, so what is found is inverted at the end."""
    rigid = _versor(np.linalg.inv(start), region.centre_ras_mm)
    large = cropped(planning, corners_of(region.box_ras_mm), _LARGE_MARGIN_MM)
    _Stage(large, current, large * 0 == 0, _CHARACTERISATION, progress).align(rigid, "Aligning the pelvis")
    small = cropped(planning, corners_of(region.box_ras_mm), _GLAND_MARGIN_MM)
    gland = _Stage(small, current, _near(region, small, sitk.Transform()), _CHARACTERISATION, progress)
    gland.align_with_penalty(rigid)
    spline = gland.deform(rigid)
    back = sitk.VersorRigid3DTransform(rigid).GetInverse()
    return sitk.CompositeTransform([_inverse(spline), back]), back


def _multi_slice(
    planning: sitk.Image, slices: Sequence[sitk.Image], region: Region, start: np.ndarray, progress: Progress
) -> tuple[sitk.Transform, sitk.Transform]:
    """Section 3.4.2. The fixed image is the sparse volume of the slices."""
    corners = posed(np.linalg.inv(start), corners_of(region.box_ras_mm))
    fixed, filled = sparse_volume(slices, corners, _LARGE_MARGIN_MM)
    rigid = _versor(start, corners.mean(axis=0))
    _Stage(fixed, planning, filled, _COMPENSATION, progress).align(rigid, "Aligning the pelvis")
    near = _near(region, fixed, rigid)
    box = sitk.LabelShapeStatisticsImageFilter()
    box.Execute(near)
    if not box.HasLabel(1):
        raise UntrustedError("The rigid stage moved the slices away from the region.")
    part = box.GetBoundingBox(1)
    small, inside = (sitk.RegionOfInterest(image, part[3:], part[:3]) for image in (fixed, near & filled))
    spline = _Stage(small, planning, inside, _COMPENSATION, progress).deform(rigid)
    return sitk.CompositeTransform([rigid, spline]), rigid


@dataclass(frozen=True)
class _Stage:
    """Mattes mutual information between two images, within a mask on the fixed one."""

    fixed: sitk.Image
    moving: sitk.Image
    mask: sitk.Image
    effort: _Effort
    progress: Progress

    def align(self, rigid: sitk.Transform, name: str, *, hold_superior: bool = False) -> None:
        method, n_iterations = self._method(), self.effort.rigid_iterations
        method.SetOptimizerAsRegularStepGradientDescent(
            LONGEST_STEP, self.effort.shortest_step, n_iterations, RELAXATION, gradientMagnitudeTolerance=1e-12
        )
        method.SetOptimizerScales([1] * 3 + [TRANSLATION_SCALE] * 3)
        method.SetOptimizerWeights([1] * 5 + [0 if hold_superior else 1])
        self._run(method, rigid, name, n_iterations)

    def align_with_penalty(self, rigid: sitk.Transform) -> None:
        """Equation 3-9: the metric plus p times the squared change of the inferior-superior translation.

        SimpleITK cannot add a term to a metric, so that translation and the other five parameters take turns.
        """
        first_mm = rigid.GetParameters()[5]

        def penalised(change_mm: float) -> float:
            rigid.SetParameters((*rigid.GetParameters()[:5], first_mm + change_mm))
            method = self._method()
            method.SetInitialTransform(rigid)
            return float(self._guarded(method.MetricEvaluate)) + PENALTY * change_mm**2

        self.align(rigid, "Aligning the gland", hold_superior=True)
        reach_mm = np.sqrt(np.log(N_BINS) / PENALTY)  # beyond it, the penalty outweighs any mutual information
        penalised(minimize_scalar(penalised, bounds=(-reach_mm, reach_mm), options={"xatol": 0.02}).x)
        self.align(rigid, "Aligning the gland", hold_superior=True)

    def deform(self, rigid: sitk.Transform) -> sitk.BSplineTransform:
        """A B-spline on the fixed image, to be applied before `rigid`."""
        extent_mm = np.multiply(self.fixed.GetSize(), self.fixed.GetSpacing())
        n_cells = np.ceil(extent_mm / GRID_MM).astype(int)
        spline = sitk.BSplineTransformInitializer(self.fixed, n_cells.tolist())
        axes = np.reshape(spline.GetTransformDomainDirection(), (3, 3))
        spline.SetTransformDomainOrigin(spline.GetTransformDomainOrigin() - axes @ (n_cells * GRID_MM - extent_mm) / 2)
        spline.SetTransformDomainPhysicalDimensions((n_cells * GRID_MM).tolist())
        method, n_iterations = self._method(), self.effort.spline_iterations
        method.SetMovingInitialTransform(rigid)
        method.SetOptimizerAsLBFGSB(
            GRADIENT_TOLERANCE,
            n_iterations,
            N_CORRECTIONS,
            2 * n_iterations,
            CONVERGENCE_FACTOR,
            -MOST_DEFORMATION_MM,
            MOST_DEFORMATION_MM,
        )
        self._run(method, spline, "Fitting the B-spline", n_iterations)
        # Control points at rest let it fade out; ITK would cut it off at the edge of its grid.
        return sitk.BSplineTransform(
            [sitk.ConstantPad(part, [3] * 3, [3] * 3) for part in spline.GetCoefficientImages()]
        )

    def _method(self) -> sitk.ImageRegistrationMethod:
        if not (n_voxels := np.count_nonzero(sitk.GetArrayViewFromImage(self.mask))):
            raise UntrustedError("The current images do not overlap the region.")
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(N_BINS)
        method.SetMetricFixedMask(self.mask)
        method.SetMetricSamplingStrategy(method.RANDOM if n_voxels > N_SAMPLES else method.NONE)
        method.SetMetricSamplingPercentage(min(N_SAMPLES / n_voxels, 1), seed=1)
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(sitk.sitkLinear)
        return method

    def _run(self, method: sitk.ImageRegistrationMethod, fitted: sitk.Transform, name: str, n_iterations: int) -> None:
        interruptions: list[BaseException] = []

        def report() -> None:
            try:
                self.progress(name, min(method.GetOptimizerIteration() / n_iterations, 1))
            except BaseException as error:  # SimpleITK would swallow it
                interruptions.append(error)
                method.StopRegistration()

        method.AddCommand(sitk.sitkIterationEvent, report)
        method.SetInitialTransform(fitted, inPlace=True)
        self._guarded(method.Execute)
        method.RemoveAllCommands()
        if interruptions:
            raise interruptions[0]

    def _guarded(self, action: Callable[[sitk.Image, sitk.Image], Any]) -> Any:
        try:
            return action(self.fixed, self.moving)
        except RuntimeError as error:
            raise UntrustedError("Mutual information cannot be found: the images overlap too little.") from error


def _versor(pose_ras: np.ndarray, centre_ras_mm: np.ndarray) -> sitk.Transform:
    rigid = sitk.VersorRigid3DTransform()
    rigid.SetCenter((centre_ras_mm * FLIP).tolist())
    rigid.SetMatrix((pose_ras[:3, :3] * np.outer(FLIP, FLIP)).ravel().tolist(), 1e-6)
    rigid.SetTranslation(((posed(pose_ras, centre_ras_mm) - centre_ras_mm) * FLIP).tolist())
    return rigid


def _near(region: Region, grid: sitk.Image, to_planning: sitk.Transform) -> sitk.Image:
    distance_mm = image_of(region.distance_mm.values.T, region.distance_mm.kji_to_ras)
    return sitk.Resample(distance_mm, grid, to_planning, sitk.sitkLinear, 2 * _GLAND_MARGIN_MM) < _GLAND_MARGIN_MM


def _inverse(spline: sitk.BSplineTransform) -> sitk.Transform:
    size = (np.array(spline.GetTransformDomainPhysicalDimensions()) / _INVERSE_STEP_MM).astype(int).tolist()
    grid = size, spline.GetTransformDomainOrigin(), [_INVERSE_STEP_MM] * 3, spline.GetTransformDomainDirection()
    field = sitk.TransformToDisplacementField(spline, sitk.sitkVectorFloat64, *grid)
    return sitk.DisplacementFieldTransform(sitk.InvertDisplacementField(field, 30, 1e-3, 1e-5))
