"""Read-only queries on a record's file, each finished at once so that it never holds up the writer."""

import math
import sqlite3
from contextlib import suppress
from typing import Any

from BiometricNavLib.errors import InputError, RecordError
from BiometricNavLib.procedure import database
from BiometricNavLib.procedure.salvage import salvage
from BiometricNavLib.procedure.schema import checksum


class DamagedError(RecordError):
    """One part of a record cannot be read. The others may be."""


def to_look_up(value: Any) -> float:
    """A time or an id. It may be infinite."""
    with suppress(TypeError):
        if not math.isnan(value):
            return float(value)
    raise InputError(f"A time or an id to look up must be a number, not {value!r:.40}.")


class Source:
    def __init__(self, path: database.PathLike) -> None:
        self.path = database.real_path(path)
        self.salvaged = False
        self._sound_tables: set[str] = set()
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
            try:
                return self.connection.execute(sql, parameters).fetchall()
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF == sqlite3.SQLITE_CORRUPT:
                    raise self.damaged("a page is garbled") from error
                raise

    def rows(self, table: str, condition: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """The id and the values of rows that `insert_row` stored."""
        if table not in self._sound_tables:
            # A checksum cannot vouch for a row that a damaged index hides.
            if self.query(f"PRAGMA integrity_check({table})") != [("ok",)]:
                raise self.damaged(f"its {table} do not match their index")
            self._sound_tables.add(table)
        found = self.query(f"SELECT * FROM {table} WHERE {condition}", *parameters)
        if any(checksum(row[0], *row[2:-1]) != row[-1] for row in found):
            raise self.damaged(f"one of its {table} fails its checksum")
        return [(row[0], *row[2:-1]) for row in found]

    def payload(self, payload_id: int) -> bytes:
        found = self.query("SELECT data, crc32 FROM payloads WHERE id = ?", payload_id)
        return self.checked(*found[0] if found else (None, 0), payload_id)

    def checked(self, data: bytes | None, crc32: int, *fields: Any) -> bytes:
        if not isinstance(data, bytes) or checksum(*fields, data=data) != crc32:
            raise self.damaged("a part fails its checksum")
        return data

    def damaged(self, cause: object) -> DamagedError:
        return DamagedError(f"{self.path} is damaged: {cause}.")
