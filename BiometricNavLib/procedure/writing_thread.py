"""The thread that empties a writer's queues into the record, and what it finds of the disk."""

import math
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path

from BiometricNavLib.errors import RecordError
from BiometricNavLib.procedure.lanes import Backlog, Lane

_ALARM_HOLD_S = 2.0
_STALL_S = 1.0
_LOW_DISK_BYTES = 2e9


class WritingThread:
    """`lanes` are in order of preference."""

    def __init__(self, path: Path, lanes: list[Lane], backlog: Backlog, interval_s: float) -> None:
        self.warning = ""
        self._path, self._lanes, self._backlog, self._interval_s = path, lanes, backlog, interval_s
        self._is_in_place = True
        self._pass_started_s = time.perf_counter()
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._write_until_finished, name="record writer", daemon=True)
        self._thread.start()

    @property
    def has_finished(self) -> bool:
        return self._finishing.is_set()

    @property
    def alarm(self) -> str:
        now_s = time.perf_counter()
        if self._backlog.failure:
            return f"The record cannot be written: {self._backlog.failure}."
        if not self._is_in_place:
            return "The record has been moved or deleted. If it was moved, put it back."
        if now_s - self._backlog.last_drop_s < _ALARM_HOLD_S:
            return "The record's queue overflowed, and data were dropped."
        if now_s - self._pass_started_s > _STALL_S:
            return "The record's disk is not keeping up."
        return ""

    def finish(self, keep_waiting: Callable[[str], bool]) -> None:
        """Store all that is queued, and take no more."""
        self._finishing.set()
        self._thread.join()
        for lane in self._lanes:
            lane.capacity_bytes = 0
        self._write_pending()
        while failure := self._backlog.failure:
            unsaved = f"The last {sum(lane.last_id - lane.committed_id for lane in self._lanes):,} items"
            advice = f"{unsaved} wait in memory: {failure}. Free some space, but leave {self._path} where it is."
            if not (self._is_in_place and keep_waiting(advice)):
                raise RecordError(f"{unsaved} did not reach {self._path}: {failure}.")
            time.sleep(self._interval_s)
            self._write_pending()
        self._pass_started_s = math.inf

    def _write_until_finished(self) -> None:
        while not self._finishing.wait(max(0, self._pass_started_s + self._interval_s - time.perf_counter())):
            self._write_pending()

    def _write_pending(self) -> None:
        self._pass_started_s = time.perf_counter()
        # Streams are noted first, so that a table is always stored before the positions that name it.
        goals = [(lane, lane.last_id) for lane in reversed(self._lanes)][::-1]
        try:
            for lane, goal in goals:
                while lane.committed_id < goal:
                    lane.commit_some()
        except (sqlite3.Error, MemoryError) as error:
            self._backlog.failure = str(error) or "out of memory"
        else:
            self._backlog.failure = ""
        self._check_place()

    def _check_place(self) -> None:
        """Linux and macOS go on writing to a file that has been deleted."""
        try:
            self._path.stat()
            is_low, self._is_in_place = shutil.disk_usage(self._path.parent).free < _LOW_DISK_BYTES, True
        except OSError:
            is_low = self._is_in_place = False
        self.warning = f"The record's disk has under {_LOW_DISK_BYTES / 1e9:g} GB left." * is_low
