"""Read what is left of a record whose file has lost its end.

SQLite cannot: the inner pages of its trees move toward the end of the file as they grow. The leaves stay, so they are
read directly, as https://www.sqlite.org/fileformat2.html describes them.
"""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from BiometricNavLib.procedure.database import check_format
from BiometricNavLib.procedure.schema import PAGE_BYTES, TABLES, create_tables

_TABLE_LEAF = b"\x0d"
_MAX_LOCAL_BYTES = PAGE_BYTES - 35
_MIN_LOCAL_BYTES = (PAGE_BYTES - 12) * 32 // 255 - 23
_OVERFLOW_BYTES = PAGE_BYTES - 4
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_PAYLOADS_TAG = list(TABLES).index("payloads")


def salvage(path: Path) -> sqlite3.Connection:
    """A temporary database with the record's tables. Payloads stay in the file, which is never changed."""
    connection = sqlite3.connect("", check_same_thread=False)
    try:
        with path.open("rb", buffering=0) as file, connection:
            header = file.read(100)
            check_format(path, int.from_bytes(header[68:72]), int.from_bytes(header[60:64]))
            create_tables(connection)
            for cell in _cells(file, path.stat().st_size // PAGE_BYTES):
                # Whatever is incomplete or garbled is left out.
                with suppress(EOFError, IndexError, TypeError, ValueError, struct.error, sqlite3.ProgrammingError):
                    _restore(connection, _row(file, cell), cell)
            _drop_orphans(connection)
    except BaseException:
        connection.close()
        raise

    def read_payload(cell: int) -> bytes:
        with path.open("rb", buffering=0) as file:
            return _row(file, cell)[-1]

    connection.create_function("read_payload", 1, read_payload)
    connection.executescript(
        "ALTER TABLE payloads RENAME TO cells;"
        "CREATE VIEW payloads AS SELECT id, tag, crc32, read_payload(data) AS data FROM cells"
    )
    return connection


def _restore(connection: sqlite3.Connection, row: list[Any], cell: int) -> None:
    table = list(TABLES)[row[1]]
    if row[1] == _PAYLOADS_TAG:
        row[-1] = cell
    if len(row) == 2 + len(TABLES[table].split(",")):
        connection.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _drop_orphans(connection: sqlite3.Connection) -> None:
    """Keep only what has its payload, and of each stream only the part before its first missing block."""
    for table in ("blocks", "versions"):
        connection.execute(f"DELETE FROM {table} WHERE payload NOT IN (SELECT id FROM payloads)")
    ends: dict[str, int] = {}
    for stream, first_row, count in connection.execute("SELECT stream, first_row, count FROM blocks ORDER BY id"):
        if first_row == ends.setdefault(stream, 0):
            ends[stream] += count
    connection.executemany("DELETE FROM blocks WHERE stream = ? AND first_row >= ?", ends.items())


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _cells(file: BinaryIO, pages: int) -> Iterator[int]:
    """Where each row starts. No overflow page looks like a leaf in a file under 3 TB."""
    for start in range(PAGE_BYTES, pages * PAGE_BYTES, PAGE_BYTES):
        header = _read(file, start, 8)
        count = int.from_bytes(header[3:5])
        if header.startswith(_TABLE_LEAF) and 8 + 2 * count <= PAGE_BYTES:
            yield from (start + offset for offset in struct.unpack(f">{count}H", _read(file, start + 8, 2 * count)))


def _row(file: BinaryIO, cell: int) -> list[Any]:
    data = _read(file, cell, PAGE_BYTES - cell % PAGE_BYTES)
    size, at = _varint(data, 0)
    row_id, at = _varint(data, at)
    local = size
    if size > _MAX_LOCAL_BYTES:
        local = _MIN_LOCAL_BYTES + (size - _MIN_LOCAL_BYTES) % _OVERFLOW_BYTES
        local = local if local <= _MAX_LOCAL_BYTES else _MIN_LOCAL_BYTES
    if size > file.seek(0, 2):
        raise EOFError
    body, link = bytearray(data[at : at + local]), data[at + local : at + local + 4]
    while len(body) < size:
        if (page := int.from_bytes(link)) < 2:
            raise EOFError
        data = _read(file, (page - 1) * PAGE_BYTES, 4 + min(_OVERFLOW_BYTES, size - len(body)))
        link = data[:4]
        body += data[4:]
    return [row_id, *list(_values(bytes(body)))[1:]]


def _values(body: bytes) -> Iterator[Any]:
    header_end, at = _varint(body, 0)
    start = header_end
    while at < header_end:
        kind, at = _varint(body, at)
        size = (kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else _INTEGER_BYTES.get(kind, 0)
        field = body[start : start + size]
        start += size
        if kind >= 12:
            yield field.decode() if kind % 2 else field
        elif kind == 7:
            yield struct.unpack(">d", field)[0]
        else:
            yield int.from_bytes(field, signed=True) if size else {8: 0, 9: 1}.get(kind)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number, and where it ends. None in a record needs the ninth byte."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError("not a number")
