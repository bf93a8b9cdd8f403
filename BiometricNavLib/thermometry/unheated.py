"""Fat's phase follows the field but not the temperature. So does that of anything else masked as fat that is cool."""

import math

import numpy as np

from BiometricNavLib.thermometry.phase import PhaseMap, wrapped

_FEWEST_PIXELS = 12
_LEAST_SD_C, _UNEVEN_SHARE = 0.25, 0.25
"""The drift's polynomial is fitted elsewhere. It may miss here by this much, and by this share of its own spread."""


class UnheatedRegion:
    """Shows how much of the drift that was removed from a slice is in truth warming of all the rest."""

    def __init__(self, mask: np.ndarray, rad_per_c: float) -> None:
        self._pixels, self._rad_per_c = np.nonzero(mask), rad_per_c
        self.warming_c, self.sd_c = 0.0, math.inf

    def forget(self) -> None:
        self.warming_c, self.sd_c = 0.0, math.inf

    def read(self, phase: PhaseMap, drift_rad: np.ndarray) -> None:
        weight = phase.signal_weight[self._pixels] * self._rad_per_c**2
        if (count := np.count_nonzero(weight)) < _FEWEST_PIXELS:
            self.sd_c = math.inf
            return
        left_rad = drift_rad[self._pixels] - phase.phase_rad[self._pixels] - self._rad_per_c * self.warming_c
        steps_c = wrapped(left_rad) / self._rad_per_c
        step_c = float(np.average(steps_c, weights=weight))
        self.warming_c += step_c
        # What the pixels disagree by, beyond their noise, does not average away.
        discord = max(weight @ (steps_c - step_c) ** 2 - count - 3 * math.sqrt(2 * count), 0)
        uneven_c = _UNEVEN_SHARE * float(drift_rad[phase.weight > 0].std()) / self._rad_per_c
        self.sd_c = math.sqrt((1 + discord) / weight.sum() + _LEAST_SD_C**2 + uneven_c**2)

    @property
    def certain_c(self) -> float:
        """Nothing within two deviations, and nearly all of it far beyond."""
        return self.warming_c * (1 - (2 * self.sd_c / self.warming_c) ** 4) if self.warming_c > 2 * self.sd_c else 0.0
