"""Pseudo-SLAM as printed: which echoes are compared, and how (Schwartz 2012, section 5.1.1.1)."""

import numpy as np

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.lmds import Pairs, constrained_lmds
from BiometricNavLib.pseudoposition.ordering import (
    N_DIMENSIONS,
    NO_MOTION,
    Ordering,
    by_size,
    groups_of,
    placed_groups,
    shots_to_compare,
    side_by_side,
)
from BiometricNavLib.tracking.inputs import blocks
from BiometricNavLib.tracking.thesis import DissimilaritySearch
from BiometricNavLib.tracking.training_set import MIN_ECHOES, finite_and_sound

N_NEIGHBOURS = N_ANCHORS = 60
MAX_ECHOES = 100_000
_THRESHOLD = 0.5  # of the way from the noise to the ceiling, in squares
_MINOR_AXIS = 0.25  # of the principal axis


def order_as_printed(shots: Shots, depths: slice, progress: Progress) -> Ordering:
    """The thesis leaves the noise term and the threshold open; here they come from the measured pairs."""
    if shots.shape[0] > MAX_ECHOES:
        raise InputError(f"The thesis's method takes at most {MAX_ECHOES:,} echoes; the default takes more.")
    every = blocks(shots.shape[0], shots.shape[1], "Checking echoes", progress)
    rows = np.flatnonzero(np.concatenate([finite_and_sound(shots[run][:, depths].astype(float))[1] for run in every]))
    if len(rows) < MIN_ECHOES:
        raise TrainingError("The echoes are unusable: nearly all are blank, or hold NaN, infinite or huge samples.")
    stride = int(shots_to_compare(len(rows))[1])  # Anchors lie on the picture's grid, so that it shows them.
    anchors = np.unique(np.linspace(0, (len(rows) - 1) // stride, N_ANCHORS).astype(int)) * stride
    one, other, squares = _compare(shots, rows, anchors, depths, progress)

    # At a steady speed, the square at two shots apart is four times that at one, but for the noise.
    at_one, at_two = (float(np.median(squares[other - one == lag])) for lag in (1, 2))
    noise = float(np.clip((4 * at_one - at_two) / 3, 0, np.quantile(squares, 0.002) + 0.1 * at_one))
    # Echoes differ in strength, and so in how far they are from unrelated ones. T must lie below all of those.
    ceiling = float(np.quantile([np.quantile(squares[(one == at) | (other == at)], 0.8) for at in anchors], 0.1))
    if ceiling <= 1.3 * noise + 1e-5 * np.sum(shots[rows[:1]][:, depths].astype(float) ** 2):
        raise TrainingError(NO_MOTION)
    distance = np.sqrt((squares - noise).clip(0) / (ceiling - noise))  # equation 5.1, with the ceiling as the unit
    pairs = Pairs(len(rows), one, other, distance, _THRESHOLD**0.5)

    group = np.full(shots.shape[0], -1)
    group[rows] = by_size(groups_of(pairs.laplacian(pairs.attractive)))
    if group.max() < 0:
        raise TrainingError("No echo is like those before and after it: they are noise, or the motion outruns them.")
    positions = np.full((shots.shape[0], N_DIMENSIONS), np.nan)
    for number in placed_groups(group):
        positions[group == number] = constrained_lmds(pairs.among(group[rows] == number), N_DIMENSIONS, progress)
    positions = side_by_side(positions, group)
    spreads = positions[group == 0].std(axis=0)
    shown = shots_to_compare(len(rows))
    dimension = int(np.sum(spreads > _MINOR_AXIS * spreads[0]))
    return Ordering(positions, dimension, group, "thesis", rows[shown], lambda: _matrix(pairs, shown))


def _compare(
    shots: Shots, rows: np.ndarray, anchors: np.ndarray, depths: slice, progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each echo against the 60 after it and against the anchors: the earlier and later index, and d squared."""
    with_anchors = DissimilaritySearch(shots[rows[anchors]][:, depths].astype(np.float32))
    is_anchor = np.isin(np.arange(len(rows)), anchors)
    ones, others, squares = [], [], []
    for block in blocks(len(rows), shots.shape[1], "Comparing echoes", progress):
        echoes = shots[rows[block.start : block.stop + N_NEIGHBOURS]][:, depths].astype(np.float32)
        with_neighbours = DissimilaritySearch(echoes)
        for offset, echo in enumerate(echoes[: block.stop - block.start]):
            row = block.start + offset
            following = with_neighbours(echo, slice(offset + 1, offset + 1 + N_NEIGHBOURS))[0]
            new = (np.abs(anchors - row) > N_NEIGHBOURS) & ((anchors > row) | ~is_anchor[row])
            others.append(np.concatenate([row + 1 + np.arange(len(following)), anchors[new]]))
            ones.append(np.full(len(others[-1]), row))
            squares += [following, with_anchors(echo)[0][new]]
    one, other = np.sort([np.concatenate(ones), np.concatenate(others)], axis=0)
    return one, other, np.concatenate(squares)


def _matrix(pairs: Pairs, shown: np.ndarray) -> np.ndarray:
    matrix = np.full((len(shown), len(shown)), np.nan)
    both = np.isin(pairs.one, shown) & np.isin(pairs.other, shown)
    one, other = np.searchsorted(shown, [pairs.one[both], pairs.other[both]])
    matrix[one, other] = matrix[other, one] = np.where(pairs.attractive, pairs.distance, np.inf)[both]
    np.fill_diagonal(matrix, 0)
    return matrix
