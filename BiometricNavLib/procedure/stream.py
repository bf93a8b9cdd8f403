"""A lazy view of consecutive echoes, readouts or images in a record."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from itertools import starmap
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from BiometricNavLib.errors import InputError, RecordError
from BiometricNavLib.procedure.rows import Times
from BiometricNavLib.procedure.schema import DIMENSIONS, ROW_TYPES
from BiometricNavLib.procedure.source import DamagedError, Source, to_look_up

Stored = TypeVar("Stored")
Columns = TypeVar("Columns", bound=Times)
_ROWS_PER_QUERY = 4096
_SELECT_BLOCKS = "SELECT rows, crc32, first_row, payload FROM blocks WHERE stream = ?"


class _Block(NamedTuple):
    first_row: int
    rows: np.ndarray
    payload_id: int


class Stream(ABC, Generic[Stored]):
    """Indexing counts the stored items from 0 and gives their arrays; dropped items take no row.

    A view keeps its length while the engine writes on. It holds one block in memory at a time.
    """

    name: ClassVar[str]

    def __init__(self, source: Source, rows: range | None = None) -> None:
        self._source = source
        if rows is None:
            last = "SELECT first_row + count FROM blocks WHERE stream = ? ORDER BY first_row DESC LIMIT 1"
            rows = range(sum(end for (end,) in source.query(last, self.name)))
        self._rows = rows
        self._loaded: tuple[_Block, list[memoryview]] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def between(self, first_id: int, last_id: int) -> Self:
        """The stored items with ids from `first_id` to `last_id`, both included."""
        return self._view(self._count_up_to("id", to_look_up(first_id) - 1), self._count_up_to("id", last_id))

    def during(self, start_s: float, end_s: float) -> Self:
        """The items that arrived from `start_s` to `end_s` on the record's time axis, both included."""
        before_s = math.nextafter(to_look_up(start_s), -math.inf)
        return self._view(self._count_up_to("time_s", before_s), self._count_up_to("time_s", end_s))

    def pieces(self, rows: int) -> Iterator[Self]:
        """Consecutive views of at most `rows` items."""
        return (self._view(start, start + rows) for start in self._rows[::rows])

    def segments(self) -> list[Self]:
        """Consecutive views, split wherever the arrays change their shape or type."""
        return list(self._segments_from_the_end())[::-1]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """(items, ...). Raises RecordError if they differ in shape or type."""
        if not self._rows:
            return (0,) * (1 + DIMENSIONS[self.name])
        last = next(self._segments_from_the_end())
        if len(last) < len(self):
            raise self._mixed(last._header(last._rows[0]))
        return (len(self), *_layout(self._header(self._rows[0]))[1])

    @property
    def dtype(self) -> np.dtype:
        return _layout(self._header(self._rows[0]))[0] if self._rows else np.dtype(float)

    def __getitem__(self, key: Any, /) -> np.ndarray:
        """The arrays of a row, a slice, a list of rows or a mask. They must agree in shape and type."""
        if isinstance(key, int | np.integer):
            return self._gather([self._rows[key]])[0]
        if isinstance(key, slice):
            return self._gather(self._rows[key])
        rows = np.asarray(key)
        if rows.dtype == bool and rows.shape == (len(self),):
            rows = np.flatnonzero(rows)
        if isinstance(key, tuple) or rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise InputError(f"Index a record's {self.name} with a row, a slice, a list of rows or a mask.")
        return self._gather([self._rows[row] for row in rows.tolist()])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def item(self, row: int) -> Stored:
        """One item, with everything that was recorded with it."""
        header, payload = self._load(self._rows[row])
        dtype, shape = _layout(header)
        array = np.frombuffer(payload, dtype, math.prod(shape)).reshape(shape).copy()
        return self._stored(header, array, payload[array.nbytes :])

    def items(self) -> Iterator[Stored]:
        return map(self.item, range(len(self)))

    def intact(self) -> Iterator[Stored]:
        """The items, without any that are damaged."""
        for row in range(len(self)):
            with suppress(DamagedError):
                yield self.item(row)

    def at(self, time_s: float) -> Stored | None:
        """The newest item that had arrived by `time_s`."""
        arrived = self.during(-math.inf, time_s)
        return arrived.item(-1) if len(arrived) else None

    def times(self) -> Times:
        return self._columns(Times, self._headers())

    @abstractmethod
    def _stored(self, header: np.void, array: np.ndarray, rest: memoryview) -> Stored: ...

    def _view(self, start: int, stop: int) -> Self:
        return type(self)(self._source, range(max(start, self._rows.start), min(stop, self._rows.stop)))

    def _find_block(self, condition: str, value: float) -> _Block | None:
        sql = f"{_SELECT_BLOCKS} AND {condition} LIMIT 1"
        for block in self._source.query(sql, self.name, value):
            return _Block(block[2], np.frombuffer(self._checked(*block), ROW_TYPES[self.name]), block[3])
        return None

    def _checked(self, rows: bytes, crc32: int, first_row: int, payload_id: int) -> bytes:
        return self._source.checked(rows, crc32, self.name, first_row, payload_id)

    def _block_of(self, row: int) -> _Block:
        block = self._find_block("first_row <= ? ORDER BY first_row DESC", row)
        if block is None or not 0 <= row - block.first_row < len(block.rows):
            raise self._missing()
        return block

    def _count_up_to(self, field: str, value: float) -> int:
        """The number of rows before the first whose `field` exceeds `value`."""
        value = to_look_up(value)
        column = {"id": "last_id", "time_s": "latest_s"}[field]
        block = self._find_block(f"{column} > ? ORDER BY {column}, id", value)
        count = self._rows.stop if block is None else block.first_row + int(np.argmax(block.rows[field] > value))
        # The index that led here has no checksum, but the rows on either side have.
        is_early = block is not None and not block.rows[field].max() > value
        if is_early or (
            count and (block is None or count == block.first_row) and self._header(count - 1)[field] > value
        ):
            raise self._source.damaged(f"the index of its {self.name} is garbled")
        return count

    def _header(self, row: int) -> np.void:
        block = self._block_of(row)
        return block.rows[row - block.first_row]

    def _headers(self) -> Iterator[np.ndarray]:
        """The packed rows, a few thousand at a time; one empty array if there are none."""
        if not self._rows:
            yield np.empty(0, ROW_TYPES[self.name])
        sql = f"{_SELECT_BLOCKS} AND first_row >= ? AND first_row < ? ORDER BY first_row"
        for start in self._rows[::_ROWS_PER_QUERY]:
            first_row, stop = self._block_of(start).first_row, min(start + _ROWS_PER_QUERY, self._rows.stop)
            packed = b"".join(starmap(self._checked, self._source.query(sql, self.name, first_row, stop)))
            rows = np.frombuffer(packed, ROW_TYPES[self.name])[start - first_row : stop - first_row]
            if len(rows) < stop - start:
                raise self._missing()
            yield rows

    @staticmethod
    def _columns(kind: type[Columns], pieces: Iterable[Any]) -> Columns:
        parts: dict[str, list[np.ndarray]] = {field.name: [] for field in fields(kind)}
        for piece in pieces:
            for name, column in parts.items():
                column.append(piece[name].copy())
        return kind(**{name: np.concatenate(parts.pop(name)) for name in list(parts)})

    def _segments_from_the_end(self) -> Iterator[Self]:
        start = stop = self._rows.stop
        layout = None
        while start > self._rows.start:
            header = self._header(start - 1)
            if layout is not None and _layout(header) != layout:
                yield self._view(start, stop)
                stop = start
            layout = _layout(header)
            start = self._count_up_to("id", int(header["layout"]["since_id"]) - 1)
        if layout is not None:
            yield self._view(start, stop)

    def _load(self, row: int) -> tuple[np.void, memoryview]:
        if self._loaded is None or not 0 <= row - self._loaded[0].first_row < len(self._loaded[1]):
            block = self._block_of(row)
            payload = memoryview(self._source.payload(block.payload_id))
            ends = np.cumsum(block.rows["payload_bytes"]).tolist()
            self._loaded = block, [payload[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        block, payloads = self._loaded
        return block.rows[row - block.first_row], payloads[row - block.first_row]

    def _gather(self, rows: range | list[int]) -> np.ndarray:
        if not rows:
            return np.empty((0, *self._view(self._rows.start, self._rows.start + 1).shape[1:]), self.dtype)
        dtype, shape = layout = _layout(self._load(rows[0])[0])
        arrays = np.empty((len(rows), *shape), dtype)
        target, size = arrays.reshape(-1).view(np.uint8).data, arrays[0].nbytes
        checked_since_id = None
        for index, row in enumerate(rows):
            header, payload = self._load(row)
            if (since_id := header["layout"]["since_id"]) != checked_since_id and _layout(header) != layout:
                raise self._mixed(header)
            checked_since_id = since_id
            target[index * size : (index + 1) * size] = payload[:size]
        return arrays

    def _missing(self) -> DamagedError:
        return self._source.damaged(f"some of its {self.name} are missing")

    def _mixed(self, header: np.void) -> RecordError:
        return RecordError(
            f"The {self.name} in {self._source.path} change their size or type at id {header['id']}: "
            "take them by id range, or by segments()."
        )


def _layout(header: np.void) -> tuple[np.dtype, tuple[int, ...]]:
    dtype, shape, _ = header["layout"].item()
    return np.dtype(dtype.decode()), tuple(size for size in shape.tolist() if size)
