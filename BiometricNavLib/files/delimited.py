"""Split a text table, as spreadsheets and scripts save it, into labelled columns."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase, TextIOWrapper
from itertools import chain, islice, pairwise, zip_longest

import numpy as np

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.units import split_unit

MAX_ROWS, MAX_COLUMNS = 5_000_000, 64
MAX_CELLS = 50_000_000
_HEAD_LINES, _BATCH_ROWS = 500, 20_000
_DECIMAL = "--decimal (decimal=)"

_MISSING = {"", "nan", "na", "n/a", "#n/a", "#nv", "#value!", "#div/0!", "#num!", "null", "none", "-", "--", "?"}
_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,'\s]*(e[-+]?\d+)?|inf)", re.IGNORECASE)
_DATA_LIKE = re.compile(r"^[-+]?\d+$|\d[^\w\s]\d")
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d+:\d\d[\d:.,]*(Z|[-+][\d:]+)?")
_COMMENT = re.compile(r"(%|#(?!N/A|NV|VALUE!|DIV/0!|NUM!))[\s#%]*")
_GROUPED = {
    decimal: re.compile(rf"[-+\u2212]?[1-9]\d{{0,2}}([{separator}'\s]\d{{3}})+([{decimal}]\d*)?")
    for decimal, separator in (".,", ",.")
}


@dataclass(frozen=True)
class Table:
    labels: list[str]
    """Empty where a column has none."""
    cells: np.ndarray
    """(rows, columns), text or numbers."""
    first_line: int = 1
    decimal: str | None = None
    blank_rows: tuple[int, ...] = ()
    """Lines without so much as a delimiter."""

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind == "T"

    def numbers(self, column: int) -> np.ndarray:
        """Return a column as numbers, with NaN where a value is missing."""
        cells = self.cells[:, column]
        numbers = (
            self._parse(cells, self.decimal or self._decimal_mark(column)) if self.is_text else cells.astype(float)
        )
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def is_filled(self, column: int) -> bool:
        return any(self._filled(column))

    def is_numeric(self, column: int) -> bool:
        return any(map(_is_value, islice(self._filled(column), _HEAD_LINES)))

    def _filled(self, column: int) -> Iterator[str]:
        return (cell for cell in map(str, self.cells[:, column]) if cell.lower() not in _MISSING)

    def is_clock(self, column: int) -> bool:
        return any(_CLOCK.fullmatch(str(cell)) for cell in self.cells[:_HEAD_LINES, column])

    def _parse(self, cells: np.ndarray, decimal: str) -> np.ndarray:
        if not _holding("_", cells).any() and not (decimal == "," and _holding(".", cells).any()):
            try:
                return np.where(cells == "", "nan", np.strings.replace(cells, decimal, ".")).astype(float)
            except ValueError:
                pass
        numbers = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if (number := _number(cell, decimal)) is None:
                raise FileError(
                    f"line {self.first_line + row} holds {cell[:40]!r}, which is not a number with the decimal mark "
                    f"'{decimal}'; correct it, or empty the cell to mark it missing."
                )
            numbers[row] = number
        return numbers

    def _decimal_mark(self, column: int) -> str:
        """Return the mark that a cell proves, as 1,25 does and 1,250 does not; the column's own cells come first."""
        own = self.cells[:, column]
        if not (_holding(",", own).any() or _holding(".", own).any()):
            return "."
        for cells in (own, self.cells.ravel()):
            for cell in filter(_NUMBER.fullmatch, cells):
                if len(marks := [mark for mark in ".," if _number(cell, mark) is not None]) == 1:
                    return marks[0]
        for row, cell in enumerate(own):
            if "," in cell and _number(cell, ",") is not None:
                raise FileError(
                    f"the comma of {cell!r} in line {self.first_line + row} may mark decimals or thousands; set "
                    f"{_DECIMAL} to ',' or '.'."
                )
        return "."


def read_table(file: BufferedIOBase, decimal: str | None) -> Table:
    """Read UTF-8 text. Title rows are skipped; empty rows among the data are kept, as empty cells."""
    with TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="") as stream:  # type: ignore[type-var]
        # Python's csv module ends lines in \r\r\n on Windows unless told otherwise.
        text = (line for before, line in pairwise(chain([""], stream)) if (before[-1:], line) != ("\r", "\r\n"))
        head = list(islice(text, _HEAD_LINES))
        if any("\0" in line for line in head):
            raise FileError("it is not UTF-8 text; save it as CSV UTF-8.")
        delimiter, decimal = _delimiter(head, decimal)
        labels, start = _header(head, delimiter)
        lines = chain(head[start:], text)
        cells, blank_rows = _cells(
            _rows(("" if _COMMENT.match(line) or not line.strip(" \r\n") else line for line in lines), delimiter),
            len(labels),
        )
    filled = cells != ""
    if labels and (extra := np.flatnonzero(filled[:, len(labels) :].any(axis=1))).size:
        raise FileError(
            f"line {start + 1 + extra[0]} has more cells than the header has names; name every column, and with "
            "decimal commas separate the columns by semicolons."
        )
    return Table([*labels, *[""] * (cells.shape[1] - len(labels))], cells, start + 1, decimal, blank_rows)


def _holding(mark: str, cells: np.ndarray) -> np.ndarray:
    return np.strings.find(cells, mark) >= 0


def _number(cell: str, decimal: str) -> float | None:
    if cell.lower() in _MISSING:
        return math.nan
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\u2212\d{decimal}]", "", cell)
    elif "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, ".").replace("\u2212", "-"))
    except ValueError:
        return None


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _CLOCK.fullmatch(cell))


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (" ".join(line.split()).replace(" (", "(").replace(" [", "[") for line in lines)
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise FileError(f"it is not a table ({error}).") from error


