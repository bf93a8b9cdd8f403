"""Estimates positions from echoes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.tracking.estimate import Estimate, Track
from BiometricNavLib.tracking.inputs import as_shots, blocks
from BiometricNavLib.tracking.matching import one_thread
from BiometricNavLib.tracking.table import MappingTable


def check_table(table: object) -> None:
    if not isinstance(table, MappingTable):
        raise InputError(f"table must be a MappingTable, from train or MappingTable.load, not {type(table).__name__}.")


class Tracker:
    """Follows the tissue echo by echo. With `shortcuts` off, every echo gets the full search."""

    def __init__(self, table: MappingTable, *, shortcuts: bool = True) -> None:
        check_table(table)
        self.table = table
        self._shape = (table.n_samples,)
        self._locate = table.model.locator(shortcuts=shortcuts)

    def update(self, echo: ArrayLike) -> Estimate:
        """Estimate the position from one echo (samples,). An echo that cannot be used gives a lost estimate."""
        if type(echo) is not np.ndarray or echo.shape != self._shape or echo.dtype.kind not in "iuf":
            echo = real_array("echo", echo).astype(float).squeeze()
            if echo.shape != self._shape:
                raise InputError(
                    f"The table is for single echoes of {self._shape[0]:,} samples, not of shape {echo.shape}."
                )
        return self._locate(echo)


def track_in_blocks(
    table: MappingTable, echoes: ArrayLike | Shots, progress: Progress = no_progress
) -> Iterator[Track]:
    """Track a recording of any length in constant memory."""
    tracker = Tracker(table)
    shots = as_shots(echoes)
    if shots.shape[1] != table.n_samples:
        raise InputError(f"The table is for echoes of {table.n_samples:,} samples, but these have {shots.shape[1]:,}.")
    for block in blocks(shots.shape[0], shots.shape[1], "Tracking", progress):
        with one_thread():
            estimates = [tracker.update(echo) for echo in np.asarray(shots[block])]
        yield Track.of(estimates)


def track(table: MappingTable, echoes: ArrayLike | Shots, *, progress: Progress = no_progress) -> Track:
    """Estimate the position of every echo in (shots, samples)."""
    return Track.joined(list(track_in_blocks(table, echoes, progress)))
