"""The three streams of a record, and how their rows become signals and columns again."""

from collections.abc import Iterator

import numpy as np

from BiometricNavLib.procedure.outline import outline_of_each, stored_outline
from BiometricNavLib.procedure.rows import (
    ImageHeaders,
    PositionRow,
    Positions,
    ReadoutHeaders,
    StoredEcho,
    StoredImage,
    StoredReadout,
)
from BiometricNavLib.procedure.schema import UNKNOWN
from BiometricNavLib.procedure.stream import Stream
from BiometricNavLib.signals import Echo, Readout, ScanImage

_MOST_OUTLINED_SINGLY = 100_000
_OUTLINED_PER_QUERY = 1_000_000


class Echoes(Stream[StoredEcho]):
    """(shots, samples), as `arrays.Shots`."""

    name = "echoes"

    def components(self) -> int:
        """The most components that any of their positions has, and at least one."""
        return max(
            int(rows[name].max(initial=1)) for rows in self._headers() for name in ("components", "sent_components")
        )

    def positions(self, components: int | None = None) -> Positions:
        """The positions of the echoes that were tracked, with `components` columns: by default as many as needed."""
        return self._columns(Positions, self._tracked(components or self.components()))

    def outline(self) -> Iterator[np.ndarray]:
        """The track in pieces of `OUTLINE_TYPE`: an entry an echo, or past 100,000 echoes an entry a block."""
        if len(self) <= _MOST_OUTLINED_SINGLY:
            yield from map(outline_of_each, self._headers())
            return
        first, last = self._block_of(self._rows[0]), self._block_of(self._rows[-1])
        start, stop = first.first_row + len(first.rows), last.first_row
        yield from self._view(self._rows.start, start).outline()
        sql = "SELECT outline FROM blocks WHERE stream = ? AND first_row >= ? AND first_row < ? ORDER BY first_row"
        for row in range(start, stop, _OUTLINED_PER_QUERY):
            entries = self._source.query(sql, self.name, row, min(row + _OUTLINED_PER_QUERY, stop))
            try:
                yield stored_outline([entry for (entry,) in entries])
            except ValueError as error:
                raise self._source.damaged(error) from None
        yield from self._view(stop, self._rows.stop).outline()

    def _tracked(self, components: int) -> Iterator[dict[str, np.ndarray]]:
        for rows in self._headers():
            tracked = rows["components"] > 0
            piece = {name: rows[name] for name in rows.dtype.names or () if name != "layout"}
            for name, count in (("position_mm", "components"), ("sent_mm", "sent_components")):
                piece[name] = np.where(np.arange(components) < rows[count][:, None], rows[name][:, :components], np.nan)
            yield {name: column[tracked] for name, column in piece.items()}

    def _stored(self, header: np.void, array: np.ndarray, rest: memoryview) -> StoredEcho:
        position = None
        if header["components"]:
            position = PositionRow(
                _known(header["table_id"]),
                bool(header["valid"]),
                header["position_mm"][: header["components"]].copy(),
                float(header["similarity"]),
                float(header["off_path_mm"]),
                float(header["axial_shift_mm"]),
                header["sent_mm"][: header["sent_components"]].copy() if header["sent_components"] else None,
                bool(header["gate_open"]),
            )
        return StoredEcho(*_place(header), Echo(array, *_clocks(header), _known(header["trigger"])), position)


class Readouts(Stream[StoredReadout]):
    """(readouts, coils, samples)."""

    name = "readouts"

    def headers(self) -> ReadoutHeaders:
        return self._columns(ReadoutHeaders, self._headers())

    def _stored(self, header: np.void, array: np.ndarray, rest: memoryview) -> StoredReadout:
        plane = header["plane_to_ras"]
        readout = Readout(
            array,
            *_clocks(header),
            _known(header["trigger"]),
            _known(header["line"]),
            float(header["field_of_view_mm"]),
            None if np.isnan(plane).all() else plane.copy(),
        )
        return StoredReadout(*_place(header), readout, *_flags(header))


class Images(Stream[StoredImage]):
    """(images, slices, rows, columns)."""

    name = "images"

    def headers(self) -> ImageHeaders:
        return self._columns(ImageHeaders, self._headers())

    def _stored(self, header: np.void, array: np.ndarray, rest: memoryview) -> StoredImage:
        image = ScanImage(array, header["ijk_to_ras"].copy(), *_clocks(header), str(rest, "utf-8"))
        return StoredImage(*_place(header), image, *_flags(header))


def _known(value: np.integer) -> int | None:
    return None if value == UNKNOWN else int(value)


def _place(header: np.void) -> tuple[int, float]:
    return int(header["id"]), float(header["time_s"])


def _clocks(header: np.void) -> tuple[float, float]:
    return float(header["arrival_time_s"]), float(header["source_time_s"])


def _flags(header: np.void) -> tuple[bool, bool]:
    return bool(header["corrected"]), bool(header["lost"])
