"""Motion over time: irregular breathing, the thesis's motor phantom, and recorded traces."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.checks import MAX_SEED, count_within

MAX_BREATHS = 1_000_000
_PERIOD_SPREAD = 0.25
_DEPTH_SPREAD = 0.25
_MOTOR_THIRD_HARMONIC = 0.088  # gives the standard deviation of 25.3 mm over a 65 mm stroke


@dataclass(frozen=True)
class Breathing:
    """Displacement as a function of time, from `start_s` to `end_s`."""

    curve: Callable[[np.ndarray], np.ndarray]
    start_s: float = -math.inf
    end_s: float = math.inf

    def __call__(self, time_s: ArrayLike) -> np.ndarray:
        """Return the displacement in mm, in the shape of `time_s`; a number gives a number."""
        times_s = real_array("time_s", time_s).astype(float)
        inside = np.isfinite(times_s) & (times_s >= self.start_s) & (times_s <= self.end_s)
        if not inside.all():
            raise InputError(
                f"The breathing trace runs from {self.start_s:g} to {self.end_s:g} s; "
                f"it has no position at {times_s[~inside][0]:g} s."
            )
        return self.curve(times_s)[()]


def irregular_breathing(
    duration_s: float, amplitude_mm: float = 15.0, period_s: float = 4.0, seed: int = 0
) -> Breathing:
    """Breaths shaped as sin**4, which dwell at end expiration (0 mm).

    Each breath's depth and period lie within 25% of `amplitude_mm` and `period_s`. A longer trace with the same seed
    starts with the same breaths.
    """
    duration_s = positive_number("duration_s", duration_s)
    amplitude_mm = positive_number("amplitude_mm", amplitude_mm)
    period_s = positive_number("period_s", period_s)
    if duration_s / period_s > MAX_BREATHS:
        raise InputError(f"A trace holds at most {MAX_BREATHS:,} breaths: shorten duration_s or lengthen period_s.")
    n_breaths = int(duration_s / period_s / (1 - _PERIOD_SPREAD)) + 1
    variation = np.random.default_rng(count_within("seed", seed, 0, MAX_SEED)).uniform(-1, 1, (n_breaths, 2))
    periods_s = period_s * (1 + _PERIOD_SPREAD * variation[:, 0])
    depths_mm = amplitude_mm * (1 + _DEPTH_SPREAD * variation[:, 1])
    starts_s = np.concatenate([[0], np.cumsum(periods_s[:-1])])

    def curve(times_s: np.ndarray) -> np.ndarray:
        breath = np.searchsorted(starts_s, times_s, side="right") - 1
        return depths_mm[breath] * np.sin(np.pi * (times_s - starts_s[breath]) / periods_s[breath]) ** 4

    return Breathing(curve, 0, duration_s)


def motor_phantom(amplitude_mm: float = 65.0, period_s: float = 9.9) -> Breathing:
    """Endless reciprocal motion from 0 to `amplitude_mm` (Schwartz 2012, sections 3.3.3 and 3.4).

    The thesis gives no waveform. This is a cosine with a third harmonic that flattens both ends.
    """
    amplitude_mm = positive_number("amplitude_mm", amplitude_mm)
    period_s = positive_number("period_s", period_s)

    def curve(times_s: np.ndarray) -> np.ndarray:
        angle = np.pi * times_s / period_s
        stroke = np.sin(angle) ** 2 - _MOTOR_THIRD_HARMONIC * np.sin(3 * angle) ** 2
        return amplitude_mm * stroke / (1 - _MOTOR_THIRD_HARMONIC)

    return Breathing(curve)


def recorded_breathing(times_s: ArrayLike, positions_mm: ArrayLike) -> Breathing:
    """Pass through every recorded point, both (points,), with continuous speed and no overshoot.

    Times and positions keep their own zero and sign, since a recording does not say which end is expiration.
    """
    from scipy.interpolate import PchipInterpolator  # slow to import

    times = real_array("times_s", times_s).astype(float)
    positions = real_array("positions_mm", positions_mm).astype(float)
    if times.ndim != 1 or times.shape != positions.shape or len(times) < 2:
        raise InputError(
            f"times_s and positions_mm must be two or more numbers each, equally many, "
            f"not shapes {times.shape} and {positions.shape}."
        )
    if not (np.isfinite(times).all() and np.isfinite(positions).all()):
        raise InputError("times_s and positions_mm must be finite.")
    rising = np.diff(times) > 0
    if not rising.all():
        raise InputError(f"times_s must rise, but point {np.argmin(rising) + 1} is no later than the one before.")
    return Breathing(PchipInterpolator(times, positions), float(times[0]), float(times[-1]))
