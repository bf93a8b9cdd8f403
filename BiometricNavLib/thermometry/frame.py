"""What thermometry says about one frame."""

from dataclasses import dataclass

import numpy as np

HEATING, NO_HEATING, INVALID = "heating", "no heating found", "invalid"
COLD_FOCUS, HEATING_AWAY, FOCUS_UNMEASURED = "cold focus", "heating away from the focus", "focus unmeasured"
HIDDEN_HEAT = "heat may be hidden"


@dataclass(frozen=True)
class Alarm:
    kind: str
    """COLD_FOCUS, HEATING_AWAY, FOCUS_UNMEASURED or HIDDEN_HEAT."""
    message: str
    time_s: float
    pixel: tuple[int, ...]
    change_c: float


@dataclass(frozen=True, eq=False)
class Warmth:
    """The heat that remains at a time, to start another thermometer from. Maps are (slices, rows, columns)."""

    time_s: float
    change_c: np.ndarray
    variance_c2: np.ndarray


@dataclass(frozen=True, eq=False)
class Frame:
    """Maps are (rows, columns), or (slices, rows, columns), and NaN where unmeasured. Changes are from body_c."""

    time_s: float
    state: str
    """HEATING, NO_HEATING or INVALID."""
    reason: str
    """Why the frame is invalid; empty otherwise."""
    change_c: np.ndarray
    uncertainty_c: np.ndarray
    """One standard deviation, widened to cover any heat that may have been removed as drift."""
    local_uncertainty_c: np.ndarray
    """Not so widened: it judges whether a spot is real."""
    hidden_c: np.ndarray
    """The most heat that may have been removed as drift."""
    measured: np.ndarray
    peak_c: float
    """The largest change in this frame; NaN if it is invalid."""
    peak_uncertainty_c: float
    running_peak_c: float
    """The largest change in any frame so far, over all sonications and baselines."""
    dose_cem43: np.ndarray
    dose_lower_cem43: np.ndarray
    dose_upper_cem43: np.ndarray
    focus: tuple[float, ...] | None
    """As given, or else where the heat has been highest; None until there is some."""
    alarms: tuple[Alarm, ...]
    """Those whose cause is present in this frame."""

    @property
    def valid(self) -> bool:
        return self.state != INVALID
