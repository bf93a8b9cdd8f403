"""Temperature and dose of a whole series of images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import numeric_array, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.thermometry import following
from BiometricNavLib.thermometry.frame import HEATING, INVALID, NO_HEATING, Alarm
from BiometricNavLib.thermometry.settings import REFERENCELESS_METHODS, ThermometrySettings
from BiometricNavLib.thermometry.thermometer import Thermometer

BASELINE = "baseline"
_NO_FAT = (
    "Fat is taken to be absent or suppressed: any that is not reads as unheated, with no dose, however hot it is. "
    "Mask it, or state that it is suppressed."
)
_DRIFT = "The whole image changed by up to {:+.0f} C, which was removed as drift of the field."
_STILL_TISSUE = (
    "The hottest spot moves with the position, but no anatomy is seen to, so it is taken for a focus that is not "
    "steered. If featureless tissue does move through the pixels, the dose is far too low."
)
_UNLIKE = "The baseline is blank, or unlike those before it: motion, an artifact or too little signal."
_NOTED_DRIFT_C = 3.0


@dataclass(frozen=True, eq=False)
class Heating:
    """Maps are NaN where unmeasured and in invalid frames. With slices, they have that axis before their rows."""

    times_s: np.ndarray
    change_c: np.ndarray
    """(frames, rows, columns); zero in the baselines."""
    uncertainty_c: np.ndarray
    """One standard deviation."""
    peak_c: np.ndarray
    """(frames,): the largest change in each."""
    peak_uncertainty_c: np.ndarray
    dose_cem43: np.ndarray
    """(rows, columns)."""
    dose_lower_cem43: np.ndarray
    dose_upper_cem43: np.ndarray
    valid: np.ndarray
    """(frames,)."""
    reasons: tuple[str, ...]
    """Why each invalid frame is so; empty for the others."""
    states: tuple[str, ...]
    """Each frame's: "baseline", "heating", "no heating found" or "invalid"."""
    state: str
    """"heating" if any frame shows it, "invalid" if none was measured, and otherwise "no heating found"."""
    focus: tuple[float, ...] | None
    """As given, or as found."""
    alarms: tuple[Alarm, ...]
    """Each alarm, at the frame where it began."""
    notes: tuple[str, ...] = ()
    """What was assumed, where that could hide heat."""


def temperature(
    images: ArrayLike,
    *,
    echo_time_s: float,
    field_t: float,
    pixel_mm: float | tuple[float, float],
    frame_interval_s: float | None = None,
    baselines: int,
    focus: tuple[float, ...] | None = None,
    times_s: ArrayLike | None = None,
    positions_mm: ArrayLike | None = None,
    directions: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    method: str = "default",
    phase_sign: int = 1,
    body_c: float = 37.0,
    fat_mask: np.ndarray | None = None,
    fat_suppressed: bool = False,
    progress: Progress = no_progress,
    **more_settings: Any,
) -> Heating:
    """Measure complex images (frames, rows, columns), of which the first `baselines` are unheated.

    Give `frame_interval_s` or `times_s`. Times, positions, directions and `valid` have one row a frame. Without
    `fat_mask` or `fat_suppressed`, the result's notes say that there was taken to be no fat. Other keywords are fields
    of `ThermometrySettings`, such as `axes=("slices", "coils")` for images of (frames, slices, coils, rows, columns).
    """
    if unknown := more_settings.keys() - ThermometrySettings.__dataclass_fields__.keys():
        raise InputError(f"Thermometry has no setting named {', '.join(sorted(unknown))}.")
    settings = ThermometrySettings(
        echo_time_s,
        field_t,
        pixel_mm,
        focus,
        method,
        phase_sign,
        body_c,
        fat_mask=fat_mask,
        frame_interval_s=frame_interval_s,
        **more_settings,
    )
    series = numeric_array("images", images)
    if series.ndim < 3:
        raise InputError(f"images must be (frames, rows, columns), not {series.shape}.")
    count, fewest = len(series), int(method not in REFERENCELESS_METHODS)
    if isinstance(baselines, bool) or not isinstance(baselines, Integral) or not fewest <= baselines < count:
        raise InputError(
            f"baselines must be a whole number, at least {fewest} and under the {count} frames; not {baselines!r}."
        )
    times = _times(times_s, settings.frame_interval_s, count)
    positions, senses = _per_frame("positions_mm", positions_mm, count, 2), _per_frame("directions", directions, count)
    usable = [True] * count if valid is None else [bool(flag > 0) for flag in _per_frame("valid", valid, count)]

    def measure(series: np.ndarray, settings: ThermometrySettings) -> Heating:
        return _measured(series, settings, int(baselines), times, positions, senses, usable, progress)

    heat = measure(series, settings)
    if positions_mm is not None:
        heat = _followed(heat, series, settings, np.array(positions, float).reshape(count, -1), measure)
    return heat if fat_mask is not None or fat_suppressed else replace(heat, notes=(_NO_FAT, *heat.notes))


