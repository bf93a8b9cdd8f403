"""Tracks a record's echoes again."""

import math
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from BiometricNavLib.errors import RecordError
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.tracking.estimate import Estimate
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import Tracker


def newest_table(record: Record) -> MappingTable:
    if not (versions := record.versions("table")):
        raise RecordError(f"{record.path} holds no mapping table.")
    return MappingTable.from_bytes(record.payload(versions[-1].id))


def replay(record: Record, progress: Progress = no_progress) -> Iterator[tuple[PositionRow, Estimate]]:
    """Each tracked echo's live position, and a new estimate from the table that was in force."""
    echoes, table_id, tracker = record.echoes, None, None
    for row, stored in enumerate(echoes.items()):
        if not row % 1000:
            progress("Replaying", row / len(echoes))
        live = stored.position
        if live is None or live.table_id is None:
            continue
        if tracker is None or live.table_id != table_id:
            table_id, tracker = live.table_id, Tracker(MappingTable.from_bytes(record.payload(live.table_id)))
        if len(stored.echo.samples) == tracker.table.n_samples:
            yield live, tracker.update(stored.echo.samples)


def compare_with_live(record: Record, progress: Progress = no_progress) -> tuple[int, int, float]:
    """The number of positions, how many differ in any bit, and the largest difference in mm (infinite for validity)."""
    n_tracked, n_different, largest_mm = 0, 0, 0.0
    with threadpool_limits(1):  # As in the engine; more threads would sum in another order.
        for live, estimate in replay(record, progress):
            n_tracked += 1
            # An echo that was recognised but came late kept its axial shift, and was given no position.
            withheld = estimate.valid and not live.valid and math.isfinite(live.axial_shift_mm)
            if not withheld and not np.array_equal(live.position_mm, estimate.position_mm, equal_nan=True):
                n_different += 1
                difference_mm = float(np.abs(live.position_mm - estimate.position_mm).max())
                largest_mm = math.inf if math.isnan(difference_mm) else max(largest_mm, difference_mm)
    return n_tracked, n_different, largest_mm
