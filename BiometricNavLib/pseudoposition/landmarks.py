"""The default Pseudo-SLAM: a few landmark echoes cover the path, and the tracker places every echo among them."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import TrainingError
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.layout import lay_out, link
from BiometricNavLib.pseudoposition.likeness import Likeness, spread_in_time
from BiometricNavLib.pseudoposition.ordering import Ordering, by_size, on_principal_axes, shots_to_compare
from BiometricNavLib.tracking.entries import Entries, average_lines
from BiometricNavLib.tracking.frontend import Demodulator
from BiometricNavLib.tracking.inputs import blocks
from BiometricNavLib.tracking.search import Thresholds
from BiometricNavLib.tracking.settings import TrainingSettings
from BiometricNavLib.tracking.speckle_map import SpeckleMap, Validity
from BiometricNavLib.tracking.stencils import fit_stencils

MAX_LANDMARKS = 2000
_POOL = 1000
_ROUNDS = 4
_WIDEST_COVER, _FEWEST_STEPS = 0.13, 12  # the square within which a landmark stands for an echo, and the extent over it
_SURE, _PLAUSIBLE = 0.7, 1.1
_JUMP = 3.0
_WELL_PLACED = 0.55  # of the similarity of an echo at a landmark


def order_by_landmarks(shots: Shots, sample_rate_hz: float, settings: TrainingSettings, progress: Progress) -> Ordering:
    progress("Surveying echoes", 0)
    likeness = Likeness.of(shots, sample_rate_hz, settings)
    demodulator = Demodulator(likeness.scan.warps.front)
    landmarks = Entries(np.zeros((0, len(demodulator.line)), np.complex64), np.zeros((0, 1)), np.zeros(0, int))
    waiting, crossed = np.arange(shots.shape[0]), np.zeros((0, 2), int)
    similarity, n_linked = np.zeros((0, 0)), -1
    # A sample can miss a rare excursion, and chance can hide a weak link. Placing every echo shows both.
    for _ in range(_ROUNDS):
        lines, faults = demodulator.lines(shots[waiting[spread_in_time(len(waiting), _POOL)]])
        landmarks += _cover(lines[faults == ""], landmarks, likeness, progress)
        similarity = likeness.between(landmarks.lines, similarity)
        distances = _distances_of_links(similarity, landmarks, crossed, likeness)
        if np.count_nonzero(distances) == n_linked:
            break
        n_linked = int(np.count_nonzero(distances))
        kept = np.arange(len(distances))
        places, group, dimension = lay_out(distances[np.ix_(kept, kept)])
        places = places[:, : dimension.max()]
        positions, fit = _place(shots, replace(landmarks[kept], positions_mm=places), likeness, progress)
        waiting = np.flatnonzero(fit < _WELL_PLACED)
        crossed = np.vstack([crossed, kept[_jumps(positions, places)]])

    placed = np.isfinite(positions[:, 0])
    starts = np.array([places[group == number, 0].min() for number in range(group.max() + 1)])
    of_shot = np.where(placed, np.searchsorted(starts - 5, positions[:, 0]) - 1, -1)
    ranked = by_size(of_shot)
    n_axes = int(dimension[group == of_shot[np.argmax(ranked == 0)]][0])
    positions[ranked != 0] = np.nan
    compared = shots_to_compare(len(positions))
    shown = demodulator.lines(shots[compared])
    return Ordering(
        on_principal_axes(positions[:, :n_axes]),
        n_axes,
        ranked,
        "default",
        compared,
        lambda: _distances(*shown, likeness),
    )


_APART = (
    "The echoes fall into unconnected groups, with no motion within any: the tissue jumps between a few places, or "
    "the echoes are of several channels."
)


def _cover(lines: np.ndarray, known: Entries, likeness: Likeness, progress: Progress) -> Entries:
    """New landmarks, such that every line is near one of them or a `known` one. Each averages the lines nearest it."""
    scan, repeat = likeness.scan, likeness.falloff.repeat
    templates = scan.warps.templates(lines)
    least = repeat * math.exp(-min(_WIDEST_COVER, likeness.extent / _FEWEST_STEPS) - likeness.noise / 2)
    best, owners, warps = np.zeros(len(lines)), np.full(len(lines), -1), np.zeros(len(lines), int)

    def claim(mean: np.ndarray, count: int, rows: np.ndarray, number: int) -> None:
        similarity, found = likeness(mean, templates[rows], least / 2)
        similarity *= repeat**0.5 + (1 - repeat**0.5) / count  # as if the mean were as noisy as one line
        better = similarity > best[rows]
        best[rows[better]], owners[rows[better]], warps[rows[better]] = similarity[better], number, found[better]

    for line, count in zip(known.lines, known.counts, strict=True):
        claim(line, count, np.flatnonzero(best < least), -1)
    means: list[np.ndarray] = []
    for leader in range(len(lines)):
        if best[leader] >= least:
            continue
        progress("Choosing landmarks", float(np.mean(best >= least)))
        if len(means) + len(known.counts) == MAX_LANDMARKS:
            raise TrainingError(f"The motion does not repeat: it would need over {MAX_LANDMARKS:,} landmarks.")
        similarity, found = likeness(lines[leader], templates, least)
        similarity[leader], found[leader] = 1, len(scan.shifts) // 2
        near = similarity >= least
        means.append(average_lines(lines[near], lines[leader], found[near], scan))
        claim(means[-1], near.sum(), np.flatnonzero(similarity > 0.6 * least), len(means) - 1)
    groups = [np.flatnonzero(owners == number) for number in np.unique(owners[owners >= 0])]
    averages = [average_lines(lines[rows], means[owners[rows[0]]], warps[rows], scan) for rows in groups]
    return Entries(
        np.array(averages, np.complex64).reshape(-1, lines.shape[1]),
        np.zeros((len(groups), 1)),
        np.array([len(rows) for rows in groups], int),
    )


def _distances_of_links(
    similarity: np.ndarray, landmarks: Entries, jumps: np.ndarray, likeness: Likeness
) -> np.ndarray:
    """`jumps` (n, 2) are the landmarks of successive echoes that were placed apart, which vouch for a weak link."""
    purity = landmarks.purity(likeness.falloff)
    squares = -np.log((similarity / np.outer(purity, purity)).clip(1e-3, 1))
    sure = (squares < min(_SURE, likeness.extent / 3)) & (similarity > likeness.unusual(6))
    if len(jumps) and np.mean(similarity[*jumps.T] > likeness.unusual(2)) > 0.5:
        crossings = np.zeros(similarity.shape, int)
        np.add.at(crossings, tuple(np.vstack([jumps, jumps[:, ::-1]]).T), 1)
        sure |= (crossings > 0) & (similarity > np.where(crossings > 1, likeness.unusual(2), likeness.unusual(4)))
    elif len(jumps) > len(similarity):  # The echoes are not in the order of time, or the motion outruns them.
        tree = minimum_spanning_tree(np.where(similarity > likeness.unusual(7), 2 - similarity, 0)).toarray() > 0
        sure |= tree | tree.T
    plausible = (squares < min(_PLAUSIBLE, likeness.extent / 2)) & (similarity > likeness.unusual(4))
    return link(np.sqrt(squares), sure, plausible)


def _jumps(positions: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The nearest landmarks (n, 2) of successive echoes that were placed far apart."""
    placed = positions[np.isfinite(positions[:, 0])]
    jumps = np.flatnonzero(np.linalg.norm(np.diff(placed, axis=0), axis=1) > _JUMP)
    return KDTree(places).query(placed[np.column_stack([jumps, jumps + 1])])[1]


