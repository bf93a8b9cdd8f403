"""The default method: a Kalman filter on heat diffusion that gains freedom wherever the data demand it."""

from collections import deque
from copy import deepcopy
from statistics import median_low

import numpy as np

from BiometricNavLib.thermometry.alarms import CERTAIN_SIGMAS
from BiometricNavLib.thermometry.assimilation import Assimilation
from BiometricNavLib.thermometry.breadth import SPOILT_SHARE, enclosed_sign, jumped_share
from BiometricNavLib.thermometry.broad_heat import BroadHeat
from BiometricNavLib.thermometry.drift import Drift
from BiometricNavLib.thermometry.erratic import ErraticPixels, lone_leaps
from BiometricNavLib.thermometry.heat_state import HeatState
from BiometricNavLib.thermometry.misfit import MEMORY, Misfit
from BiometricNavLib.thermometry.phase import PhaseMap, unwrapped_in_space
from BiometricNavLib.thermometry.settings import ThermometrySettings
from BiometricNavLib.thermometry.sharp_edges import SharpEdges, with_fine_detail
from BiometricNavLib.thermometry.spots import blurred

_SUSPECT_EXCESS, _SUSPECT_C = 0.7, 1.0
_DOUBTED_SIGMAS = 2.0
_MAX_NOISE_GAIN = 3.0
_STEP_SHARE = 0.05
_COOL_C = 1.2

# Errors that the covariance leaves out.
_UNSEEN_SHARE, _UNFOUND_SHARE = 0.05, 0.7
"""Heat too faint to be found, over one pixel's noise: within a spot, and where there is none."""
_UNFOUND_PEAK, _TALLEST_DOME_C = 1.6, 3.0
_SHAPE_ERROR = 0.003
_LONE_SIGMAS, _LONE_NOISE_C = 4.2, 2.0
"""One pixel this far over the model is not believed, but widens its uncertainty, unless it is this noisy."""
_FRAMES_AVERAGED, _SECONDS_AVERAGED = 4.0, 5.0
_FRESH_SHARE = 0.6
"""The part of the covariance that shows as error against a noiseless reference; the rest is allowance for change."""


