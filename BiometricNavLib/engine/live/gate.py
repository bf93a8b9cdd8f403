"""Decides when a therapy device may fire."""

import math

import numpy as np

from BiometricNavLib.devices.profile import GateSettings
from BiometricNavLib.tracking.estimate import Estimate

_VELOCITY_MEMORY_S = 0.04
_SETTLING_S = 0.05
"""The rules must have held this long before it opens again, or noise at a limit would make it chatter."""


class Gate:
    """Closed unless the operator has armed it and every rule holds now. `why_closed` is empty while it is open."""

    def __init__(self, settings: GateSettings, stale_after_s: float, phase_sign: int | None) -> None:
        self.armed = False
        self.why_closed = "not armed"
        self.latch_cause = ""
        self.phase_sign = phase_sign
        self.testing = False
        """Whether a test sonication is being watched, which may fire before the phase sign is known."""
        self.target_organ_mm: np.ndarray | None = None
        self.focus_ras_mm: np.ndarray | None = None
        self.reach_mm = 0.0
        self.target_ras_mm: np.ndarray | None = None
        """Where the target is now; None while that is unknown."""
        self._settings, self._stale_after_s = settings, stale_after_s
        self._max_change_c: float | None = None
        self._temperature_lasts_s = 0.0
        self._temperature_fault, self._temperature_time_s = "", -math.inf
        self._thermometry_until_s, self._thermometry_fault = math.inf, ""
        self._position_fault, self._position_time_s = "", -math.inf
        self._trail_mm, self._trail_s = np.zeros(3), -math.inf
        self._opens_s = -math.inf
        self._miss_mm, self._velocity_mm_s, self._interval_s = [0.0] * 3, [0.0] * 3, 0.0

    @property
    def is_open(self) -> bool:
        return not self.why_closed

    def missing(self) -> str:
        """What must be set before arming."""
        if self.target_organ_mm is None or self.focus_ras_mm is None:
            return "Set the target and the focus first."
        signed = self.phase_sign or self.testing
        return "" if signed else "Confirm the phase sign first: a reversed one would show no dose."

    def arm(self) -> None:
        self.armed, self.latch_cause = True, ""

    def latch(self, cause: str) -> None:
        """Close until the operator arms it again."""
        self.armed, self.why_closed, self.latch_cause = False, cause, cause

    def aim(self, target_organ_mm: np.ndarray | None, focus_ras_mm: np.ndarray | None, reach_mm: float = 0.0) -> None:
        """With a reach, the device steers its focus after the target, up to that far from `focus_ras_mm`."""
        self.target_organ_mm, self.focus_ras_mm, self.reach_mm = target_organ_mm, focus_ras_mm, reach_mm
        self.forget_position()

    def heed_thermometry(self, until_s: float, fault: str) -> None:
        """After `until_s` it is closed, for this cause."""
        self._thermometry_until_s, self._thermometry_fault = until_s, fault

    def limit_temperature(self, max_change_c: float, lasts_s: float) -> None:
        """From now on, also require a valid temperature under the limit, no older than `lasts_s`."""
        self._max_change_c, self._temperature_lasts_s = max_change_c, lasts_s
        self._temperature_time_s = -math.inf

    def on_temperature(self, peak_change_c: float, valid: bool, time_s: float) -> bool:
        """Return whether it is over the limit."""
        self._temperature_time_s = time_s
        self._temperature_fault = "" if valid and math.isfinite(peak_change_c) else "the temperature is not valid"
        if self._max_change_c is not None and not self._temperature_fault and peak_change_c > self._max_change_c:
            self._temperature_fault = "the temperature is over its limit"
            return True
        return False

    def forget_position(self) -> None:
        self.target_ras_mm, self._position_time_s, self._trail_s = None, -math.inf, -math.inf

    def on_position(self, estimate: Estimate, organ_to_scanner: np.ndarray, time_s: float) -> None:
        """Take a valid estimate, acquired at `time_s`."""
        if self.target_organ_mm is None or self.focus_ras_mm is None:
            return
        settings = self._settings
        self.target_ras_mm = target_mm = organ_to_scanner[:3, :3].dot(self.target_organ_mm) + organ_to_scanner[:3, 3]
        if math.isinf(self._trail_s):
            self._trail_mm, self._trail_s, self._position_time_s = target_mm, time_s, time_s
        # The speed is measured against a trailing average, which is steadier than the last position alone.
        behind_s, self._interval_s = time_s - self._trail_s, max(time_s - self._position_time_s, 0.0)
        travel_mm = target_mm - self._trail_mm
        self._miss_mm = (target_mm - self.focus_ras_mm).tolist()
        self._velocity_mm_s = (travel_mm / max(behind_s, 1e-9)).tolist()
        share = 1 - math.exp(-self._interval_s / _VELOCITY_MEMORY_S)
        self._trail_mm = self._trail_mm + share * travel_mm
        self._trail_s += share * behind_s
        self._position_time_s = time_s
        if not math.hypot(estimate.off_path_mm, estimate.axial_shift_mm) <= settings.max_off_path_mm:
            self._position_fault = "the tissue is off the trained path"
        else:
            self._position_fault = "the target's speed is not known yet" if behind_s < _VELOCITY_MEMORY_S / 2 else ""

    def judge(self, now_s: float) -> bool:
        """Bring `why_closed` up to date, and return whether the gate is open."""
        if self.armed:
            if fault := self._fault(now_s):
                self.why_closed, self._opens_s = fault, now_s + _SETTLING_S
            elif now_s >= self._opens_s:
                self.why_closed = ""
        return not self.why_closed

    def _fault(self, now_s: float) -> str:
        age_s = now_s - self._position_time_s
        if age_s > self._stale_after_s:
            return "there is no fresh position"
        if now_s > self._thermometry_until_s:
            return self._thermometry_fault
        if self._max_change_c is not None:
            if now_s - self._temperature_time_s > self._temperature_lasts_s:
                return "there is no fresh temperature"
            if self._temperature_fault:
                return self._temperature_fault
        if self._position_fault:
            return self._position_fault
        # If the next echo closes the gate, the device still fires until then and for its shut-off delay.
        ahead_s = age_s + self._interval_s + self._settings.shutoff_delay_s
        (x, y, z), (u, v, w) = self._miss_mm, self._velocity_mm_s
        miss_mm = max(math.hypot(x, y, z), math.hypot(x + ahead_s * u, y + ahead_s * v, z + ahead_s * w))
        if self.reach_mm:
            if miss_mm > self.reach_mm:
                return "the target is beyond the focus's reach"
            miss_mm = ahead_s * math.hypot(u, v, w)  # The focus is where the target last was.
        return "" if miss_mm <= self._settings.tolerance_mm else "the target is away from the focus"
