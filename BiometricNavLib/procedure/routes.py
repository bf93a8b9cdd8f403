"""Carry points between two times through every approved link that bears on them.

Links that close a loop are redundant. They are consolidated by weighted least squares, which gives each the share that
it would carry of a current between the two times, if its variance were its resistance.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from BiometricNavLib.procedure.catalogue import Link
from BiometricNavLib.procedure.motion import Motion

CONFLICT_RATIO = 2.0
"""Honest sources lie further apart than this many times their joint uncertainty less than once in a hundred."""
_NO_SHARE = 1e-6


class Carried(NamedTuple):
    """Columns, with one row a point."""

    ras_mm: np.ndarray
    uncertainty_mm: np.ndarray
    disagreement_mm: np.ndarray
    """The furthest that one source lies from what the others say."""
    conflict: np.ndarray


def reconcile(design: np.ndarray, variances: np.ndarray, misfits: np.ndarray) -> tuple[np.ndarray, ...]:
    """For observations (sources, points, 3) of `design` times the unknowns, give for each point: the factor by which
    their scatter exceeds their uncertainties (at least 1), their disagreement, and whether that is a conflict.
    """
    weighted = design.T / variances
    fit = design @ np.linalg.solve(weighted @ design, weighted)
    residuals = np.linalg.norm(misfits - np.tensordot(fit, misfits, 1), axis=-1)
    redundancy = (1 - np.diag(fit))[:, None]
    apart_mm = np.where(redundancy > _NO_SHARE**2, residuals / np.maximum(redundancy, _NO_SHARE**2), 0)
    scatter = np.sqrt((residuals**2 / variances[:, None]).sum(axis=0) / max(len(design) - design.shape[1], 1))
    conflict = apart_mm**2 * redundancy > CONFLICT_RATIO**2 * variances[:, None]
    return np.maximum(scatter, 1), apart_mm.max(axis=0), conflict.any(axis=0)


class Route:
    """From one state of an anatomy to another. `ends` holds each link's two states."""

    def __init__(
        self, links: list[Link], ends: list[tuple[int, int]], start: int, end: int, motion_of: Callable[[Link], Motion]
    ) -> None:
        self._start, self._end = start, end
        variances = np.array([link.uncertainty_mm**2 for link in links])
        shares = _shares(ends, variances, start, end) if start != end else np.zeros(len(links))
        used = np.flatnonzero(abs(shares) > _NO_SHARE)
        self.links = [links[row] for row in used]
        self._ends, self._shares, self._variances = [ends[row] for row in used], shares[used], variances[used]
        self._motions = [motion_of(link) for link in self.links]
        self.has_loops = len(self.links) >= max(len(np.unique(self._ends)), 1)
        self.is_linear = all(motion.is_linear for motion in self._motions)

    def strongest_chain(self) -> list[tuple[Motion, bool]]:
        """The motions that have the most say, from the start, and whether each runs forward. Without loops, all."""
        chain, state = [], self._start
        while state != self._end:
            outward = [
                share * ((start == state) - (end == state))
                for share, (start, end) in zip(self._shares, self._ends, strict=True)
            ]
            start, end = self._ends[row := int(np.argmax(outward))]
            chain.append((self._motions[row], start == state))
            state = end if start == state else start
        return chain

    def carry(self, points: np.ndarray) -> Carried:
        places, turns = {self._start: points}, {self._start: np.eye(3)}
        misfits = np.zeros((len(self.links), *points.shape))
        waiting = list(range(len(self.links)))
        while waiting:
            row = next(row for row in waiting if not places.keys().isdisjoint(self._ends[row]))
            waiting.remove(row)
            (start, end), motion = self._ends[row], self._motions[row]
            turn = motion.linear_part[:3, :3]
            if start not in places:
                places[start], turns[start] = motion.to_start(places[end]), np.linalg.solve(turn, turns[end])
            elif end not in places:
                places[end], turns[end] = motion.to_end(places[start]), turn @ turns[start]
            else:  # It closes a loop. Misfits are compared as they would lie at the route's start.
                misfits[row] = (places[start] - motion.to_start(places[end])) @ np.linalg.inv(turns[start]).T
        moved = places[self._end] + np.tensordot(self._shares, misfits, 1) @ turns[self._end].T
        uncertainty_mm = np.full(len(points), np.sqrt(self._shares**2 @ self._variances))
        if not self.has_loops:
            return Carried(moved, uncertainty_mm, np.zeros(len(points)), np.zeros(len(points), bool))
        scatter, disagreement_mm, conflict = reconcile(_design(self._ends, self._start)[0], self._variances, misfits)
        return Carried(moved, uncertainty_mm * scatter, disagreement_mm, conflict)


class States:
    """An anatomy rests in one state from each link's start or end to the next.

    Where no chain of links says otherwise, it is taken not to have moved, except at `breaks_s`.
    """

    def __init__(self, links: list[Link], breaks_s: Iterable[float], motion_of: Callable[[Link], Motion]) -> None:
        self._links, self._motion_of, breaks_s = links, motion_of, set(breaks_s)
        self._times_s = sorted({-np.inf, *breaks_s, *(time for link in links for time in (link.start_s, link.end_s))})
        numbers = {time_s: number for number, time_s in enumerate(self._times_s)}
        self._related = DisjointSet(numbers.values())
        for link in links:
            self._related.merge(numbers[link.start_s], numbers[link.end_s])
        self._states = [0]
        for number, time_s in enumerate(self._times_s[1:], 1):
            unmoved = time_s not in breaks_s and self._related.merge(number - 1, number)
            self._states.append(self._states[-1] if unmoved else number)

    def at(self, time_s: float) -> int:
        return self._states[bisect_right(self._times_s, time_s) - 1]

    def route(self, start: int, end: int) -> Route | None:
        """None if nothing relates the two states."""
        if not self._related.connected(start, end):
            return None
        links = [link for link in self._links if self._related.connected(start, self.at(link.start_s))]
        ends = [(self.at(link.start_s), self.at(link.end_s)) for link in links]
        return Route(links, ends, start, end, self._motion_of)


def _design(ends: list[tuple[int, int]], fixed: int) -> tuple[np.ndarray, np.ndarray]:
    """(links, states): each link observes its end less its start. Also the states, which leave out the fixed one."""
    states, pairs = np.setdiff1d(ends, fixed), np.array(ends)
    return (pairs[:, 1:] == states).astype(float) - (pairs[:, :1] == states), states


def _shares(ends: list[tuple[int, int]], variances: np.ndarray, start: int, end: int) -> np.ndarray:
    design, states = _design(ends, start)
    weighted = design.T / variances
    return np.linalg.solve(weighted @ design, states == end) @ weighted
