"""The motion of a phantom that swings about an axis off its centre (Schwartz 2012, section 5.2.1)."""

import math

import numpy as np

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.simulation.suite_settings import SuiteSettings

_SHORTEST_ARM_MM = 20.0


class Pivot:
    """The axis runs through `pivot_ras_mm`, parallel to the tracking beam, so the beam sweeps an arc of the tissue."""

    def __init__(self, settings: SuiteSettings) -> None:
        self._centre_ras_mm, self._probe_ras_mm = np.array(settings.pivot_ras_mm), np.array(settings.probe_ras_mm)
        axis, arm_mm = direction_ras(settings.probe_direction), self._probe_ras_mm - self._centre_ras_mm
        arm_mm -= axis * (axis @ arm_mm)
        self._arm_mm = float(np.linalg.norm(arm_mm))
        if self._arm_mm < _SHORTEST_ARM_MM:
            raise InputError(f"pivot_ras_mm must lie at least {_SHORTEST_ARM_MM:g} mm from the tracking beam.")
        outward = arm_mm / self._arm_mm
        onward = np.cross(axis, outward)
        onward *= math.copysign(1, onward @ direction_ras(settings.direction))
        self._tissue_axes = np.array([onward, outward])
        self._in_plane = self._tissue_axes.T @ self._tissue_axes
        self._quarter_turn = np.outer(onward, outward) - np.outer(outward, onward)

    def organ_to_ras(self, arc_mm: float) -> np.ndarray:
        """The pose once the tissue that rested in the beam has travelled `arc_mm`."""
        angle_rad, pose = arc_mm / self._arm_mm, np.eye(4)
        change = math.sin(angle_rad) * self._quarter_turn + (math.cos(angle_rad) - 1) * self._in_plane
        pose[:3, :3] += change
        pose[:3, 3] = -change @ self._centre_ras_mm
        return pose

    def past_beam_mm(self, organ_to_ras: np.ndarray) -> np.ndarray:
        """How far the tissue now in the beam has come from where it rested: onward, and outward."""
        rested_mm = (self._probe_ras_mm - organ_to_ras[:3, 3]) @ organ_to_ras[:3, :3]
        return self._tissue_axes @ (self._probe_ras_mm - rested_mm)
