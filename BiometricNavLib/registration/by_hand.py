"""An operator's correction of a registration."""

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.errors import InputError
from BiometricNavLib.registration.points import FLIP, rigid_transform

_REACH_MM = 15.0
"""The standard deviation of the Gaussian by which a dragged target pulls the tissue around it."""
_SPACING_MM = 3.0
_WIDEST_MM = 500.0
_LEAST_JACOBIAN = 0.1


def corrected(
    transform: sitk.Transform, found_ras_mm: np.ndarray, dragged_ras_mm: np.ndarray, pose_ras: np.ndarray
) -> sitk.Transform:
    """A transform from current to planning points, once its targets (n, 3) were dragged and all was moved by a pose.

    Each target lands exactly where it was put. Tissue far from all of them takes their mean correction.
    """
    steps = [transform]
    if (pulls_mm := (found_ras_mm - dragged_ras_mm) * FLIP).any():
        mean_mm = pulls_mm.mean(axis=0)
        steps.append(sitk.TranslationTransform(3, mean_mm.tolist()))
        if len(pulls_mm) > 1:
            steps.append(_pulled(dragged_ras_mm * FLIP, pulls_mm - mean_mm))
    whole = sitk.CompositeTransform([*steps, rigid_transform(np.linalg.inv(pose_ras))])
    whole.FlattenTransform()
    return whole


def _pulled(points_mm: np.ndarray, pulls_mm: np.ndarray) -> sitk.Transform:
    if np.ptp(points_mm, axis=0).max() > _WIDEST_MM:
        raise InputError(f"The corrected targets lie more than {_WIDEST_MM:g} mm apart.")
    axes_mm = [np.arange(each.min() - 4 * _REACH_MM, each.max() + 4 * _REACH_MM, _SPACING_MM) for each in points_mm.T]
    bells = [
        np.exp(-0.5 * ((axis - at[:, None]) / _REACH_MM) ** 2) for axis, at in zip(axes_mm, points_mm.T, strict=True)
    ]
    # Read as the grid will be, by linear interpolation, so that the fit is exact at the targets.
    influence = np.prod([[np.interp(points_mm[:, a], axes_mm[a], bell) for bell in bells[a]] for a in range(3)], axis=0)
    weights_mm = np.linalg.lstsq(influence.T, pulls_mm)[0]
    field = sitk.GetImageFromArray(np.einsum("nx,ny,nz,nc->zyxc", *bells, weights_mm, optimize=True), isVector=True)
    field.SetOrigin([axis[0] for axis in axes_mm])
    field.SetSpacing([_SPACING_MM] * 3)
    folds = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(field)).min() < _LEAST_JACOBIAN
    if folds or not np.allclose(influence.T @ weights_mm, pulls_mm, atol=0.01):
        raise InputError(
            "These corrections would fold the tissue. Move neighbouring targets alike, or move everything."
        )
    return sitk.DisplacementFieldTransform(field)
