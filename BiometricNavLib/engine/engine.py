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
from BiometricNavLib.engine.controls import Controls
from BiometricNavLib.engine.keeping import KeepingCommands
from BiometricNavLib.engine.live_loop import LiveLoop
from BiometricNavLib.engine.robot import RobotCommands, RobotSupervisor
from BiometricNavLib.engine.status import STATUS_INTERVAL_S, Status
from BiometricNavLib.engine.thermal.commands import ThermalCommands, resume_thermometry
from BiometricNavLib.engine.thermal.supervisor import Supervisor
from BiometricNavLib.engine.viewer import Viewer
from BiometricNavLib.engine.workflow import Workflow, upsets
from BiometricNavLib.errors import BiometricNavError, InputError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.procedure.breathing import ORGAN_FRAME, organ_frame
from BiometricNavLib.procedure.navigator_setup import navigator_report
from BiometricNavLib.procedure.record import Record, open_record
from BiometricNavLib.procedure.writer import RecordWriter

_TICK_S = 0.01
_QUIET_TURNS = 4
_LAST_ECHOES_S = 0.25
_MASKS = ("regions", "fat")
_REFUSALS = (BiometricNavError, TypeError, ValueError, LookupError, ArithmeticError, AttributeError)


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
        self._n_reports = 0
        with ExitStack() as resources:
            resources.enter_context(threadpool_limits(1))
            closed_last = resources.enter_context(ExitStack())
            self.loop = resources.enter_context(Loop())
            self.live = live = LiveLoop(profile, self.loop)
            self.digitizer = resources.enter_context(open_digitizer(profile, self.loop, live))
            self.controls = Controls(live, self.digitizer)
            if table:
                self.controls.load_table(table)
            if record_path is not None:
                writer = (RecordWriter.resume if resume else RecordWriter.create)(record_path)
                self._begin_record(closed_last.enter_context(writer), table, resume)
            self.workflow = Workflow(live, self.controls, self.digitizer, self.loop, python)
            resources.callback(self.workflow.tasks.close)
            self.thermal = Supervisor(live, self.controls, self.workflow.tasks, self.loop, python, time.perf_counter())
            resources.callback(self.thermal.monitor.close)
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
                self._resume(record, n_earlier, has_table=bool(table))

    def _resume(self, record: Record, n_earlier: int, *, has_table: bool) -> None:
        """Take up the newest of every setting, except what belonged to another table or scanner."""
        live = self.live
        live.gate.latch("the engine was restarted")
        live.journal.note("gate", open=False, why_closed=live.gate.why_closed)
        saved = {(each.kind, each.name): each.id for each in record.versions() if each.id <= n_earlier}
        if has_table:
            saved.pop(("command", "set_target"), None)
            self.controls.set_target(None)
        elif ("table", "mapping table") in saved:
            self.controls.load_table(record.payload(saved["table", "mapping table"]))
        was = record.payload(saved["settings", "profile"]) if ("settings", "profile") in saved else {}
        if has_table or was.get("scanner") != live.profile.to_dict().get("scanner"):
            saved.pop(("command", "set_prediction"), None)
            self.controls.set_prediction(None)
        for (kind, name), version_id in saved.items():
            if kind == "command" and name in Controls.SAVED:
                try:
                    getattr(self.controls, name)(**record.payload(version_id))
                except _REFUSALS as error:
                    live.journal.set_alarm(name, f"The saved {name} cannot be used: {error}")
            elif (kind, name) == ("settings", "verification"):
                live.journal.set_alarm("verification", record.payload(version_id)["failure"])

    @property
    def ports(self) -> dict[str, int]:
        """Of the links to devices; a profile may have left them to the system to choose."""
        scanner, therapy = self.live.scanner, self.live.therapy
        endpoints = {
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

        self.live.viewer = Viewer(self.loop, token, self._offset_s, on_plane)
        return self.live.viewer.endpoint.port

    def command(self, name: str, /, **arguments: Any) -> None:
        """Run a method of `Controls`, `Workflow` or a `...Commands` class, and record it as the operator's action."""
        if not isinstance(name, str) or name not in self._commands:
            raise InputError(f"There is no command {name!r}. Choose from: {', '.join(self._commands)}.")
        if (task := self.workflow.tasks.current) and upsets(name, task):
            self.workflow.tasks.cancel(f"Cancelled by {name}.")
        details = {
            "command": name,
            "arguments": {
                key: value for key, value in arguments.items() if key not in _MASKS and not isinstance(value, bytes)
            },
        }
        try:
            self.thermal.before(name, time.perf_counter())
            self._commands[name](**arguments)
        except _REFUSALS as error:
            refusal = (
                error
                if isinstance(error, BiometricNavError)
                else InputError(f"The command {name} cannot take these arguments: {error}.")
            )
            self.live.journal.note("action", **details, refused=str(refusal))
            raise refusal from None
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

    @property
    def _offset_s(self) -> float:
        return self.live.journal.record.offset_s if self.live.journal.record else 0.0

    def status(self) -> Status:
        """The state now, and what has happened since the last call."""
        live, now_s = self.live, time.perf_counter()
        thermal, task = self.thermal.status(now_s), self.workflow.tasks.current
        live.tick(now_s)  # A command may have held up the loop, or changed what the gate depends on.
        gate, prediction, drift = live.gate, live.steering.prediction, live.drift
        located = live.state == "tracking" and live.axes is not None
        if live.viewer:
            live.viewer.send_pose(live.organ_to_scanner, located, live.echo_time_s if located else now_s)
        connections = {} if live.profile.digitizer.kind == "none" else {"digitizer": self.digitizer.connected}
        robot = self.robot.robot.report(now_s) if self.robot else None
        if robot:
            connections["robot"] = robot.connected
        if live.scanner:
            connections["scanner"] = live.scanner.connected
        if live.therapy:
            connections["therapy device"] = bool(live.therapy.endpoint.connections)
        navigators = live.telemetry.navigators
        navigator = navigator_report(navigators, self.workflow.navigator) if navigators and live.viewer else None
        navigators.clear()
        self._n_reports += 1
        return Status(
            number=self._n_reports,
            time_s=now_s + self._offset_s,
            state=live.state,
            reason=live.reason,
            alarms=list(live.journal.alarms.values()),
            connections=connections,
            recording=live.journal.record is not None and "record" not in live.journal.alarms,
            trigger=self.digitizer.trigger,
            sequence=live.sequence,
            sample_rate_hz=self.digitizer.acquisition.sample_rate_hz if self.digitizer.acquisition else None,
            n_planes=live.steering.n_sent,
            n_planes_skipped=live.scanner.endpoint.skipped if live.scanner and live.scanner.endpoint else 0,
            table_id=live.table_id,
            has_table=live.table is not None,
            correcting=live.correcting,
            why_not_steering=live.why_not_steering(),
            predicting=bool(prediction and prediction.active),
            delay_s=prediction.delay_s if prediction else math.nan,
            plane_to_organ=live.prescribed,
            organ_to_scanner=live.organ_to_scanner if located else None,
            drift_mm={"off_path": drift.off_path_mm, "axial": drift.axial_mm, "resting": drift.resting_mm}
            if drift
            else {},
            target_organ_mm=gate.target_organ_mm,
            focus_ras_mm=gate.focus_ras_mm,
            reach_mm=gate.reach_mm,
            gate_open=gate.is_open,
            gate_armed=gate.armed,
            why_gate_closed=gate.why_closed,
            why_not_armable=live.why_not_armable(),
            robot=vars(robot) if robot else None,
            task=task.kind if task else "",
            task_stage=task.stage if task else "",
            task_fraction=task.fraction if task else 0.0,
            collecting=bool(task and not task.last_ids),
            navigator=navigator,
            coverage=self.workflow.coverage,
            **thermal,
            **live.telemetry.report(now_s, self._offset_s),
        )
