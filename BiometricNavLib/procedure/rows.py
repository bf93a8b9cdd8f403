"""What goes into a record beside the signals, and what comes out of it.

`time_s` is on the record's one axis: seconds since its first run began. `arrival_time_s` and `source_time_s` are kept
exactly as they were given. Ids count from 1 in each stream, and a dropped item keeps its id.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from BiometricNavLib.signals import Echo, Readout, ScanImage


class PositionRow(NamedTuple):
    """What the engine made of one echo."""

    table_id: int | None
    """The id of the version that holds the mapping table."""
    valid: bool
    position_mm: np.ndarray
    """(components,), one to six; NaN if lost."""
    similarity: float
    off_path_mm: float
    axial_shift_mm: float
    sent_mm: np.ndarray | None
    """The predicted position that went to the scanner; None if nothing was sent."""
    gate_open: bool


class RecordState(StrEnum):
    COMPLETE = "complete"
    BEING_WRITTEN = "still being written"
    INTERRUPTED = "interrupted"
    """Its writer died, but the write-ahead log is there: all that was committed can be read."""
    CUT_SHORT = "possibly cut short"


@dataclass(frozen=True, eq=False)
class StoredEcho:
    id: int
    time_s: float
    echo: Echo
    position: PositionRow | None


@dataclass(frozen=True, eq=False)
class StoredReadout:
    id: int
    time_s: float
    readout: Readout
    corrected: bool
    lost: bool


@dataclass(frozen=True, eq=False)
class StoredImage:
    id: int
    time_s: float
    image: ScanImage
    corrected: bool
    lost: bool


@dataclass(frozen=True, eq=False)
class Times:
    """Columns, with one row an item."""

    id: np.ndarray
    run: np.ndarray
    time_s: np.ndarray
    arrival_time_s: np.ndarray
    source_time_s: np.ndarray
    trigger: np.ndarray
    """-1 where the sender kept no count."""


@dataclass(frozen=True, eq=False)
class Positions(Times):
    """The fields of PositionRow as columns, with one row a tracked echo."""

    table_id: np.ndarray
    valid: np.ndarray
    position_mm: np.ndarray
    """(echoes, components), padded with NaN where tables differ in their components."""
    similarity: np.ndarray
    off_path_mm: np.ndarray
    axial_shift_mm: np.ndarray
    sent_mm: np.ndarray
    """Likewise; NaN where nothing was sent."""
    gate_open: np.ndarray


@dataclass(frozen=True, eq=False)
class ReadoutHeaders(Times):
    line: np.ndarray
    """-1 for a navigator."""
    field_of_view_mm: np.ndarray
    plane_to_ras: np.ndarray
    """(readouts, 4, 4): the plane that the scanner applied; NaN where unknown."""
    corrected: np.ndarray
    lost: np.ndarray


@dataclass(frozen=True, eq=False)
class ImageHeaders(Times):
    ijk_to_ras: np.ndarray
    corrected: np.ndarray
    lost: np.ndarray


@dataclass(frozen=True)
class Run:
    """One life of the engine. In it, time_s = perf_counter + offset_s = Unix time - start_unix_s + start_s."""

    id: int
    start_s: float
    offset_s: float
    start_unix_s: float
    software: str
    ending: str | None = None
    """One of closed, recovered and cut short; None while it has not been ended."""


@dataclass(frozen=True)
class Version:
    """One state of the object called (kind, name). `Record.payload` reads its content."""

    id: int
    time_s: float
    kind: str
    name: str


@dataclass(frozen=True)
class Event:
    id: int
    time_s: float
    kind: str
    details: dict[str, Any]


@dataclass(frozen=True)
class Gap:
    """Items that are missing. They have no ids if they were lost before they reached the record."""

    stream: str
    count: int
    start_s: float
    end_s: float
    cause: str
    first_id: int | None
    last_id: int | None


@dataclass(frozen=True, eq=False)
class Moment:
    """The newest of everything at one time. An item may be long past: compare its time_s with this one."""

    time_s: float
    echo: StoredEcho | None
    readout: StoredReadout | None
    image: StoredImage | None
    versions: dict[tuple[str, str], Version]
    """By kind and name."""
