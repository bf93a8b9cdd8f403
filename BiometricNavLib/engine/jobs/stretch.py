"""The part of the record that a task gathered, as the worker reads it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from BiometricNavLib.errors import TrainingError
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.signal_streams import Echoes, Readouts
from BiometricNavLib.tracking.table import MappingTable

_MOST_NAVIGATOR_BYTES = 2**30


@dataclass(frozen=True)
class Stretch:
    echoes: Echoes
    readouts: Readouts
    table: MappingTable | None


@contextmanager
def open_stretch(path: str, echo_ids: list[int], readout_ids: list[int], table_id: int | None) -> Iterator[Stretch]:
    with open_record(path) as record:
        table = None if table_id is None else MappingTable.from_bytes(record.payload(table_id))
        yield Stretch(record.echoes.between(*echo_ids), record.readouts.between(*readout_ids), table)


class Navigators:
    """The navigators among some readouts: every `step`th, and only the newest gigabyte."""

    def __init__(self, readouts: Readouts, step: int = 1) -> None:
        self.headers = readouts.headers()
        self.rows = np.flatnonzero(self.headers.line < 0)[::step]
        if not len(self.rows):
            raise TrainingError("No navigator readouts came from the scanner. Start its navigator sequence.")
        self.rows = self.rows[-(_MOST_NAVIGATOR_BYTES // readouts[int(self.rows[-1])].nbytes) :]
        self.samples, self.planes = readouts[self.rows], self.headers.plane_to_ras[self.rows]
        self.field_of_view_mm = float(self.headers.field_of_view_mm[self.rows[-1]])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value for each readout; NaN for those that are not navigators."""
        spread = np.full(len(self.headers.line), np.nan)
        spread[self.rows] = values
        return spread
