"""Adds newly seen places to a table, and leaves what it knows as it is."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.tracking.calibration import calibrate
from BiometricNavLib.tracking.entries import along_path, average_into_entries, group_lines
from BiometricNavLib.tracking.estimate import Track
from BiometricNavLib.tracking.inputs import as_positions, as_shots
from BiometricNavLib.tracking.matching import Scan, Warps
from BiometricNavLib.tracking.quality import Coverage
from BiometricNavLib.tracking.speckle_map import Locator, SpeckleMap, Validity
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import track
from BiometricNavLib.tracking.training import advanced
from BiometricNavLib.tracking.training_set import TrainingSet

_N_COMPARED = 2000
_MOST_LAG_SHOTS = 30
_KNOWN = 0.35  # widths from an entry, within which a recognised echo shows nothing new


def extend(
    table: MappingTable, echoes: ArrayLike | Shots, positions_mm: ArrayLike, *, progress: Progress = no_progress
) -> MappingTable:
    """Return `table` with entries for those of `echoes` (shots, samples) that it does not know, such as deeper breaths.

    Some of the echoes must be known, and at the positions given. If they are not, the patient has moved: that is
    refused, because adding entries would hide it.
    """
    model = table.model
    if not isinstance(model, SpeckleMap):
        raise InputError("Only a table of the default method can be extended.")
    shots = as_shots(echoes)
    given_mm = as_positions(positions_mm, shots.shape[0])
    if given_mm.shape[1] != table.positions_mm.shape[1]:
        raise InputError(f"The table has {table.positions_mm.shape[1]} components, not {given_mm.shape[1]}.")
    given_mm = _in_step(table, shots, given_mm, model.stencils.width_mm)

    scan = Scan(Warps(model.front))
    data = TrainingSet.read(shots, given_mm, scan, model.falloff, progress)
    seen = Track.of(list(map(Locator(model).from_line, data.lines)))
    grouping = group_lines(data.lines, data.positions_mm, model.falloff, scan, None, progress)
    added, owners = average_into_entries(data.lines, data.positions_mm, grouping, model.falloff, scan, keep_all=False)
    unknown = np.bincount(owners[owners >= 0], ~seen.valid[owners >= 0], len(added.counts)) > added.counts / 2
    nearest_mm = KDTree(model.positions_mm).query(added.positions_mm)[0]
    wanted = unknown | (nearest_mm > _KNOWN * model.stencils.width_mm)
    if not wanted.any():
        return table
    entries = model.entries + added[np.flatnonzero(wanted)]
    order = np.argsort(along_path(entries.positions_mm))
    joined = np.append(np.where(wanted, len(model.entries.counts) + np.cumsum(wanted) - 1, -1), -1)[owners]
    # The old entries stand in for the echoes that made them.
    members = np.concatenate([np.arange(len(model.entries.counts)), joined[joined >= 0]])
    lines = np.concatenate([model.entries.lines, data.lines[joined >= 0]])
    extended = calibrate(entries[order], np.argsort(order)[members], lines, model.falloff, scan, progress)
    extended = replace(extended, validity=_keeping_old_limits(extended, model))
    coverage = Coverage.of(np.repeat(extended.positions_mm, extended.entries.counts, axis=0), model.falloff.width_mm)
    n_echoes, n_used = table.quality.n_echoes + len(given_mm), int(extended.entries.counts.sum())
    return replace(
        table, model=extended, quality=replace(table.quality, coverage=coverage, n_echoes=n_echoes, n_used=n_used)
    )


def _in_step(table: MappingTable, shots: Shots, given_mm: np.ndarray, width_mm: float) -> np.ndarray:
    """The given positions without their lag, once the table has confirmed them."""
    rows = np.arange(0, len(given_mm), len(given_mm) // _N_COMPARED + 1)
    tracked = track(table, shots[rows])
    both = tracked.valid & np.isfinite(given_mm[rows, 0])
    if both.mean() < 0.1 or both.sum() < 8:
        raise TrainingError("The table recognises too few of these echoes to join them on: train again instead.")
    # New entries beside the old ones would make a shifted organ look as if it were on its path.
    aside_mm = np.hypot(np.median(tracked.off_path_mm[both]), np.median(tracked.axial_shift_mm[both]))
    if aside_mm > width_mm / 2:
        raise TrainingError(f"The tissue lies {aside_mm:.1f} mm off the trained path: train again instead.")

    def differences_mm(lag: int) -> np.ndarray:
        return given_mm.take(rows[both] + lag, axis=0, mode="clip") - tracked.position_mm[both]

    lags = sorted(range(-_MOST_LAG_SHOTS, _MOST_LAG_SHOTS + 1), key=abs)
    lag = min(lags, key=lambda lag: np.nan_to_num(np.linalg.norm(differences_mm(lag), axis=1), nan=width_mm).mean())
    if (offset_mm := np.linalg.norm(np.nanmedian(differences_mm(lag), axis=0))) > width_mm / 2:
        raise TrainingError(
            f"The table places known tissue {offset_mm:.1f} mm from its new position: train again instead."
        )
    return advanced(given_mm, lag)


def _keeping_old_limits(extended: SpeckleMap, old: SpeckleMap) -> Validity:
    """An edge that has not moved keeps the reach of the echoes that first trained it."""
    validity, was = extended.validity, old.validity
    alike = validity.outward @ was.outward.T > 0.95
    near = np.linalg.norm(extended.positions_mm[:, None] - old.positions_mm, axis=2) < 1e-9
    old_limits_mm = np.where(alike & near, was.edge_limits_mm, -np.inf).max(axis=1)
    return replace(validity, edge_limits_mm=np.maximum(validity.edge_limits_mm, old_limits_mm), on_path=was.on_path)
