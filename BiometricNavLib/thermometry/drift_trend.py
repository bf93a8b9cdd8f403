"""Where field drift was heading before heat grew too broad to be told from it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

_SAMPLE_S, _SAMPLES = 2.0, 60
_SETTLING_S = 30.0
"""Drift younger than this may yet prove to be the start of broad heating."""
_RATE_SD_C_PER_S = 1.5 / 60
"""Of a magnet that has not been watched: 0.015 ppm a minute."""
_STEADY_SD_C_PER_S, _RATE_SHARE, _SAMPLE_SD_C = 0.2 / 60, 0.15, 0.03
"""A watched rate may still change by this much, and by this share of itself."""


_KNOWN_SD_C_PER_S = 0.25 / 60


@dataclass(eq=False)
class _Line:
    middle_s: float
    middle_c: np.ndarray
    rates: np.ndarray
    scatter_c2: float
    rate_variance: float

    def at(self, time_s: float) -> tuple[np.ndarray, float]:
        ahead_s = time_s - self.middle_s
        rate_variance = self.rate_variance + _STEADY_SD_C_PER_S**2 + _RATE_SHARE**2 * float(self.rates @ self.rates)
        return self.middle_c + self.rates * ahead_s, self.scatter_c2 + rate_variance * ahead_s**2


class DriftTrend:
    """A straight line through time for each term of the drift, in degrees. The first term is the mean."""

    def __init__(self, n_terms: int) -> None:
        self._n_terms = n_terms
        self._samples: deque[tuple[float, np.ndarray]] = deque(maxlen=_SAMPLES)
        self._waiting: deque[tuple[float, np.ndarray]] = deque()
        self._first: _Line | None = None

    def __bool__(self) -> bool:
        return bool(self._samples)

    def add_baseline(self, time_s: float, step_c: float) -> None:
        """The reference takes each new baseline's mean phase, so the earlier ones fall back by the step to it."""
        self._first = None
        for _, terms_c in self._samples:
            terms_c[:1] -= step_c
        if not self._samples or time_s >= self._samples[-1][0] + _SAMPLE_S / 4:
            self._samples.append((time_s, np.zeros(self._n_terms)))

    def add(self, time_s: float, terms_c: np.ndarray) -> None:
        if not self._waiting or time_s >= self._waiting[-1][0] + _SAMPLE_S:
            self._waiting.append((time_s, terms_c))
        while self._waiting[0][0] < time_s - _SETTLING_S:
            self._samples.append(self._waiting.popleft())

    def shift(self, step_c: float) -> None:
        """The mean has stepped, and its trend goes on from there."""
        if self._first:
            self._first.middle_c[:1] += step_c
        for _, terms_c in (*self._samples, *self._waiting):
            terms_c[:1] += step_c

    def unwatched_s(self, time_s: float) -> float:
        return time_s - self._samples[-1][0]

    def drop_unsettled(self) -> None:
        self._waiting.clear()

    def forecast(self, time_s: float) -> tuple[np.ndarray, float]:
        """The terms, and the variance of their mean."""
        return self._line().at(time_s)

    def first_forecast(self, time_s: float) -> tuple[np.ndarray, float]:
        """The same from the earliest samples that showed a rate, since the later ones take in any slow warming.

        Drift that looks like cooling may die away, so it is not counted on.
        """
        line = self._first or self._line()
        if line.rate_variance < _KNOWN_SD_C_PER_S**2:
            self._first = line
        line.rates[:1] = np.maximum(line.rates[:1], 0)
        return line.at(time_s)

    def _line(self) -> _Line:
        times_s, terms_c = map(np.array, zip(*self._samples, strict=True))
        ages_s, middle_c = times_s - times_s.mean(), terms_c.mean(axis=0)
        misfit_c = (terms_c - middle_c - np.outer(ages_s, ages_s @ terms_c) / (ages_s @ ages_s + 1e-9))[:, :1]
        scatter_c2 = _SAMPLE_SD_C**2 + float(np.sum(misfit_c**2)) / max(len(times_s) - 2, 1)
        spread_s2 = ages_s @ ages_s + scatter_c2 / _RATE_SD_C_PER_S**2
        return _Line(times_s.mean(), middle_c, ages_s @ terms_c / spread_s2, scatter_c2, scatter_c2 / spread_s2)
