"""The robot in the engine: its commands, its alarm, and what the record keeps of it."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.devices.address import Address
from BiometricNavLib.devices.profile import RobotSettings
from BiometricNavLib.devices.robot import Robot
from BiometricNavLib.devices.robot_report import RobotReport
from BiometricNavLib.engine.live.journal import Journal
from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.geometry import checked_pose
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.simulation.robot import SimulatedRobot

if TYPE_CHECKING:
    from BiometricNavLib.engine.process import EngineProcess

_RECORD_INTERVAL_S, _CONNECTING_S = 0.1, 3.0


class RobotSupervisor:
    def __init__(self, settings: RobotSettings, loop: Loop, journal: Journal) -> None:
        self.simulated = None if settings.address else SimulatedRobot(loop)
        address = Address(role="client", port=self.simulated.server.port) if self.simulated else settings.address
        assert address is not None
        self.robot = Robot(settings, address, loop, self._on_change)
        self._journal = journal
        self._recorded, self._record_due_s = RobotReport(), 0.0

    def tick(self, now_s: float) -> None:
        self.robot.tick(now_s)
        if now_s >= self._record_due_s:
            self._record_motion(now_s)

    def _record_motion(self, now_s: float) -> None:
        before, report = self._recorded, self.robot.report(now_s)
        self._recorded, self._record_due_s = report, now_s + _RECORD_INTERVAL_S
        if not np.array_equal(report.needle_to_ras, before.needle_to_ras):  # type: ignore[arg-type]
            self._journal.note("robot needle", needle_to_ras=report.needle_to_ras)
        if report.encoders != before.encoders:
            self._journal.note("robot encoders", values=report.encoders)

    def _on_change(self) -> None:
        self._record_motion(time.perf_counter())
        self._journal.note("robot", state=self._recorded.state, refusal=self._recorded.refusal)
        self._journal.set_alarm("robot", self._recorded.alarm)


class RobotCommands:
    """Each returns at once; the status's `robot` says how it goes on. A pose's z axis points along the needle."""

    def __init__(self, supervisor: RobotSupervisor | None) -> None:
        self._supervisor = supervisor

    def robot_start_up(self) -> None:
        self._robot().start_up()

    def robot_target(self, frame_to_ras: ArrayLike, target_to_ras: ArrayLike) -> None:
        self._robot().send_target(*_checked_aim(frame_to_ras, target_to_ras))

    def robot_move(self, frame_to_ras: ArrayLike, target_to_ras: ArrayLike) -> None:
        self._robot().move(*_checked_aim(frame_to_ras, target_to_ras))

    def robot_withdraw(self) -> None:
        self._robot().withdraw_target()

    def robot_manual(self) -> None:
        self._robot().manual()

    def robot_stop(self) -> None:
        self._robot().halt()

    def robot_emergency(self) -> None:
        self._robot().halt(emergency=True)

    def robot_simulate(self, event: str, **values: float) -> None:
        if not (self._supervisor and self._supervisor.simulated):
            raise InputError("Only the simulated robot takes orders.")
        self._supervisor.simulated.send(event, **values)

    def _robot(self) -> Robot:
        if self._supervisor is None:
            raise InputError("The profile has no robot.")
        return self._supervisor.robot


def start_robot(engine: "EngineProcess") -> None:
    """Give a new engine time to connect, then start the robot up."""
    engine.wait_ready()
    give_up_s = time.perf_counter() + _CONNECTING_S
    while not (engine.status.robot or {}).get("connected") and time.perf_counter() < give_up_s:
        engine.poll(0.02)
    drive(engine, "robot_start_up")


def drive(engine: "EngineProcess", command: str, **arguments: Any) -> RobotReport:
    """Give one of the robot's commands and wait for its end. Raises DeviceError on a refusal or an alarm."""
    engine.command(command, **arguments)
    try:
        while (fields := engine.status.robot) is None or (report := RobotReport(**fields)).busy:
            engine.poll(0.02)
    except KeyboardInterrupt:
        engine.command("robot_stop")
        raise
    if cause := report.alarm or report.refusal:
        raise DeviceError(cause)
    return report


def _checked_aim(frame_to_ras: ArrayLike, target_to_ras: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    poses = checked_pose("The calibration", frame_to_ras), checked_pose("The target", target_to_ras)
    if any(np.linalg.det(pose) < 0 for pose in poses):
        raise InputError("The calibration and the target must be right-handed, not mirrored.")
    return poses
