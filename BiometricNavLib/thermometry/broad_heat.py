"""Gives heat that covers much of a slice back what the fit took for drift."""

import numpy as np

from BiometricNavLib.thermometry.breadth import enclosed_sign, floor_doubt_c, is_broad, less_polynomial
from BiometricNavLib.thermometry.drift import Drift
from BiometricNavLib.thermometry.drift_trend import DriftTrend
from BiometricNavLib.thermometry.heat_state import HeatState
from BiometricNavLib.thermometry.hidden_heat import HiddenHeat, share_doubted
from BiometricNavLib.thermometry.unheated import UnheatedRegion

_WIDESPREAD = 0.5
"""The share of a slice beyond which heat and drift can trade places."""


class BroadHeat:
    """Under broad heat the drift's curvature cannot be seen, so it follows its trend.

    Heat stands on a floor of zero, unless it still slopes at the tissue's rim. Then the floor is in doubt, and the
    trend has a say in the drift's mean and slope too.
    """

    def __init__(self, drift: Drift, rad_per_c: float, fat: np.ndarray) -> None:
        self._drift, self._rad_per_c = drift, rad_per_c
        self._trend = DriftTrend(len(drift.terms_rad))
        self.hidden = HiddenHeat(drift.weight.shape)
        self.unheated = UnheatedRegion(fat, rad_per_c)
        self._broad, self._sign, self.largest_drift_c = False, 0, 0.0

    def forget_trend(self) -> None:
        self._trend = DriftTrend(len(self._drift.terms_rad))

    def note_baseline(self, time_s: float, step_rad: float | None) -> None:
        """A baseline's mean phase against the one before it; None where they cannot be compared."""
        if step_rad is None:
            self.forget_trend()
        self.hidden.rest(time_s)
        self._trend.add_baseline(time_s, (step_rad or 0) / self._rad_per_c)

    def rest(self, time_s: float) -> None:
        """The baselines are new."""
        self._drift.phase_rad[:] = 0
        self.hidden.rest(time_s)
        self.unheated.forget()

    def dome_c(self, time_s: float) -> float:
        """The height of the curvature that drift has gained beyond its trend, which may be the start of broad heat."""
        excess_c = self._drift.phase_rad / self._rad_per_c - self._drift.map_of(self._trend.forecast(time_s)[0])
        measured = self._drift.weight > 0
        return float(np.ptp(less_polynomial(excess_c, 1, measured)[measured]))

    def restore(
        self, state: HeatState, change_c: np.ndarray, time_s: float, step_sign: int
    ) -> tuple[np.ndarray, float]:
        """Correct the state and a map of it. Returns the map, and the variance of its floor."""
        drift, measured = self._drift, self._drift.weight > 0
        self._broad = state.heated and bool(step_sign or is_broad(change_c, measured, self._broad))
        removed_c = drift.terms_rad / self._rad_per_c
        mean_c = float(removed_c[:1].sum())
        self._trend.shift(self.hidden.step_c(mean_c, time_s))
        if not self._trend:  # The baselines are kept elsewhere, so it starts from this frame.
            self._trend.add_baseline(time_s, 0)
            self._trend.shift(mean_c)
        terms_c, trend_c2 = self._trend.forecast(time_s)
        slow_c = self._slow_warming_c(time_s)
        expected_rad = self._rad_per_c * drift.map_of(terms_c)
        if self._broad:
            curve_c = drift.hold_curvature(expected_rad) / self._rad_per_c
            state.add_everywhere(curve_c)
            change_c = change_c + curve_c
        else:
            drift.allow_curvature()
            self.largest_drift_c = max(self.largest_drift_c, mean_c - self.unheated.certain_c, key=abs)
        change_c = self._levelled(state, change_c, step_sign)
        excess_c = (drift.phase_rad - expected_rad) / self._rad_per_c
        mean_excess_c = float(excess_c[measured].mean())
        doubt = self.hidden.judge(mean_excess_c, trend_c2, self._trend.unwatched_s(time_s))
        if self._broad or self.hidden.suspected:
            self._trend.drop_unsettled()
        else:
            self._trend.add(time_s, removed_c)
        share = 0.0
        if self._broad:
            floor_c2 = floor_doubt_c(change_c, measured) ** 2
            # A departure that heat cannot explain shows that the drift has left its trend.
            trend_c2 = max(trend_c2, float(np.mean(excess_c[measured] ** 2)) - 4 * floor_c2)
            share = floor_c2 / (floor_c2 + trend_c2)
        restored_c = max(self.unheated.certain_c - max(share * mean_excess_c, 0), 0)
        restored_c2 = self.unheated.sd_c**2 if restored_c else 0
        slow_c = min(slow_c, self.unheated.warming_c + 2 * self.unheated.sd_c)
        self.hidden.hold(np.maximum(doubt * excess_c, slow_c) * (1 - share) - restored_c, restored_c)
        return change_c + share * excess_c + restored_c, share * trend_c2 + restored_c2

    def _slow_warming_c(self, time_s: float) -> float:
        """The drift's mean over its first trend, as far as a magnet would not have strayed so."""
        drift, (terms_c, trend_c2) = self._drift, self._trend.first_forecast(time_s)
        excess_rad = (drift.phase_rad - drift.map_of(self._rad_per_c * terms_c))[drift.weight > 0]
        excess_c = float(excess_rad.mean()) / self._rad_per_c
        return excess_c * share_doubted(excess_c, 2 * trend_c2**0.5)

    def _levelled(self, state: HeatState, change_c: np.ndarray, step_sign: int) -> np.ndarray:
        drift = self._drift
        if np.mean(np.abs(change_c[drift.weight > 0]) > 0.1) <= _WIDESPREAD:
            self._sign = 0
            return change_c
        if step_sign or not self._sign:
            self._sign = enclosed_sign(change_c[drift.sampled], drift.weight[drift.sampled]) or self._sign or step_sign
        level_c = drift.level(change_c, self._sign)
        state.add_everywhere(-level_c)
        drift.phase_rad += self._rad_per_c * level_c
        return change_c - level_c
