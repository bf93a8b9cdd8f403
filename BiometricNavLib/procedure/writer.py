"""Write a procedure record without ever making the engine's loop wait."""

import math
import sqlite3
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from mmap import mmap
from pathlib import Path
from typing import Any, Self

import numpy as np

from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure import database
from BiometricNavLib.procedure.lanes import Backlog, GapLane, ImageLane, Lane, StreamLane, VersionLane
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.procedure.schema import PAGE_BYTES, ROW_TYPES, UNKNOWN, create_schema
from BiometricNavLib.procedure.storable import (
    UNKNOWN_PLANE,
    UNSTORABLE,
    UNTRACKED,
    pose_bytes,
    position_fields,
    storable,
    to_json,
)
from BiometricNavLib.procedure.writing_thread import WritingThread
from BiometricNavLib.signals import Echo, Readout, ScanImage

COMMIT_INTERVAL_S = 0.05
QUEUE_BYTES = 128 << 20
"""For each of echoes, readouts and images: at least 8 s of echoes at full rate."""
NOTE_QUEUE_BYTES = 256 << 20
"""For each of versions and events, so that streams never crowd them out."""


@dataclass(frozen=True)
class RecordStatus:
    """Each dictionary has the keys echoes, readouts, images, versions, events and gaps, and covers all runs."""

    alarm: str
    """Empty while all is well."""
    stored: dict[str, int]
    dropped: dict[str, int]
    committed_id: dict[str, int]
    """Every item up to this id can be read by another process, or lies in a recorded gap."""


