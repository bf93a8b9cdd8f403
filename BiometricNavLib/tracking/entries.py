"""Averages training lines into table entries.

Lines are grouped by how alike they are, and not by their given positions. So the noise of those positions averages
out without bias, and the two branches of a path with hysteresis get entries of their own.
"""

from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from BiometricNavLib.errors import TrainingError
from BiometricNavLib.progress import Progress
from BiometricNavLib.tracking.frontend import LAGS_PER_SAMPLE
from BiometricNavLib.tracking.matching import Scan
from BiometricNavLib.tracking.settings import MAX_ENTRIES
from BiometricNavLib.tracking.survey import Falloff

_COVERED = 0.8  # of the repeat similarity: about half a width away
_SAME_TISSUE = 0.55
_CROWD = 32
_MOST_CANDIDATES = 2000


@dataclass(frozen=True, eq=False)
class Entries:
    lines: np.ndarray
    """complex64 (entries, line_length)."""
    positions_mm: np.ndarray
    """(entries, components)."""
    counts: np.ndarray
    """The number of echoes in each."""

    def purity(self, falloff: Falloff) -> np.ndarray:
        """The share of each entry's power that is tissue, not noise."""
        single = np.sqrt(falloff.repeat)
        return single / (single + (1 - single) / self.counts)

    def __getitem__(self, rows: np.ndarray) -> "Entries":
        return Entries(self.lines[rows], self.positions_mm[rows], self.counts[rows])

    def __add__(self, other: "Entries") -> "Entries":
        return Entries(*(np.concatenate(both) for both in zip(vars(self).values(), vars(other).values(), strict=True)))


def along_path(positions_mm: np.ndarray) -> np.ndarray:
    """Each position's coordinate on the principal axis, signed like its largest component."""
    axis = np.linalg.eigh(np.atleast_2d(np.cov(positions_mm.T)))[1][:, -1]
    return positions_mm @ axis * np.sign(axis[np.abs(axis).argmax()])


def evenly_spaced(positions_mm: np.ndarray, count: int) -> np.ndarray:
    """The rows nearest to `count` evenly spaced positions over the whole range (Schwartz 2012, section 3.4.1)."""
    along = along_path(positions_mm)[:, None]
    rows = KDTree(along).query(np.linspace(along.min(), along.max(), count)[:, None])[1]
    return np.array(list(dict.fromkeys(rows)))


class Grouping(NamedTuple):
    leaders: np.ndarray
    """(lines,): the line that each is grouped under, or -1."""
    warps: np.ndarray
    """(lines,): the number of the warp that brings the two into step."""


def average_into_entries(
    lines: np.ndarray, positions_mm: np.ndarray, grouping: Grouping, falloff: Falloff, scan: Scan, *, keep_all: bool
) -> tuple[Entries, np.ndarray]:
    """Return the entries in order along the path, and each line's entry (-1 for a line that was left out)."""
    leaders, warps = grouping
    order = np.argsort(leaders, kind="stable")
    order = order[leaders[order] >= 0]
    if not len(order):
        raise TrainingError("No echo resembles another from the same position.")
    groups = np.split(order, np.flatnonzero(np.diff(leaders[order])) + 1)
    entries = Entries(
        lines=np.array([average_lines(lines[rows], lines[leaders[rows[0]]], warps[rows], scan) for rows in groups]),
        positions_mm=np.array([_centre(positions_mm[rows], falloff.width_mm) for rows in groups]),
        counts=np.array([len(rows) for rows in groups]),
    )
    kept = np.arange(len(groups)) if keep_all else np.flatnonzero(~_outnumbered(entries, falloff))
    kept = kept[np.argsort(along_path(entries.positions_mm)[kept])] if len(groups) > 1 else kept
    owners = np.full(len(lines), -1)
    for number, group in enumerate(kept):
        owners[groups[group]] = number
    return entries[kept], owners


