"""Export a record's positions, planes, events or gaps as CSV."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np

from BiometricNavLib.errors import InputError
from BiometricNavLib.files.tables import write_csv
from BiometricNavLib.procedure.database import PathLike, refuse_to_replace_record
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.rows import Event, Gap, Times
from BiometricNavLib.progress import Progress, no_progress

CSV_TABLES = ("positions", "echoes", "readouts", "images", "events", "gaps")
_PIECE_ROWS = 10_000


def export_csv(record: Record, path: PathLike, table: str = "positions", progress: Progress = no_progress) -> int:
    """Write one of CSV_TABLES, without samples or pixels, and return its number of rows."""
    if table not in CSV_TABLES:
        raise InputError(f"A record exports {', '.join(CSV_TABLES)} to CSV, not {table!r}.")
    refuse_to_replace_record(path)
    if table == "events":
        return write_csv(path, [_listed(Event, record.events())])
    if table == "gaps":
        return write_csv(path, [_listed(Gap, record.gaps)])
    return write_csv(path, map(_flattened, _pieces(record, table, progress)))


def _pieces(record: Record, table: str, progress: Progress) -> Iterator[Times]:
    stream = getattr(record, "echoes" if table == "positions" else table)
    components = stream.components() if table == "positions" else 0
    pieces = list(stream.pieces(_PIECE_ROWS)) or [stream]
    for done, piece in enumerate(pieces, 1):
        yield piece.positions(components) if components else piece.times() if table == "echoes" else piece.headers()
        progress(f"Exporting {table}", done / len(pieces))


def _flattened(piece: Times) -> dict[str, np.ndarray]:
    """A vector's components become name_0, name_1, ...; a pose's top three rows name_0_0 to name_2_3."""
    flat = {}
    for name, column in vars(piece).items():
        shape = (3, 4) if column.ndim == 3 else column.shape[1:]
        for index in np.ndindex(shape):
            flat[name if shape == (1,) else "_".join([name, *map(str, index)])] = column[:, *index]
    return flat


def _listed(kind: type, items: list[Any]) -> dict[str, np.ndarray]:
    def cell(value: Any) -> Any:
        return json.dumps(value) if isinstance(value, dict) else value

    return {field.name: np.array([cell(getattr(item, field.name)) for item in items], object) for field in fields(kind)}
