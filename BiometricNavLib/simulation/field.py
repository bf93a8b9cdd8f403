"""Changes of the main field that thermometry must not take for heat: breathing, and slow drift."""

import numpy as np

from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.simulation.suite_settings import SuiteSettings

_LUNG_ORGAN_MM = np.array([52.0, 14.0, 75.0])  # Just above the liver's dome.
_LUNG_RADIUS_MM = 50.0


class FieldChange:
    def __init__(self, settings: SuiteSettings) -> None:
        self._lung_ppm_per_mm = settings.breathing_ppm_per_mm * direction_ras(settings.direction)
        self._drift_ppm_per_s = settings.drift_ppm_per_min / 60
        self._slope_ppm_per_mm_s = np.array(settings.drift_slope_ppm_per_min) / 100 / 60
        self.exists = bool(settings.breathing_ppm_per_mm or self._drift_ppm_per_s or self._slope_ppm_per_mm_s.any())

    def ppm(
        self,
        time_s: float,
        displacement_mm: np.ndarray,
        plane_to_ras: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
    ) -> np.ndarray:
        """As float32 (first, second), at these millimetres along a plane's first two axes.

        Breathing's part grows with the breath, and far from the lung falls as a dipole's does, with distance cubed.
        """
        axes, origin_mm = plane_to_ras[:3, :3], plane_to_ras[:3, 3]
        lung = (_LUNG_ORGAN_MM + displacement_mm - origin_mm) @ axes / _LUNG_RADIUS_MM
        far = _outer_sum(
            (first / _LUNG_RADIUS_MM - lung[0]) ** 2, (second / _LUNG_RADIUS_MM - lung[1]) ** 2 + lung[2] ** 2 + 1
        )
        slopes = time_s * self._slope_ppm_per_mm_s @ axes
        drift_ppm = time_s * (self._drift_ppm_per_s + self._slope_ppm_per_mm_s @ origin_mm)
        breath_ppm = float(self._lung_ppm_per_mm @ displacement_mm)
        return breath_ppm / (far * np.sqrt(far)) + _outer_sum(slopes[0] * first, slopes[1] * second + drift_ppm)


def _outer_sum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.add.outer(first.astype(np.float32), second.astype(np.float32))
