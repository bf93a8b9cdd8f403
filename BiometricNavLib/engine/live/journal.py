"""Where the engine says what happened: into the record, and to whoever drives it."""

import math
import time
from collections.abc import Callable
from typing import Any

from BiometricNavLib.procedure.writer import RecordWriter

_PASSING_ALARM_S = 5.0
_CLOCK_STEP_S = 1.0


class Journal:
    def __init__(self, on_alarm: Callable[[str], None]) -> None:
        self.record: RecordWriter | None = None
        self.listener: Callable[[dict[str, Any]], None] = lambda _: None
        self.alarms: dict[str, str] = {}
        """Those in force, by their source."""
        self._on_alarm = on_alarm
        self._expiry_s: dict[str, float] = {}
        self._unix_less_counter_s = time.time() - time.perf_counter()

    @property
    def offset_s(self) -> float:
        """From the engine's clock to the record's."""
        return self.record.offset_s if self.record else 0.0

    def note(self, kind: str, **details: Any) -> None:
        if self.record:
            self.record.add_event(kind, details, time.perf_counter())
        self.listener({"event": kind} | details)

    def keep(self, kind: str, name: str, payload: bytes | dict[str, Any]) -> int | None:
        """Store a new version, and return its id."""
        return self.record.add_version(kind, name, payload, time.perf_counter()) if self.record else None

    def set_alarm(self, source: str, text: str, *, passing: bool = False) -> None:
        """Empty text ends the alarm. A passing one, about a single mishap, ends by itself."""
        if text:
            self._expiry_s[source] = time.perf_counter() + _PASSING_ALARM_S if passing else math.inf
        if text and source not in self.alarms:
            self.alarms[source] = text
            self._on_alarm(text)
            self.note("alarm", source=source, text=text)
        elif text:
            self.alarms[source] = text
        elif self.alarms.pop(source, None):
            self.note("alarm ended", source=source)

    def gap(self, stream: str, count: int, cause: str) -> None:
        if self.record:
            self.record.add_gap(stream, count, time.perf_counter(), time.perf_counter(), cause)
        self.set_alarm(stream, f"Lost {count:,} of the {stream}. {cause}", passing=True)

    def review(self, now_s: float) -> None:
        self.set_alarm("record", self.record.alarm if self.record else "")
        # On Linux and macOS the counter stops while the computer sleeps, so everything from before would seem fresh.
        before_s, self._unix_less_counter_s = self._unix_less_counter_s, time.time() - time.perf_counter()
        if abs(step_s := self._unix_less_counter_s - before_s) > _CLOCK_STEP_S:
            self.set_alarm("clock", f"The computer slept, or its clock was set, by {step_s:+,.0f} s.", passing=True)
        for source in [source for source in self.alarms if self._expiry_s[source] < now_s]:
            self.set_alarm(source, "")
