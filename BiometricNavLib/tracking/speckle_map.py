"""The default method's table, and how it judges a match."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from BiometricNavLib.tracking.entries import Entries
from BiometricNavLib.tracking.estimate import OUT_OF_RANGE, UNRECOGNISED, Estimate
from BiometricNavLib.tracking.frontend import Demodulator, FrontEnd
from BiometricNavLib.tracking.matching import Scan, Warps
from BiometricNavLib.tracking.search import Match, Search, Thresholds
from BiometricNavLib.tracking.stencils import N_AXES, Stencils
from BiometricNavLib.tracking.survey import Falloff

_STRONG = 0.5  # of the on-path similarity: no entry outside the neighbourhood can then match better
# Layered tissue far away can be faintly alike, however unlikely chance makes it. So a match is never trusted that
# seems this far off the path, or, under a beam too narrow or wide for that, has these shares of the on-path similarity.
_FURTHEST_MM, _FAINTEST = 2.0, (1 / 7, 1 / 5)
_DOUBT = 10
_STEADY = 0.8  # of the last similarity


@dataclass(frozen=True, eq=False)
class Validity:
    thresholds: Thresholds
    outward: np.ndarray
    """(entries, components): at an edge of the table, the unit vector that points out of it; zeros elsewhere."""
    edge_limits_mm: np.ndarray
    """(entries,): how far along `outward` a position may lie."""
    on_path: float
    """The similarity of a new echo on the trained path."""


@dataclass(frozen=True, eq=False)
class SpeckleMap:
    front: FrontEnd
    falloff: Falloff
    entries: Entries
    stencils: Stencils
    validity: Validity

    @property
    def positions_mm(self) -> np.ndarray:
        return self.entries.positions_mm

    @property
    def depth_mm(self) -> tuple[float, float]:
        return self.front.depth_mm

    def similarities(self, rows: slice) -> np.ndarray:
        scan, lines = Scan(Warps(self.front), coarse=True), self.entries.lines[rows]
        templates = scan.warps.templates(lines)
        return self.falloff.similarity(np.array([scan.best(line, templates)[0] for line in lines]))

    def envelopes(self) -> np.ndarray:
        """The entries' echoes as (entries, depths) over `depth_mm`."""
        return np.abs(self.entries.lines[:, self.front.margin_lags :][:, : self.front.n_lags])

    def search(self) -> Search:
        return Search(
            Warps(self.front), self.entries.lines, self.stencils, self.falloff.chance, self.validity.thresholds
        )

    def locator(self, *, shortcuts: bool = True) -> Callable[[np.ndarray], Estimate]:
        return Locator(self, shortcuts=shortcuts).from_echo


class Locator:
    """Turns successive echoes into estimates."""

    def __init__(self, model: SpeckleMap, *, shortcuts: bool = True) -> None:
        self._demodulate = Demodulator(model.front)
        self._search = model.search()
        self._search.prepare()
        self._shortcuts = shortcuts
        self._last: Match | None = None
        self._n_components = model.positions_mm.shape[1]
        outward, limits_mm = model.validity.outward, model.validity.edge_limits_mm
        self._edges = {int(entry): (outward[entry], limits_mm[entry]) for entry in np.flatnonzero(outward.any(axis=1))}
        self._on_path = model.validity.on_path
        self._chance, self._width_mm, self._lag_mm = model.falloff.chance, model.stencils.width_mm, model.front.lag_mm
        self._faintest = self._on_path * float(np.clip(math.exp(-((_FURTHEST_MM / self._width_mm) ** 2)), *_FAINTEST))
        self._doubt_mm = _DOUBT * model.falloff.luck * self._width_mm

    def from_echo(self, echo: np.ndarray) -> Estimate:
        fault = self._demodulate(echo)
        return Estimate.lost(self._n_components, fault) if fault else self.from_line(self._demodulate.line)

    def from_line(self, line: np.ndarray) -> Estimate:
        match = self._find(line)
        chance = self._chance
        similarity = max((match.score if match else self._search.top_score) - chance, 1e-9) / (1 - chance)
        if match is None or not match.recognised or similarity < self._faintest:
            self._last = None
            return Estimate.lost(self._n_components, UNRECOGNISED, similarity)
        if self._shortcuts:
            self._last = match
        position_mm = np.array(match.place[N_AXES:])
        away = math.log(self._on_path / similarity)
        if match.entry in self._edges:
            outward, limit_mm = self._edges[match.entry]
            away_mm = self._width_mm * math.sqrt(max(away, 0))
            # A weak match may be past the edge rather than beside the path, so it must be further inside.
            if outward @ position_mm + self._doubt_mm * max(away_mm / self._width_mm - 0.5, 0) ** 2 > limit_mm:
                return Estimate.lost(self._n_components, OUT_OF_RANGE, similarity, away_mm)
        # What the place among the entries does not explain of the lost similarity lies across the path.
        across = away - math.hypot(*match.place[:N_AXES]) ** 2
        off_path_mm = self._width_mm * math.sqrt(across) if across > 0 else 0.0
        return Estimate(True, position_mm, similarity, off_path_mm, match.fine_shift * self._lag_mm)

    def _find(self, line: np.ndarray) -> Match | None:
        last = self._last
        if last is not None:
            match = self._search.near(line, last)
            if match is not None and match.recognised:
                chance = self._chance
                if match.score - chance >= min(_STRONG * self._on_path * (1 - chance), _STEADY * (last.score - chance)):
                    return match
        return self._search.everywhere(line)
