"""A scan together with the echoes that were recorded during it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import InputError
from BiometricNavLib.mri.scan import KspaceScan
from BiometricNavLib.tracking.inputs import as_shots


@dataclass(frozen=True, eq=False)
class PairedScan:
    echoes: Shots
    scan: KspaceScan
    echo_index: np.ndarray
    """(readouts,): each readout's place among the echoes, whole if it triggered one; NaN for none."""
    sample_rate_hz: float | None
    notes: tuple[str, ...] = ()

    @classmethod
    def one_to_one(cls, echoes: ArrayLike | Shots, scan: KspaceScan, sample_rate_hz: float | None) -> "PairedScan":
        shots = as_shots(echoes)
        if shots.shape[0] != len(scan):
            raise InputError(f"There are {shots.shape[0]:,} echoes and {len(scan):,} readouts: give one for each.")
        return cls(shots, scan, np.arange(len(scan), dtype=float), sample_rate_hz)

    def later(self, lag_echoes: float) -> "PairedScan":
        """With each readout paired with an echo so much later, or with none if there is none."""
        index = self.echo_index + lag_echoes
        return replace(self, echo_index=np.where((index >= 0) & (index <= self.echoes.shape[0] - 1), index, np.nan))

    def at_readouts(self, values: np.ndarray) -> np.ndarray:
        """Interpolate (echoes, n) to (readouts, n). NaN without an echo, or next to a value that is NaN."""
        known = np.nan_to_num(self.echo_index)
        before, after = values[np.floor(known).astype(int)], values[np.ceil(known).astype(int)]
        return before + (self.echo_index % 1)[:, None] * (after - before)


def place_among(times: np.ndarray, echo_times: np.ndarray) -> np.ndarray:
    """The fractional index of each of `times` among rising `echo_times`; NaN where no echo is within a usual step."""
    ticks, starts, counts = np.unique(echo_times, return_index=True, return_counts=True)
    after = np.searchsorted(ticks, times).clip(1, len(ticks) - 1)
    nearest = np.minimum(np.abs(times - ticks[after - 1]), np.abs(times - ticks[after]))
    return np.where(nearest < np.median(np.diff(ticks)), np.interp(times, ticks, starts + (counts - 1) / 2), np.nan)
