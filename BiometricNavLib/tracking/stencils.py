"""Interpolation between entries.

Under a Gaussian beam, -log(similarity) is a squared distance, in units of the falloff width. So an echo's *place*
among an entry's neighbours is linear in the logarithms of its similarities to them, whatever factor noise or a
sideways shift puts on all of them. This holds on curves, loops and sheets, and past the last entry, where it shows
that the tissue has left the table.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from BiometricNavLib.progress import Progress
from BiometricNavLib.tracking.entries import Entries
from BiometricNavLib.tracking.matching import Scan, Warps, rarity
from BiometricNavLib.tracking.survey import Falloff

MAX_NEIGHBOURS = 12
N_AXES = 3
FAINTEST = 0.02
"""Similarities are held above this before their logarithm is taken."""

_NEIGHBOUR = 0.4  # of the similarity that two entries at one place would have
_ANCHOR_COVER = 0.72
_LEAST_SPREAD = 0.22  # widths; a further direction with less is only noise in the positions
_SPECKLE_ERROR = 0.035  # widths; how far uneven speckle misplaces an entry among its neighbours
_CAUTION = 0.3
_N_CANDIDATES = 32


@dataclass(frozen=True, eq=False)
class Stencils:
    neighbours: np.ndarray
    """(entries, MAX_NEIGHBOURS): the entry itself, then its neighbours, the most similar first; padded with -1."""
    offsets: np.ndarray
    """(entries, MAX_NEIGHBOURS): the lags by which a neighbour sees the same echo deeper than the entry does."""
    weights: np.ndarray
    """(entries, N_AXES + components, MAX_NEIGHBOURS): from log similarities to place and position."""
    biases: np.ndarray
    """(entries, N_AXES + components)."""
    anchors: np.ndarray
    """Few entries, such that every entry is one of them or very like one."""
    width_mm: float
    """The falloff width. Unlike the survey's, it is free of the positions' noise."""

    def members(self, entry: int) -> np.ndarray:
        return self.neighbours[entry][self.neighbours[entry] >= 0]


class _Link(NamedTuple):
    square: float
    """-log(similarity), without the effect of noise."""
    offset: int


_Links = list[dict[int, _Link]]


def fit_stencils(entries: Entries, falloff: Falloff, warps: Warps, progress: Progress) -> Stencils:
    n_entries, n_components = entries.positions_mm.shape
    links = _link(entries, falloff, Scan(warps, stretching=False, caution=_CAUTION), progress)
    neighbours = np.full((n_entries, MAX_NEIGHBOURS), -1, np.int32)
    offsets = np.zeros_like(neighbours)
    weights = np.zeros((n_entries, N_AXES + n_components, MAX_NEIGHBOURS), np.float32)
    biases = np.zeros(weights.shape[:2])
    members = [_neighbours(entry, links, entries.positions_mm / falloff.width_mm) for entry in range(n_entries)]
    steps_mm = [entries.positions_mm[rows] - entries.positions_mm[rows[0]] for rows in members]
    squares = [np.array([links[rows[0]][row].square for row in rows]) for rows in members]
    widths_mm = np.array(list(map(_width_mm, steps_mm, squares)))
    width_mm = float(np.nanmedian(widths_mm)) if np.isfinite(widths_mm).any() else falloff.width_mm
    # Speckle makes each local width a noisy figure, so small departures from the overall one count only half.
    departures = np.log(np.nan_to_num(widths_mm / width_mm, nan=1).clip(0.2, 5))
    widths_mm = width_mm * np.exp(departures - (departures / 2).clip(-0.12, 0.12))
    disputes_mm = np.zeros_like(entries.positions_mm)
    for entry, rows in enumerate(members):
        neighbours[entry, : len(rows)] = rows
        offsets[entry, : len(rows)] = [links[entry][row].offset for row in rows]
        matrix = _trilateration(steps_mm[entry], squares[entry], widths_mm[entry])
        weights[entry, :, : len(rows)], biases[entry] = matrix, matrix @ squares[entry]
        expected = np.sum(steps_mm[entry] ** 2, axis=1) / widths_mm[entry] ** 2
        disputes_mm[entry] = matrix[N_AXES:] @ (expected - squares[entry])
    biases[:, N_AXES:] += (
        entries.positions_mm + _doubt(disputes_mm, entries.counts, width_mm, falloff.noise_mm)[:, None] * disputes_mm
    )
    return Stencils(neighbours, offsets, weights, biases, _anchors(links), width_mm)


def _link(entries: Entries, falloff: Falloff, scan: Scan, progress: Progress) -> _Links:
    """For each entry, those that it resembles, the nearest first."""
    templates = scan.warps.templates(entries.lines)
    purity = entries.purity(falloff)  # noise keeps even coincident entries apart
    reach_mm = 2 * falloff.scatter_mm + falloff.width_mm
    candidates = KDTree(entries.positions_mm).query(entries.positions_mm, _N_CANDIDATES, distance_upper_bound=reach_mm)[
        1
    ]
    links: _Links = []
    for entry, near in enumerate(candidates):
        progress("Linking entries", entry / len(candidates))
        near = near[(near < len(candidates)) & (near != entry)]
        scores, warps = scan.best(entries.lines[entry], templates[near])
        shifts = scan.shifts[warps]
        similarity = falloff.similarity(scores * (1 + _CAUTION * rarity(scan.warps.front, shifts, 0)))
        squares = -np.log((similarity / (purity[entry] * purity[near])).clip(FAINTEST, 0.999))
        order = [row for row in np.argsort(squares) if falloff.similarity(scores[row]) > 0.6 * falloff.luck]
        links.append({entry: _Link(0.0, 0)} | {int(near[row]): _Link(squares[row], shifts[row]) for row in order})
    return links


def _anchors(links: _Links) -> np.ndarray:
    covers = [[row for row, link in near.items() if link.square < -np.log(_ANCHOR_COVER)] for near in links]
    covered = np.zeros(len(links), bool)
    anchors = []
    for entry, near in enumerate(covers):
        if not covered[entry]:
            anchors.append(max(near, key=lambda row: np.count_nonzero(~covered[covers[row]])))
            covered[[entry, *covers[anchors[-1]]]] = True
    return np.unique(anchors)


def _neighbours(entry: int, links: _Links, places: np.ndarray) -> list[int]:
    """The close entries, and any further one that is the nearest in its direction. `places` are in widths."""
    rows = np.array(list(links[entry]))
    squares = np.array([link.square for link in links[entry].values()])
    steps = places[rows] - places[entry]
    lengths = np.linalg.norm(steps, axis=1)
    close = squares < -np.log(_NEIGHBOUR)
    by_luck = ~close & (lengths > np.sqrt(squares) + 0.6)
    # A nearer entry only hides another if it is itself far enough away to interpolate with.
    hides = (steps @ steps.T > 0.25 * lengths) & (lengths[:, None] < lengths) & ~by_luck[:, None]
    return rows[~by_luck & (close | ~hides.any(axis=0))][:MAX_NEIGHBOURS].tolist()


def _width_mm(steps_mm: np.ndarray, squares: np.ndarray) -> float:
    apart = np.sum(steps_mm**2, axis=1)
    weights = apart * np.exp(-squares)  # the other branch of a loop is unlike without being far, and must not count
    return float(np.sqrt(weights @ apart / (weights @ squares))) if weights.any() else np.nan


def _trilateration(steps_mm: np.ndarray, squares: np.ndarray, width_mm: float) -> np.ndarray:
    """(N_AXES + components, members): from log similarities plus `squares` to the place, and to the same in mm.

    Solves log s[k] + squares[k] = constant + 2 place . step[k] / width, along the directions that the members span.
    """
    share = np.exp(-squares) / np.exp(-squares).sum()
    root = np.sqrt(share)[:, None]
    left, spreads, directions = np.linalg.svd(root * (steps_mm - share @ steps_mm) / width_mm, full_matrices=False)
    n_axes = int(np.sum(spreads[:N_AXES] >= np.clip(spreads[0], 0.01, _LEAST_SPREAD)))
    to_place = (left[:, :n_axes] * root / (2 * spreads[:n_axes])).T
    return np.vstack([to_place, np.zeros((N_AXES - n_axes, len(share))), width_mm * directions[:n_axes].T @ to_place])


def _doubt(disputes_mm: np.ndarray, counts: np.ndarray, width_mm: float, noise_mm: float) -> np.ndarray:
    """How far to move each entry from its own position towards where its neighbours put it, from 0 to 1."""
    of_speckle = (_SPECKLE_ERROR * width_mm) ** 2
    of_positions = np.median((2.2 * np.sum(disputes_mm**2, axis=1) - of_speckle) * counts).clip(0, noise_mm**2) / counts
    return of_positions / (of_positions + of_speckle)
