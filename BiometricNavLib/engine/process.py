"""Drives the engine in a child process. This handle needs only numpy and starts no thread, so Slicer can hold it."""

import os
import sys
from collections.abc import Callable
from typing import Any

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.status import Status
from BiometricNavLib.link.child import TIMEOUT_S, ChildProcess, unwrap

_COMMAND_TIMEOUT_S = 10.0
_CLOSING_S = 15.0  # Long enough to write out a full queue.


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
        self.status = Status()
        self.on_status: Callable[[Status], None] = lambda _: None
        self.on_event: Callable[[dict[str, Any]], None] = lambda _: None
        self._outcome: dict[str, Any] | None = None
        path = None if record_path is None else os.fspath(record_path)
        settings = {
            "profile": profile.to_dict(),
            "record_path": path,
            "table": table,
            "resume": resume,
            "python": python,
        }
        super().__init__("engine", "BiometricNavLib.engine.child", settings, self._hear, python=python)

    def command(self, name: str, /, **arguments: Any) -> None:
        """Run a method of the engine's `Controls` or `Workflow`. On return, `status` shows its effect."""
        self._hear({"status": self.ask(_COMMAND_TIMEOUT_S, command=name, arguments=arguments)})

    def wait_for_task(self, timeout_s: float = 20 * TIMEOUT_S) -> dict[str, Any]:
        """Wait until the task under way has ended. Return its result, or raise its error."""
        self.wait(lambda: self._outcome is not None and not self.status.task, timeout_s)
        outcome, self._outcome = self._outcome, None
        assert outcome is not None
        return unwrap(outcome)

    def close(self, grace_s: float = _CLOSING_S) -> None:
        super().close(grace_s)

    def _hear(self, message: dict[str, Any]) -> None:
        if "status" not in message:
            if message.get("event") == "task":
                self._outcome = message
            self.on_event(message)
        elif message["status"]["number"] > self.status.number:  # A reply can overtake a waiting report.
            self.status = Status(**message["status"])
            self.on_status(self.status)
