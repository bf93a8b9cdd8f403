"""Write results as CSV."""

import os
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.atomic import atomic_path
from BiometricNavLib.errors import InputError

_BATCH_ROWS = 10_000


def write_csv(path: str | os.PathLike[str], blocks: Iterable[Mapping[str, ArrayLike]]) -> int:
    """Write blocks of named, equally long columns as one UTF-8 table, completely or not at all; return its rows.

    Numbers keep every digit, NaN is "nan", and booleans are 1 and 0. Text that a spreadsheet would run as a formula
    gets a leading apostrophe.
    """
    names: list[str] | None = None
    n_rows = 0
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for block in blocks:
            if names is None:
                names = list(block)
                file.write(",".join(map(_text, names)) + "\n")
            columns = [np.asarray(block[name]) for name in names if name in block]
            shapes = {column.shape for column in columns}
            if block.keys() != set(names) or len(shapes) != 1 or columns[0].ndim != 1:
                raise InputError(f"Every block must have the columns {', '.join(names)}, flat and equally long.")
            for start in range(0, len(columns[0]), _BATCH_ROWS):
                cells = [_cells(column[start : start + _BATCH_ROWS]) for column in columns]
                file.write("\n".join(map(",".join, zip(*cells, strict=True))) + "\n")
            n_rows += len(columns[0])
    return n_rows


def _cells(column: np.ndarray) -> Iterable[str]:
    if column.dtype.kind == "f" and column.dtype != float:
        return map(str, column)  # as a double, a float32's 0.1 would print as 0.10000000149011612
    if column.dtype.kind in "biuf":
        return map(repr, (column.astype(np.uint8) if column.dtype == bool else column).tolist())
    return map(_text, column.tolist())


def _text(value: object) -> str:
    text = "" if value is None else str(value)
    if isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@")):
        text = "'" + text
    needs_quotes = not text or any(mark in text for mark in ',;"\t\r\n')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text
