"""A summary of each block of echoes, stored beside it, so that a long track is plotted without being read."""

import zlib

import numpy as np

from BiometricNavLib.procedure.schema import MAX_COMPONENTS

OUTLINE_TYPE = np.dtype(
    [
        ("time_s", "<f8"),
        ("n_tracked", "<u2"),
        ("n_valid", "<u2"),
        ("n_gate_open", "<u2"),
        # Similarity, distance off the path, and the components. NaN where there are none.
        ("least", "<f4", 2 + MAX_COMPONENTS),
        ("greatest", "<f4", 2 + MAX_COMPONENTS),
    ]
)


def outline_of_each(rows: np.ndarray) -> np.ndarray:
    """One entry for each tracked echo among packed rows."""
    rows = rows[rows["components"] > 0]
    entries = np.empty(len(rows), OUTLINE_TYPE)
    entries["time_s"], entries["n_tracked"] = rows["time_s"], 1
    entries["n_valid"], entries["n_gate_open"] = rows["valid"], rows["gate_open"]
    entries["least"] = entries["greatest"] = _values(rows)
    return entries


def outline_of_all(rows: np.ndarray) -> bytes:
    """One entry for them together and its checksum, or nothing. The writing thread calls this, so it is brief."""
    if not (tracked := rows["components"] > 0).any():
        return b""
    rows = rows[tracked]
    values, counts = _values(rows), (len(rows), *map(np.count_nonzero, (rows["valid"], rows["gate_open"])))
    entry = rows["time_s"][len(rows) // 2], *counts, np.fmin.reduce(values), np.fmax.reduce(values)
    packed = np.array(entry, OUTLINE_TYPE).tobytes()
    return packed + zlib.crc32(packed).to_bytes(4)


def stored_outline(entries: list[bytes]) -> np.ndarray:
    """From what `outline_of_all` gave. Raises ValueError if any is damaged."""
    if not all(isinstance(each, bytes) and zlib.crc32(each[:-4]) == int.from_bytes(each[-4:]) for each in entries):
        raise ValueError("a summary of its track fails its checksum")
    return np.frombuffer(b"".join(each[:-4] for each in entries), OUTLINE_TYPE)


def _values(rows: np.ndarray) -> np.ndarray:
    values = np.column_stack([rows["similarity"], rows["off_path_mm"], rows["position_mm"]])
    n_known = np.where(rows["valid"], 2 + rows["components"], 1)
    return np.where(np.arange(2 + MAX_COMPONENTS) < n_known[:, None], values.clip(-1e30, 1e30), np.nan)
