"""A needle, and how far it is from a target."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.biopsy.scan import frame_along, unit
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_point


@dataclass(frozen=True, eq=False)
class Needle:
    entry_ras_mm: np.ndarray
    """A point of the shaft, behind the tip."""
    tip_ras_mm: np.ndarray
    depth_uncertainty_mm: float = 0.0
    """How far along it the tip may be off, if it was found in an image."""

    @classmethod
    def through(cls, entry_ras_mm: ArrayLike, tip_ras_mm: ArrayLike, depth_uncertainty_mm: float = 0.0) -> "Needle":
        entry, tip = checked_point("The needle's entry", entry_ras_mm), checked_point("The needle's tip", tip_ras_mm)
        if np.linalg.norm(tip - entry) < 1:
            raise InputError("The needle's two points must be at least 1 mm apart.")
        return cls(entry, tip, depth_uncertainty_mm)

    @classmethod
    def at(cls, pose: np.ndarray, length_mm: float = 80.0) -> "Needle":
        """The reverse of `pose`."""
        return cls(pose[:3, 3] - length_mm * pose[:3, 2], pose[:3, 3])

    @property
    def direction_ras(self) -> np.ndarray:
        return unit(self.tip_ras_mm - self.entry_ras_mm)

    @property
    def ends_ras_mm(self) -> np.ndarray:
        return np.array([self.entry_ras_mm, self.tip_ras_mm])

    @property
    def pose(self) -> np.ndarray:
        """4 x 4: z along the needle, and the origin at its tip."""
        return frame_along(self.direction_ras, self.tip_ras_mm)

    def core_ras_mm(self, overshoot_mm: float) -> np.ndarray:
        """The middle of the sample, which is `overshoot_mm` behind the tip."""
        return self.tip_ras_mm - overshoot_mm * self.direction_ras

    def level_with(self, target_ras_mm: np.ndarray, overshoot_mm: float) -> "Needle":
        """On the same path, at the depth that is best for the target."""
        return Needle(*self.ends_ras_mm - self.miss(target_ras_mm, overshoot_mm).along_mm * self.direction_ras)

    def miss(self, target_ras_mm: np.ndarray, overshoot_mm: float = 0.0) -> "Miss":
        offset_mm = self.core_ras_mm(overshoot_mm) - target_ras_mm
        along_mm = float(offset_mm @ self.direction_ras)
        across_mm = float(np.linalg.norm(offset_mm - along_mm * self.direction_ras))
        return Miss(across_mm, along_mm, self.depth_uncertainty_mm)


@dataclass(frozen=True)
class Miss:
    across_mm: float
    along_mm: float
    """Positive where the needle is too deep."""
    depth_uncertainty_mm: float = 0.0

    @property
    def distance_mm(self) -> float:
        return float(np.hypot(self.across_mm, self.along_mm))

    def __str__(self) -> str:
        depth = "too deep" if self.along_mm > 0 else "short"
        depth += f", give or take {self.depth_uncertainty_mm:.1f}" * bool(self.depth_uncertainty_mm)
        return f"{self.distance_mm:.1f} mm ({self.across_mm:.1f} across, {abs(self.along_mm):.1f} {depth})"


@dataclass(frozen=True, eq=False)
class Aim:
    """How to set a device for one target."""

    settings: dict[str, float | str]
    """`rotation_deg`, `needle_angle_deg` and `depth_mm`; or `hole` and `depth_mm`."""
    words: str
    needle: Needle
    """Where those settings put the needle."""
    why_not: str = ""
    """Why the target cannot be reached; empty if it can."""

    @property
    def reachable(self) -> bool:
        return not self.why_not

    def __str__(self) -> str:
        return self.words if self.reachable else f"out of reach: {self.why_not}"
