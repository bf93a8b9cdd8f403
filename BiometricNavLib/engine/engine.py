"""The engine: one socket loop that owns the digitizer, the scanner, the gate and the record."""

import gc
import inspect
import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from BiometricNavLib.devices.digitizer import open_digitizer
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.devices.scanner import Scanner
from BiometricNavLib.engine.commands.controls import REFUSALS, Controls
from BiometricNavLib.engine.commands.keeping import KeepingCommands
from BiometricNavLib.engine.commands.resuming import resume_settings
from BiometricNavLib.engine.commands.workflow import Workflow, upsets
from BiometricNavLib.engine.live.echo_feed import EchoFeed
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.engine.live.scanner_feed import ScannerFeed
from BiometricNavLib.engine.live.viewer import Viewer
from BiometricNavLib.engine.reporter import Reporter
from BiometricNavLib.engine.robot import RobotCommands, RobotSupervisor
from BiometricNavLib.engine.status import STATUS_INTERVAL_S, Status
from BiometricNavLib.engine.thermal.commands import ThermalCommands, resume_thermometry
from BiometricNavLib.engine.thermal.supervisor import Supervisor
from BiometricNavLib.errors import BiometricNavError, InputError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.procedure.breathing import ORGAN_FRAME, organ_frame
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.writer import RecordWriter

_TICK_S = 0.01
_QUIET_TURNS = 4
_LAST_ECHOES_S = 0.25
_MOST_LOGGED = 32
_NEVER_TOO_LATE = ("disarm", "cancel", "stop_tracking", "robot_stop", "robot_emergency", "robot_withdraw")


