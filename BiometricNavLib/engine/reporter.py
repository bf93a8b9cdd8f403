"""Gathers a `Status` from the engine's parts."""

import math
import time

from BiometricNavLib.devices.base import Digitizer
from BiometricNavLib.engine.commands.workflow import Workflow
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.engine.robot import RobotSupervisor
from BiometricNavLib.engine.status import Status
from BiometricNavLib.engine.thermal.supervisor import Supervisor
from BiometricNavLib.procedure.navigator_setup import navigator_report


class Reporter:
    def __init__(
        self,
        live: LiveLoop,
        digitizer: Digitizer,
        workflow: Workflow,
        thermal: Supervisor,
        robot: RobotSupervisor | None,
    ) -> None:
        self._live, self._digitizer, self._workflow = live, digitizer, workflow
        self._thermal, self._robot = thermal, robot
        self._n_reports = 0
        self._warned: list[str] = []

    def status(self) -> Status:
        live, now_s = self._live, time.perf_counter()
        self._thermal.tick(now_s)
        task = self._workflow.tasks.current
        live.tick(now_s)  # A command may have held up the loop, or changed what the gate depends on.
        gate, prediction, drift = live.gate, live.steering.prediction, live.drift
        located = live.state == "tracking" and live.axes is not None
        if live.viewer:
            live.viewer.send_pose(live.organ_to_scanner, located, live.echo_time_s if located else now_s)
        connections = {} if live.profile.digitizer.kind == "none" else {"digitizer": self._digitizer.connected}
        robot = self._robot.robot.report(now_s) if self._robot else None
        if robot:
            connections["robot"] = robot.connected
        if live.scanner:
            connections["scanner"] = live.scanner.connected
        if live.therapy:
            connections["therapy device"] = bool(live.therapy.endpoint.connections)
        navigators = live.telemetry.navigators
        navigator = navigator_report(navigators, self._workflow.navigator) if navigators and live.viewer else None
        navigators.clear()
        self._n_reports += 1
        return Status(
            number=self._n_reports,
            time_s=now_s + live.journal.offset_s,
            state=live.state,
            reason=live.reason,
            alarms=list(live.journal.alarms.values()),
            connections=connections,
            recording=live.journal.record is not None and "record" not in live.journal.alarms,
            trigger=self._digitizer.trigger,
            sequence=live.sequence,
            sample_rate_hz=self._digitizer.acquisition.sample_rate_hz if self._digitizer.acquisition else None,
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
            target_in_doubt=live.aim.in_doubt and gate.target_organ_mm is not None,
            gate_open=gate.is_open,
            gate_armed=gate.armed,
            why_gate_closed=gate.why_closed,
            latch_cause=gate.latch_cause,
            why_not_armable=live.why_not_armable(),
            robot=vars(robot) if robot else None,
            task=task.kind if task else "",
            task_stage=task.stage if task else "",
            task_fraction=task.fraction if task else 0.0,
            collecting=bool(task and not task.last_ids),
            navigator=navigator,
            coverage=self._workflow.coverage,
            temperature=self._thermal.monitor.status(now_s),
            sonicating=live.therapy.power_w if live.therapy else 0.0,
            phase_sign=gate.phase_sign,
            warnings=self._warnings(),
            **live.telemetry.report(now_s, live.journal.offset_s),
        )

    def _warnings(self) -> list[str]:
        """A new one is also recorded."""
        journal, warnings = self._live.journal, self._thermal.warnings()
        if journal.record and journal.record.warning:
            warnings.append(journal.record.warning)
        for text in warnings:
            if text not in self._warned:
                journal.note("warning", text=text)
        self._warned = warnings
        return warnings
