"""The transrectal APT-MRI device (Krieger et al. 2011; Lasso 2011, 3.1.2 and 4.5.1): rotation, needle angle and depth.

Its frame has z along the probe, into the patient, and the origin where the needle's axis crossed the probe's at
calibration. At zero rotation the needle leans towards x, from a hinge on the other side of the probe's axis.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.needle import Aim, Needle
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_point, posed


@dataclass(frozen=True, kw_only=True)
class Transrectal:
    hinge_offset_mm: float
    """From the probe's axis."""
    calibration_angle_deg: float
    """What the needle angle's dial reads while the markers are imaged."""
    angle_range_deg: tuple[float, ...]
    rotation_range_deg: tuple[float, ...]
    positive_rotation: Literal["clockwise", "anticlockwise"]
    """As seen from the handle, looking into the patient."""
    depth_offset_mm: float
    max_depth_mm: float
    overshoot_mm: float
    """How far the tip goes past the target: to the middle of a biopsy needle's notch, or negative for a seed."""
    probe_radius_mm: float
    probe_markers_mm: tuple[float, ...]
    needle_markers_mm: tuple[float, ...]
    """Two on each axis, measured forward from the crossing. They serve only to tell the markers apart."""
    marker_length_mm: float
    marker_diameter_mm: float
    max_mismatch_mm: float = 3.0
    """A needle that is found further than this from its expected path puts the calibration in doubt."""

    def __post_init__(self) -> None:
        for name in ("hinge_offset_mm", "max_depth_mm", "probe_radius_mm", "marker_length_mm", "marker_diameter_mm"):
            positive_number(name, getattr(self, name))
        for name in ("angle_range_deg", "rotation_range_deg", "probe_markers_mm", "needle_markers_mm"):
            if len(pair := getattr(self, name)) != 2 or pair[0] >= pair[1]:
                raise InputError(f"{name} must be two numbers, the lower first.")
        if not all(10 <= angle <= 80 for angle in (*self.angle_range_deg, self.calibration_angle_deg)):
            raise InputError("angle_range_deg and calibration_angle_deg must be from 10 to 80.")

    @property
    def sense(self) -> int:
        """1 if a positive rotation is right-handed about z."""
        return 1 if self.positive_rotation == "clockwise" else -1

    @property
    def probe_ends_mm(self) -> np.ndarray:
        """(2, 3), for drawing it: well past both of its markers."""
        return np.outer(np.add(self.probe_markers_mm, [-60, 40]), [0, 0, 1])

    def markers_mm(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres (4, 3) and directions (4, 3) at zero rotation: the probe's two, then the needle's."""
        angle = math.radians(self.calibration_angle_deg)
        directions = np.repeat([[0, 0, 1], [math.sin(angle), 0, math.cos(angle)]], 2, axis=0)
        return directions * np.r_[self.probe_markers_mm, self.needle_markers_mm][:, None], directions

    def aim(self, calibration: Calibration, target_ras_mm: ArrayLike) -> Aim:
        """With h the hinge's offset, a0 the calibrated angle, and a the angle from the probe to the hinge-target line:

        the dial shows a - (a0 - calibration_angle), and
        depth = |target - hinge| + depth_offset + h / sin(a0) - h / sin(a) + overshoot.
        """
        x, y, z = posed(np.linalg.inv(calibration.frame_to_ras), checked_point("The target", target_ras_mm))
        a0, hinge_mm = self._calibrated_angle(calibration), self.hinge_offset_mm
        out_mm, ahead_mm = math.hypot(x, y) + hinge_mm, z + hinge_mm / math.tan(a0)
        angle = math.atan2(out_mm, ahead_mm)
        first_deg, last_deg = self.rotation_range_deg
        middle_deg = (first_deg + last_deg) / 2
        rotation_deg = middle_deg + math.remainder(self.sense * math.degrees(math.atan2(y, x)) - middle_deg, 360)
        angle_deg = math.degrees(angle - a0) + self.calibration_angle_deg
        depth_mm = math.hypot(out_mm, ahead_mm) + self._depth_at_hinge_mm(a0, angle) + self.overshoot_mm
        why_not, (low_deg, high_deg) = "", self.angle_range_deg
        if math.hypot(x, y) < self.probe_radius_mm:
            why_not = "it is in line with the probe"
        elif not low_deg <= angle_deg <= high_deg:
            why_not = f"it needs a needle angle of {angle_deg:.1f}°, outside {low_deg:g} to {high_deg:g}"
        elif not first_deg <= rotation_deg <= last_deg:
            why_not = f"it needs a rotation of {rotation_deg:.1f}°, outside {first_deg:g} to {last_deg:g}"
        elif depth_mm > self.max_depth_mm:
            why_not = f"it needs a depth of {depth_mm:.0f} mm, and the most is {self.max_depth_mm:g}"
        turn = "clockwise" if rotation_deg * self.sense >= 0 else "anticlockwise"
        return Aim(
            {"rotation_deg": rotation_deg, "needle_angle_deg": angle_deg, "depth_mm": depth_mm},
            f"rotation {rotation_deg:.1f}° ({turn}); angle {angle_deg:.1f}°; depth {depth_mm:.1f} mm",
            self.needle_at(calibration, rotation_deg, angle_deg, depth_mm),
            why_not,
        )

    def needle_at(
        self, calibration: Calibration, rotation_deg: float, needle_angle_deg: float, depth_mm: float
    ) -> Needle:
        """The needle from the hinge to its tip, for the dials' or encoders' values: Lasso's T3."""
        a0, hinge_mm = self._calibrated_angle(calibration), self.hinge_offset_mm
        angle, rotation = a0 + math.radians(needle_angle_deg - self.calibration_angle_deg), math.radians(rotation_deg)
        outward = np.array([math.cos(rotation), self.sense * math.sin(rotation), 0])
        hinge = -hinge_mm * (outward + np.array([0, 0, 1 / math.tan(a0)]))
        direction = math.sin(angle) * outward + [0, 0, math.cos(angle)]
        length_mm = depth_mm - self._depth_at_hinge_mm(a0, angle)
        ends_mm = hinge + np.outer([min(0, length_mm - 1), length_mm], direction)
        return Needle(*posed(calibration.frame_to_ras, ends_mm))

    def _calibrated_angle(self, calibration: Calibration) -> float:
        return math.radians(calibration.axes_angle_deg or self.calibration_angle_deg)

    def _depth_at_hinge_mm(self, a0: float, angle: float) -> float:
        return self.depth_offset_mm + self.hinge_offset_mm * (1 / math.sin(a0) - 1 / max(math.sin(angle), 1e-6))
