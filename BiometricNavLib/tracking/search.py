"""Finds the entry and warp that match a line best.

The full search scans a few anchor entries on a coarse grid of warps, then climbs to the peak. While tracking, the
climb starts from the last match instead. A match depends on its peak alone, so both ways give the same answer.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from BiometricNavLib.tracking.matching import Coherence, Scan, Warps, rarity, summing_matrix
from BiometricNavLib.tracking.stencils import FAINTEST, Stencils

_MOST_STEPS = 24
_SCORE_CAUTION, _EVIDENCE_CAUTION = 0.2, 0.45


@dataclass(frozen=True, eq=False)
class Thresholds:
    evidence: np.ndarray
    """(entries,): a match with this much evidence is recognised."""
    score: np.ndarray
    """(entries,): so is one with this score, without a second look."""
    worth_trying: float
    """Coarse scores below this, a typical unrelated echo's best, are not followed up."""


class Match(NamedTuple):
    entry: int
    shift: int
    stretch: int
    score: float
    evidence: float
    """Infinite where the score alone leaves no doubt."""
    recognised: bool
    fine_shift: float
    place: list[float]
    """N_AXES coordinates from the entry, in falloff widths, then the position."""


class _Member(NamedTuple):
    """How to read one entry's stencil out of a block's scores."""

    cells: np.ndarray
    weights: np.ndarray
    biases: list[float]
    room: int
    """The largest change of shift at which the whole stencil is still among the block's warps."""


@dataclass(frozen=True, eq=False)
class _Block:
    """An entry's neighbours and theirs: enough to interpolate around any of the former."""

    entries: list[int]
    templates: np.ndarray
    members: list[_Member]
    """For the first entries."""
    window: "_Window"


class _Window:
    """The warps within `radius` lags of a shift and one lag of a stretch."""

    def __init__(self, warps: Warps, radius: int) -> None:
        self.radius = radius
        self.n_shifts = 2 * radius + 1
        lags = np.arange(-radius - 1, radius + 2)
        shifts, stretches = (grid.ravel() for grid in np.meshgrid(lags[1:-1], [-1, 0, 1]))
        first_rows = len(lags) * np.arange(len(warps.sample_index)) + radius + 1
        self.at: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        for stretch in range(-warps.front.max_stretch_lags, warps.front.max_stretch_lags + 1):
            base = warps.lags(0, stretch)
            index = (warps.sample_index + base[:, None])[:, None, :] + lags[:, None] - warps.front.max_shift_lags
            rows = (warps.lags(shifts, stretch + stretches) - base) + first_rows
            self.at[stretch] = index, summing_matrix(rows, first_rows.size * len(lags)).toarray(), rows


