"""Read-only queries on a record's file, each finished at once so that it never holds up the writer."""

import sqlite3
import zlib
from typing import Any

from BiometricNavLib.errors import RecordError
from BiometricNavLib.procedure import database
from BiometricNavLib.procedure.salvage import salvage


class Source:
    def __init__(self, path: database.PathLike) -> None:
        self.path = database.real_path(path)
        self.salvaged = False
        with database.record_errors("open", path):
            try:
                self.connection = self._connect()
            except database.CutShortError:
                self.connection, self.salvaged = salvage(self.path), True

    def _connect(self) -> sqlite3.Connection:
        try:
            return database.connect_to_record(self.path, "mode=ro")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                raise
            # SQLite wants to make its shared-memory file, and the folder is read-only.
            if database.has_log(self.path):
                raise RecordError(
                    f"Cannot open {self.path}: copy it and its -wal file to a writable folder."
                ) from error
            return database.connect_to_record(self.path, "mode=ro&immutable=1")

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with database.record_errors("read", self.path):
            return self.connection.execute(sql, parameters).fetchall()

    def payload(self, payload_id: int) -> bytes:
        for crc32, data in self.query("SELECT crc32, data FROM payloads WHERE id = ?", payload_id):
            if zlib.crc32(data) == crc32:
                return data
        raise RecordError(f"{self.path} is damaged: payload {payload_id} fails its checksum.")
