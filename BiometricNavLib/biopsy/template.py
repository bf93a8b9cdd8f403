"""A transperineal template: a grid of parallel holes, fixed to a Z-frame."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.needle import Aim, Needle
from BiometricNavLib.biopsy.rods import ZFrame
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_point, posed

MOST_HOLES = 10_000


@dataclass(frozen=True, kw_only=True)
class Template:
    """Lengths are in the Z-frame's coordinates, and needles run along its z."""

    first_hole_mm: tuple[float, ...]
    """x, y and z of the first row's first hole, where depth is zero."""
    column_step_mm: float
    row_step_mm: float
    """Signed: along x from column to column, and along y from row to row."""
    columns: tuple[str, ...]
    rows: tuple[str, ...]
    max_depth_mm: float
    max_miss_mm: float
    """A target further than this from the nearest hole's path is out of reach."""
    overshoot_mm: float
    """How far the tip goes past the target: to the middle of a biopsy needle's notch, or negative for a seed."""
    max_mismatch_mm: float = 3.0
    """A needle that is found further than this from its expected path puts the calibration in doubt."""
    frame: ZFrame = field(default_factory=ZFrame)

    def __post_init__(self) -> None:
        checked_point("first_hole_mm", self.first_hole_mm)
        for name in ("max_depth_mm", "max_miss_mm"):
            positive_number(name, getattr(self, name))
        if not (self.column_step_mm and self.row_step_mm):
            raise InputError("column_step_mm and row_step_mm cannot be zero.")
        n_holes = len(self.columns) * len(self.rows)
        if not 0 < n_holes <= MOST_HOLES or len(set(self.columns)) * len(set(self.rows)) < n_holes:
            raise InputError(f"columns and rows must name 1 to {MOST_HOLES:,} holes, with no label twice.")

    @property
    def holes_mm(self) -> np.ndarray:
        """(rows, columns, 3)."""
        row, column = np.indices((len(self.rows), len(self.columns)))
        return np.dstack([column * self.column_step_mm, row * self.row_step_mm, 0 * row]) + self.first_hole_mm

    def aim(self, calibration: Calibration, target_ras_mm: ArrayLike) -> Aim:
        """The nearest hole, and the depth from it."""
        target_mm = posed(np.linalg.inv(calibration.frame_to_ras), checked_point("The target", target_ras_mm))
        misses_mm = np.linalg.norm((self.holes_mm - target_mm)[..., :2], axis=-1)
        row, column = np.unravel_index(misses_mm.argmin(), misses_mm.shape)
        hole, miss_mm = f"{self.rows[row]}, {self.columns[column]}", misses_mm[row, column]
        ahead_mm = float(target_mm[2] - self.first_hole_mm[2])
        depth_mm = ahead_mm + self.overshoot_mm
        why_not = ""
        # Of the two poses that a symmetric frame allows, only one has the target at a positive z.
        if min(ahead_mm, depth_mm, target_mm[2]) < 1:
            why_not = "it is behind the template or its frame; check the target, and `towards` in the profile"
        elif miss_mm > self.max_miss_mm:
            why_not = f"the nearest hole passes {miss_mm:.1f} mm from it"
        elif depth_mm > self.max_depth_mm:
            why_not = f"it needs a depth of {depth_mm:.0f} mm, and the most is {self.max_depth_mm:g}"
        ends_mm = self.holes_mm[row, column] + np.outer([0, max(depth_mm, 1)], [0, 0, 1])
        return Aim(
            {"hole": hole, "depth_mm": depth_mm},
            f"hole {hole}; depth {depth_mm:.1f} mm; passes {miss_mm:.1f} mm from the target",
            Needle(*posed(calibration.frame_to_ras, ends_mm)),
            why_not,
        )