def _place(shots: Shots, landmarks: Entries, likeness: Likeness, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """Each echo's position, or NaN; and its similarity, where 1 is that at a landmark, or NaN for a faulty echo."""
    falloff, n_landmarks = likeness.falloff, len(landmarks.counts)
    on_path = float(np.sqrt(falloff.repeat) * np.median(landmarks.purity(falloff)))
    enough = falloff.chance + (1 - falloff.chance) * max(falloff.luck, 0.3 * on_path)
    never = np.full(n_landmarks, np.inf)
    thresholds = Thresholds(never, np.full(n_landmarks, enough), enough / 2)
    locate = SpeckleMap(
        likeness.scan.warps.front,
        falloff,
        landmarks,
        fit_stencils(landmarks, falloff, likeness.scan.warps, progress),
        Validity(thresholds, np.zeros_like(landmarks.positions_mm), never, on_path),
    ).locator()
    positions, similarity = np.empty((shots.shape[0], landmarks.positions_mm.shape[1])), np.empty(shots.shape[0])
    for block in blocks(shots.shape[0], shots.shape[1], "Placing echoes", progress):
        estimates = list(map(locate, np.asarray(shots[block])))
        positions[block] = [estimate.position_mm for estimate in estimates]
        similarity[block] = [estimate.similarity or np.nan for estimate in estimates]
    return positions, similarity / on_path


def _distances(lines: np.ndarray, faults: np.ndarray, likeness: Likeness) -> np.ndarray:
    similarity = likeness.between(lines, np.zeros((0, 0))) + np.eye(len(lines))
    distances = np.sqrt(-np.log((similarity / likeness.falloff.repeat).clip(1e-9, 1)))
    distances[similarity < likeness.falloff.luck] = np.inf
    distances[faults != ""] = distances[:, faults != ""] = np.nan
    return distances
