"""Add rows to a record's tables, each with its checksum."""

import sqlite3
import zlib
from typing import Any

from BiometricNavLib.procedure.schema import TABLES, checksum

_MOST_BOUND_BYTES = 1 << 20
_INSERTS = {
    table: f"INSERT INTO {table} VALUES (?, {tag}{', ?' * len(columns.split(','))})"
    for tag, (table, columns) in enumerate(TABLES.items())
}


def insert_row(connection: sqlite3.Connection, table: str, row_id: int | None, *values: Any) -> int:
    """Into any table but those of blocks and payloads. Returns its id, which is by default the next."""
    row_id = row_id or _next_id(connection, table)
    connection.execute(_INSERTS[table], (row_id, *values, checksum(row_id, *values)))
    return row_id


def insert_version(connection: sqlite3.Connection, version_id: int | None, row: tuple[Any, ...], data: bytes) -> None:
    insert_row(connection, "versions", version_id, *row, _insert_payload(connection, [data]))


def insert_block(
    connection: sqlite3.Connection,
    place: tuple[str, int, int, int, float],
    outline: bytes,
    rows: bytes,
    pieces: list[Any],
) -> None:
    """`place` is the stream, the first row, the count, the last id and the latest time."""
    payload_id = _insert_payload(connection, pieces)
    crc32 = checksum(*place[:2], payload_id, data=rows)
    connection.execute(_INSERTS["blocks"], (None, *place, payload_id, crc32, outline, rows))


def _insert_payload(connection: sqlite3.Connection, pieces: list[Any]) -> int:
    """Binding copies under the interpreter lock, which a blob handle does not; but sqlite3 never forgets a handle."""
    payload_id = _next_id(connection, "payloads")
    crc32, n_bytes = checksum(payload_id), 0
    for piece in pieces:
        crc32, n_bytes = zlib.crc32(piece, crc32), n_bytes + memoryview(piece).nbytes
    if n_bytes <= _MOST_BOUND_BYTES:
        connection.execute(_INSERTS["payloads"], (payload_id, crc32, b"".join(pieces)))
        return payload_id
    insert = "INSERT INTO payloads (id, crc32, data) VALUES (?, ?, zeroblob(?))"
    connection.execute(insert, (payload_id, crc32, n_bytes))
    with connection.blobopen("payloads", "data", payload_id) as blob:
        for piece in pieces:
            blob.write(piece)
    return payload_id


def _next_id(connection: sqlite3.Connection, table: str) -> int:
    return connection.execute(f"SELECT ifnull(max(id), 0) + 1 FROM {table}").fetchone()[0]
