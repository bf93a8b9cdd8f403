"""The default method: a Kalman filter on heat diffusion that gains freedom wherever the data demand it."""

import math
from collections import deque
from copy import deepcopy
from statistics import median_low

import numpy as np
from scipy import linalg, special

from BiometricNavLib.thermometry.breadth import enclosed_sign, jumped_share
from BiometricNavLib.thermometry.broad_heat import BroadHeat
from BiometricNavLib.thermometry.drift import Drift
from BiometricNavLib.thermometry.heat_state import HeatState
from BiometricNavLib.thermometry.misfit import MEMORY, Misfit
from BiometricNavLib.thermometry.phase import PhaseMap, combined
from BiometricNavLib.thermometry.settings import ThermometrySettings
from BiometricNavLib.thermometry.sharp_edges import SharpEdges
from BiometricNavLib.thermometry.spots import Spot, SpotFinder

# Standard deviations at which a spot is believed: the fewer places noise has to imitate one, the lower.
_THRESHOLD, _FOCUS_THRESHOLD, _WARM_THRESHOLD = 5.8, 4.5, 4.1
_WARM_C, _WARM_PIXELS = 1.0, 200
"""Over more warm pixels than these, the threshold rises with the chances of noise."""
_SPOTS_PER_FRAME = 4
_SUSPECT_EXCESS, _SUSPECT_C, _DOUBTED_SIGMAS = 0.7, 1.0, 2.0
_SWITCH_LOG_ODDS, _SHIFT_LOG_ODDS = -3.0, -4.0
_SOURCE_WANDER_PER_ROOT_S = 0.01
_MAX_NOISE_GAIN = 3.0
_SPOILT_SHARE, _STEP_SHARE = 0.2, 0.05

# Errors that the covariance leaves out.
_UNSEEN_SHARE, _UNFOUND_SHARE = 0.05, 0.7
"""Heat too faint to be found, over one pixel's noise: once there is a spot, and before."""
_UNFOUND_PEAK, _TALLEST_DOME_C = 1.6, 3.0
_SHAPE_ERROR = 0.003
_FRAMES_AVERAGED, _SECONDS_AVERAGED = 4.0, 5.0
_FRESH_SHARE = 0.6
"""The part of the covariance that shows as error against a noiseless reference; the rest is allowance for change."""


