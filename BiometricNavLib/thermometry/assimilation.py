"""The Kalman update: what one frame says about the heat that was predicted, and about spots that were not."""

import math

import numpy as np
from scipy import linalg, special

from BiometricNavLib.thermometry.drift import Drift
from BiometricNavLib.thermometry.heat_state import HeatState
from BiometricNavLib.thermometry.misfit import MEMORY, Misfit
from BiometricNavLib.thermometry.phase import combined
from BiometricNavLib.thermometry.spots import Spot, SpotFinder

# Standard deviations at which a spot is believed: the fewer places noise has to imitate one, the lower.
_THRESHOLD, _FOCUS_THRESHOLD, _WARM_THRESHOLD = 5.8, 4.5, 4.1
_WARM_C, _WARM_PIXELS = 1.0, 200
"""Over more warm pixels than these, the threshold rises with the chances of noise."""
_SPOTS_PER_FRAME = 4
_SWITCH_LOG_ODDS, _SHIFT_LOG_ODDS = -3.0, -4.0
_SOURCE_WANDER_PER_ROOT_S = 0.01


class Assimilation:
    """Weighs whether the power has switched or the heat has shifted, and searches the residual, and its recent mean,
    for spots. Each spot adds modes to the state, so any shape is built up as the data come to show it.
    """

    def __init__(self, state: HeatState, drift: Drift, misfit: Misfit, focus: tuple[float, ...] | None) -> None:
        self._state, self._drift, self._misfit = state, drift, misfit
        shape = drift.weight.shape
        self.finder = SpotFinder(shape)
        self.suspect = Spot(0, 0, 1.0, 0.0, 0.0)
        """The last spot that was weighed."""
        rows, columns = np.indices(shape)
        self.at_focus = np.hypot(rows - focus[0], columns - focus[1]) <= 2.5 if focus else np.zeros(shape, bool)
        self._threshold = np.where(self.at_focus, _FOCUS_THRESHOLD, _THRESHOLD).astype(np.float32)

    def update(self, innovation_c: np.ndarray, elapsed_s: float, recent_sd: float, horizon_s: float) -> np.ndarray:
        """Correct the state, with as many new spots as stand out, under the drift's weights. Returns the residual."""
        state, self._innovation_c, self._weight = self._state, innovation_c, self._drift.weight
        amounts, root, residual_c = np.zeros(0), np.zeros((0, 0)), self._innovation_c
        if state.heated:
            amounts, root, residual_c = self._solve(*self._allow_for_events(elapsed_s))
        warm = np.abs(state.fields[0]) > _WARM_C
        in_warmth = math.sqrt(_WARM_THRESHOLD**2 + 2 * math.log(max(int(np.count_nonzero(warm)) / _WARM_PIXELS, 1)))
        self.finder.weigh(self._weight, np.where(warm, np.float32(in_warmth), self._threshold))
        for _ in range(_SPOTS_PER_FRAME):
            sudden = self.finder.strongest(residual_c)
            recent_c = self._misfit.with_recent(residual_c, self._weight)
            slow = self.finder.strongest(recent_c, recent_sd)
            self.suspect = max(sudden, slow, key=lambda spot: spot.excess)
            if self.suspect.excess < 1:
                break
            is_sudden = self.suspect is sudden
            spot = self.finder.stretched(*((sudden, residual_c) if is_sudden else (slow, recent_c)))
            self._admit(spot, elapsed_s, is_sudden)
            amounts, root, residual_c = self._solve(*self._normal_equations(state.modes[:, 0]))
        if state.heated:
            state.correct(amounts, root, horizon_s)
        return residual_c

    def _normal_equations(self, modes_c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the frame says about the amounts of some modes, once drift has explained all that it can."""
        box = self._state.box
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
        residual_c[self._state.box] -= combined(amounts, self._state.modes[:, 0])
        return amounts, root, residual_c - self._drift.fit(residual_c)

    def _allow_for_events(self, elapsed_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Let the source change shape slowly; and let it switch, or the heat shift, as far as this frame suggests.

        Returns the normal equations of all the modes.
        """
        state = self._state
        source, modes = state.boxed[1], state.new_modes(10)
        reshaped, switch, shift = modes[:6], modes[6:8], modes[8:]
        shift[:] = down, across = np.gradient(state.boxed, axis=(1, 2))
        for mode, change in zip(
            reshaped, (source, down[1], across[1], *np.gradient(down[1]), np.gradient(across[1], axis=1)), strict=True
        ):
            np.multiply(change, _SOURCE_WANDER_PER_ROOT_S * elapsed_s**0.5, out=mode[1])
            np.multiply(mode[1], elapsed_s / 2, out=mode[0])
        # The power may switch at any moment of the interval, hence a mode for the mean effect and one for its spread.
        switch[0, 0], switch[0, 1], switch[1, 0] = 0.6 * elapsed_s * source, source, 0.35 * elapsed_s * source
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
        self._state.include((spot.row, spot.column), spot.reach)
        shapes = spot.shapes(self._state.box)
        rise_s = elapsed_s if sudden else elapsed_s / (1 - MEMORY)
        lasting, alone = np.split(self._state.new_modes(len(shapes) + 6), [len(shapes)])
        lasting[:, 0], lasting[:, 1], alone[:, 0] = shapes, shapes / rise_s, 0.5 * shapes[:6]
        self._misfit.recent_c[self._state.box] *= shapes[0] < 0.05 * abs(spot.height_c)
