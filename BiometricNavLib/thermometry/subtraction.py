"""Plain baseline subtraction."""

import numpy as np

from BiometricNavLib.thermometry.phase import PhaseMap, wrapped


class Subtraction:
    """Each pixel's phase against its reference, unwrapped through time, with no drift correction or filtering."""

    def __init__(self, shape: tuple[int, ...], rad_per_c: float) -> None:
        self._rad_per_c = rad_per_c
        self._change_c = np.zeros(shape, np.float32)
        self._variance_c2 = np.zeros(shape, np.float32)

    def coast(self, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        """With no model of cooling, the last measurement stands."""
        return self._change_c, self._variance_c2

    def estimate(self, phase: PhaseMap, time_s: float, interval_s: float) -> tuple[np.ndarray, np.ndarray]:
        measured = phase.weight > 0
        step_c = wrapped(phase.phase_rad - self._rad_per_c * self._change_c) / self._rad_per_c
        self._change_c = self._change_c + measured * step_c
        self._variance_c2 = measured / (np.maximum(phase.weight, 1e-6) * self._rad_per_c**2)
        return self._change_c, self._variance_c2
