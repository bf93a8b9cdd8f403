"""Links that the order in time vouches for: where the motion seems to jump, two landmarks may yet be neighbours."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree

from BiometricNavLib.pseudoposition.links import Comparison

_JUMP, _ANYWHERE = 3.0, 12.0  # units
_SHORTEST_STAY = 3  # echoes
_MOST_PASSED = 8  # landmarks, between two echoes
_HABIT = 4  # crossings
_NO_ROUTE = -9999  # scipy's


def vouched_for(comparison: Comparison, positions: np.ndarray, places: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Pairs (n, 2) of landmarks to link. `positions` are successive echoes'; `places` and `group` are landmarks'."""
    placed = positions[np.isfinite(positions[:, 0])]
    around = np.arange(-_SHORTEST_STAY, _SHORTEST_STAY + 2)
    passes = KDTree(places).query(placed.take(_jumps(placed)[:, None] + around, axis=0, mode="clip"))[1]
    ends = passes[:, _SHORTEST_STAY : _SHORTEST_STAY + 2]
    # A probe that is switched between two places crosses anywhere, and one of those jumps may look alike by chance.
    kept = np.ones(len(ends), bool)
    for rows, sides in _habits(ends, group):
        kept[rows] = min(np.ptp(places[side], axis=0).max() for side in sides) <= _ANYWHERE
    ends, passes = ends[kept], passes[kept]
    by_likeness = _by_likeness(comparison, ends, passes)
    joined = {frozenset(pair) for pair in group[by_likeness].tolist()}
    apart = [group[one] != group[other] and frozenset(group[[one, other]]) not in joined for one, other in ends]
    return np.vstack([by_likeness, *_by_habit(comparison, ends[np.array(apart, bool)], places, group)])


def _jumps(placed: np.ndarray) -> np.ndarray:
    jumps = np.flatnonzero(np.linalg.norm(np.diff(placed, axis=0), axis=1) > _JUMP)
    # An echo that was misplaced by a chance likeness makes two jumps, there and back, which vouch for nothing.
    around, stays = np.arange(1, _SHORTEST_STAY + 1), np.ones(len(jumps), bool)
    for start, later in ((jumps, jumps[:, None] + 1 + around), (jumps + 1, jumps[:, None] - around)):
        apart = np.linalg.norm(placed.take(later, axis=0, mode="clip") - placed[start, None], axis=2)
        stays &= apart.min(axis=1, initial=np.inf) > _JUMP
    return jumps[stays]


def _habits(ends: np.ndarray, group: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each two groups that the motion often jumps between: a mask of those jumps, and their ends (2, n) in each."""
    ends = np.take_along_axis(ends, np.argsort(group[ends], axis=1), axis=1)
    both, counts = np.unique(group[ends], axis=0, return_counts=True)
    for numbers in both[(counts >= _HABIT) & (both[:, 0] != both[:, 1])]:
        rows = (group[ends] == numbers).all(axis=1)
        yield rows, ends[rows].T


def _by_likeness(comparison: Comparison, ends: np.ndarray, passes: np.ndarray) -> np.ndarray:
    """Fast motion passes over landmarks, and a link across them would split the path into strands.

    So a jump vouches for the likeliest route between its `ends`, and for the ends alone only where there is none.
    """
    pairs, firsts, counts = np.unique(np.sort(ends), axis=0, return_index=True, return_counts=True)
    alike = np.where(counts > 1, comparison.rarer_than(0.03)[*pairs.T], comparison.rarer_than(0.005)[*pairs.T])
    costs = np.where(comparison.real, 1 / comparison.similarity.clip(1e-9), 0)
    starts, rows = np.unique(pairs[:, 0], return_inverse=True)
    trees, votes = shortest_path(costs, indices=starts, return_predecessors=True)[1], np.zeros(costs.shape, int)
    for (start, end), tree, visited, count, is_alike in zip(pairs, rows, passes[firsts], counts, alike, strict=True):
        route = [end]
        while route[-1] not in (start, _NO_ROUTE) and len(route) <= _MOST_PASSED:
            route.append(trees[tree, route[-1]])
        if route[-1] != start or not set(visited).isdisjoint(route[1:-1]):  # what it visits does not lie between
            route = [start, end] if is_alike else []
        votes[route[:-1], route[1:]] += count + is_alike
    return np.argwhere(votes + votes.T > 1)


def _by_habit(comparison: Comparison, ends: np.ndarray, places: np.ndarray, group: np.ndarray) -> list[np.ndarray]:
    """Groups that the motion passes between again and again, always at one spot, are neighbours however unlike."""
    links = []
    for _, sides in _habits(ends, group):
        spots = [np.ptp(places[side], axis=0).max() for side in sides]
        sizes = np.array([np.ptp(places[group == number], axis=0).max() for number in group[sides[:, 0]]])
        if (spots <= np.minimum(2 * _JUMP, sizes / 3 + 1)).all():
            one, other = map(np.unique, sides)
            row, column = divmod(int(comparison.similarity[np.ix_(one, other)].argmax()), len(other))
            links.append(np.array([one[row], other[column]]))
    return links