def group_lines(
    lines: np.ndarray, positions_mm: np.ndarray, falloff: Falloff, scan: Scan, n_entries: int | None, progress: Progress
) -> Grouping:
    """Sweep along the path; a line unlike every leader so far becomes one."""
    templates = scan.warps.templates(lines)
    best = np.full(len(lines), -np.inf)
    leaders, warps = np.full(len(lines), -1), np.zeros(len(lines), int)
    # Noisy echoes scatter in similarity, and must not each start an entry.
    covered = falloff.repeat * _COVERED - falloff.luck * (1 - falloff.repeat) / 2
    same_tissue = min(max(_SAME_TISSUE * falloff.repeat, falloff.luck), covered)
    sweep = evenly_spaced(positions_mm, n_entries) if n_entries else np.argsort(along_path(positions_mm))
    n_leaders = 0
    for done, leader in enumerate(sweep):
        if best[leader] >= covered and not n_entries:
            continue
        progress("Averaging echoes", done / len(sweep))
        apart_mm2 = np.square(positions_mm - positions_mm[leader]).sum(axis=1)
        near = np.flatnonzero(apart_mm2 < falloff.scatter_mm**2)
        near = near[np.argsort(apart_mm2[near])[:_MOST_CANDIDATES]]
        crowd = near[near != leader][:_CROWD] if len(near) > 2 * _CROWD and not n_entries else near[:0]
        # One likeness shows that the leader is no stray, such as a cough, a spike or a wrong position.
        if len(crowd) and all(
            falloff.similarity(scan.best(lines[leader], templates[some])[0]).max() < same_tissue
            for some in np.split(crowd, [4])
        ):
            continue
        if not n_entries:
            near = near[best[near] < (covered + falloff.repeat) / 2]  # the rest are about as near to a leader as can be
        scores, warp = scan.best(lines[leader], templates[near])
        similarity = falloff.similarity(scores)
        better = (similarity > best[near]) & (similarity >= same_tissue)
        best[near[better]], leaders[near[better]], warps[near[better]] = similarity[better], leader, warp[better]
        best[leader], leaders[leader], warps[leader] = np.inf, leader, len(scan.shifts) // 2
        n_leaders += 1
        if n_leaders > MAX_ENTRIES:
            raise TrainingError(f"The motion does not repeat: it would need over {MAX_ENTRIES} entries.")
    return Grouping(leaders, warps)


def average_lines(lines: np.ndarray, leader: np.ndarray, warps: np.ndarray, scan: Scan) -> np.ndarray:
    """Bring each segment of each line into step with the leader's, at the group's middle warp, and average."""
    front = scan.warps.front
    shifts, stretches = scan.shifts[warps], scan.stretches[warps]
    middle = scan.warps.lags(round(median(shifts.tolist())), round(median(stretches.tolist())))
    starts = scan.warps.sample_index[:, 0] + middle
    windows = sliding_window_view(lines, front.segment_lags, axis=1)
    segments = windows[np.arange(len(lines)), (starts - scan.warps.lags(shifts, stretches)).T]
    samples = segments[..., ::LAGS_PER_SAMPLE]
    sizes = np.sqrt(np.vecdot(samples, samples).real) + 1e-20
    mean = led = leader[starts[:, None] + np.arange(front.segment_lags)]
    for _ in range(2):  # the second pass is free of the leader's noise
        turns = np.sign(np.vecdot(segments, mean[:, None])) / (sizes * len(lines))
        mean = (turns[:, None] @ segments)[:, 0]
    line = np.zeros_like(leader)
    front.segments(line)[:] = mean * np.linalg.norm(led, axis=1, keepdims=True)
    return line


def _centre(positions_mm: np.ndarray, width_mm: float) -> np.ndarray:
    """The mean of the positions that are not wild."""
    off = np.linalg.norm(positions_mm - list(map(median, positions_mm.T.tolist())), axis=1)
    return positions_mm[off <= max(5 * median(off.tolist()), 0.75 * width_mm)].mean(axis=0)


def _outnumbered(entries: Entries, falloff: Falloff) -> np.ndarray:
    """Entries of a few echoes, at positions where most echoes look different."""
    tree = KDTree(entries.positions_mm)
    near = tree.query_ball_point(entries.positions_mm, falloff.width_mm / 2)
    most = np.array([entries.counts[rows].max() for rows in near])
    return (entries.counts < 0.15 * most) & (entries.counts < 12)
