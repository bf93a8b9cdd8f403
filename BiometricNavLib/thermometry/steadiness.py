"""Pixels whose phase jumps about between baselines, as in flowing blood, cannot measure temperature."""

import numpy as np

from BiometricNavLib.thermometry.drift import Drift
from BiometricNavLib.thermometry.phase import PhaseMap
from BiometricNavLib.thermometry.settings import ThermometrySettings

_TOLERATED_C = 2.0


class Steadiness:
    def __init__(self, settings: ThermometrySettings) -> None:
        self._settings = settings
        self._squares: np.ndarray | np.float64 = np.float64(0)
        self._count = 0

    def add(self, phases: list[PhaseMap]) -> None:
        """Take each slice of a baseline against the baselines before it."""
        self._squares = self._squares + np.stack([self._squared_scores(phase) for phase in phases])
        self._count += 1

    @property
    def erratic(self) -> np.ndarray | np.bool_:
        """(slices, rows, columns): where the sum of squares is far beyond what a chi-squared variable reaches."""
        return self._squares > 2 * self._count + 30

    def _squared_scores(self, phase: PhaseMap) -> np.ndarray:
        drift = Drift(phase.weight.shape, self._settings.spacing_mm, 2)
        drift.weigh(phase.weight)
        change_rad = drift.unwrap(phase.phase_rad, phase.weight)
        tolerated_rad = _TOLERATED_C * self._settings.rad_per_c
        return (change_rad - drift.fit(change_rad)) ** 2 * phase.weight / (1 + phase.weight * tolerated_rad**2)
