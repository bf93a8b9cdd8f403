"""Compares a table with later reference positions, as in Schwartz 2012, experiment 4.2."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import InputError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.tracking.estimate import Track
from BiometricNavLib.tracking.inputs import as_positions, as_shots
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import check_table, track

_N_PERIODS = 10
_STILL_MM = 1e-9


@dataclass(frozen=True, eq=False)
class Validation:
    """The statistics are (components,), over valid shots with a reference; NaN where there are too few."""

    track: Track
    reference_mm: np.ndarray
    slope: np.ndarray
    """Of the estimate against the reference."""
    r_squared: np.ndarray
    residual_mm: np.ndarray
    """The standard deviation of estimate less reference."""
    offset_mm: np.ndarray
    """The mean of estimate less reference."""
    valid_over_time: np.ndarray
    """The valid fraction in each tenth of the recording."""

    @property
    def valid_fraction(self) -> float:
        return float(self.track.valid.mean())

    def summary(self) -> list[str]:
        def listed(values: np.ndarray) -> str:
            return ", ".join(f"{value:.4f}" if np.isfinite(value) else "unknown" for value in values)

        return [
            f"Valid fraction: {self.valid_fraction:.1%} of {len(self.track):,} echoes",
            f"Valid over time: {' '.join(f'{share:.0%}' for share in self.valid_over_time)}",
            f"Slope: {listed(self.slope)}",
            f"R squared: {listed(self.r_squared)}",
            f"Residual (mm): {listed(self.residual_mm)}",
            f"Offset (mm): {listed(self.offset_mm)}",
        ]


def validate(
    table: MappingTable, echoes: ArrayLike | Shots, positions_mm: ArrayLike, *, progress: Progress = no_progress
) -> Validation:
    """Track `echoes` (shots, samples), and compare with `positions_mm`, (shots,) or (shots, components)."""
    check_table(table)
    shots = as_shots(echoes)
    reference_mm = as_positions(positions_mm, shots.shape[0])
    if reference_mm.shape[1] != table.positions_mm.shape[1]:
        raise InputError(
            f"The table has {table.positions_mm.shape[1]} components, but the positions have {reference_mm.shape[1]}."
        )
    if np.isnan(reference_mm).all():
        raise InputError("No echo has a position, so there is nothing to compare the table with.")
    tracked = track(table, shots, progress=progress)
    both = tracked.valid & np.isfinite(reference_mm[:, 0])
    statistics = np.full((4, reference_mm.shape[1]), np.nan)
    if both.sum() >= 3:
        for component, (x, y) in enumerate(zip(reference_mm[both].T, tracked.position_mm[both].T, strict=True)):
            statistics[2:, component] = np.std(y - x), np.mean(y - x)
            (xx, xy), (_, yy) = np.cov(x, y)
            if min(xx, yy) > _STILL_MM**2:
                statistics[:2, component] = xy / xx, xy**2 / (xx * yy)
    over_time = np.array([part.mean() for part in np.array_split(tracked.valid, min(_N_PERIODS, len(tracked)))])
    slope, r_squared, residual_mm, offset_mm = statistics
    return Validation(tracked, reference_mm, slope, r_squared, residual_mm, offset_mm, over_time)
