"""Adds an entry of the catalogue to a record: directly, or through the engine that is writing it."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from BiometricNavLib.errors import InputError, RecordError
from BiometricNavLib.procedure import database
from BiometricNavLib.procedure.catalogue import CONTENT
from BiometricNavLib.procedure.inserting import insert_version
from BiometricNavLib.procedure.record import Record, open_record
from BiometricNavLib.procedure.rows import Version
from BiometricNavLib.procedure.storable import to_json
from BiometricNavLib.procedure.writer import NOTE_QUEUE_BYTES

MAX_CONTENT_BYTES = NOTE_QUEUE_BYTES - (16 << 20)
_STORING_S = 20.0
_TICK_S = 1e-3
"""Keeps entries apart in time where the wall clock is coarse, or behind the record."""


class Entries:
    def __init__(self, path: Path, command: Callable[..., None] | None) -> None:
        self.path, self._command = path, command

    def add(self, kind: str, name: str, entry: dict[str, Any], data: bytes) -> tuple[Version, dict[str, Any]]:
        """Return the entry as it will be read."""
        if len(data) > MAX_CONTENT_BYTES:
            raise InputError(f"{name!r} takes {len(data) >> 20} MiB; a record keeps at most {MAX_CONTENT_BYTES >> 20}.")
        digest = hashlib.sha256(data).hexdigest() if data else ""
        text = to_json(entry | {"digest": digest}).encode()
        with open_record(self.path) as record:
            if record.versions(CONTENT, digest):
                data = b""
            n_before = len(record.versions(kind, name))
            if self._command:
                self._send(record, kind, name, text, digest, data, n_before)
            else:
                self._append(kind, name, text, digest, data)
            version = max(record.versions(kind, name), key=lambda version: version.id)
            return version, record.payload(version.id)

    def _append(self, kind: str, name: str, entry: bytes, digest: str, data: bytes) -> None:
        with database.record_errors("add to", self.path), database.take_over(self.path) as connection:
            with database.transaction(connection):
                now_s = database.time_by_wall_clock(connection, time.time()) + _TICK_S
                if data:
                    insert_version(connection, None, (now_s, CONTENT, digest, False), data)
                insert_version(connection, None, (now_s, kind, name, True), entry)
            database.fold_in_log(connection)

    def _send(self, record: Record, kind: str, name: str, entry: bytes, digest: str, data: bytes, count: int) -> None:
        """The arrays go through a file, since the engine's loop cannot stop to read them from its socket."""
        assert self._command is not None
        with (
            database.record_errors("add to", self.path),
            tempfile.NamedTemporaryFile(dir=self.path.parent, prefix=f"{self.path.name}-") as file,
        ):
            file.write(data)
            file.flush()
            self._command("keep", kind=kind, title=name, entry=entry, digest=digest, file=os.fsencode(file.name))
            give_up_s = time.perf_counter() + _STORING_S
            while len(record.versions(kind, name)) == count:
                if time.perf_counter() > give_up_s:
                    raise RecordError(f"The engine has not stored {name!r} in {self.path.name}: check the disk.")
                time.sleep(0.005)
