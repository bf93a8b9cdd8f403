"""Drives the engine in a child process. This handle needs only numpy and starts no thread, so Slicer can hold it."""

import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from BiometricNavLib.atomic import as_path
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.status import Status
from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.link.child import TIMEOUT_S, ChildProcess, unwrap

_COMMAND_TIMEOUT_S = 10.0
_CLOSING_S = 15.0  # Long enough to write out a full queue.
_HUNG_S = 2.0
_HOPELESS_S = 1.0
SILENT_S = 0.5
_STILL_STORING = (
    "The engine has stopped, but the end of its record waits in memory for the disk. Free some space, leave the record "
    "where it is, and keep the computer on: the engine then completes it in the background."
)


class EngineProcess(ChildProcess):
    """Starts the engine, with the arguments of `Engine`, and returns at once. Call `poll` to keep `status` fresh."""

    def __init__(
        self,
        profile: Profile,
        record_path: str | os.PathLike[str] | None = None,
        *,
        table: bytes | None = None,
        resume: bool = False,
        python: str = sys.executable,
    ) -> None:
        if not isinstance(profile, Profile):
            raise InputError(f"The engine takes what Profile.load returns, not {type(profile).__name__}.")
        self._status = Status()
        self.on_status: Callable[[Status], None] = lambda _: None
        self.on_event: Callable[[dict[str, Any]], None] = lambda _: None
        self._outcome: dict[str, Any] | None = None
        self._expects_outcome = self._has_ended = False
        self._records, self._heard_s = record_path is not None, math.inf
        path = None if record_path is None else os.fspath(as_path(record_path))
        settings = {
            "profile": profile.to_dict(),
            "record_path": path,
            "table": table,
            "resume": resume,
            "python": os.fspath(python),
        }
        super().__init__("engine", "BiometricNavLib.engine.child", settings, self._hear, python=python)

    @property
    def status(self) -> Status:
        """The newest report. An old one never passes for live, whether the engine hangs or nobody has polled."""
        status = self._status
        if status.state == "stopped" or self.age_s(status.time_s) <= SILENT_S:
            return status
        return status.not_live("stale", "the engine is not answering")

    def age_s(self, time_s: float) -> float:
        """Of a time on the record's axis."""
        # All processes share this counter: on Windows and macOS since Python 3.10.
        return time.perf_counter() + self.greeting["offset_s"] - time_s if self.greeting else math.inf

    def command(self, name: str, /, **arguments: Any) -> None:
        """Run a method of the engine's `Controls` or `Workflow`. On return, `status` shows its effect."""
        try:
            self.require_answer()
        except DeviceError:
            # If it wakes, it obeys only what stops something.
            self.tell(command=name, arguments=arguments, expires_s=0)
            raise
        expires_s = time.perf_counter() + _COMMAND_TIMEOUT_S
        self._hear({"status": self.ask(_COMMAND_TIMEOUT_S, command=name, arguments=arguments, expires_s=expires_s)})

    def require_answer(self) -> None:
        """Raise if the engine has hung: at once, if it has been silent for long already."""
        self.wait_ready()
        self.poll()
        silent_s = max(time.perf_counter() - self._heard_s, 0)
        try:
            self.ask(max(_HUNG_S - silent_s, 0))
        except DeviceError:
            self.check()
            raise DeviceError("The engine is not answering. Try again, or end the procedure.") from None

    def wait_for_task(self, timeout_s: float = 20 * TIMEOUT_S) -> dict[str, Any]:
        """Wait until the task under way has ended. Return its result, or raise its error."""
        if not self._expects_outcome:
            raise InputError("No task has been started.")
        self.wait(lambda: self._outcome is not None and not self.status.task, timeout_s)
        assert self._outcome is not None
        return unwrap(self._outcome)

    def poll(self, timeout_s: float = 0) -> None:
        try:
            super().poll(timeout_s)
        except DeviceError:
            self._forget_status()
            raise

    def __exit__(self, *exception: object) -> None:
        """Raises if the engine ends badly, unless its end is already known."""
        was_known = self._has_ended
        self.close()
        if self.failure and not (exception[0] or was_known):
            raise DeviceError(self.failure)

    def close(self, grace_s: float = _CLOSING_S, *, spare: bool = False) -> None:
        """Afterwards `failure` says what went wrong. An engine that still has data to store is left to do so."""
        if was_running := self.greeting and not self._has_ended and self.running:
            spare = self._has_let_go_of_devices(grace_s)
            grace_s = grace_s if spare and self._status.recording == self._records else _HOPELESS_S
        super().close(grace_s, spare=spare)
        if spare and self.running:
            self.failure = _STILL_STORING
        elif was_running and self.failure and not spare:
            self.failure += " It did not answer when asked to stop. Its record lacks at most its last moments."
        self._forget_status()

    def _has_let_go_of_devices(self, timeout_s: float) -> bool:
        """Ask it to stop. It closes this link with the others, and only its record after that."""
        try:
            self.require_answer()
            self.tell(stop=True)
            self.wait(lambda: not self._control.connections, timeout_s)
        except DeviceError:
            return False
        return True

    def _forget_status(self) -> None:
        """Counts and settings stay, for whoever sums up."""
        self._has_ended = True
        ended = self._status.not_live("stopped", "the engine has ended")
        self._status = replace(ended, reason="", gate_armed=False, task="", collecting=False)

    def _hear(self, message: dict[str, Any]) -> None:
        self._heard_s = time.perf_counter()
        if "event" in message:
            if message["event"] == "task":
                self._outcome = message
            elif message["event"] == "action" and "task" in message:
                self._outcome, self._expects_outcome = None, True
            self.on_event(message)
        elif message.get("status", {}).get("number", 0) > self._status.number:  # A reply can overtake a report.
            self._status = Status(**message["status"])
            self.on_status(self._status)
