"""The bounded queues between the engine's loop and the writing thread, one for each kind of item.

They take no lock: the loop only appends, the writing thread only removes from the front, and each counter is changed
by one of the two.
"""

import math
import sqlite3
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from BiometricNavLib.procedure.database import transaction
from BiometricNavLib.procedure.inserting import insert_block, insert_row, insert_version
from BiometricNavLib.procedure.outline import outline_of_all
from BiometricNavLib.procedure.schema import DIMENSIONS, LAYOUT, ROW_TYPES, row_packer

# These bound what the writing thread joins and frees in one go, and so how long it holds the interpreter lock.
_BLOCK_BYTES = 256 << 10
_BATCH_BYTES = 1 << 20
_BATCH_ITEMS = 128
_ITEM_OVERHEAD_BYTES = 512

Item = tuple[int, int, Any, Any]
"""Id, bytes of queue taken, row, payload."""


@dataclass(slots=True)
class _Overflow:
    """Stands in the queue for a stretch of dropped items, and grows until an item is accepted behind it."""

    start_s: float
    end: tuple[int, float]
    cause: str


class Backlog:
    """What all the lanes of one writer report."""

    def __init__(self) -> None:
        self.failure = ""
        self.last_drop_s = -math.inf


class Lane:
    """A queue of rows for the table of its name."""

    def __init__(self, name: str, connection: sqlite3.Connection, capacity_bytes: int, backlog: Backlog) -> None:
        self.name, self.connection, self.capacity_bytes, self.backlog = name, connection, capacity_bytes, backlog
        self.queue: list[Any] = []
        self.overflow: _Overflow | None = None
        self.added_bytes = self.written_bytes = 0
        self.stored, last_stored_id = self._read_extent()
        self.dropped, last_dropped_id = connection.execute(
            "SELECT ifnull(sum(count), 0), ifnull(max(last_id), 0) FROM gaps WHERE stream = ? AND last_id", (name,)
        ).fetchone()
        self.last_id = self.committed_id = int(max(last_stored_id, last_dropped_id))

    def _read_extent(self) -> tuple[int, int]:
        return self.connection.execute(f"SELECT count(*), ifnull(max(id), 0) FROM {self.name}").fetchone()

    def put(self, time_s: float, row: Any, payload: Any, size_bytes: int) -> int:
        """Queue an item or drop it, and return its id. The loop's only call."""
        item_id = self.last_id + 1
        size_bytes += _ITEM_OVERHEAD_BYTES
        if self.added_bytes - self.written_bytes + size_bytes <= self.capacity_bytes:
            self.added_bytes += size_bytes
            self.overflow = None
            self.queue.append((item_id, size_bytes, row, payload))
        else:
            self._drop(item_id, time_s)
        self.last_id = item_id  # last, since the writing thread takes it to mean that the item is in the queue
        return item_id

    def _drop(self, item_id: int, time_s: float) -> None:
        self.dropped += 1
        self.backlog.last_drop_s = time.perf_counter()
        if self.overflow is None:
            self.overflow = _Overflow(time_s, (item_id, time_s), self.backlog.failure or "the queue was full")
            self.queue.append(self.overflow)
        else:
            self.overflow.end = (item_id, time_s)

    def commit_some(self) -> None:
        """Commit the front of the queue. If that fails, the queue is as it was."""
        if isinstance(self.queue[0], _Overflow):
            self._commit_gap(self.queue[0])
            return
        batch = _leading(self.queue[:_BATCH_ITEMS], _BATCH_BYTES)
        self._commit(batch)
        self.stored += len(batch)
        self.committed_id = batch[-1][0]
        self.written_bytes += sum(item[1] for item in batch)
        del self.queue[: len(batch)]

    def _commit_gap(self, overflow: _Overflow) -> None:
        ended = len(self.queue) > 1  # read before the end, which the loop may be moving
        last_id, end_s = overflow.end
        if last_id > self.committed_id:
            count, first_id = last_id - self.committed_id, self.committed_id + 1
            gap = self.name, count, overflow.start_s, end_s, overflow.cause, first_id, last_id
            insert_row(self.connection, "gaps", None, *gap)
            self.committed_id, overflow.start_s = last_id, end_s
        if ended:
            del self.queue[0]

    def _commit(self, batch: list[Item]) -> None:
        with transaction(self.connection):
            for item in batch:
                self._insert(item)

    def _insert(self, item: Item) -> None:
        insert_row(self.connection, self.name, item[0], *item[2])


