"""Decides which landmarks are neighbours. One false link would fold the path, and one missing link would cut it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.likeness import Likeness
from BiometricNavLib.tracking.entries import Entries
from BiometricNavLib.tracking.matching import unrelated

_SURE, _PLAUSIBLE, _FAINTEST = 0.7, 1.1, 1.8  # squares
_TWINNED = 0.25  # of the landmarks
_MOST_HOPS = 3
_SHORTEST = 0.02  # distance
_N_STRANGERS, _TAIL = 2000, 0.1


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every landmark against every other, and against chance."""

    similarity: np.ndarray
    squares: np.ndarray
    """Squared distances, without the effect of noise."""
    by_chance: np.ndarray
    """A sample of the similarities of unrelated landmarks."""
    extent: float

    @classmethod
    def of(cls, landmarks: Entries, known: np.ndarray, likeness: Likeness, progress: Progress) -> "Comparison":
        """`known` are the similarities between the first few."""
        lines, purity = landmarks.lines, landmarks.purity(likeness.falloff)
        similarity = likeness.between(lines, known, progress)
        squares = -np.log((similarity / np.outer(purity, purity)).clip(1e-3, 1))
        some = np.linspace(0, len(lines) - 1, min(_N_STRANGERS // len(lines) + 8, 100)).astype(int)
        templates = likeness.scan.warps.templates(lines)
        by_chance = [likeness(line, templates)[0] for line in unrelated(lines[some], likeness.scan.warps.front)]
        return cls(similarity, squares, np.concatenate(by_chance), likeness.extent)

    def rarer_than(self, probability: float) -> np.ndarray:
        """The pairs that are more alike than unrelated ones are with this probability, by an exponential tail."""
        start = np.quantile(self.by_chance, 1 - _TAIL)
        scale = np.mean(self.by_chance[self.by_chance >= start] - start)
        return self.similarity > start + scale * math.log(_TAIL / probability)

    @property
    def real(self) -> np.ndarray:
        """The pairs that are so alike that chance would seldom give even one."""
        return self.rarer_than(0.02 / self.squares.size)

    def links(self, vouched: np.ndarray, *, last_resort: bool) -> np.ndarray:
        """(landmarks, landmarks): the distance between neighbours, and 0 for the rest.

        A strong likeness is a link. A weaker one counts where the strong links agree with it, or where it is among the
        pairs `vouched` (n, 2) for. As a `last_resort`, groups are joined where they are most alike beyond chance.
        """
        real = self.real & (self.squares < min(_FAINTEST, 0.8 * self.extent))
        sure = self.rarer_than(0.5 / self.squares.size) & (self.squares < min(_SURE, self.extent / 3))
        sure[*vouched.T] = sure[*vouched.T[::-1]] = True
        if last_resort:
            tree = minimum_spanning_tree(np.where(sure, 0.5, np.where(real, 2 - self.similarity, 0))).toarray() > 0
            sure |= tree | tree.T
        hops = shortest_path(sure, unweighted=True)
        plausible = self.rarer_than(0.005) & (self.squares < min(_PLAUSIBLE, self.extent / 2)) & (hops <= _MOST_HOPS)
        linked = sure | plausible | _rungs(np.where(real, self.similarity, 0), hops)
        np.fill_diagonal(linked, False)
        return np.where(linked, np.sqrt(self.squares).clip(_SHORTEST, math.sqrt(2 * _FAINTEST)), 0)


def _rungs(similarity: np.ndarray, hops: np.ndarray) -> np.ndarray:
    """Links between the way out and the way back, where tissue has deformed so that the two are only somewhat alike.

    Far tissue is that alike here and there. A twin for a good share of all the landmarks is no accident.
    """
    beyond = np.where(np.isfinite(hops) & (hops > 2 * _MOST_HOPS), similarity, 0)
    twins = beyond.argmax(axis=1)
    # A likeness that only trails off along the path is higher still a step nearer.
    peaked = beyond.max(axis=1) >= np.where(hops[twins] == 1, similarity, 0).max(axis=1).clip(1e-9)
    rows = np.flatnonzero(peaked & peaked[twins] & (hops[twins[twins], np.arange(len(twins))] <= 1))
    rungs = np.zeros(similarity.shape, bool)
    rungs[rows, twins[rows]] = rungs[twins[rows], rows] = len(rows) > _TWINNED * len(twins)
    return rungs
