"""What a registration found, and how far it can be trusted."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.registration.points import FLIP, checked_points, to_current

RADIUS_PER_RMS = 1.6
"""A registration states the radius that holds 95% of errors, and a record their rms."""


@dataclass(frozen=True, eq=False)
class Registration:
    valid: bool
    reason: str
    """Why it can or cannot be trusted."""
    transform: sitk.Transform
    """From current to planning points, in LPS. Unless valid, it is only the starting transform or the identity."""
    attempt: sitk.Transform
    """What was found, trusted or not."""
    rigid: sitk.Transform
    """The attempt's rigid stage."""
    method: str
    similarity: float = 0.0
    """The share of the current images' local detail in the region that the moved planning volume explains."""
    uncertainty_map: sitk.Image | None = None
    """`uncertainty_mm` on a coarse grid about the region."""

    def move(self, points_ras_mm: ArrayLike) -> np.ndarray:
        """Where planned points (n, 3) are now, in RAS; NaN unless valid."""
        moved = to_current(self.transform, points_ras_mm)
        return moved if self.valid else np.full_like(moved, np.nan)

    def uncertainty_mm(self, points_ras_mm: ArrayLike) -> np.ndarray:
        """The radius (n,) that should hold 95% of errors at planned points; infinite where nothing was measured."""
        points_lps = checked_points("The points", points_ras_mm) * FLIP
        radii_mm = np.full(len(points_lps), np.inf)
        if self.valid and (known := self.uncertainty_map) is not None:
            for row, point in enumerate(points_lps.tolist()):
                index = known.TransformPhysicalPointToContinuousIndex(point)
                if all(0 <= at <= size - 1 for at, size in zip(index, known.GetSize(), strict=True)):
                    radii_mm[row] = known.EvaluateAtContinuousIndex(index)
        return radii_mm
