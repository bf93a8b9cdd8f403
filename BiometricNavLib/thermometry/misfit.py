"""What the model of diffusion leaves unexplained: kept in mind, and followed where it lasts or is far above noise."""

import numpy as np
from scipy import ndimage

from BiometricNavLib.thermometry.heat_state import HeatState
from BiometricNavLib.thermometry.spots import blurred

MEMORY = 0.75
"""The weight that the recent residual keeps from one frame to the next."""
_WARM_C = 0.5
# An energy is a local mean square over the noise's own, so it is 1 where the model fits.
_MISFIT_ENERGY, _LAG_ENERGY, _DOUBT_ENERGY = 7.0, 2.0, 1.2
_LAG_WIDTHS = (1.0, 0.5)
_LAG_WINDOW = 3.5
"""In widths."""
_LAG_TO_SOURCE = 0.15
_NOISE_SHARES = {width: float(np.sum(blurred(np.pad([[1.0]], 5), width) ** 2)) for width in _LAG_WIDTHS}


class Misfit:
    def __init__(self, state: HeatState, rad_per_c: float) -> None:
        self._state, self._rad_per_c = state, rad_per_c
        self.recent_c, self.variance_c2 = np.zeros_like(state.fields)

    def with_recent(self, residual_c: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return MEMORY * self.recent_c + (1 - MEMORY) * residual_c * (weight > 0)

    def follow(self, residual_c: np.ndarray, weight: np.ndarray, recent_sd: float, elapsed_s: float) -> None:
        self.recent_c = self.with_recent(residual_c, weight)
        self.variance_c2 *= MEMORY
        if self._state.heated:
            weight = weight[self._state.box]
            warm = (blurred(np.abs(self._state.boxed[0]), 1.0) > _WARM_C) & (weight > 0)
            for width in _LAG_WIDTHS:
                self._catch_up(weight, warm, width, recent_sd, elapsed_s)

    def _catch_up(self, weight: np.ndarray, warm: np.ndarray, width: float, recent_sd: float, elapsed_s: float) -> None:
        """Where warm tissue keeps departing from the model, as beside a vessel, follow it and admit the doubt."""
        box, (change_c, source) = self._state.box, self._state.boxed
        total = blurred(weight, width) + 1e-9
        lag_c = blurred(weight * self.recent_c[box], width) / total
        noise_variance = recent_sd**2 * _NOISE_SHARES[width] / total
        energy = np.maximum(blurred(lag_c**2 / noise_variance, _LAG_WINDOW * width), 1)
        lag_c *= warm * np.maximum(1 - _LAG_ENERGY / energy, 0)
        change_c += lag_c
        source += _LAG_TO_SOURCE * lag_c / elapsed_s
        self.recent_c[box] -= lag_c
        self.variance_c2[box] += warm * np.maximum(energy - _DOUBT_ENERGY, 0) * noise_variance

    def take(self, residual_c: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Where the residual is far above the noise, believe the measurement; return how far, from 0 to 1."""
        energy = blurred(weight * residual_c**2, 1.2)
        misfit = (energy > _MISFIT_ENERGY) & (weight > 0)
        trust = misfit * (1 - 1 / np.maximum(energy, 1))
        if misfit.any():
            rows, columns = np.nonzero(misfit)
            self._state.include((rows.min(), columns.min()), 2)
            self._state.include((rows.max(), columns.max()), 2)
            change_c = self._state.boxed[0]
            change_c += (trust * residual_c)[self._state.box]
            # A pixel with erratic phase must not keep a whole turn that its neighbours lack.
            turn_c = 2 * np.pi / abs(self._rad_per_c)
            change_c -= turn_c * np.trunc((change_c - ndimage.median_filter(change_c, 3)) / turn_c * 4 / 3)
        return trust
