"""What really happened at each excitation of the virtual suite."""

from dataclasses import dataclass
from typing import Self

import numpy as np

HISTORY = 65_536
"""Excitations kept: nearly ten minutes at the default repetition time."""
TRUTH_ROW = np.dtype(
    [
        ("trigger", "<i8"),
        ("echo_trigger", "<i8"),
        ("time_s", "<f8"),
        ("displacement_ras_mm", "<f8", 3),
        ("organ_axes_ras", "<f4", (3, 3)),
        ("plane_centre_ras_mm", "<f8", 3),
        ("plane_axes_ras", "<f4", (3, 3)),
        ("sequence", "S9"),
    ]
)


@dataclass(frozen=True, eq=False)
class Truth:
    """One row for each excitation, oldest first. Counts and times are here even where the devices send none."""

    trigger: np.ndarray
    """The scanner's count, from 0."""
    echo_trigger: np.ndarray
    """The digitizer's count for the same pulse; -1 if it missed it, or was running free."""
    time_s: np.ndarray
    """Simulated. The scanner's stamp is this plus CLOCK_START_S."""
    displacement_ras_mm: np.ndarray
    """(excitations, 3): of the organ frame's origin, from end expiration."""
    organ_axes_ras: np.ndarray
    """(excitations, 3, 3): the organ's rotation."""
    plane_centre_ras_mm: np.ndarray
    """(excitations, 3): of the plane that was applied."""
    plane_axes_ras: np.ndarray
    sequence: np.ndarray
    """The text "navigator" or "imaging"."""

    @property
    def organ_to_ras(self) -> np.ndarray:
        """(excitations, 4, 4)."""
        return _poses(self.organ_axes_ras, self.displacement_ras_mm)

    @property
    def plane_to_ras(self) -> np.ndarray:
        return _poses(self.plane_axes_ras, self.plane_centre_ras_mm)

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        columns = {name: rows[name].copy() for name in TRUTH_ROW.names or ()}
        return cls(**columns | {"sequence": rows["sequence"].astype(str)})


def _poses(axes: np.ndarray, origins_mm: np.ndarray) -> np.ndarray:
    poses = np.tile(np.eye(4), (len(axes), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = axes, origins_mm
    return poses