class Search:
    def __init__(
        self, warps: Warps, lines: np.ndarray, stencils: Stencils, chance: float, thresholds: Thresholds
    ) -> None:
        self.top_score = 0.0
        """The last full search's best score on the coarse grid."""
        self._enough_evidence, self._enough_score = thresholds.evidence.tolist(), thresholds.score.tolist()
        self._worth_trying = thresholds.worth_trying
        self._rarity = cache(lambda shift, stretch: float(rarity(warps.front, shift, stretch)))
        self._coherence = Coherence(warps.front)
        self._warps = warps
        self._templates = warps.templates(lines)
        self._stencils = stencils
        self._chance = np.float32(chance)
        self._faintest = np.float32(FAINTEST)
        self._scan = Scan(warps, coarse=True, caution=_SCORE_CAUTION)
        self._anchors = stencils.anchors
        self._anchor_templates = self._templates[stencils.anchors]
        self._max_shift, self._max_stretch = warps.front.max_shift_lags, warps.front.max_stretch_lags
        self._windows: dict[int, _Window] = {}
        self._blocks: dict[int, _Block] = {}

    def prepare(self) -> None:
        """Do now the set-up that would otherwise delay the first visit to each entry."""
        for entry in range(len(self._templates)):
            self._block_at(entry)

    def everywhere(self, line: np.ndarray, among: np.ndarray | None = None, n_tries: int = 6) -> Match | None:
        """The full search. `among` (entries,) leaves out the entries where it is False."""
        scores = self._scan.scores(line, self._anchor_templates)
        if among is not None:
            scores *= among[self._anchors]
        best = None
        for attempt in range(n_tries):
            warp, anchor = divmod(int(scores.argmax()), scores.shape[1])
            if not attempt:
                self.top_score = scores.item(warp, anchor)
            if scores.item(warp, anchor) <= self._worth_trying:
                break
            block = self._block_at(self._anchors.item(anchor))
            match = self._climb(line, block, self._scan.shifts.item(warp), self._scan.stretches.item(warp))
            if match and (among is None or among[match.entry]) and (best is None or match.evidence > best.evidence):
                best = match
                if best.recognised:
                    break
            scores[:, anchor] = 0
        return best

    def near(self, line: np.ndarray, last: Match) -> Match | None:
        """The shortcut: climb from the last match."""
        return self._climb(line, self._block_at(last.entry), last.shift, last.stretch, self._worth_trying)

    def _climb(
        self, line: np.ndarray, block: _Block, shift: int, stretch: int, worth_trying: float = 0
    ) -> Match | None:
        """Return the peak, or None if it lies past the allowed shift."""
        for _ in range(_MOST_STEPS):
            window = block.window
            index, summing, rows = window.at[stretch]
            windows = line[shift + self._max_shift :].take(index)
            power, energy = self._warps.correlate(windows, block.templates)
            scores = summing.dot(power)
            peak = int(scores.argmax())
            score = scores.item(peak)
            if score < worth_trying:
                return None
            n_entries = len(block.entries)
            warp, column = divmod(peak, n_entries)
            stretch_step, shift_step = divmod(warp, window.n_shifts)
            shift_step -= window.radius
            shift += shift_step
            if abs(shift) > self._max_shift:
                return None
            settled = stretch_step == 1 or abs(stretch + stretch_step - 1) > self._max_stretch
            if not settled:
                stretch += stretch_step - 1
            if settled and column < len(block.members) and abs(shift_step) <= block.members[column].room:
                break
            block = self._block_at(block.entries[column])
        else:
            return None
        member = block.members[column]
        logs = scores.take(member.cells + warp * n_entries)
        logs -= self._chance
        place = member.weights.dot(np.log(np.maximum(logs, self._faintest))).tolist()
        entry = block.entries[column]
        before, after = scores.item(peak - n_entries), scores.item(peak + n_entries)
        fine_shift = shift + (after - before) / (4 * score - 2 * before - 2 * after + 1e-9)
        evidence = math.inf
        if score < self._enough_score[entry] or abs(stretch) > 1:
            along = rows[warp]
            windows = windows.reshape(len(energy), -1).take(along, axis=0)
            unwound, evidence = self._coherence(windows, energy.take(along), self._templates[entry], stretch)
            score = max(score, unwound)
            evidence /= 1 + _EVIDENCE_CAUTION * self._rarity(shift, stretch)
        recognised = evidence >= self._enough_evidence[entry] or score >= self._enough_score[entry]
        place = list(map(float.__add__, place, member.biases))
        return Match(entry, shift, stretch, score, evidence, recognised, fine_shift, place)

    def _block_at(self, entry: int) -> _Block:
        return self._blocks.get(entry) or self._blocks.setdefault(entry, self._make_block(entry))

    def _make_block(self, centre: int) -> _Block:
        stencils = self._stencils
        inner = stencils.members(centre).tolist()
        entries = [row for row in dict.fromkeys(inner + stencils.neighbours[inner].ravel().tolist()) if row >= 0]
        column = {entry: number for number, entry in enumerate(entries)}
        reaches = np.abs(stencils.offsets[inner]).max(axis=1).clip(1).tolist()
        radius = min(max(reaches) + 1, self._max_shift + self._max_stretch)
        if radius not in self._windows:
            self._windows[radius] = _Window(self._warps, radius)
        members = []
        for entry, reach in zip(inner, reaches, strict=True):
            columns = [column[row] for row in stencils.members(entry).tolist()]
            index = stencils.offsets[entry, : len(columns)] * len(entries) + np.array(columns)
            weights = np.ascontiguousarray(stencils.weights[entry, :, : len(columns)])
            members.append(_Member(index, weights, stencils.biases[entry].tolist(), radius - reach))
        return _Block(entries, self._templates[entries].transpose(1, 2, 0), members, self._windows[radius])
