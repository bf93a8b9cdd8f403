"""Turn a column of time stamps into seconds that never run backwards."""

from bisect import bisect_right
from datetime import UTC, datetime

import numpy as np

from BiometricNavLib.errors import FileError

PLAUSIBLE_STEP_S = (5e-4, 5.0)
MAX_CORRUPT_FRACTION = 0.1


def clock_seconds(text: str) -> float:
    """Return seconds since 1970 for an ISO date and time (UTC unless it says), or the seconds in [h:]m:s; else NaN."""
    try:
        if "-" in text:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return sum(float(part) * 60**i for i, part in enumerate(reversed(text.replace(",", ".").split(":"))))
    except ValueError:
        return np.nan


def typical_step(values: np.ndarray) -> float:
    """Return the median rise between known neighbours, or NaN where there is none."""
    steps = np.diff(values[np.isfinite(values)])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.nan


def evident_unit(stamps: np.ndarray, label: str) -> str:
    """Return the only unit in which the stamps' spacing is that of position measurements."""
    step = typical_step(stamps)
    shortest_s, longest_s = PLAUSIBLE_STEP_S
    units = [unit for i, unit in enumerate(("s", "ms", "us", "ns")) if shortest_s <= step / 1000**i <= longest_s]
    if len(units) != 1:
        raise FileError(
            f"the times in {label!r} are {step:g} apart, in a unit that the file does not name; set --time-unit "
            f"(time_unit=) to {' or '.join(units or ['s', 'ms'])}, or --time-column (time_column=) to none."
        )
    return units[0]


def without_corrupt(times_s: np.ndarray, whose: str) -> np.ndarray:
    """Return the times with NaN for the fewest stamps whose removal leaves the rest in order."""
    known = np.flatnonzero(np.isfinite(times_s))
    if not (np.diff(times_s[known]) >= 0).all():
        known = known[_longest_ordered_run(times_s[known].tolist())]
    if len(known) < max(1, (1 - MAX_CORRUPT_FRACTION) * np.isfinite(times_s).sum()):
        raise FileError(f"the time stamps of the {whose} do not rise: their clock restarts, wraps or runs backwards.")
    ordered = np.full(len(times_s), np.nan)
    ordered[known] = times_s[known]
    return ordered


def _longest_ordered_run(values: list[float]) -> list[int]:
    """Return the indices of a longest non-decreasing subsequence, by patience sorting."""
    smallest_ends: list[float] = []
    lengths = []
    for value in values:
        length = bisect_right(smallest_ends, value)
        smallest_ends[length : length + 1] = [value]
        lengths.append(length)
    run: list[int] = []
    for index in reversed(range(len(values))):
        if lengths[index] == len(smallest_ends) - 1 - len(run):
            run.append(index)
    return run[::-1]