class HeatFilter:
    """One slice. Each frame, it predicts the heat, and unwraps the phase about that prediction.

    It then weighs whether the power has switched or the heat has shifted, and searches the residual, and its recent
    mean, for spots. Each spot adds modes to the state, so any shape is built up as the data come to show it. Whatever
    still does not fit is taken straight from the measurement.
    """

    def __init__(self, shape: tuple[int, ...], settings: ThermometrySettings, focus: tuple[float, ...] | None) -> None:
        self.state = HeatState(shape, settings.spacing_mm)
        self._rad_per_c = settings.rad_per_c
        self._drift = Drift(shape, settings.spacing_mm, settings.drift_order)
        self.broad = BroadHeat(self._drift, self._rad_per_c)
        self._finder, self._edges = SpotFinder(shape), SharpEdges(shape)
        self._misfit = Misfit(self.state, self._rad_per_c)
        self._noise_gains = deque([1.0], maxlen=5)
        self._time_s: float | None = None
        self._step_sign = 0
        self._threshold = np.full(shape, _THRESHOLD, np.float32)
        if focus is not None:
            rows, columns = np.indices(shape)
            self._threshold[np.hypot(rows - focus[0], columns - focus[1]) <= 2.5] = _FOCUS_THRESHOLD

    def start_warm(self, change_c: np.ndarray, tissue: np.ndarray, time_s: float) -> None:
        self.state.add_everywhere(change_c)
        self.state.tissue, self._time_s = tissue, time_s

    def coast(self, time_s: float, interval_s: float) -> tuple[np.ndarray, np.ndarray]:
        """The heat that remains at a time, and its variance, with the power off and the baselines new."""
        self.state.switch_off()
        self._advance(time_s, interval_s)
        self._drift.phase_rad[:] = 0
        self._misfit.recent_c[:] = 0
        return self.state.fields[0].copy(), self.state.variance_c2()

    def estimate(self, phase: PhaseMap, time_s: float, interval_s: float) -> tuple[np.ndarray, np.ndarray] | None:
        """The temperature change and its variance, (rows, columns) each; None for a frame spoilt by an artifact."""
        elapsed_s = self._advance(time_s, interval_s, phase)
        state, drift = self.state, self._drift
        gain = min(max(phase.patch_gain, median_low(self._noise_gains)), _MAX_NOISE_GAIN)
        gain = gain if gain > 1.1 else 1.0
        self._weigh(phase.weight * (self._rad_per_c / gain) ** 2)
        drift_before_rad = drift.phase_rad.copy()
        unwrapped_c = drift.unwrap(phase.phase_rad - self._rad_per_c * state.fields[0], phase.weight) / self._rad_per_c
        self._innovation_c = unwrapped_c - drift.fit(unwrapped_c)
        jumped = jumped_share(self._innovation_c, self._weight)
        step_sign = enclosed_sign(unwrapped_c, self._weight) if jumped > _STEP_SHARE else 0
        if jumped > _SPOILT_SHARE and not step_sign:
            drift.phase_rad = drift_before_rad
            return None

        measured_c, horizon_s = state.fields[0] + unwrapped_c, max(3 * interval_s, 3.0)
        recent_sd = (phase.fixed_share + (1 - phase.fixed_share) * (1 - MEMORY) / (1 + MEMORY)) ** 0.5
        residual_c = self._assimilate(elapsed_s, recent_sd, horizon_s)
        drift.phase_rad += self._rad_per_c * (measured_c - state.fields[0] - residual_c)
        model_c, unexplained_c = state.fields[0].copy(), residual_c
        trust = self._misfit.take(residual_c, self._weight)
        sharp_c, sharp_variance = self._edges.fit(model_c, unexplained_c, self._weight, state.box)
        residual_c = residual_c * (1 - trust)
        self._noise_gains.append(gain * self._finder.noise_gain(residual_c))
        self._misfit.follow(residual_c, self._weight, recent_sd, elapsed_s)
        self._step_sign = step_sign

        # The reference's noise is the same in every frame, so the filter does not average it away as it supposes.
        averaged = max(_FRAMES_AVERAGED, _SECONDS_AVERAGED / interval_s)
        variance = (_FRESH_SHARE + phase.fixed_share * averaged) * state.variance_c2() + self._misfit.variance_c2
        unseen = _UNSEEN_SHARE if state.heated else _UNFOUND_SHARE
        variance += (trust + unseen**2) / np.maximum(self._weight, 1e-6)
        change_c, variance = np.where(np.isnan(sharp_c), (state.fields[0], variance), (sharp_c, sharp_variance))
        change_c, hidden_c2 = self.broad.restore(state, change_c, time_s, step_sign)
        variance += hidden_c2 + (_SHAPE_ERROR * change_c) ** 2
        if state.heated:
            state.fit_box(horizon_s)
            # Noise now and then passes for a spot, whose height it then also sets. Shrink one that stays in doubt.
            change_c *= min(float(np.max(change_c**2 / variance)) / _DOUBTED_SIGMAS**2, 1)
        return self._with_suspect(change_c, variance)

    def unfound_c(self, peak_c: float, found: bool, time_s: float) -> float:
        """The least uncertainty of a peak: half of what a wide dome, or a narrow spot not yet found, could hide."""
        dome_c = self.broad.dome_c(time_s) if peak_c < _TALLEST_DOME_C else 0.0
        if found:
            return dome_c / 1.5
        weight = self._weight[self._weight > 0]
        if (at_focus := self._weight[(self._threshold < _THRESHOLD) & (self._weight > 0)]).size:
            weight = at_focus
        return max(_UNFOUND_PEAK / float(weight.mean()) ** 0.5, dome_c / 1.5)

    def _with_suspect(self, change_c: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A spot that nearly stands out from the noise shows faintly, with an uncertainty that covers its height."""
        spot = self._suspect
        chance = (spot.excess - _SUSPECT_EXCESS) / (1 - _SUSPECT_EXCESS)
        if not 0 < chance < 1 or abs(change_c[spot.row, spot.column]) > _SUSPECT_C / 2:
            return change_c, variance
        profile = spot.profile((slice(0, len(change_c)), slice(0, change_c.shape[1])))
        shown_c = min(max(chance * spot.height_c / 2, -_SUSPECT_C), _SUSPECT_C)
        return change_c + shown_c * profile, variance + (spot.height_c / 2 * profile) ** 2

    def _assimilate(self, elapsed_s: float, recent_sd: float, horizon_s: float) -> np.ndarray:
        """The Kalman update, with as many new spots as stand out. Returns the residual."""
        state = self.state
        amounts, root, residual_c = np.zeros(0), np.zeros((0, 0)), self._innovation_c
        if state.heated:
            amounts, root, residual_c = self._solve(*self._allow_for_events(elapsed_s))
        warm = np.abs(state.fields[0]) > _WARM_C
        in_warmth = math.sqrt(_WARM_THRESHOLD**2 + 2 * math.log(max(int(np.count_nonzero(warm)) / _WARM_PIXELS, 1)))
        threshold = np.where(warm, np.float32(in_warmth), self._threshold)
        for _ in range(_SPOTS_PER_FRAME):
            sudden = self._finder.strongest(residual_c, threshold)
            recent_c = self._misfit.with_recent(residual_c, self._weight)
            slow = self._finder.strongest(recent_c, threshold * recent_sd)
            self._suspect = max(sudden, slow, key=lambda spot: spot.excess)
            if self._suspect.excess < 1:
                break
            is_sudden = self._suspect is sudden
            spot = self._finder.stretched(*((sudden, residual_c) if is_sudden else (slow, recent_c)))
            self._admit(spot, elapsed_s, is_sudden)
            amounts, root, residual_c = self._solve(*self._normal_equations(state.modes[:, 0]))
        if state.heated:
            state.correct(amounts, root, horizon_s)
        return residual_c

    def _advance(self, time_s: float, interval_s: float, phase: PhaseMap | None = None) -> float:
        """Predict the heat. Where a wrong guess could slip a wrap or follows a step, look for a cut in the power."""
        elapsed_s = float(interval_s if self._time_s is None else max(time_s - self._time_s, 1e-6))
        self._time_s = time_s if self._time_s is None else max(time_s, self._time_s)
        steps = int(np.clip(round(elapsed_s / interval_s), 1, 16))
        rise_rad = elapsed_s * np.abs(self._rad_per_c * self.state.boxed[1]).max(initial=0)
        if phase is None or (steps < 3 and rise_rad < 1 and not self._step_sign):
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
            self.state = cut
        return elapsed_s

    def _weigh(self, weight: np.ndarray) -> None:
        self._weight = weight
        self._drift.weigh(weight)
        self._finder.weigh(weight)

    def _normal_equations(self, modes_c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the frame says about the amounts of some modes, once drift has explained all that it can."""
        box = self.state.box
        weighted = modes_c * self._weight[box]
        overlap = self._drift.overlap(weighted, box).astype(float)
        flat = weighted.reshape(len(weighted), -1)
        information = flat @ modes_c.reshape(flat.shape).T - overlap @ overlap.T
        # Single-precision sums can leave a very precise frame's matrix slightly indefinite.
        information += np.diag(1e-5 * (np.diag(information) + np.sum(overlap**2, axis=1)))
        return information, (flat @ self._innovation_c[box].ravel()).astype(float)

    def _solve(self, information: np.ndarray, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The modes' amounts, a square root of their covariance, and the residual."""
        root = linalg.lapack.dtrtri(np.linalg.cholesky(information + np.eye(len(evidence))), lower=True)[0].T
        amounts = root @ (root.T @ evidence)
        residual_c = self._innovation_c.copy()
        residual_c[self.state.box] -= combined(amounts, self.state.modes[:, 0])
        return amounts, root, residual_c - self._drift.fit(residual_c)

    def _allow_for_events(self, elapsed_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Let the source change shape slowly; and let it switch, or the heat shift, as far as this frame suggests.

        Returns the normal equations of all the modes.
        """
        state = self.state
        fields = state.boxed
        source, nothing = fields[1], np.zeros_like(fields[1])
        down, across = np.gradient(fields, axis=(1, 2))
        reshaped = np.stack([source, down[1], across[1], *np.gradient(down[1]), np.gradient(across[1], axis=1)])
        reshaped *= _SOURCE_WANDER_PER_ROOT_S * elapsed_s**0.5
        # The power may switch at any moment of the interval, hence a mode for the mean effect and one for its spread.
        switch = np.array([[0.6 * elapsed_s * source, source], [0.35 * elapsed_s * source, nothing]])
        state.add_modes(
            np.concatenate([np.stack([elapsed_s / 2 * reshaped, reshaped], axis=1), switch, [down, across]])
        )
        information, evidence = self._normal_equations(state.modes[:, 0])
        known, scales = len(evidence) - 4, np.ones(len(evidence))
        for pair, prior_log_odds in ((slice(known, known + 2), _SWITCH_LOG_ODDS), (slice(-2, None), _SHIFT_LOG_ODDS)):
            explained = np.linalg.solve(information[:known, :known] + np.eye(known), information[:known, pair])
            own = information[pair, pair] - information[pair, :known] @ explained
            left = evidence[pair] - evidence[:known] @ explained
            amounts = np.linalg.solve(own + np.eye(2), left)
            chance = special.expit(prior_log_odds + (amounts @ left - np.linalg.slogdet(own + np.eye(2))[1]) / 2)
            if pair.start == known:
                # Errors in the source's shape scale with its power.
                state.modes[:known, 1] *= float(min(abs(1 + chance * amounts[0]), 1.0))
            scales[pair] = scale = math.sqrt(chance / (1 + (1 - chance) * max(np.trace(own), 0)))
            state.modes[pair] *= scale
        return information * np.outer(scales, scales), evidence * scales

    def _admit(self, spot: Spot, elapsed_s: float, sudden: bool) -> None:
        """Free the temperature and the source to take any smooth shape around a spot."""
        self.state.include((spot.row, spot.column), spot.reach)
        shapes = spot.shapes(self.state.box)
        rise_s = elapsed_s if sudden else elapsed_s / (1 - MEMORY)
        alone = 0.5 * shapes[:6]
        self.state.add_modes(np.concatenate([np.stack([shapes, shapes / rise_s], 1), np.stack([alone, 0 * alone], 1)]))
        self._misfit.recent_c[self.state.box] *= shapes[0] < 0.05 * abs(spot.height_c)
