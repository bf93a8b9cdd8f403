"""The command through which a `Keeper` adds to the record that the engine is writing."""

import json
import mmap
import os
import time

from BiometricNavLib.engine.live.journal import Journal
from BiometricNavLib.errors import InputError, RecordError
from BiometricNavLib.procedure.catalogue import CONTENT, DECISION, LINK, OBJECT

# Windows lets a temporary file be opened a second time only like this.
_READ_TEMPORARY = os.O_RDONLY | getattr(os, "O_TEMPORARY", 0)


class KeepingCommands:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def keep(self, kind: str, title: str, entry: bytes, digest: str, file: bytes) -> None:
        """Store an entry of the catalogue, after the arrays in `file` if it has any. The loop never reads those."""
        if (record := self._journal.record) is None:
            raise InputError("The engine keeps no record.")
        if kind not in (OBJECT, LINK, DECISION):
            raise InputError(f"An entry is an {OBJECT}, a {LINK} or a {DECISION}; not {kind!r}.")
        described, n_dropped = dict(json.loads(entry)), record.status.dropped["versions"]
        try:
            with os.fdopen(os.open(file, _READ_TEMPORARY), "rb") as opened:
                if os.fstat(opened.fileno()).st_size:
                    content = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
                    record.add_version(CONTENT, digest, content, time.perf_counter())
        except OSError as error:
            raise RecordError(f"Cannot read what was to be kept: {error.strerror}.") from error
        if record.status.dropped["versions"] > n_dropped:
            raise RecordError(f"The record's queue is full, so {title!r} was not kept.")
        self._journal.keep(kind, title, described)
        if record.failure:  # The keeper would wait in vain to read it back.
            raise RecordError(f"{title!r} waits in memory, and is kept once there is room. {record.alarm}")
