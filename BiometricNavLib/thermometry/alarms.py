"""Signs that the phase sign is wrong, or that heat is going where it should not."""

import numpy as np

from BiometricNavLib.thermometry.frame import COLD_FOCUS, FOCUS_UNMEASURED, HEATING_AWAY, HIDDEN_HEAT, Alarm
from BiometricNavLib.thermometry.settings import ThermometrySettings

CERTAIN_SIGMAS = 5.0
_LEAST_DARK_C = 3.0
_WAY_STEPS, _DEEPEST_RIPPLE_C = 32, 2.0


def distance_mm(settings: ThermometrySettings, pixels: np.ndarray, focus: tuple[float, ...]) -> np.ndarray:
    """From pixels (..., 2 or 3) to the focus within the plane, since a focus is long and crosses slices."""
    return np.linalg.norm((pixels[..., -2:] - focus[-2:]) * settings.spacing_mm, axis=-1)


def summits_of(change_c: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The pixels of `among` that none of their eight neighbours in it exceeds."""
    heights = np.pad(np.where(among, change_c, 0), [(0, 0)] * (change_c.ndim - 2) + [(1, 1)] * 2)
    across = np.maximum(np.maximum(heights[..., :-2], heights[..., 2:]), heights[..., 1:-1])
    return among & (change_c >= np.maximum(np.maximum(across[..., :-2, :], across[..., 2:, :]), across[..., 1:-1, :]))


def _pixels(mask: np.ndarray) -> np.ndarray:
    """`np.argwhere`, which is ten times slower."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape))


def _parted(change_c: np.ndarray, summits: np.ndarray, focus: tuple[float, ...]) -> np.ndarray:
    """Whether the way from each summit to the focus dips, as it does not from a ripple on the focus's own ridge."""
    ways = np.repeat(summits[None], _WAY_STEPS, axis=0)
    ways[..., -2:] = np.rint(np.linspace(summits[:, -2:], focus[-2:], _WAY_STEPS))
    lowest_c = change_c[*np.moveaxis(ways, -1, 0)].min(axis=0)
    return ~(lowest_c > change_c[*summits.T] - _DEEPEST_RIPPLE_C)


def dark_summit(dark_c: np.ndarray, bound_c: float, time_s: float) -> Alarm | None:
    """Heat takes signal away. `dark_c` estimates the pixels that have lost theirs, and `bound_c` bounds the others."""
    if not np.any(dark_c > max(bound_c, _LEAST_DARK_C)):
        return None
    pixel = tuple(map(int, np.unravel_index(np.nanargmax(dark_c), dark_c.shape)))
    message = f"The hottest tissue, at {pixel}, has lost its signal, so the peak is only an estimate."
    return Alarm(FOCUS_UNMEASURED, message, time_s, pixel, float(dark_c[pixel]))


def find_alarms(
    settings: ThermometrySettings,
    change_c: np.ndarray,
    uncertainty_c: np.ndarray,
    hidden_c: np.ndarray,
    focus: tuple[float, ...] | None,
    time_s: float,
) -> tuple[Alarm, ...]:
    limit_c = np.maximum(settings.alarm_c, CERTAIN_SIGMAS * uncertainty_c)
    cold, hot = _pixels(change_c < -limit_c), change_c > limit_c
    alarms = []
    if settings.focus is not None:
        cold = cold[distance_mm(settings, cold, settings.focus) <= settings.focus_radius_mm]
        pixel = tuple(round(at) for at in settings.focus)
        row, column = pixel[-2:]
        around_c = change_c[pixel[:-2]][max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
        if np.isnan(around_c).all() and not np.isnan(change_c).all():
            message = f"The focus at {pixel} is in fat or has too little signal, so it is not measured."
            alarms.append(Alarm(FOCUS_UNMEASURED, message, time_s, pixel, np.nan))
    if len(cold):
        pixel = tuple(cold[change_c[*cold.T].argmin()].tolist())
        message = (
            f"The focus reads {change_c[pixel]:.1f} C at {pixel}: phase_sign is {settings.phase_sign:+d}, "
            f"and should probably be {-settings.phase_sign:+d}."
        )
        alarms.append(Alarm(COLD_FOCUS, message, time_s, pixel, float(change_c[pixel])))
    if focus is not None and hot.any():
        # Only summits count: the flank of a wide focus is not a second spot.
        summits = _pixels(summits_of(change_c, hot))
        summits = summits[distance_mm(settings, summits, focus) > settings.focus_radius_mm]
        summits = summits[_parted(change_c, summits, focus)]
        if len(summits):
            pixel = tuple(summits[change_c[*summits.T].argmax()].tolist())
            away_mm = distance_mm(settings, np.array(pixel), focus)
            message = f"Heating of {change_c[pixel]:.1f} C at {pixel}, {away_mm:.0f} mm from the focus."
            alarms.append(Alarm(HEATING_AWAY, message, time_s, pixel, float(change_c[pixel])))
    if np.any(hidden_c > settings.alarm_c):
        pixel = tuple(map(int, np.unravel_index(np.nanargmax(hidden_c), hidden_c.shape)))
        message = (
            f"The whole image has warmed faster than a magnet drifts, so it may read up to {hidden_c[pixel]:.0f} C too "
            "low. Keep unheated tissue in view, or take new baselines if nothing is being heated."
        )
        alarms.append(Alarm(HIDDEN_HEAT, message, time_s, pixel, float(hidden_c[pixel])))
    return tuple(alarms)
