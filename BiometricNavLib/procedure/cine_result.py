"""All that is shown of a cine, as it travels from the worker and is kept in the record. This file needs only numpy."""

import hashlib
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from BiometricNavLib.errors import FileError

if TYPE_CHECKING:
    from BiometricNavLib.procedure.record import Record
    from BiometricNavLib.tracking.table import MappingTable

CINE = "cine", "cine"
"""The kind and name of its versions in a record."""
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class CineResult:
    bins: np.ndarray
    """(bins, rows, columns), in order along the path and in the scanner frame."""
    fill: np.ndarray
    seeds: np.ndarray
    """(bins,): the first coordinate of their pseudo-positions."""
    measured: np.ndarray
    fitted: np.ndarray
    """Both (bins, 3), as the table's positions: mm along read, mm along phase, and degrees."""
    region: np.ndarray
    """(rows, columns): what was followed; empty for the whole image."""
    corrected: np.ndarray
    uncorrected: np.ndarray
    """Both (frames, rows, columns)."""
    ijk_to_ras: np.ndarray
    pseudopositions: np.ndarray
    """(echoes, 4)."""
    dissimilarity: np.ndarray
    compared: np.ndarray
    """The echoes that the matrix compares."""
    table_key: str
    """`key_of` the table that came with it; empty if none did."""

    @property
    def phase_field_of_view_mm(self) -> float:
        return float(self.bins.shape[1] * np.linalg.norm(self.ijk_to_ras[:3, 1]))

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez(content, version=FORMAT_VERSION, **vars(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as stored:
            arrays = dict(stored)
        if arrays.pop("version") > FORMAT_VERSION:
            raise FileError("This cine was saved by a newer BiometricNav.")
        return cls(table_key=str(arrays.pop("table_key")), **arrays)

    @classmethod
    def of_table(cls, record: "Record", table: "MappingTable") -> Self | None:
        """The record's cine that came with this table."""
        cines = (cls.from_bytes(record.payload(version.id)) for version in record.versions(*CINE)[::-1])
        return next((cine for cine in cines if cine.table_key == key_of(table)), None)


def key_of(table: "MappingTable") -> str:
    """A bin's position means something only to the table that came with it."""
    return hashlib.sha256(table.positions_mm.tobytes()).hexdigest()