def _followed(
    heat: Heating,
    series: np.ndarray,
    settings: ThermometrySettings,
    positions_mm: np.ndarray,
    measure: Callable[[np.ndarray, ThermometrySettings], Heating],
) -> Heating:
    """Measured again in the organ frame, if the heated tissue proves to move through the pixels."""
    known = heat.valid & np.isfinite(positions_mm).all(axis=1)
    hot = known & np.equal(heat.states, HEATING) & (heat.peak_c > settings.alarm_c)
    if (spot := following.heat_slopes(heat.change_c[hot], positions_mm[hot])) is None:
        return heat
    slopes = following.tissue_slopes(series[known], positions_mm[known], *spot, settings.spacing_mm)
    if slopes is None:
        return replace(heat, notes=(*heat.notes, _STILL_TISSUE))
    origin = np.flatnonzero(known)[np.linalg.norm(positions_mm[known], axis=1).argmin()]
    shifts = np.nan_to_num(positions_mm[origin] - positions_mm) @ slopes
    if settings.fat_mask is not None:
        settings = replace(settings, fat_mask=following.swept(np.asarray(settings.fat_mask) != 0, shifts[known]))
    heat = measure(
        following.moved(series, shifts) * following.always_in_view(series.shape[-2:], shifts[known]), settings
    )
    note = (
        f"The heated tissue moves {following.travel(shifts[known] * settings.spacing_mm):.0f} mm through the pixels, "
        f"and was followed: every map shows it where frame {origin} does. Dose is wrong in what does not move with it."
    )
    return replace(heat, notes=(*heat.notes, note))


def _measured(
    series: np.ndarray,
    settings: ThermometrySettings,
    baselines: int,
    times: np.ndarray,
    positions: list[Any],
    senses: list[Any],
    usable: list[bool],
    progress: Progress,
) -> Heating:
    count, thermometer = len(series), Thermometer(settings)
    reasons, states = [""] * count, [BASELINE] * count
    for index in range(baselines):
        if not usable[index] or not (positions[index] is None or np.isfinite(positions[index]).all()):
            reasons[index], states[index] = "The baseline was marked invalid, or its position is unknown.", INVALID
        elif not thermometer.add_baseline(series[index], times[index], positions[index], senses[index]):
            reasons[index], states[index] = _UNLIKE, INVALID
    if settings.method not in REFERENCELESS_METHODS and not len(thermometer.coverage.counts):
        raise InputError(f"None of the baselines is valid. {max(reasons)}")

    peaks = np.full((2, count), np.nan)
    alarms: list[Alarm] = []
    sounding: set[str] = set()
    for index in range(baselines, count):
        frame = thermometer.update(series[index], times[index], positions[index], senses[index], usable[index])
        if index == baselines:
            maps = np.full((2, count, *frame.change_c.shape), np.nan, np.float32)
        maps[:, index] = frame.change_c, frame.uncertainty_c
        peaks[:, index] = frame.peak_c, frame.peak_uncertainty_c
        reasons[index], states[index] = frame.reason, frame.state
        if frame.valid:
            alarms += [alarm for alarm in frame.alarms if alarm.kind not in sounding]
            sounding = {alarm.kind for alarm in frame.alarms}
        progress("Temperature", (index + 1) / count)
    unheated, drift_c = np.equal(states, BASELINE), thermometer.largest_drift_c
    maps[:, unheated], peaks[:, unheated] = np.where(np.isnan(frame.dose_cem43), np.nan, 0), 0
    return Heating(
        times_s=times,
        change_c=maps[0],
        uncertainty_c=maps[1],
        peak_c=peaks[0],
        peak_uncertainty_c=peaks[1],
        dose_cem43=frame.dose_cem43,
        dose_lower_cem43=frame.dose_lower_cem43,
        dose_upper_cem43=frame.dose_upper_cem43,
        valid=np.not_equal(states, INVALID),
        reasons=tuple(reasons),
        states=tuple(states),
        state=next((state for state in (HEATING, NO_HEATING) if state in states), INVALID),
        focus=frame.focus,
        alarms=tuple(alarms),
        notes=(_DRIFT.format(drift_c),) if abs(drift_c) > _NOTED_DRIFT_C else (),
    )


def _times(times_s: ArrayLike | None, interval_s: float | None, count: int) -> np.ndarray:
    if times_s is not None:
        return np.array(_per_frame("times_s", times_s, count), float)
    if interval_s is None:
        raise InputError("Dose needs the frames' times: give frame_interval_s or times_s.")
    return np.arange(count) * interval_s


def _per_frame(name: str, values: ArrayLike | None, count: int, most_axes: int = 1) -> list[Any]:
    if values is None:
        return [None] * count
    array = real_array(name, values)
    if not 1 <= array.ndim <= most_axes or len(array) != count:
        raise InputError(f"{name} must have one entry for each of the {count} frames, not the shape {array.shape}.")
    return list(array)
