"""Finds baselines that are spoilt, and pixels whose phase jumps about between them, as in flowing blood."""

import numpy as np
from scipy import ndimage

from BiometricNavLib.thermometry.breadth import SPOILT_SHARE, jumped_share
from BiometricNavLib.thermometry.drift import Drift
from BiometricNavLib.thermometry.phase import PhaseMap
from BiometricNavLib.thermometry.settings import ThermometrySettings

_TOLERATED_C = 2.0


class Steadiness:
    def __init__(self, settings: ThermometrySettings) -> None:
        self._settings = settings
        self._squares: np.ndarray | np.float64 = np.float64(0)
        self._count = 0
        self.erratic: np.ndarray | np.bool_ = np.False_
        """(slices, rows, columns)."""

    def admits(self, phases: list[PhaseMap], with_tissue: np.ndarray) -> bool:
        """Take each slice of a baseline against the baselines before it, unless one with tissue fails to match them."""
        changes_c = np.stack([self._change_c(phase) for phase in phases])
        weights = np.stack([phase.weight for phase in phases]) * self._settings.rad_per_c**2
        for index in np.flatnonzero(with_tissue):
            if phases[index].spoilt or jumped_share(changes_c[index], weights[index]) > SPOILT_SHARE:
                return False
        self._squares = self._squares + changes_c**2 * weights / (1 + weights * _TOLERATED_C**2)
        self._count += 1
        # Far beyond what a chi-squared variable reaches; and the rest of such a vessel, where it is only beyond.
        self.erratic = self._squares > 2 * self._count + 30
        if self.erratic.any():
            unsteady = self._squares > self._count + 6
            self.erratic = ndimage.binary_propagation(self.erratic, np.ones((1, 3, 3)), unsteady)
        return True

    def _change_c(self, phase: PhaseMap) -> np.ndarray:
        drift = Drift(phase.weight.shape, self._settings.spacing_mm, 2)
        drift.weigh(phase.weight)
        change_rad = drift.unwrap(phase.phase_rad, phase.weight)
        return (change_rad - drift.fit(change_rad)) / self._settings.rad_per_c