class Engine:
    """Opens everything, or nothing: a record is only created once the devices and the table have been accepted.

    `table` is a mapping table's bytes, to track with at once. `resume` goes on in an existing record, with its table
    and settings, idle and with the gate latched.
    """

    def __init__(
        self,
        profile: Profile,
        record_path: str | os.PathLike[str] | None = None,
        *,
        table: bytes | None = None,
        resume: bool = False,
        python: str = sys.executable,
    ) -> None:
        self.on_status: Callable[[Status], None] = lambda _: None
        with ExitStack() as resources:
            resources.enter_context(threadpool_limits(1))
            closed_last = resources.enter_context(ExitStack())
            self.loop = resources.enter_context(Loop())
            self.live = live = LiveLoop(profile, self.loop)
            if profile.scanner:
                live.scanner = Scanner(profile.scanner, self.loop, ScannerFeed(live))
            self.echo_feed = EchoFeed(live)
            self.digitizer = resources.enter_context(open_digitizer(profile, self.loop, self.echo_feed))
            self.controls = Controls(live, self.digitizer)
            if table:
                self.controls.load_table(table)
            if record_path is not None:
                writer = (RecordWriter.resume if resume else RecordWriter.create)(record_path)
                self._begin_record(closed_last.enter_context(writer), table, resume)
            self.workflow = Workflow(live, self.controls, self.digitizer, self.loop, python)
            resources.callback(self.workflow.tasks.worker.close)
            self.thermal = Supervisor(live, self.controls, self.workflow.tasks, self.loop, python, time.perf_counter())
            resources.callback(self.thermal.monitor.process.close)
            if resume and record_path is not None:
                with open_record(record_path) as record:
                    resume_thermometry(self.thermal, record)
            resources.callback(live.close)
            self.robot = RobotSupervisor(profile.robot, self.loop, live.journal) if profile.robot else None
            if self.robot:
                resources.callback(self.robot.robot.close)
            if table:
                self.controls.start_tracking()
            self._resources = resources.pop_all()
        self._reporter = Reporter(live, self.digitizer, self.workflow, self.thermal, self.robot)
        self._commands = {
            name: method
            for part in (
                self.controls,
                self.workflow,
                ThermalCommands(self.thermal),
                KeepingCommands(live.journal),
                RobotCommands(self.robot),
            )
            for name, method in inspect.getmembers(part, inspect.ismethod)
            if not name.startswith("_")
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _begin_record(self, writer: RecordWriter, table: bytes | None, resume: bool) -> None:
        journal = self.live.journal
        journal.record, n_earlier = writer, writer.last_ids["versions"]
        journal.keep("settings", "profile", self.live.profile.to_dict())
        if self.digitizer.acquisition:
            journal.keep("settings", "acquisition", asdict(self.digitizer.acquisition))
        if table:
            self.live.table_id = journal.keep("table", "mapping table", table)
            journal.keep(*ORGAN_FRAME, organ_frame(self.live.table_id, self.live.axes, new_zero=False))
        if resume:
            with open_record(writer.path) as record:
                resume_settings(self.live, self.controls, record, n_earlier, has_table=bool(table))

    @property
    def ports(self) -> dict[str, int]:
        """Of the links to devices; a profile may have left them to the system to choose."""
        scanner, therapy = self.live.scanner, self.live.therapy
        endpoints = {
            "echo_port": getattr(self.digitizer, "endpoint", None),
            "scanner_port": scanner and scanner.endpoint,
            "mrd_port": scanner and scanner.mrd_endpoint,
            "gate_port": therapy and therapy.endpoint,
        }
        return {name: endpoint.port for name, endpoint in endpoints.items() if endpoint}

    def open_viewer(self, token: str) -> int:
        """Listen for Slicer's connector, and return the port."""

        def on_plane(plane_to_organ: np.ndarray) -> None:
            try:
                self.command("set_plane", plane_to_organ=plane_to_organ)
            except InputError as error:
                self.live.journal.note("refused", command="set_plane", cause=str(error))

        self.live.viewer = Viewer(self.loop, token, self.live.journal.offset_s, on_plane)
        return self.live.viewer.endpoint.port

    def command(self, name: str, /, **arguments: Any) -> None:
        """Run a method of `Controls`, `Workflow` or a `...Commands` class, and record it as the operator's action."""
        self.obey(name, arguments)

    def obey(self, name: str, arguments: dict[str, Any], expires_s: float = math.inf) -> None:
        """After `expires_s` the sender has given a command up for failed, so only one that stops something is run."""
        if not isinstance(name, str) or name not in self._commands:
            raise InputError(f"There is no command {name!r}. Choose from: {', '.join(self._commands)}.")
        tasks, details = self.workflow.tasks, {"command": name, "arguments": _in_brief(arguments)}
        task = tasks.current
        try:
            if time.perf_counter() > expires_s and name not in _NEVER_TOO_LATE:
                raise InputError("The engine was held up until the command had been given up.")
            if task and upsets(name, task):
                tasks.cancel(f"Cancelled by {name}.")
            self.thermal.before(name, time.perf_counter())
            self._commands[name](**arguments)
        except REFUSALS as error:
            refusal = (
                error
                if isinstance(error, BiometricNavError)
                else InputError(f"The command {name} cannot take these arguments: {error}.")
            )
            self.live.journal.note("action", **details, refused=str(refusal))
            raise refusal from None
        if tasks.current and tasks.current is not task:
            details["task"] = tasks.current.kind
        self.live.journal.note("action", **details)
        self.live.journal.set_alarm(name, "")  # A saved one that could not be resumed.

    def run(self, until: Callable[[], bool]) -> None:
        """Serve until `until` is true; it is asked every 10 ms."""
        gc.freeze()  # Collections then skip the libraries' objects, and take microseconds.
        tick_s = min(_TICK_S, 1 / self.live.profile.gate.rate_hz)
        next_tick_s = next_report_s = time.perf_counter()
        lateness = self.live.lateness
        while True:
            if lateness.behind_since_s == math.inf:
                self.loop.poll(next_tick_s - time.perf_counter())
                self.digitizer.service()
            elif self._read_waiting_echoes(next_tick_s):
                lateness.note_caught_up(time.perf_counter())
            now_s = time.perf_counter()
            if now_s < next_tick_s:
                continue
            next_tick_s = now_s + tick_s
            self.live.tick(now_s)
            self.workflow.tasks.tick(now_s)
            self.thermal.tick(now_s)
            if self.robot:
                self.robot.tick(now_s)
            if now_s >= next_report_s:
                next_report_s = max(next_report_s + STATUS_INTERVAL_S, now_s)
                self.on_status(self.status())
            if until():
                break
        self.live.latch("the engine stopped")
        self._read_waiting_echoes(now_s + _LAST_ECHOES_S)

    def _read_waiting_echoes(self, give_up_s: float) -> bool:
        """Return whether none is left."""
        telemetry, n_quiet = self.live.telemetry, 0
        while n_quiet < _QUIET_TURNS:
            n_before = telemetry.n_echoes
            self.loop.poll(0)
            self.digitizer.service()
            n_quiet = n_quiet + 1 if telemetry.n_echoes == n_before else 0
            if not n_quiet and time.perf_counter() > give_up_s:
                return False
        return True

    def status(self) -> Status:
        """The state now, and what has happened since the last call."""
        return self._reporter.status()


def _in_brief(value: Any) -> Any:
    """An argument for the log of actions. Whatever is large, such as a mask, is stored by its command."""
    if isinstance(value, dict):
        return {key: _in_brief(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and len(value) <= _MOST_LOGGED:
        return [_in_brief(each) for each in value]
    if isinstance(value, bytes | list | tuple):
        return f"{len(value):,} {'bytes' if isinstance(value, bytes) else 'values'}"
    return f"{value.size:,} values" if isinstance(value, np.ndarray) and value.size > _MOST_LOGGED else value