class VersionLane(Lane):
    def _insert(self, item: Item) -> None:
        insert_version(self.connection, item[0], item[2], item[3])


class GapLane(Lane):
    """Every lane adds to this table, so its rows are numbered as they are stored."""

    def _insert(self, item: Item) -> None:
        insert_row(self.connection, self.name, None, *item[2])


class StreamLane(Lane):
    """A queue of packed rows and their arrays, which go into blocks."""

    def __init__(self, name: str, connection: sqlite3.Connection, capacity_bytes: int, backlog: Backlog) -> None:
        super().__init__(name, connection, capacity_bytes, backlog)
        self.pack = row_packer(name).pack
        self._dtype: np.dtype | None = None
        self._shape: tuple[int, ...] | None = None
        self._layout = b""

    def _read_extent(self) -> tuple[int, int]:
        newest = "SELECT first_row + count, last_id, latest_s FROM blocks WHERE stream = ? ORDER BY first_row DESC"
        stored, last_id, latest_s = self.connection.execute(newest, (self.name,)).fetchone() or (0, 0, -math.inf)
        self._latest_s: float = latest_s
        return stored, last_id

    def layout(self, array: np.ndarray) -> bytes:
        """The next item's packed layout."""
        if array.shape != self._shape or array.dtype is not self._dtype:
            missing = max(DIMENSIONS.values()) - array.ndim
            if array.ndim != DIMENSIONS[self.name] or array.dtype.kind not in "biufc" or not array.size:
                raise ValueError(
                    f"it needs numbers in {DIMENSIONS[self.name]} dimensions, not {array.dtype} {array.shape}"
                )
            self._layout = LAYOUT.pack(array.dtype.str.encode(), *array.shape, *[0] * missing, self.last_id + 1)
            self._dtype, self._shape = array.dtype, array.shape
        return self._layout

    def _commit(self, batch: list[Item]) -> None:
        first_row, latest_s = self.stored, self._latest_s
        with transaction(self.connection):
            while batch:
                block = _leading(batch, _BLOCK_BYTES)
                rows = b"".join([item[2] for item in block])
                headers = np.frombuffer(rows, ROW_TYPES[self.name])
                # A running maximum can be searched even if times were given out of order.
                latest_s = float(np.fmax.reduce(headers["time_s"], initial=latest_s))
                place = self.name, first_row, len(block), block[-1][0], latest_s
                outline = outline_of_all(headers) if self.name == "echoes" else b""
                insert_block(self.connection, place, outline, rows, self._pieces(block))
                first_row += len(block)
                batch = batch[len(block) :]
        self._latest_s = latest_s

    def _pieces(self, block: list[Item]) -> list[Any]:
        return [b"".join([item[3] for item in block])]


class ImageLane(StreamLane):
    """Its payloads are pixels and a name. Joining them would copy a whole volume under the interpreter lock."""

    def _pieces(self, block: list[Item]) -> list[Any]:
        return [piece for item in block for piece in item[3]]


def _leading(items: list[Any], limit_bytes: int) -> list[Item]:
    """The items before the first overflow that fit in `limit_bytes`, and at least one."""
    for count, item in enumerate(items):
        if isinstance(item, _Overflow):
            return items[:count]
        limit_bytes -= item[1]
        if count and limit_bytes < 0:
            return items[:count]
    return items
