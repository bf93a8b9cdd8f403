"""Tell heat that covers much of a slice from drift and from artifacts."""

import numpy as np
from scipy import ndimage

from BiometricNavLib.thermometry.phase import polynomial_basis

_SKIRT, _BROAD_SHARE = 0.1, 0.15
"""Heat is broad if it exceeds a tenth of its peak over this share of what is measured."""
_LEAST_UNLIKE_DRIFT_C = 0.5
_STRAY_SHARE = 0.05


def is_broad(change_c: np.ndarray, measured: np.ndarray) -> bool:
    """Whether heat is so wide that curved drift could stand in for part of it, yet is not itself such a curve."""
    sizes_c = np.abs(change_c[measured])
    if np.mean(sizes_c > _SKIRT * sizes_c.max()) < _BROAD_SHARE:
        return False
    misfit_c = _less_polynomial(change_c, 2, measured)[measured]
    return bool(np.abs(misfit_c).max() > max(_LEAST_UNLIKE_DRIFT_C, _SKIRT * sizes_c.max()))


def enclosed_sign(jump_c: np.ndarray, limit_c: np.ndarray, measured: np.ndarray) -> int:
    """1 for a jump that leaves the rim of the tissue flat and only rises within it, -1 if it only falls, or else 0."""
    rim = measured & ~ndimage.binary_erosion(ndimage.binary_fill_holes(measured), iterations=2)
    scores = _less_polynomial(jump_c, 1, rim) / limit_c
    if np.mean(np.abs(scores[rim]) > 1) > _STRAY_SHARE:
        return 0
    return int(np.mean(scores[measured] > 1) > _STRAY_SHARE) - int(np.mean(scores[measured] < -1) > _STRAY_SHARE)


def _less_polynomial(values: np.ndarray, order: int, fitted: np.ndarray) -> np.ndarray:
    basis = polynomial_basis(values.shape, order)
    known = basis[:, fitted]
    return values - np.tensordot(np.linalg.lstsq(known @ known.T, known @ values[fitted])[0], basis, 1)
