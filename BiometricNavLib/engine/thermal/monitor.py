"""The engine's side of thermometry: it runs the process, records its frames, and tells the gate what they allow."""

import math
from collections.abc import Callable
from typing import Any

from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.engine.side_process import SideProcess
from BiometricNavLib.engine.status import without_temperature
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.procedure.temperatures import KIND, NAME
from BiometricNavLib.thermometry.frame import COLD_FOCUS, FOCUS_UNMEASURED, HEATING_AWAY, HIDDEN_HEAT, INVALID

_ASK_EVERY_S = 0.05
_GRACE_S = 1.0
"""A frame is fresh for two frame intervals and this long, from its centre of k-space."""
_NO_FRAME = {"time_s": math.nan, "running_peak_c": math.nan, "ablated_mm2": 0.0, "regions": {}}


class Monitor:
    def __init__(self, live: LiveLoop, loop: Loop, python: str, on_result: Callable[[dict[str, Any]], None]) -> None:
        self.running = False
        """From the first baselines until it is stopped, even if the process has died."""
        self.recording_baselines = self.testing = False
        self.void = "There are no baselines."
        """Why no frame can be valid; empty while there are baselines."""
        self.body_c, self.phase_sign, self.stored_until_s = 37.0, 1, -math.inf
        self.regions: list[dict[str, Any]] = []
        self.newest: dict[str, Any] | None = None
        self.request: dict[str, Any] = {}
        """Further arguments for the next `Follower.advance`."""
        self.process = SideProcess("thermometry process", f"{__package__}.child", self._hear, loop, python)
        self._live, self._on_result = live, on_result
        self._ask_s = self._asked_s = self._fresh_until_s = -math.inf
        self._regions_sent = self._regions_read = False
        self._coverage: dict[str, Any] | None = None
        self._frame_ids: list[int] = []
        self._frame_id: int | None = None

    @property
    def alive(self) -> bool:
        return self.process.child is not None

    def start(self) -> None:
        """A new process measures the record from its beginning."""
        assert self._live.journal.record is not None
        self.phase_sign = self._live.gate.phase_sign or 1
        path = str(self._live.journal.record.path)
        self.process.start(path=path, phase_sign=self.phase_sign, stored_until_s=self.stored_until_s)
        self.running, self._regions_sent, self._fresh_until_s = True, False, -math.inf
        self._live.journal.set_alarm("thermometry", "")

    def stop(self) -> None:
        self.process.end()
        self.running, self.newest = False, None
        self._live.journal.set_alarm("thermometry", "")

    def set_regions(self, regions: list[dict[str, Any]]) -> None:
        self.regions, self._regions_sent, self._regions_read = regions, False, False

    def is_fresh(self, now_s: float) -> bool:
        return now_s <= self._fresh_until_s and not self.void and not self.recording_baselines

    def tick(self, now_s: float) -> None:
        if failure := self.process.failure(now_s):
            self._fail(failure)
        if self.alive and self.phase_sign != (self._live.gate.phase_sign or 1):
            self.newest = None
            self.start()
        if self.process.ready and now_s >= self._ask_s:
            request, self.request = self.request | ({} if self._regions_sent else {"regions": self.regions}), {}
            self._asked_s, self._regions_sent = now_s, True
            self.process.ask(target_organ_mm=self._live.gate.target_organ_mm, **request)
        self.instruct_gate()

    def _fail(self, cause: str) -> None:
        self.process.end()
        self.void = cause
        self._live.journal.set_alarm("thermometry", f"{cause} Record baselines to start it again.")

    def _hear(self, outcome: dict[str, Any]) -> None:
        if "error" in outcome:
            self._fail(f"Thermometry failed: {outcome['error']}")
        if not (result := outcome.get("result")):
            return
        self._ask_s, self._coverage = self._asked_s + (0 if result["behind"] else _ASK_EVERY_S), result["coverage"]
        for frame in result["frames"]:
            self._take(frame)
        self._on_result(result)
        self.instruct_gate()

    def _take(self, frame: dict[str, Any]) -> None:
        journal, time_s = self._live.journal, frame["status"]["time_s"]
        assert journal.record is not None
        taken_s = time_s - journal.record.offset_s
        self.newest, self._regions_read = frame, self._regions_sent
        self._fresh_until_s = taken_s + 2 * frame["interval_s"] + _GRACE_S + self._live.profile.stale_after_s
        if frame["payload"] is None:
            return
        self._frame_ids.append(journal.record.add_version(KIND, NAME, frame["payload"], taken_s))
        self.stored_until_s = time_s
        causes = {"temperature limit": self._regions_read and frame["excess"]} | frame["alarms"]
        for source in ("temperature limit", COLD_FOCUS, HEATING_AWAY, HIDDEN_HEAT):
            if causes.get(source):
                journal.set_alarm(source, causes[source], passing=True)

    def instruct_gate(self) -> None:
        frame, fault = self.newest, ""
        if self.recording_baselines:
            fault = "baselines are being recorded"
        elif not (self.running or self.regions):
            self._live.gate.heed_thermometry(math.inf, "")
            return
        elif self.void or (frame and frame["status"]["state"] == INVALID):
            fault = "the temperature is not valid"
        elif frame is None or (self.regions and not self._regions_read):
            fault = "there is no fresh temperature"
        elif self.testing and math.isnan(frame["near_target_c"]):
            fault = "nothing near the target is measured"
        elif self.regions:
            fault = "the temperature is over its limit" if frame["excess"] else frame["uncovered"]
        until_s = -math.inf if fault else self._fresh_until_s
        self._live.gate.heed_thermometry(until_s, fault or "there is no fresh temperature")

    def warnings(self) -> list[str]:
        if not self.running:
            return []
        unmeasured = self.newest and self.newest["alarms"].get(FOCUS_UNMEASURED)
        unsigned = not self._live.gate.phase_sign and "The phase sign is not confirmed: heating may read as cooling."
        return [text for text in (unsigned, unmeasured) if text]

    def status(self, now_s: float) -> dict[str, Any] | None:
        """`frame_id` is the newest that can be read from the record. A peak is given only while it is fresh."""
        if not self.running or (record := self._live.journal.record) is None:
            return None
        while self._frame_ids and self._frame_ids[0] <= record.status.committed_id["versions"]:
            self._frame_id = self._frame_ids.pop(0)
        status: dict[str, Any] = _NO_FRAME | {"body_c": self.body_c} | (self.newest["status"] if self.newest else {})
        if not self.is_fresh(now_s):
            state, reason = (INVALID, self.void) if self.void else ("stale", "No frame has been measured lately.")
            if self.recording_baselines:
                state, reason = "baselines", ""
            status = without_temperature(status, state, reason)
        return status | {"frame_id": self._frame_id, "coverage": self._coverage}
