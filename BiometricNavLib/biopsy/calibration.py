"""Where a device is in the scanner, and how well an image showed it."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Calibration:
    frame_to_ras: np.ndarray
    """4 x 4, from the device's frame to the scanner's: Lasso's T2."""
    residual_mm: float = 0.0
    """Root mean square distance from `seen_ras_mm` to the fitted model."""
    seen_ras_mm: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    """(points, 3): the centres of the fiducials' cross-sections that the fit used."""
    fiducials_ras_mm: np.ndarray = field(default_factory=lambda: np.empty((0, 2, 3)))
    """(fiducials, 2, 3): the ends of each rod or marker of the fitted model, for an overlay."""
    slices: tuple[int, ...] = ()
    """Of a Z-frame: the slices that were used."""
    rejected: dict[int, str] = field(default_factory=dict)
    """Of a Z-frame: why each other slice through it was left out."""
    slice_axis: int = 2
    """Which of the image's indices i, j and k counts those slices."""
    angle_sd_deg: float | None = None
    """Of a Z-frame: the standard deviation of its least certain angle, judged by the residual."""
    axes_angle_deg: float | None = None
    """Of the transrectal device: from the probe's axis to the needle's."""
    axes_gap_mm: float | None = None
    """Of the transrectal device: by how much the two axes miss each other."""

    def summary(self) -> list[str]:
        r, a, s = self.frame_to_ras[:3, 3]
        lines = [
            f"Origin: R {r:.2f}, A {a:.2f}, S {s:.2f} mm",
            f"Residual: {self.residual_mm:.2f} mm over {len(self.seen_ras_mm)} points",
        ]
        if self.axes_angle_deg is not None:
            lines.append(f"Probe and needle axes: {self.axes_angle_deg:.2f}° and {self.axes_gap_mm:.2f} mm apart")
        if self.slices:
            lines.append(f"Uncertainty of the angle: {self.angle_sd_deg:.2g}°")
            lines.append(f"Slices used: {_ranges(self.slices)}")
        for reason in dict.fromkeys(self.rejected.values()):
            numbers = tuple(number for number, why in self.rejected.items() if why == reason)
            lines.append(f"Slices rejected, {reason}: {_ranges(numbers)}")
        return lines


def _ranges(numbers: tuple[int, ...]) -> str:
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
