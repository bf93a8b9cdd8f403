"""The record's stored format: its tables, and the binary rows that describe each echo, readout and image.

Streams are stored in blocks of packed rows. That keeps every float exact (SQLite turns NaN into NULL), and lets the
writing thread store hundreds of items without running Python code for each.
"""

import sqlite3
import struct
import zlib
from typing import Any

import numpy as np

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"BNav")
PAGE_BYTES = 16384
MAX_COMPONENTS = 6
UNKNOWN = -1
"""Stands for None in a trigger count, a line number or a table id."""

TABLES = {
    "runs": "start_s REAL, offset_s REAL, start_unix_s REAL, software TEXT, crc32 INT",
    "endings": "how TEXT, crc32 INT",  # its id is the run's
    "payloads": "crc32 INT, data BLOB",
    "blocks": "stream TEXT, first_row INT, count INT, last_id INT, latest_s REAL, payload INT, crc32 INT, "
    "outline BLOB, rows BLOB",
    "versions": "time_s REAL, kind TEXT, name TEXT, is_json INT, payload INT, crc32 INT",
    "events": "time_s REAL, kind TEXT, details TEXT, crc32 INT",
    "gaps": "stream TEXT, count INT, start_s REAL, end_s REAL, cause TEXT, first_id INT, last_id INT, crc32 INT",
}
"""Each also starts with `id`, and with `tag`: its place in this list, by which a damaged file's rows are sorted."""

_INDEXES = [
    ("blocks", "stream, first_row, outline"),  # It holds the outlines side by side, so they are read without the rows.
    ("blocks", "stream, last_id"),
    ("blocks", "stream, latest_s"),
    ("versions", "kind, name, time_s"),
    ("versions", "time_s"),
    ("events", "kind, time_s"),
    ("events", "time_s"),
]

LAYOUT = struct.Struct("<4s3Iq")
LAYOUT_TYPE = np.dtype([("dtype", "S4"), ("shape", "<u4", 3), ("since_id", "<i8")])
"""An array's type, its shape padded with zeros, and an id from which on they have not changed."""

_COMMON: list[Any] = [
    ("id", "<i8"),
    ("run", "<u4"),
    ("time_s", "<f8"),
    ("arrival_time_s", "<f8"),
    ("source_time_s", "<f8"),
    ("trigger", "<i8"),
    ("layout", LAYOUT_TYPE),
    ("payload_bytes", "<u4"),
]
_POSITION: list[Any] = [
    ("table_id", "<i8"),
    ("valid", "?"),
    ("components", "u1"),  # 0: the echo was not tracked
    ("position_mm", "<f8", MAX_COMPONENTS),
    ("similarity", "<f8"),
    ("off_path_mm", "<f8"),
    ("axial_shift_mm", "<f8"),
    ("sent_components", "u1"),  # 0: nothing was sent
    ("sent_mm", "<f8", MAX_COMPONENTS),
    ("gate_open", "?"),
]
_FLAGS: list[Any] = [("corrected", "?"), ("lost", "?")]
_READOUT: list[Any] = [("line", "<i8"), ("field_of_view_mm", "<f8"), ("plane_to_ras", "<f8", (4, 4))]
_IMAGE: list[Any] = [("ijk_to_ras", "<f8", (4, 4))]
ROW_TYPES = {
    "echoes": np.dtype(_COMMON + _POSITION),
    "readouts": np.dtype(_COMMON + _READOUT + _FLAGS),
    "images": np.dtype(_COMMON + _IMAGE + _FLAGS),  # the name follows the pixels in the payload
}
DIMENSIONS = {"echoes": 1, "readouts": 2, "images": 3}


def checksum(*fields: Any, data: bytes = b"") -> int:
    """Every number counts as a float, since SQLite may return it as another type than it was given."""
    plain = [each if each is None or isinstance(each, str | bytes) else float(each) + 0.0 for each in fields]
    return zlib.crc32(data, zlib.crc32(ascii(plain).encode()))


def row_packer(stream: str) -> struct.Struct:
    """Pack one row of ROW_TYPES[stream]. Fields that are arrays or structures are passed as bytes."""
    codes = {"<i8": "q", "<u4": "I", "<f8": "d", "|u1": "B", "|b1": "?"}
    row_type = ROW_TYPES[stream]
    fields = [row_type[name] for name in row_type.names or ()]
    return struct.Struct("<" + "".join(codes.get(field.str, f"{field.itemsize}s") for field in fields))


def create_tables(connection: sqlite3.Connection) -> None:
    for tag, (table, columns) in enumerate(TABLES.items()):
        connection.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, tag INTEGER DEFAULT {tag}, {columns})")
    for number, (table, columns) in enumerate(_INDEXES):
        connection.execute(f"CREATE INDEX {table}_{number} ON {table} ({columns})")


def create_schema(connection: sqlite3.Connection) -> None:
    """Turn an empty database into a record, inside the caller's transaction."""
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    create_tables(connection)
    refuse = "BEGIN SELECT RAISE(ABORT, 'a record is append-only'); END"
    for table in TABLES:
        connection.execute(f"CREATE TRIGGER {table}_no_update BEFORE UPDATE ON {table} {refuse}")
        connection.execute(f"CREATE TRIGGER {table}_no_delete BEFORE DELETE ON {table} {refuse}")
        # INSERT OR REPLACE deletes without firing the trigger above.
        connection.execute(
            f"CREATE TRIGGER {table}_no_replace BEFORE INSERT ON {table} "
            f"WHEN EXISTS (SELECT 1 FROM {table} WHERE id = NEW.id) {refuse}"
        )