def _delimiter(head: list[str], decimal: str | None) -> tuple[str, str | None]:
    """Return the delimiter, and the decimal mark if it is settled. A single column gets a delimiter that it lacks."""
    lines = [line.strip("\r\n") for line in head if re.search(r"\d", line) and not _COMMENT.match(line)]
    tail = lines[len(lines) // 2 :]
    for delimiter in "\t;| ,":
        rows = [row for row in _rows(tail, delimiter) if len(row) > 1 and any(map(_is_value, map(str.strip, row)))]
        if delimiter == " ":
            rows = [row for row in rows if sum(cell.lower() in _MISSING or _is_value(cell) for cell in row) > 1]
            rows = [row for row in rows if all("," not in cell or re.fullmatch(r"-?\d+,\d+", cell) for cell in row)]
        if delimiter == "," and rows and all(re.fullmatch(r"\s*(-?\d+(,\d+)?|[a-zA-Z]+)\s*", line) for line in tail):
            return _lone_comma(head, decimal)
        if 2 * len(rows) > len(tail):
            return delimiter, decimal
    return ";", decimal


def _lone_comma(head: list[str], decimal: str | None) -> tuple[str, str | None]:
    """Decide whether lines such as 1,5 are one number or two."""
    lines = [line.strip() for line in head if line.strip()]
    first = next(row for row, line in enumerate(lines) if _is_value(line))
    if first:
        return (",", decimal) if len(next(csv.reader([lines[first - 1]]))) > 1 else (";", decimal)
    if decimal is None and not any(re.fullmatch(r"-?\d+(,0\d+)?|-0,\d+", line) for line in lines):
        raise FileError(
            f"{lines[first]!r} may be one number or two; set {_DECIMAL} to ',' for one or '.' for two, or add a header."
        )
    return (",", decimal) if decimal == "." else (";", decimal)


def _header(head: list[str], delimiter: str) -> tuple[list[str], int]:
    """Return the columns' labels, if any, and how many lines come before the data."""
    comments = [_COMMENT.match(line) for line in head]
    bare = (line[comment.end() if comment else 0 :] for line, comment in zip(head, comments, strict=True))
    rows = [[cell.strip() for cell in next(_rows([line], delimiter), [])] for line in bare]
    valued = [row for row, comment in zip(rows, comments, strict=True) if not comment and any(map(_is_value, row))]
    if not valued:
        raise FileError(f"it holds no numbers in its first {_HEAD_LINES} lines.")
    columns = list(zip_longest(*valued[len(valued) // 2 :], fillvalue=""))
    numeric = {i for i, column in enumerate(columns) if 2 * sum(map(_is_value, column)) > sum(map(bool, column))}

    text_lines: list[int] = []
    for line, row in enumerate(rows):
        words = {i for i, cell in enumerate(row) if cell.lower() not in _MISSING and not _is_value(cell)}
        if line == 0 and len(row) > 1 and row == ["", *map(str, range(len(row) - 1))]:
            return ["index", *[""] * (len(row) - 1)], 1  # how pandas heads columns without names
        if comments[line] or words & numeric or set(row) == {"-", ""}:  # the last is a row of units
            text_lines.append(line)
        elif any(_is_value(cell) for i, cell in enumerate(row) if i in numeric):
            break
    plain = [line for line in text_lines if not comments[line]]
    if len(plain) > 1 and any(_DATA_LIKE.search(cell) for i, cell in enumerate(rows[plain[-1]]) if i in numeric):
        text_lines = text_lines[: text_lines.index(plain.pop())]  # a first row with a bad cell is no header
    return _labels([rows[line] for line in plain or text_lines], len(numeric)), max(text_lines, default=-1) + 1


def _labels(text_rows: list[list[str]], n_numeric: int) -> list[str]:
    labels = text_rows[-1] if text_rows else []
    if len(text_rows) > 1 and any(labels) and all(split_unit(f"x {cell}")[0] == "x" for cell in labels):
        return [f"{name} {unit}".strip(" -") for name, unit in zip_longest(text_rows[-2], labels, fillvalue="")]
    is_title = sum(map(bool, labels)) == 1 and labels[0] and n_numeric > 1
    return [] if is_title else labels


def _cells(rows: Iterator[list[str]], min_columns: int) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the rows as one array, and which of them were blank lines. Blank lines at the end are left out."""
    blank_rows: list[int] = []
    batches: list[np.ndarray] = []
    n_rows, width = 0, max(1, min_columns)
    while batch := list(islice(rows, _BATCH_ROWS)):
        blank_rows += [i for i, row in enumerate(batch, n_rows) if not row]
        n_rows, width = n_rows + len(batch), max(width, *map(len, batch))
        if n_rows > MAX_ROWS or width > MAX_COLUMNS or n_rows * width > MAX_CELLS:
            raise FileError(f"it is over the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS} columns or {MAX_CELLS:,} cells.")
        batches.append(np.strings.strip(np.array([row + [""] * (width - len(row)) for row in batch], "T")))
    cells = np.zeros((n_rows, width), "T")
    for start, part in zip(range(0, n_rows, _BATCH_ROWS), batches, strict=True):
        cells[start : start + len(part), : part.shape[1]] = part
    while blank_rows[-1:] == [n_rows - 1]:
        n_rows = blank_rows.pop()
    return cells[:n_rows], tuple(blank_rows)
