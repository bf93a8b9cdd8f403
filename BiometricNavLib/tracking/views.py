"""A table as arrays to look at, for reports and for the Slicer scene."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from BiometricNavLib.tracking.entries import along_path
from BiometricNavLib.tracking.table import MappingTable

_MOST_COLUMNS = 512
_MOST_COMPARED = 80


@dataclass(frozen=True, eq=False)
class EchoImage:
    decibels: np.ndarray
    """(depths, positions): the envelope, relative to its mean."""
    along_mm: tuple[float, float]
    depth_mm: tuple[float, float]


def echo_image(table: MappingTable) -> EchoImage:
    """The nearest entry's echo at evenly spaced positions."""
    along = along_path(table.positions_mm)
    columns = KDTree(along[:, None]).query(np.linspace(along.min(), along.max(), _MOST_COLUMNS)[:, None])[1]
    envelopes = table.model.envelopes()[columns].T
    decibels = 20 * np.log10((envelopes / envelopes.mean()).clip(1e-3))
    return EchoImage(decibels, (float(along.min()), float(along.max())), table.model.depth_mm)


def similarity_matrix(table: MappingTable) -> np.ndarray:
    """Between entries; of a large table, between every so many."""
    return table.model.similarities(slice(None, None, (len(table) - 1) // _MOST_COMPARED + 1))
