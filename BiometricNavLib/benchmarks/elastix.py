"""The peer for registration: itk-elastix, from the optional extra `peers`."""

import time
from typing import Any

import itk
import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.registration.points import to_planning

_MARGIN_MM = 5.0


def elastix(
    planning: sitk.Image, current: sitk.Image, mask: sitk.Image | None, planned_ras_mm: np.ndarray
) -> tuple[np.ndarray, float]:
    """Where its default rigid and B-spline maps put planned points, and the seconds that registering took."""
    maps = itk.ParameterObject.New()
    for name in "rigid", "bspline":
        maps.AddParameterMap(maps.GetDefaultParameterMap(name))
    maps.SetParameter("WriteResultImage", "false")
    method = itk.ElastixRegistrationMethod.New(_itk(planning), _itk(current))
    if mask is not None:
        # By default it would erode the mask, which leaves nothing of a gland in thick slices.
        maps.SetParameter("ErodeMask", "false")
        maps.SetParameter("ErodeFixedMask", "false")
        radii = [round(_MARGIN_MM / spacing_mm) for spacing_mm in mask.GetSpacing()]
        method.SetFixedMask(_itk(sitk.BinaryDilate(mask, radii)).astype(itk.UC))
    method.SetParameterObject(maps)
    start_s = time.perf_counter()
    method.Update()
    time_s = time.perf_counter() - start_s
    # The planning volume is the fixed image, so this transform starts from planning points.
    return to_planning(method.GetCombinationTransform(), planned_ras_mm), time_s


def _itk(image: sitk.Image) -> Any:
    converted = itk.image_from_array(sitk.GetArrayFromImage(image).astype(np.float32))
    converted.SetOrigin(image.GetOrigin())
    converted.SetSpacing(image.GetSpacing())
    converted.SetDirection(itk.matrix_from_array(np.reshape(image.GetDirection(), (3, 3))))
    return converted
