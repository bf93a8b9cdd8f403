"""When the items of one stream were acquired, from their arrivals, stamps and trigger counts.

Nothing arrives early, so the quickest deliveries carry the timing. All times here are on the engine's clock, and
include the stream's quickest delivery time, which one stream alone cannot reveal.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.clocks import MAX_DRIFT

MIN_ITEMS = 16
TICK_SLACK_S = 0.003
"""A little over a Siemens tick."""
_WINDOW = 64
"""So many items in a row are expected to include a prompt one."""
_PROMPT = 0.25
"""In periods after the quickest delivery."""
_PERIOD_MARGIN = 0.002
_MAX_HOLD_S = 2.0
_COARSEST_TICK_S = 0.02


class Stamps(Protocol):
    """Columns (items,), in order of arrival, such as a record's `times()`. A trigger of -1 means none."""

    @property
    def arrival_time_s(self) -> np.ndarray: ...
    @property
    def source_time_s(self) -> np.ndarray: ...
    @property
    def trigger(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Timeline:
    arrival_s: np.ndarray
    trigger: np.ndarray
    source_s: np.ndarray
    """NaN for a stamp that is not used: missing, zero, repeated, near a jump, or not in seconds."""
    rough_s: np.ndarray
    """The stamp on the engine's clock, or else the arrival."""
    pulse: np.ndarray
    """Rises by the fewest pulses that can lie between two items: one, or more across a hole in the counts."""
    counted: bool

    @classmethod
    def of(cls, name: str, stamps: Stamps) -> "Timeline":
        """Needs at least `MIN_ITEMS`."""
        arrival_s, source_s, trigger = checked_columns(name, stamps)
        step_s = _mean_step(arrival_s)
        if step_s <= 0:
            raise InputError(f"The {name} arrived all at once, so they cannot be placed in time.")
        counts = np.diff(trigger)
        # A count that leaps by more pulses than there was time for has restarted.
        rising = (trigger[:-1] >= 0) & (counts > 0) & (counts * step_s < 1.5 * np.diff(arrival_s) + _MAX_HOLD_S)
        pulse = np.r_[0, np.cumsum(np.where(rising, counts, 1))]
        placed_s = _on_engine_clock(arrival_s, source_s, pulse)
        unused = np.isnan(placed_s)
        source_s, rough_s = np.where(unused, np.nan, source_s), np.where(unused, arrival_s, placed_s)
        return cls(arrival_s, trigger, source_s, rough_s, pulse, bool(rising.mean() > 0.5))

    @property
    def stamped(self) -> np.ndarray:
        return np.isfinite(self.source_s)

    @property
    def lost(self) -> int:
        """The holes in the counts."""
        return int(self.pulse[-1]) + 1 - len(self.pulse)

    def period_s(self, slack_s: float = 0.0) -> float:
        """The time from pulse to pulse, leaving out pauses and missed pulses that are longer than `slack_s`."""
        by_stamps = self.stamped.mean() > 0.25
        rows = np.flatnonzero(self.stamped) if by_stamps else np.arange(len(self.pulse))
        times_s, pulse = self.rough_s[rows], self.pulse[rows]
        steps_s = np.diff(times_s) / np.diff(pulse)
        period_s = float(np.median(steps_s))
        if period_s <= 0 or np.mean(abs(steps_s - period_s) < 0.1 * period_s) < 0.5 or not by_stamps:
            period_s = _mean_step(times_s) / _mean_step(pulse)
        ends_burst = np.flatnonzero(np.r_[steps_s > 0.25 * period_s, True])
        tolerance_s = max(0.6 * period_s, slack_s) if by_stamps else 0.35 * period_s
        block = int(np.clip(len(ends_burst) // 8, 1, 8))
        for quantile in (0.35, 0.5, 0.5):  # Missed pulses only ever lengthen a step.
            quickest = ends_burst[_block_minima((times_s - period_s * pulse)[ends_burst], block)]
            spans_s, pulses = np.diff(times_s[quickest]), np.diff(pulse[quickest])
            if not len(pulses):
                break
            if quantile < 0.5:
                period_s = float(np.quantile(spans_s / pulses, quantile))
            whole = abs(spans_s - period_s * pulses) < tolerance_s
            if whole.any():
                period_s = float(spans_s[whole].sum() / pulses[whole].sum())
        return period_s

    def times_s(self, period_s: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each item's time; whether it is sure to a fraction of the period; and whether it would be on its own.

        Fine stamps are taken as they are. Any other item gets the latest time that leaves a period for each pulse up
        to every later item. That time steps up at or before an unseen missed pulse or a pause, so items just after a
        step are not sure.
        """
        grid_s = (1 - _PERIOD_MARGIN) * period_s * self.pulse  # Too long a period would add up; a short one cannot.
        delay_s = self.rough_s - grid_s
        floor_s = np.minimum.accumulate(delay_s[::-1])[::-1]
        late_s = delay_s - floor_s
        prompt, stamped = late_s < _PROMPT * period_s, self.stamped
        coarse = stamped.any() and 0.1 * period_s < np.quantile(late_s[stamped], 0.9) < _COARSEST_TICK_S
        fine = stamped & (not coarse)
        punctual = bool(prompt[~fine].sum() > 0.98 * (~fine).sum())
        # An item that is one period late passes for a prompt one after a missed pulse, so jitter needs more witnesses.
        sure = fine | _level(floor_s / period_s, prompt, witnesses=1 if punctual else 6)
        if coarse:  # Stamps run early by up to a tick, which arrivals do not.
            sure &= maximum_filter1d(stamped, 9)
        times_s = np.maximum.accumulate(np.where(fine, self.rough_s, grid_s + floor_s))
        return times_s, sure, stamped | (punctual and not stamped.any())


def checked_columns(name: str, stamps: Stamps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    columns = stamps.arrival_time_s, stamps.source_time_s, stamps.trigger
    arrival_s, source_s, trigger = (real_array(f"The times of the {name}", column) for column in columns)
    if arrival_s.ndim != 1 or not arrival_s.shape == source_s.shape == trigger.shape:
        raise InputError(f"The arrival times, source times and triggers of the {name} must be columns of one length.")
    if not np.isfinite(arrival_s).all() or (arrival_s[1:] < arrival_s[:-1]).any():
        raise InputError(f"The arrival times of the {name} must be finite and in order, from one run of the engine.")
    if not np.isfinite(trigger).all():
        raise InputError(f"The triggers of the {name} must be whole numbers, with -1 for none.")
    return arrival_s.astype(float), source_s.astype(float), trigger.astype(np.int64)


def _mean_step(values: np.ndarray) -> float:
    """Averaged over bursts, but not over pauses."""
    span = int(np.clip(len(values) // 4, 1, _WINDOW))
    return float(np.median(values[span:] - values[:-span])) / span


def _block_minima(values: np.ndarray, block: int) -> np.ndarray:
    starts = np.arange(0, len(values) - block + 1, block)
    return starts + values[: len(starts) * block].reshape(-1, block).argmin(axis=1)


def _level(floor: np.ndarray, prompt: np.ndarray, witnesses: int) -> np.ndarray:
    """Whether the floor, in periods, has held since the last few prompt items, and a prompt one is near."""
    prompts = np.flatnonzero(prompt)
    following = np.searchsorted(prompts, np.arange(len(floor)))
    since = prompts[np.maximum(following - witnesses, 0)]
    near = prompts[following] - prompts[np.maximum(following - 1, 0)] <= 2 * _WINDOW
    return (following >= witnesses) & near & (floor - floor[since] < 0.35 + _PERIOD_MARGIN * _WINDOW)


def _on_engine_clock(arrival_s: np.ndarray, source_s: np.ndarray, pulse: np.ndarray) -> np.ndarray:
    """Lay the stamps under the arrivals, with one drift, and one offset for each stretch between jumps of the clock."""
    placed_s = np.full(len(arrival_s), np.nan)
    rows = np.flatnonzero(np.isfinite(source_s) & (source_s != 0))
    rows = rows[np.diff(source_s[rows], prepend=np.nan) != 0]
    if (
        len(rows) < MIN_ITEMS // 2
        or not 0.6 < _mean_step(source_s[rows]) / max(_mean_step(arrival_s[rows]), 1e-9) < 1.7
    ):
        return placed_s
    source_s = source_s[rows]
    delay_s, steps_s, pulses = arrival_s[rows] - source_s, np.diff(source_s), np.diff(pulse[rows])
    step_s = np.median(steps_s / pulses)
    surprise_s = abs(steps_s - step_s * pulses)
    tolerance_s = _PROMPT * abs(step_s) + min(np.quantile(surprise_s, 0.9), TICK_SLACK_S)
    # A jump is a surprising step in the stamps across which the quickest delivery changes too.
    jumps = (steps_s < 0) | ((surprise_s > tolerance_s) & (_change_of_quickest_s(delay_s) > tolerance_s))
    starts = np.flatnonzero(np.r_[True, jumps])
    lengths = np.diff(starts, append=len(rows))
    stretch = np.repeat(np.arange(len(starts)), lengths)
    drift_s = _drift(source_s, delay_s, stretch) * (source_s - source_s[starts][stretch])
    offset_s = np.minimum.reduceat(delay_s - drift_s, starts)[stretch] + drift_s
    trusted = (lengths >= _WINDOW) & (np.add.reduceat(delay_s - offset_s < tolerance_s, starts) >= 3)
    placed_s[rows] = np.where(trusted[stretch] | (len(starts) == 1), source_s + offset_s, np.nan)
    return placed_s


def _change_of_quickest_s(delay_s: np.ndarray) -> np.ndarray:
    """From the window before each step to the window after it, beyond any steady trend."""
    before_s = minimum_filter1d(delay_s, _WINDOW, mode="nearest", origin=_WINDOW // 2 - 1)[:-1]
    after_s = minimum_filter1d(delay_s, _WINDOW, mode="nearest", origin=-_WINDOW // 2)[1:]
    return abs(after_s - before_s - np.median(after_s - before_s))


def _drift(source_s: np.ndarray, delay_s: np.ndarray, stretch: np.ndarray) -> float:
    """The median slope between quick deliveries, weighted by their distance; none if it is a growing lag."""
    quickest = _block_minima(delay_s, max(MIN_ITEMS, math.ceil(len(delay_s) / 32)))
    sides = np.array(np.triu_indices(len(quickest), 1))
    # Most pairs must lie on one side of a lasting change of delay.
    first, second = quickest[sides[:, sides[1] - sides[0] <= max(len(quickest) // 4, 2)]]
    together = stretch[first] == stretch[second]
    if together.sum() < 3:
        return 0.0
    first, second = first[together], second[together]
    spans_s = source_s[second] - source_s[first]
    slope = np.quantile((delay_s[second] - delay_s[first]) / spans_s, 0.5, weights=spans_s, method="inverted_cdf")
    return float(slope) if slope < 2 * MAX_DRIFT else 0.0
