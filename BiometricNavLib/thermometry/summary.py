"""From a frame's maps to its peak, state, focus and alarms."""

import math
from collections.abc import Callable

import numpy as np

from BiometricNavLib.thermometry.alarms import CERTAIN_SIGMAS, dark_summit, find_alarms
from BiometricNavLib.thermometry.frame import HEATING, INVALID, NO_HEATING, Alarm, Frame
from BiometricNavLib.thermometry.peak import find_peak
from BiometricNavLib.thermometry.settings import ThermometrySettings

HIDDEN_SIGMAS = 1.75
"""Under two, since all the heat that may be hidden often is."""


class Summary:
    """Keeps the running peak, and the focus where none was given."""

    def __init__(self, settings: ThermometrySettings) -> None:
        self._settings = settings
        self._running_peak_c = math.nan
        self._focus, self._focus_c = settings.focus, 0.0

    def frame(
        self,
        time_s: float,
        maps: np.ndarray,
        doses: np.ndarray,
        reason: str,
        unfound_c: Callable[[int, float, bool], float],
    ) -> Frame:
        """`maps` are the change, its uncertainty, the heat that it may lack, and an estimate where signal is lost.

        They and `doses` have the axes (slices, rows, columns).
        `unfound_c` gives the least uncertainty of a peak, from its slice, its height and whether heat was found.
        """
        settings = self._settings
        if not settings.has_slices:
            maps, doses = maps[:, 0], doses[:, 0]
        change_c, local_c, hidden_c, dark_c = maps
        measured = np.isfinite(change_c)
        state, peak_c, peak_uncertainty_c = INVALID, math.nan, math.nan
        alarms: tuple[Alarm, ...] = ()
        if measured.any():
            hottest, peak_c, peak_uncertainty_c = find_peak(change_c, local_c)
            sigmas = 3.0 if settings.method.startswith(("default", "gaussian")) else CERTAIN_SIGMAS
            # Heat carried over to new baselines is uncertain, but it is there.
            carried = settings.method == "default" and peak_c > settings.alarm_c
            state = HEATING if carried or np.any(change_c > sigmas * local_c) else NO_HEATING
            least_c = unfound_c(hottest[0] if settings.has_slices else 0, peak_c, state == HEATING)
            lacking_c = float(np.nanmax(change_c + hidden_c)) - peak_c
            peak_uncertainty_c = max(peak_uncertainty_c + lacking_c / HIDDEN_SIGMAS, least_c)
            if dark := dark_summit(dark_c, peak_c + 2 * peak_uncertainty_c, time_s):
                state, alarms = HEATING, (dark,)
                peak_c, peak_uncertainty_c = dark.change_c, peak_uncertainty_c + (dark.change_c - peak_c) / 2
            self._running_peak_c = float(np.fmax(self._running_peak_c, peak_c))
            if settings.focus is None and state == HEATING and peak_c > self._focus_c:
                self._focus, self._focus_c = tuple(map(float, hottest)), peak_c
        else:
            reason = reason or "No pixel has enough signal."
        return Frame(
            time_s=time_s,
            state=state,
            reason=reason,
            change_c=change_c,
            uncertainty_c=local_c + hidden_c / HIDDEN_SIGMAS,
            local_uncertainty_c=local_c,
            hidden_c=hidden_c,
            measured=measured,
            peak_c=peak_c,
            peak_uncertainty_c=peak_uncertainty_c,
            running_peak_c=self._running_peak_c,
            dose_cem43=doses[0],
            dose_lower_cem43=doses[1],
            dose_upper_cem43=doses[2],
            focus=self._focus,
            alarms=find_alarms(settings, change_c, local_c, hidden_c, self._focus, time_s) + alarms,
        )
