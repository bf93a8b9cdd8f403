"""Thermal dose in cumulative equivalent minutes at 43 C (Sapareto and Dewey 1984), with bounds."""

import math

import numpy as np

LETHAL_CEM43 = 240.0
BOUND_SIGMAS = 2.0
_HOTTEST_C = 120.0
"""Dose is counted as if nothing were hotter, which keeps it finite."""
_COOLING_S = 30.0
"""Across a longer gap, the estimate changes within this time, if the pixel has ever changed so fast."""
_LONGEST_GAP_S = 3600.0
"""A longer gap counts as this long: the procedure has stopped, or the clock is wrong."""
_LONGEST_UNPOWERED_S = 150.0
"""Nor does more of a gap count with the power off: the slowest cooling gives less dose than this long without any."""
_LN2 = float(np.log(2))


def dose_cem43(start_c: np.ndarray, end_c: np.ndarray, duration_s: np.ndarray | float) -> np.ndarray:
    """The integral of R^(43 - T) in minutes while T moves linearly; R is 0.5 from 43 C up and 0.25 below."""
    low = np.clip(np.minimum(start_c, end_c), 0, _HOTTEST_C) - 43
    high = np.minimum(np.maximum(start_c, end_c), _HOTTEST_C) - 43
    # A span of a millikelvin at least lets one formula serve steady temperatures too.
    high = np.maximum(high, low + 1e-3)
    cool_high, warm_high = np.minimum(high, 0), np.maximum(high, 0)
    cool = np.exp(2 * _LN2 * cool_high) * np.expm1(2 * _LN2 * (np.minimum(low, 0) - cool_high)) / 2
    warm = np.exp(_LN2 * warm_high) * np.expm1(_LN2 * (np.maximum(low, 0) - warm_high))
    return (cool + warm) / (low - high) * (duration_s / (60 * _LN2))


def _across_gap(
    start_c: np.ndarray, end_c: np.ndarray, span_s: np.ndarray, fastest_c_per_s: np.ndarray, ceiling_c: np.ndarray
) -> np.ndarray:
    """The dose and its bounds, (3, pixels). Each leaves its start for a level, rests there, and goes on to its end."""
    step_c = np.abs(end_c - start_c)
    speed = np.maximum(fastest_c_per_s, step_c / span_s) + 1e-9
    # The estimate rests at the cooler end, and is in no hurry over a short gap. A bound goes as far as it can.
    speed[0] = np.minimum(speed[0], step_c[0] / np.minimum(span_s, _COOLING_S) + 1e-9)
    cooler_c = np.minimum(start_c, end_c)
    level_c = (start_c + end_c + np.array([[0], [-1], [1]]) * speed * span_s) / 2
    level_c[0], level_c[1] = cooler_c[0], np.maximum(level_c[1], np.minimum(cooler_c[1], 0))
    level_c[2] = np.minimum(level_c[2], np.maximum(ceiling_c, end_c[2]))
    out_s, back_s = np.abs(level_c - start_c) / speed, np.abs(end_c - level_c) / speed
    resting = dose_cem43(level_c, level_c, np.maximum(span_s - out_s - back_s, 0))
    return dose_cem43(start_c, level_c, out_s) + resting + dose_cem43(level_c, end_c, back_s)


class DoseMeter:
    """Accumulates each pixel's dose, lower bound and upper bound between its own measurements.

    The bounds follow the temperature less and plus two standard deviations. Across lost frames they also let it move
    down or up as fast as that pixel has ever been seen to change, but not up once the power is off.
    """

    def __init__(self, shape: tuple[int, ...], body_c: float, time_s: float) -> None:
        self._body_c, self.unpowered_since_s = body_c, math.inf
        self._totals = np.zeros((3, *shape))
        self._last_c = np.full((3, *shape), body_c, np.float32)
        self._last_s = np.full(shape, time_s)
        self._fastest_c_per_s = np.zeros(shape, np.float32)
        self._seen = np.zeros(shape, bool)

    def add(
        self,
        change_c: np.ndarray,
        uncertainty_c: np.ndarray,
        time_s: float,
        interval_s: float,
        hidden_c: np.ndarray | float = 0.0,
    ) -> None:
        """Count up to a frame that is NaN where unmeasured. `interval_s` is the usual time between frames.

        `hidden_c` is heat that the frame may lack, and raises only the upper bound.
        """
        measured = np.isfinite(change_c)
        margin_c = BOUND_SIGMAS * uncertainty_c
        now_c = np.stack([change_c, change_c - margin_c, change_c + margin_c + hidden_c]) + np.float32(self._body_c)
        now_c = np.where(measured, now_c, self._last_c)
        elapsed_s = (self._span_s(self._last_s, time_s) * measured).astype(np.float32)
        rate = np.abs(now_c[0] - self._last_c[0]) / np.maximum(elapsed_s, np.float32(interval_s))
        np.maximum(self._fastest_c_per_s, rate, out=self._fastest_c_per_s)
        step = dose_cem43(self._last_c, now_c, elapsed_s)
        if (gap := elapsed_s > 1.5 * interval_s).any():
            ends_c, ceiling_c = (self._last_c[:, gap], now_c[:, gap]), self._ceiling_c(gap, time_s)
            step[:, gap] = _across_gap(*ends_c, elapsed_s[gap], self._fastest_c_per_s[gap], ceiling_c)
        self._totals += step
        self._last_c = now_c
        self._last_s[measured] = time_s
        self._seen |= measured

    def doubt(self, pixels: np.ndarray) -> None:
        """What was measured in these may not have been heat, so it proves no dose."""
        self._totals[1][pixels], self._last_c[1][pixels] = 0, self._body_c

    def read(self, time_s: float) -> np.ndarray:
        """(3, ...): dose, lower and upper bound; NaN where never measured.

        Where a pixel's last measurement is older than `time_s`, the upper bound supposes that it has heated since.
        """
        totals = np.where(self._seen, self._totals, np.nan)
        if (overdue := self._seen & (self._last_s < time_s)).any():
            span_s = self._span_s(self._last_s[overdue], time_s)
            totals[2][overdue] += dose_cem43(self._last_c[2][overdue], self._ceiling_c(overdue, time_s), span_s)
        return totals

    def _span_s(self, last_s: np.ndarray, time_s: float) -> np.ndarray:
        until_s = np.minimum(np.maximum(last_s, self.unpowered_since_s) + _LONGEST_UNPOWERED_S, time_s)
        return np.minimum(until_s - last_s, _LONGEST_GAP_S)

    def _ceiling_c(self, pixels: np.ndarray, time_s: float) -> np.ndarray:
        """The most that they may have reached by a time, since they were last measured."""
        powered_s = np.clip(min(time_s, self.unpowered_since_s) - self._last_s[pixels], 0, _LONGEST_GAP_S)
        return self._last_c[2][pixels] + self._fastest_c_per_s[pixels] * powered_s