def shrunk_while_doubted(change_c: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Noise or a shifted edge now and then passes for a spot, whose height it then also sets.

    Cooling is the less likely and the less safe reading, so it is doubted until some of it is certain.
    """
    scores = change_c / np.sqrt(variance)
    warmest, coldest = float(scores.max()), float(scores.min())
    change_c = change_c * min(max(warmest, -coldest) / _DOUBTED_SIGMAS, 1) ** 2
    return np.where(change_c < 0, change_c * min(abs(coldest) / CERTAIN_SIGMAS, 1) ** 4, change_c)


class HeatFilter:
    """One slice. Each frame, it predicts the heat, and unwraps the phase about that prediction.

    After the Kalman update, whatever still does not fit is taken straight from the measurement.
    """

    def __init__(self, fat: np.ndarray, settings: ThermometrySettings, focus: tuple[float, ...] | None) -> None:
        shape = fat.shape
        self.state = HeatState(shape, settings.spacing_mm)
        self._rad_per_c = settings.rad_per_c
        self._drift = Drift(shape, settings.spacing_mm, settings.drift_order)
        self.broad = BroadHeat(self._drift, self._rad_per_c, fat)
        self._edges, self.erratic = SharpEdges(shape), ErraticPixels(shape)
        self._misfit = Misfit(self.state, self._rad_per_c)
        self._assimilation = Assimilation(self.state, self._drift, self._misfit, focus)
        self._noise_gains = deque([1.0], maxlen=5)
        self._time_s: float | None = None
        self._step_sign = 0

    def start_warm(self, change_c: np.ndarray, time_s: float) -> None:
        self.state.add_everywhere(change_c)
        self._time_s = time_s

    def coast(self, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        """The heat that remains at a time, and its variance, after `state.let_cool` and with the baselines new."""
        self.state.cool(self._elapsed_s(time_s, 0))
        self.broad.rest(time_s)
        self._misfit.recent_c[:] = 0
        return self.state.fields[0].copy(), self.state.variance_c2()

    def estimate(self, phase: PhaseMap, time_s: float, interval_s: float) -> tuple[np.ndarray, np.ndarray] | None:
        """The change, and its variance or NaN where unmeasured, (rows, columns) each; None for a spoilt frame."""
        elapsed_s = self._advance(time_s, interval_s, phase)
        state, drift = self.state, self._drift
        gain = max(phase.patch_gain, min(median_low(self._noise_gains), _MAX_NOISE_GAIN))
        gain = gain if gain > 1.1 else 1.0
        self._weight = phase.weight * (self._rad_per_c / gain) ** 2
        drift.weigh(self._weight)
        drift_before_rad = drift.phase_rad.copy()
        unforeseen_rad = drift.unwrap(phase.phase_rad - self._rad_per_c * state.fields[0], phase.weight)
        unwrapped_c = unwrapped_in_space(unforeseen_rad, phase.weight > 0) / self._rad_per_c
        innovation_c = unwrapped_c - drift.fit(unwrapped_c)
        jumped = jumped_share(innovation_c, self._weight)
        step_sign = enclosed_sign(unwrapped_c, self._weight) if jumped > _STEP_SHARE else 0
        if jumped > SPOILT_SHARE and not step_sign:
            drift.phase_rad = drift_before_rad
            return None
        if jumped <= _STEP_SHARE and self._leaves_out_erratic(innovation_c):
            innovation_c = unwrapped_c - drift.fit(unwrapped_c)

        measured_c, horizon_s = state.fields[0] + unwrapped_c, max(3 * interval_s, 3.0)
        recent_sd = (phase.fixed_share + (1 - phase.fixed_share) * (1 - MEMORY) / (1 + MEMORY)) ** 0.5
        residual_c = self._assimilation.update(innovation_c, elapsed_s, recent_sd, horizon_s)
        drift.phase_rad += self._rad_per_c * (measured_c - state.fields[0] - residual_c)
        model_c, unexplained_c = state.fields[0].copy(), residual_c
        trust = self._misfit.take(residual_c, self._weight)
        sharp_c, sharp_variance = self._edges.fit(model_c, unexplained_c, self._weight, state.box)
        residual_c = residual_c * (1 - trust)
        self._noise_gains.append(gain * self._assimilation.finder.noise_gain(residual_c))
        self._misfit.follow(residual_c, self._weight, recent_sd, elapsed_s)
        self._step_sign = step_sign

        # The reference's noise is the same in every frame, so the filter does not average it away as it supposes.
        averaged = max(_FRAMES_AVERAGED, _SECONDS_AVERAGED / interval_s)
        variance = (_FRESH_SHARE + phase.fixed_share * averaged) * state.variance_c2() + self._misfit.variance_c2
        noise_c2 = 1 / np.maximum(self._weight, 1e-6)
        variance += (trust + _UNSEEN_SHARE**2) * noise_c2
        change_c, seen_c = state.fields[0].copy(), model_c + unexplained_c
        left_c2 = np.maximum(seen_c - change_c, 0) ** 2 * (self._weight > _LONE_NOISE_C**-2)
        variance += np.where(left_c2 * self._weight > _LONE_SIGMAS**2, left_c2 / 3, 0)
        if state.heated:
            boxed = (each[state.box] for each in (change_c, variance, seen_c, self._weight))
            change_c[state.box], variance[state.box] = with_fine_detail(*boxed)
        sharp = np.isfinite(sharp_c)
        change_c[sharp], variance[sharp] = sharp_c[sharp], sharp_variance[sharp]
        self.broad.unheated.read(phase, drift.phase_rad)
        change_c, hidden_c2 = self.broad.restore(state, change_c, time_s, step_sign)
        variance += hidden_c2 + (_SHAPE_ERROR * change_c) ** 2
        if state.heated:
            state.fit_box(horizon_s)
            fitted_c, change_c = change_c, shrunk_while_doubted(change_c, variance)
            variance += np.maximum(fitted_c - change_c, 0) ** 2
        change_c, variance = self._with_suspect(change_c, variance)
        # Wherever it reads cool, a narrow spot may hide in the noise, and the more so if recent frames hint at one.
        unfound_c2 = np.maximum(_UNFOUND_SHARE**2 * noise_c2, np.maximum(self._misfit.recent_c, 0) ** 2 / 2)
        variance = np.maximum(variance, (unfound_c2 - 2 * change_c**2) * (change_c < _COOL_C))
        return change_c, np.where(self._weight > 0, variance, np.nan)

    def _leaves_out_erratic(self, innovation_c: np.ndarray) -> bool:
        """Take the weight from erratic pixels, and from the state what they put there. False if there are none."""
        erratic = self.erratic.find(self.state.fields[0] + innovation_c, self._weight)
        cool = (self.state.fields[0] < _COOL_C) & ~self._assimilation.at_focus
        left_out = erratic | lone_leaps(self._rad_per_c * innovation_c, self._weight / self._rad_per_c**2)
        left_out |= self.erratic.unconfirmed(innovation_c, self._weight, cool)
        if not left_out.any():
            return False
        self._weight = self._weight * ~left_out
        self._drift.weigh(self._weight)
        steady = (~erratic).astype(np.float32)
        for field in self.state.fields:
            np.copyto(field, blurred(field * steady, 1.5) / (blurred(steady, 1.5) + 1e-4), where=erratic)
        return True

    def unfound_c(self, peak_c: float, found: bool, time_s: float) -> float:
        """The least uncertainty of a peak: what a wide dome, or a narrow spot not yet believed, could hide."""
        dome_c = self.broad.dome_c(time_s) if peak_c < _TALLEST_DOME_C else 0.0
        least_c = max(dome_c, self.erratic.withheld_c - peak_c) / 1.5
        if found:
            return least_c
        weight = self._weight[self._weight > 0]
        if (at_focus := self._weight[self._assimilation.at_focus & (self._weight > 0)]).size:
            weight = at_focus
        return max(_UNFOUND_PEAK / float(weight.mean()) ** 0.5, least_c)

    def _with_suspect(self, change_c: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A spot that nearly stands out from the noise shows faintly, with an uncertainty that covers its height."""
        spot = self._assimilation.suspect
        chance = (spot.excess - _SUSPECT_EXCESS) / (1 - _SUSPECT_EXCESS)
        if not 0 < chance < 1 or abs(change_c[spot.row, spot.column]) > _SUSPECT_C / 2:
            return change_c, variance
        profile = spot.profile((slice(0, len(change_c)), slice(0, change_c.shape[1])))
        shown_c = min(max(chance * spot.height_c / 2, -_SUSPECT_C), _SUSPECT_C)
        return change_c + shown_c * profile, variance + (spot.height_c / 2 * profile) ** 2

    def _elapsed_s(self, time_s: float, at_first_s: float) -> float:
        before_s = time_s - at_first_s if self._time_s is None else self._time_s
        self._time_s = max(time_s, before_s)
        return max(float(time_s - before_s), 1e-6)

    def _advance(self, time_s: float, interval_s: float, phase: PhaseMap) -> float:
        """Predict the heat. Where a wrong guess could slip a wrap or follows a step, look for a cut in the power."""
        elapsed_s = self._elapsed_s(time_s, interval_s)
        steps = int(np.clip(round(elapsed_s / interval_s), 1, 16))
        rise_rad = elapsed_s * np.abs(self._rad_per_c * self.state.boxed[1]).max(initial=0)
        if steps < 3 and rise_rad < 1 and not self._step_sign:
            self.state.advance(elapsed_s, steps)
            return elapsed_s
        cut = deepcopy(self.state)
        cut.switch_off()
        agreement = []
        for state in (self.state, cut):
            state.advance(elapsed_s, steps)
            left_rad = phase.phase_rad - self._drift.phase_rad - self._rad_per_c * state.fields[0]
            agreement.append(abs(np.vdot(phase.weight, np.exp(1j * left_rad.astype(float)))))
        if agreement[1] >= agreement[0]:
            self.state.become(cut)
        return elapsed_s
