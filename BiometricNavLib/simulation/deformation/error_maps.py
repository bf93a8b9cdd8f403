"""The mean and the maximum error at each place in the gland, over many cases (Lasso 2011, 3.5.1)."""

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.registration.images import image_of
from BiometricNavLib.simulation.deformation.motion import POINT_SPACING_MM

_HALF = 50
"""Voxels from the centre: enough for any gland that can be deformed."""


class ErrorMaps:
    """Maps are (S, A, R), with the gland's centre in the middle, and NaN where under half of the cases had gland."""

    def __init__(self) -> None:
        self._n_cases = 0
        self._count, self._sum_mm, self._max_mm = np.zeros((3, *[2 * _HALF + 1] * 3), np.float32)

    def add(self, offsets_ras_mm: np.ndarray, errors_mm: np.ndarray) -> None:
        voxels = tuple(np.rint(offsets_ras_mm / POINT_SPACING_MM).astype(int).T[::-1] + _HALF)
        self._n_cases += 1
        self._count[voxels] += 1
        self._sum_mm[voxels] += errors_mm
        self._max_mm[voxels] = np.maximum(self._max_mm[voxels], errors_mm)

    @property
    def mean_mm(self) -> np.ndarray:
        return self._in_gland(self._sum_mm / np.maximum(self._count, 1))

    @property
    def max_mm(self) -> np.ndarray:
        return self._in_gland(self._max_mm)

    @property
    def range_mm(self) -> np.ndarray:
        """The 5th and 95th percentiles of the maximum, as in the thesis's tables."""
        return np.nanpercentile(self.max_mm, [5, 95])

    def _in_gland(self, values: np.ndarray) -> np.ndarray:
        inside = 2 * self._count >= self._n_cases
        reach = np.abs(np.argwhere(inside) - _HALF).max() + 1
        return np.where(inside, values, np.nan)[(slice(max(_HALF - reach, 0), _HALF + reach + 1),) * 3]


def map_image(values_mm: np.ndarray, centre_ras_mm: np.ndarray) -> sitk.Image:
    """A map as a volume about the gland's centre, zero outside the gland."""
    ijk_to_ras = np.diag([*[POINT_SPACING_MM] * 3, 1])
    ijk_to_ras[:3, 3] = centre_ras_mm - POINT_SPACING_MM * (len(values_mm) // 2)
    return image_of(np.nan_to_num(values_mm), ijk_to_ras)
