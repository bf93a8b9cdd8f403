"""A Z-frame's rods, and where slices cut them."""

from dataclasses import dataclass

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.biopsy.scan import Scan
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import direction_ras, posed

MOST_RODS = 16


@dataclass(frozen=True, kw_only=True)
class ZFrame:
    """By default, seven rods on three faces of a 60 mm cube."""

    rods_mm: tuple[tuple[float, ...], ...] = (
        (30, -30, -30, 30, -30, 30),
        (30, 30, -30, 30, -30, 30),
        (30, 30, -30, 30, 30, 30),
        (-30, 30, -30, 30, 30, 30),
        (-30, 30, -30, -30, 30, 30),
        (-30, -30, -30, -30, 30, 30),
        (-30, -30, -30, -30, -30, 30),
    )
    """Each rod's two ends. At least three rods run along z, and at least three are diagonal."""
    rod_diameter_mm: float = 6.0
    towards: str | tuple[float, ...] = "S"
    """Roughly where z points in the scanner. A half turn about y leaves the frame as it was, so no image can tell."""

    def __post_init__(self) -> None:
        positive_number("rod_diameter_mm", self.rod_diameter_mm)
        direction_ras(self.towards)
        if len(self.rods_mm) > MOST_RODS or any(len(rod) != 6 or rod[2] == rod[5] for rod in self.rods_mm):
            raise InputError(f"rods_mm holds up to {MOST_RODS} rods, each as x, y, z of two ends that differ in z.")
        corners = self.ends_mm[self.is_parallel, 0, :2]
        if (~self.is_parallel).sum() < 3 or len(corners) < 3 or np.linalg.matrix_rank(corners - corners[0]) < 2:
            raise InputError("rods_mm needs three diagonal rods, and three along z that are not in one plane.")

    @property
    def ends_mm(self) -> np.ndarray:
        """(rods, 2, 3)."""
        return np.array(self.rods_mm, float).reshape(-1, 2, 3)

    @property
    def is_parallel(self) -> np.ndarray:
        return (self.ends_mm[:, 0, :2] == self.ends_mm[:, 1, :2]).all(axis=1)

    def cuts(self, frame_to_ras: np.ndarray, scan: Scan, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each rod's line meets each slice: (slices, rods, 2) mm along i and j, and how far along the rod."""
        start, end = scan.to_ijk(posed(frame_to_ras, self.ends_mm)).swapaxes(0, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            fraction = np.nan_to_num((slices[:, None] - start[:, 2]) / (end - start)[:, 2]).clip(-100, 100)
        return (start + fraction[..., None] * (end - start))[..., :2] * scan.spacing_mm[:2], fraction
