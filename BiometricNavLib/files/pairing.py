"""Give each shot of a recording its reference position."""

import math
from dataclasses import dataclass

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import InputError
from BiometricNavLib.files.echoes import Recording
from BiometricNavLib.files.positions import Positions
from BiometricNavLib.files.stamps import typical_step, without_corrupt

MAX_GAP_STEPS = 2.5
"""One missing position is bridged, and two in a row are not."""
MIN_GAP_S = 0.25
"""Any gap this short is bridged: breathing is nearly straight within it."""

_ECHO_RATE, _POSITION_RATE = "--echo-rate (echo_rate_hz=)", "--position-rate (position_rate_hz=)"
_TIME_OFFSET = "--time-offset (time_offset_s=)"


@dataclass(frozen=True, eq=False)
class Pairing:
    positions_mm: np.ndarray
    """(shots, components); NaN for a shot without a position."""
    times_s: np.ndarray | None
    """(shots,), where known; NaN for a shot without a time."""
    notes: tuple[str, ...]


def shot_times_s(recording: Recording, echo_rate_hz: float | None = None) -> np.ndarray | None:
    """Return each shot's time: from 0 at the given pulse rate, or else the recording's own stamps, or None."""
    if echo_rate_hz is None:
        return recording.times_s
    pulses = np.arange(recording.echoes.shape[0]) if recording.pulse_numbers is None else recording.pulse_numbers
    return pulses / positive_number(_ECHO_RATE, echo_rate_hz)


def positions_at_echoes(
    recording: Recording,
    positions: Positions,
    *,
    echo_rate_hz: float | None = None,
    position_rate_hz: float | None = None,
    time_offset_s: float | None = None,
) -> Pairing:
    """Pair by time where both sides have times, and otherwise row for row.

    A rate replaces that side's stamps by times from 0. Both sides are taken to share one clock, after `time_offset_s`
    is added to the positions' times. Origins are never aligned unasked: that would put a false lag into the table.
    """
    if not (isinstance(recording, Recording) and isinstance(positions, Positions)):
        raise InputError("Pairing takes a Recording, from read_echoes, and Positions, from read_positions.")
    echo_times_s, position_times_s = shot_times_s(recording, echo_rate_hz), positions.times_s
    if position_rate_hz is not None:
        position_times_s = np.arange(len(positions.values_mm)) / positive_number(_POSITION_RATE, position_rate_hz)
    if time_offset_s is not None and not math.isfinite(time_offset_s):
        raise InputError(f"{_TIME_OFFSET} must be a number of seconds, not {time_offset_s}.")
    if echo_times_s is not None and position_times_s is not None:
        echo_times_s = without_corrupt(echo_times_s, "echoes")
        return _by_time(echo_times_s, position_times_s, positions.values_mm, time_offset_s or 0.0)

    n_shots, n_rows = recording.echoes.shape[0], len(positions.values_mm)
    needed = " and ".join([_ECHO_RATE] * (echo_times_s is None) + [_POSITION_RATE] * (position_times_s is None))
    if time_offset_s:
        raise InputError(f"{_TIME_OFFSET} needs times for both echoes and positions: give {needed}.")
    if not n_rows <= n_shots <= n_rows + positions.n_padding_rows:
        n_missing = np.isnan(positions.values_mm[:, 0]).sum()
        raise InputError(
            f"There are {n_shots} echoes but {n_rows} positions{f' ({n_missing} of them empty)' if n_missing else ''}, "
            f"so they cannot be paired row for row; to pair them by time give {needed}."
        )
    if echo_times_s is None and position_times_s is not None:
        known = np.flatnonzero(np.isfinite(position_times_s))
        echo_times_s = np.interp(np.arange(n_shots), known, position_times_s[known], np.nan, np.nan)
    padded_mm = np.pad(positions.values_mm, ((0, n_shots - n_rows), (0, 0)), constant_values=np.nan)
    return Pairing(padded_mm, echo_times_s, ("Echoes and positions are paired row for row.",))


def _by_time(echo_times_s: np.ndarray, position_times_s: np.ndarray, values_mm: np.ndarray, offset_s: float) -> Pairing:
    known = np.isfinite(position_times_s) & np.isfinite(values_mm).all(axis=1)
    # Rows that share a stamp of a coarse clock are averaged.
    times_s, group, counts = np.unique(position_times_s[known] + offset_s, return_inverse=True, return_counts=True)
    if len(times_s) < 2:
        raise InputError("Pairing by time needs positions at two different times or more.")
    first_s, last_s = np.nanmin(echo_times_s), np.nanmax(echo_times_s)
    spans = f"echoes span {first_s:.3f} to {last_s:.3f} s and positions {times_s[0]:.3f} to {times_s[-1]:.3f} s"

    step_s = typical_step(position_times_s)
    after = np.searchsorted(times_s, echo_times_s).clip(1, len(times_s) - 1)
    since_s, until_s = echo_times_s - times_s[after - 1], times_s[after] - echo_times_s
    bridged = (since_s >= 0) & (until_s >= 0) & (since_s + until_s <= max(MAX_GAP_STEPS * step_s, MIN_GAP_S))
    covered = bridged | (np.minimum(abs(since_s), abs(until_s)) <= 0.01 * step_s)  # stamps are rounded
    if not covered.any():
        raise InputError(
            f"No echo has a position: {spans}. Check the rates and the time unit; if the clocks differ and both "
            f"began together, set {_TIME_OFFSET} to {first_s - np.nanmin(position_times_s):.6f}."
        )
    components = [np.interp(echo_times_s, times_s, np.bincount(group, mm) / counts) for mm in values_mm[known].T]
    notes = [f"Paired by time, on one clock: {spans}."]
    if not covered.all():
        notes.append(f"Echoes without a position (outside that span, in a gap or unstamped): {(~covered).sum()}.")
    return Pairing(np.where(covered[:, None], np.column_stack(components), np.nan), echo_times_s, tuple(notes))
