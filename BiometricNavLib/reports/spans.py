"""Stretches of time, reduced to as many as a picture can show."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

_MOST_BINS = 1500


def runs_of(mask: np.ndarray) -> np.ndarray:
    """(runs, 2): the index at which each run of True starts, and the one after its end."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


@dataclass(frozen=True)
class TimeBins:
    """Whatever touches a bin marks all of it, so that nothing brief drops out of a long picture."""

    start_s: float
    width_s: float
    count: int

    @classmethod
    def over(cls, start_s: float, end_s: float, finest_s: float = 0.02) -> "TimeBins":
        width_s = max((end_s - start_s) / _MOST_BINS, finest_s)
        return cls(start_s, width_s, int((end_s - start_s) / width_s) + 1)

    @property
    def centres_s(self) -> np.ndarray:
        return self.start_s + self.width_s * (np.arange(self.count) + 0.5)

    def index(self, times_s: ArrayLike) -> np.ndarray:
        return ((np.asarray(times_s, float) - self.start_s) / self.width_s).clip(0, self.count - 1).astype(int)

    def touched(self, spans_s: ArrayLike) -> np.ndarray:
        """Whether each bin meets any of the (spans, 2) starts and ends."""
        first, last = self.index(spans_s).reshape(-1, 2).T
        steps = np.bincount(first, minlength=self.count + 1) - np.bincount(last + 1, minlength=self.count + 1)
        return steps.cumsum()[:-1] > 0

    def shade(self, panel: Axes, marked: np.ndarray, band: tuple[float, float], colour: str, **style: Any) -> None:
        """Fill the marked bins over `band`, a bottom and a height. The edge keeps a single bin visible."""
        bars = [(self.start_s + self.width_s * first, self.width_s * (end - first)) for first, end in runs_of(marked)]
        if bars:
            panel.broken_barh(bars, band, color=colour, linewidth=0.5, **style)
