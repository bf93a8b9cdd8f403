"""Heat that fills a slice looks like drift. This bounds how much may have been removed as such."""

import math

import numpy as np

_FASTEST_CHANGE_C_PER_S, _TREND_SIGMAS = 1.0 / 60, 3.0
"""A magnet leaves its trend by no more than this rate, and this many of the trend's standard deviations."""
_STEP_C, _STEP_C_PER_S = 2.0, 1.0
"""Nothing heats a whole slice faster. Such a step is the scanner's, as when it sets its frequency again."""
_COOLING_S = 600.0
"""Heat that was hidden in new baselines falls by a factor of e in this time, at the slowest."""


def share_doubted(excess_c: float, allowed_c: float) -> float:
    """How far an excess of drift may be heat: not at all up to half of what is allowed, and wholly beyond it."""
    return min(max(2 * excess_c / allowed_c - 1, 0.0), 1.0)


class HiddenHeat:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.map_c = np.zeros(shape, np.float32)
        """The most that a map may lack."""
        self.suspected = False
        """While it is, the drift must not be learnt as a trend."""
        self._carried_c, self._restored_c = np.zeros(shape, np.float32), 0.0
        self._time_s, self._mean_c = -math.inf, 0.0

    def step_c(self, mean_c: float, time_s: float) -> float:
        """The step in the drift's mean since the last frame if it is too sudden for heat, or else zero."""
        step_c, self._mean_c = mean_c - self._mean_c, mean_c
        elapsed_s, self._time_s = max(time_s - self._time_s, 0), max(time_s, self._time_s)
        self._carried_c *= math.exp(-elapsed_s / _COOLING_S)
        return step_c if abs(step_c) > _STEP_C + _STEP_C_PER_S * elapsed_s else 0.0

    def judge(self, excess_c: float, trend_c2: float, unwatched_s: float) -> float:
        """How far, from 0 to 1, a mean drift this much over its trend may be heat."""
        sigmas = 1.0 if self.suspected else _TREND_SIGMAS
        allowed_c = sigmas * math.sqrt(trend_c2) + _FASTEST_CHANGE_C_PER_S * unwatched_s
        self.suspected = excess_c > allowed_c
        return share_doubted(excess_c, allowed_c)

    def hold(self, removed_c: np.ndarray | float, restored_c: float = 0.0) -> None:
        """`restored_c` is warming that the map shows, though the model of the heat does not have it."""
        self.map_c, self._restored_c = self._carried_c + np.maximum(removed_c, np.float32(0)), restored_c

    def rest(self, time_s: float) -> None:
        """New baselines take in whatever is hidden or restored, and the drift starts again from zero."""
        self._carried_c, self.suspected = self.map_c + np.float32(self._restored_c), False
        self.step_c(0.0, time_s)
        self.hold(0.0)
