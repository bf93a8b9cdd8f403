"""A running engine, as Slicer sees it."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.process import SILENT_S, EngineProcess
from BiometricNavLib.engine.status import Status
from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.link.child import unwrap
from BiometricNavLib.logic.activity import Activity, Stage, child_python, until_ready
from BiometricNavLib.logic.viewer_link import LiveImage, ViewerLink

_CONNECT_S = 10.0
_PLANE_S = 3.0


class Session:
    def __init__(self, scene: Any, profile: Profile, record_path: Path, table: bytes | None, *, resume: bool) -> None:
        self.profile, self.record_path = profile, record_path
        self.ready = False
        """Whether it has started. That outlasts the link, which may drop before the engine's death is noticed."""
        self._scene = scene
        self._engine = EngineProcess(profile, record_path, table=table, resume=resume, python=child_python())
        self._engine.on_status, self._engine.on_event = self._on_status, self._on_event
        self._link: ViewerLink | None = None
        self._reports: list[Status] = []
        self._events: dict[str, dict[str, Any]] = {}

    @property
    def pid(self) -> int:
        return self._engine.pid

    @property
    def status(self) -> Status:
        status = self._engine.status
        return status if status.number else replace(status, state="starting")

    @property
    def gate_port(self) -> int:
        return self._engine.wait_ready()["gate_port"]

    def connect(self) -> Activity[None]:
        yield from until_ready(self._engine, "Starting the engine")
        self._link = ViewerLink(self._scene, self._engine.wait_ready()["viewer_port"], self._engine.token)
        # A device that is down is an alarm, and no reason not to start; but give each a moment to connect.
        start_s = time.perf_counter()
        while not self.ready or (not all(self.status.connections.values()) and time.perf_counter() < start_s + 1):
            if time.perf_counter() > start_s + _CONNECT_S:
                raise DeviceError("Slicer could not connect to the engine's OpenIGTLink port.")
            yield Stage("Connecting", 0.5)

    def poll(self) -> list[Status]:
        """The reports since the last poll. Raises DeviceError if the engine has ended."""
        self._engine.poll()
        if self._link:
            self._link.poll()
            self.ready = self.ready or self._link.admitted
        reports, self._reports = self._reports, []
        return reports

    def pose(self) -> np.ndarray | None:
        """The organ's, if it is valid and fresh."""
        pose = self._link.pose() if self._link else None
        return pose.organ_to_scanner if pose and pose.valid and self._engine.age_s(pose.time_s) <= SILENT_S else None

    def take_image(self) -> LiveImage | None:
        return self._link.take_image() if self._link else None

    def command(self, name: str, /, **arguments: Any) -> None:
        self._engine.command(name, **arguments)

    def tell(self, name: str) -> None:
        """A command that waits for no answer, and so cannot fail."""
        self._engine.tell(command=name, arguments={})

    def task(self, name: str, /, **arguments: Any) -> Activity[dict[str, Any]]:
        self._events.pop("task", None)
        self.command(name, **arguments)
        try:
            while "task" not in self._events or self._engine.status.task:
                yield Stage(self.status.task_stage, self.status.task_fraction)
        except GeneratorExit:
            self.tell("cancel")
            raise
        return unwrap(self._events["task"])

    def prescribe(self, plane_to_organ: np.ndarray) -> None:
        """Send the plane through the connector, and wait for the engine to take or refuse it."""
        assert self._link is not None
        self._engine.require_answer()
        self._events.pop("set_plane", None)
        self._link.send_plane(plane_to_organ)

        def answered() -> bool:
            event = self._events.get("set_plane")  # It may still be about an earlier plane.
            return event is not None and np.allclose(event["arguments"]["plane_to_organ"], plane_to_organ, atol=1e-3)

        self._engine.wait(answered, _PLANE_S)
        if cause := self._events["set_plane"].get("refused"):
            raise InputError(cause)

    def close(self) -> str:
        """Returns what went wrong, such as a record that could not be finished."""
        if self._link:
            self._link.close()
        self._engine.close()
        return self._engine.failure

    def _on_status(self, status: Status) -> None:
        self._reports.append(status)

    def _on_event(self, event: dict[str, Any]) -> None:
        if event["event"] == "task":
            self._events["task"] = event
        elif event["event"] == "action":
            self._events[event["command"]] = event