class RecordWriter:
    """The one writer of a record; make it with `create` or `resume`.

    Call the `add_` methods from one thread. They copy whatever could change, return the new id at once, and raise only
    for an argument that cannot be stored. Their times are `time.perf_counter()` readings.
    """

    def __init__(self, path: Path, connection: sqlite3.Connection, held: ExitStack, queue_bytes: int) -> None:
        self.path, self._connection = path, connection
        self._backlog = backlog = Backlog()
        self._echoes = StreamLane("echoes", connection, queue_bytes, backlog)
        self._readouts = StreamLane("readouts", connection, queue_bytes, backlog)
        self._images = ImageLane("images", connection, queue_bytes, backlog)
        self._versions = VersionLane("versions", connection, NOTE_QUEUE_BYTES, backlog)
        self._events = Lane("events", connection, NOTE_QUEUE_BYTES, backlog)
        self._gaps = GapLane("gaps", connection, NOTE_QUEUE_BYTES, backlog)
        self._lanes = [self._events, self._gaps, self._versions, self._echoes, self._readouts, self._images]
        self.run, self.offset_s = database.start_run(connection)
        """The record's time is time.perf_counter() + offset_s."""
        self.keep_waiting: Callable[[str], bool] = _warn_and_wait
        """Asked again and again, with advice for the user, while `close` finds that the disk takes no more."""
        self._thread = WritingThread(path, self._lanes, backlog, COMMIT_INTERVAL_S)
        self._held = held.pop_all()

    @classmethod
    def create(cls, path: database.PathLike, *, queue_bytes: int = QUEUE_BYTES) -> Self:
        """Start a new record. An existing file is refused."""
        file = database.real_path(path)
        with database.record_errors("create", path), database.new_file(file), ExitStack() as held:
            held.enter_context(database.writer_lock(file))
            connection = held.enter_context(closing(database.connect(file, "mode=rw")))
            connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            with database.transaction(connection):
                create_schema(connection)
            return cls(file, connection, held, queue_bytes)

    @classmethod
    def resume(cls, path: database.PathLike, *, queue_bytes: int = QUEUE_BYTES) -> Self:
        """Start a new run in an existing record, whether it was closed or its engine died."""
        file = database.real_path(path)
        with database.record_errors("resume", path), ExitStack() as held:
            return cls(file, held.enter_context(database.take_over(file)), held, queue_bytes)

    def add_echo(self, echo: Echo, position: PositionRow | None = None) -> int:
        lane, samples = self._echoes, echo.samples
        try:
            tracked = UNTRACKED if position is None else position_fields(*position)
            return self._add(lane, echo, echo.trigger, lane.layout(samples), samples.tobytes(), samples.nbytes, tracked)
        except UNSTORABLE as error:
            raise InputError(f"Cannot record the echo: {error}.") from error

    def add_readout(self, readout: Readout, *, corrected: bool, lost: bool = False) -> int:
        """`corrected`: the plane was following the tracked position. `lost`: tracking was lost or stale."""
        lane, samples = self._readouts, readout.samples
        try:
            plane = UNKNOWN_PLANE if readout.plane_to_ras is None else pose_bytes(readout.plane_to_ras)
            fields = (
                UNKNOWN if readout.line is None else readout.line,
                readout.field_of_view_mm,
                plane,
                corrected,
                lost,
            )
            return self._add(
                lane, readout, readout.trigger, lane.layout(samples), samples.tobytes(), samples.nbytes, fields
            )
        except UNSTORABLE as error:
            raise InputError(f"Cannot record the readout: {error}.") from error

    def add_image(self, image: ScanImage, *, corrected: bool, lost: bool = False) -> int:
        """`corrected`: it is already in the organ frame. `lost`: tracking was lost or stale during any of it."""
        lane = self._images
        try:
            layout = lane.layout(image.pixels)
            pixels = np.array(image.pixels, order="C", copy=image.pixels.flags.writeable or None)
            name, fields = image.name.encode(), (pose_bytes(image.ijk_to_ras), corrected, lost)
            return self._add(lane, image, None, layout, (pixels, name), pixels.nbytes + len(name), fields)
        except UNSTORABLE as error:
            raise InputError(f"Cannot record the image: {error}.") from error

    def _add(
        self,
        lane: StreamLane,
        signal: Echo | Readout | ScanImage,
        trigger: int | None,
        layout: bytes,
        payload: Any,
        size: int,
        fields: tuple[Any, ...],
    ) -> int:
        arrival_s = signal.arrival_time_s
        if not math.isfinite(time_s := arrival_s + self.offset_s):
            raise ValueError(f"its arrival time is {arrival_s}")
        trigger = UNKNOWN if trigger is None else trigger
        row = lane.pack(
            lane.last_id + 1, self.run, time_s, arrival_s, signal.source_time_s, trigger, layout, size, *fields
        )
        return lane.put(time_s, row, payload, size)

    def add_version(self, kind: str, name: str, payload: bytes | mmap | dict[str, Any], time_s: float) -> int:
        """Store a new state of the object called (kind, name): a table, settings, a filter, a prescribed plane.

        A mapped file is not copied: only the writing thread reads it.
        """
        data = to_json(payload).encode() if isinstance(payload, dict) else payload
        if not isinstance(data, bytes | mmap):
            raise InputError(f"A version holds bytes or a dictionary, not {type(payload).__name__}.")
        row = (self._on_axis(time_s), storable(kind), storable(name), isinstance(payload, dict))
        return self._versions.put(row[0], row, data, len(data))

    def add_event(self, kind: str, details: dict[str, Any], time_s: float) -> int:
        """Store an operator's action, an alarm, a change of state or a sonication."""
        row = (self._on_axis(time_s), storable(kind), to_json(details))
        return self._events.put(row[0], row, b"", len(row[2]))

    def add_gap(self, stream: str, count: int, start_s: float, end_s: float, cause: str) -> None:
        """Note items that were lost before they reached the record. Its own overflows it notes by itself."""
        if stream not in ROW_TYPES or not 0 <= count < 2**63:
            raise InputError(f"A gap is a count of {', '.join(ROW_TYPES)}, not {count} {stream}.")
        row = (stream, int(count), self._on_axis(start_s), self._on_axis(end_s), storable(cause), None, None)
        self._gaps.put(row[2], row, b"", len(cause))

    def _on_axis(self, time_s: float) -> float:
        if not math.isfinite(time_s):
            raise InputError(f"A time in the record must be finite, not {time_s}.")
        return float(time_s) + self.offset_s

    @property
    def alarm(self) -> str:
        """Empty while all is well; cheap enough to ask at every echo. An overflow shows for two seconds."""
        return self._thread.alarm

    @property
    def failure(self) -> str:
        """Why the disk takes nothing at present, if so."""
        return self._backlog.failure

    @property
    def warning(self) -> str:
        """Of a disk that will soon be full."""
        return self._thread.warning

    @property
    def last_ids(self) -> dict[str, int]:
        """The newest id given out, with the keys of `RecordStatus`."""
        return {lane.name: lane.last_id for lane in self._lanes}

    @property
    def status(self) -> RecordStatus:
        return RecordStatus(
            self.alarm,
            {lane.name: lane.stored for lane in self._lanes},
            {lane.name: lane.dropped for lane in self._lanes},
            {lane.name: lane.committed_id for lane in self._lanes},
        )

    def close(self) -> None:
        """Store what is queued, mark the record complete and fold in its log. Later items are dropped.

        On a full disk it waits for room. It raises RecordError if `keep_waiting` says no, or the file has gone.
        """
        if not self._thread.has_finished:
            with database.record_errors("finish", self.path), self._held:
                self._thread.finish(self.keep_waiting)
                database.end_last_run(self._connection, "closed")
                database.fold_in_log(self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _warn_and_wait(advice: str) -> bool:
    warnings.warn(advice, stacklevel=1)
    return True
