"""How old an item is when it arrives, judged by its sender's clock."""

import math

MAX_DRIFT = 500e-6
"""Clocks part no faster than this. Whatever grows faster is lag."""

_JUMP_S = 0.1
_SILENCE_S = 1.0
_WINDOW_S = 2.0
_PACE_TOLERANCE = 0.1


class SourceClock:
    """Follows one stream's stamps in constant memory. Make a new one for each connection.

    An item's age is its arrival time less its stamp, less `offset_s`. The offset falls at once to any quicker
    delivery, and rises only by `MAX_DRIFT`, or 2 s after the stamps themselves have shown a jump. So a stream that
    falls behind stays stale until it catches up. A delay that every item has had from the start cannot be seen.
    """

    def __init__(self) -> None:
        self.offset_s = math.nan
        """Arrival time less stamp, for the quickest recent delivery."""
        self.pace = math.nan
        """The sender's seconds for each real one, over the last 2 s."""
        self.missing = 0
        """Stamps that were zero or not finite."""
        self.repeated = 0
        self.jumps = 0
        self.off_pace = 0
        """Stamps that kept running over 10% fast or slow. Fast ones, such as shot numbers, give no age. Slow ones
        cannot be told from a growing lag, and are stale."""
        self._source_s = self._arrival_s = self._leap_s = math.nan
        self._age_s = self._usual_age_s = self._doubt_s = 0.0
        self._last_source_s = self._last_arrival_s = self._first_offset_s = math.nan
        self._least_age_s, self._items, self._slow = math.inf, 0, False

    def age_s(self, source_time_s: float, arrival_time_s: float) -> float:
        """How much later than the quickest recent delivery this item arrived; 0 if its stamp says nothing."""
        step_s = source_time_s - self._source_s
        offset_s = self.offset_s + MAX_DRIFT * step_s
        age_s = arrival_time_s - source_time_s - offset_s
        if not (0.0 < step_s < _SILENCE_S and age_s > -_JUMP_S and source_time_s):
            return self._irregular_age_s(source_time_s, arrival_time_s)
        if age_s < 0.0:
            offset_s += age_s
            age_s = 0.0
        self.offset_s, self._age_s = offset_s, age_s
        self._source_s, self._arrival_s = source_time_s, arrival_time_s
        self._items += 1
        if age_s < self._least_age_s:
            self._least_age_s = age_s
        if arrival_time_s > self._last_arrival_s or source_time_s > self._last_source_s:
            self._close_window()
        return age_s

    def _irregular_age_s(self, source_s: float, arrival_s: float) -> float:
        if not (source_s and math.isfinite(source_s)):
            self.missing += 1
            return 0.0
        step_s, waited_s = source_s - self._source_s, arrival_s - self._arrival_s
        if not step_s:
            self.repeated += 1
            return 0.0
        age_s = arrival_s - source_s - self.offset_s - MAX_DRIFT * waited_s
        if math.isnan(step_s):
            age_s = 0.0
            self._open_window(source_s, arrival_s)
        elif age_s <= -_JUMP_S:
            age_s = self._age_after_leap_s(source_s, arrival_s)
        elif age_s - (self._age_s if step_s < 0 else self._usual_age_s) > _JUMP_S:  # Set back, perhaps while silent.
            self._note_jump(age_s, source_s, arrival_s)
        elif step_s < 0 and not self._doubt_s:  # Perhaps mere jitter, which must not excuse a growing lag.
            self._note_jump(age_s - self._age_s, source_s, arrival_s)
        self._age_s = age_s = max(age_s, 0.0)
        self.offset_s = arrival_s - source_s - age_s
        self._source_s, self._arrival_s = source_s, arrival_s
        return age_s

    def _age_after_leap_s(self, source_s: float, arrival_s: float) -> float:
        """One leap forward is a jump, and one after another is not a clock."""
        again, self._leap_s = self._leap_s == self._source_s, source_s
        waited_s = arrival_s - self._arrival_s
        if again:
            self.off_pace += 1
            self.pace = (source_s - self._source_s) / waited_s if waited_s else math.inf
            self._doubt_s = 0.0
            return 0.0
        age_s = self._age_s + waited_s  # At worst it was acquired together with the item before.
        self._note_jump(age_s, source_s, arrival_s)
        return age_s

    def _note_jump(self, doubtful_age_s: float, source_s: float, arrival_s: float) -> None:
        self.jumps += 1
        if not self._doubt_s:
            self._usual_age_s = min(self._usual_age_s, self._least_age_s)
        self._doubt_s += max(doubtful_age_s, 0.0)
        self._open_window(source_s, arrival_s)

    def _open_window(self, source_s: float, arrival_s: float) -> None:
        self._last_source_s, self._last_arrival_s = source_s + _WINDOW_S, arrival_s + _WINDOW_S
        self._first_offset_s = arrival_s - source_s if math.isnan(self.offset_s) else self.offset_s
        self._least_age_s, self._items = math.inf, 0

    def _close_window(self) -> None:
        sent_s = self._source_s - self._last_source_s + _WINDOW_S
        waited_s = self._arrival_s - self._last_arrival_s + _WINDOW_S
        self.pace = sent_s / waited_s if waited_s > 0 else math.inf
        # A stall is slow only once, and the burst after it is fast without beating the quickest delivery.
        was_slow, self._slow = self._slow, self.pace < 1 - _PACE_TOLERANCE
        fast = not self._doubt_s and self._first_offset_s - self.offset_s > _PACE_TOLERANCE * sent_s
        if fast or (was_slow and self._slow):
            self.off_pace += self._items
        forgiven_s = min(self._doubt_s, max(self._least_age_s - self._usual_age_s, 0.0))
        self.offset_s += forgiven_s
        self._age_s -= forgiven_s
        self._usual_age_s, self._doubt_s = self._least_age_s - forgiven_s, 0.0
        self._open_window(self._source_s, self._arrival_s)
