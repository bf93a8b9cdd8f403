"""`logic.robot`: the operator's commands to a needle-guide robot. Docs/robot.md has the rules."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from BiometricNavLib.devices.robot_report import RobotReport
from BiometricNavLib.errors import DeviceError
from BiometricNavLib.logic.activity import Activity, Stage
from BiometricNavLib.logic.availability import idle, running
from BiometricNavLib.logic.feature import Feature

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic

_NO_TARGET = "Calibrate, and choose a target within reach."


def _present(logic: "ProcedureLogic") -> str:
    return running(logic) or ("" if logic.session and logic.session.profile.robot else "The profile has no robot.")


def _connected(logic: "ProcedureLogic") -> str:
    return "" if logic.robot.report and logic.robot.report.connected else "The robot is not connected."


def _state(*states: str, advice: str) -> Callable[["ProcedureLogic"], str]:
    return lambda logic: "" if logic.robot.report and logic.robot.report.state in states else advice


def _aimable(logic: "ProcedureLogic") -> str:
    return logic.robot.why_no_aim


def _unstarted(logic: "ProcedureLogic") -> str:
    return logic.biopsy.why_not_free or _state("off", "emergency", advice="The robot has been started.")(logic)


_STARTED = _state("ready", "aimed", "arrived", "manual", advice="Start the robot up first.")


class Robot(Feature):
    NEEDS: ClassVar = {
        "start_up": (_present, idle, _connected, _unstarted),
        "send_target": (_present, idle, _connected, _STARTED, _aimable),
        "move": (_present, idle, _connected, _aimable, _state("aimed", advice="Send the target to the robot first.")),
        "manual": (_present, idle, _connected, _STARTED),
        "halt": (_present,),
        "emergency": (_present,),
        "simulate": (_present,),
    }

    def __init__(self, logic: "ProcedureLogic") -> None:
        super().__init__(logic)
        self.why_no_aim = _NO_TARGET
        self.on_lock: list[Callable[[], None]] = []
        """Called when the robot is told to lock at its target, for a needle to go in."""
        self._aim: dict[str, np.ndarray] = {}

    @property
    def report(self) -> RobotReport | None:
        """None without a robot, or while the engine is silent."""
        report = self.logic.status.robot
        return None if report is None else RobotReport(**report)

    def aim(self, frame_to_ras: np.ndarray, target_to_ras: np.ndarray) -> None:
        """State the current calibration and a reachable target. Nothing is sent, and an older target is withdrawn."""
        aim = {"frame_to_ras": np.array(frame_to_ras, float), "target_to_ras": np.array(target_to_ras, float)}
        if not np.array_equal(list(aim.values()), list(self._aim.values())):
            self.withdraw()
            self._aim, self.why_no_aim = aim, ""

    def withdraw(self, why: str = _NO_TARGET) -> None:
        """There is no longer a target to go to. A robot on its way stops."""
        had_aim, self._aim, self.why_no_aim = bool(self._aim), {}, why or _NO_TARGET
        if had_aim and not _present(self.logic):
            self._command("robot_withdraw")

    def start_up(self) -> None:
        """The robot may move to its home position, so no needle may be in. Only this ends an alarm."""
        self._begin("start_up", "robot_start_up")

    def send_target(self) -> None:
        """Give the robot the calibration and the target. It does not move."""
        self._begin("send_target", "robot_target", **self._aim)

    def move(self) -> None:
        self._begin("move", "robot_move", **self._aim)

    def manual(self) -> None:
        """Lock the motors, so that the needle can be inserted by hand."""
        report = self.report
        self._begin("manual", "robot_manual")
        if report and report.state == "arrived":
            for listener in self.on_lock:
                listener()

    def halt(self) -> None:
        self.logic.require("robot.halt")
        self._command("robot_stop")

    def emergency(self) -> None:
        self.logic.require("robot.emergency")
        self._command("robot_emergency")

    def simulate(self, event: str, **values: float) -> None:
        self.logic.require("robot.simulate")
        self._command("robot_simulate", event=event, **values)

    def reset(self) -> None:
        self.withdraw()

    def _command(self, name: str, **arguments: Any) -> None:
        assert self.logic.session is not None
        self.logic.session.command(name, **arguments)

    def _begin(self, action: str, command: str, **arguments: Any) -> None:
        self.logic.require(f"robot.{action}")
        self.logic.begin("the robot", self._follow(command, arguments))

    def _follow(self, command: str, arguments: dict[str, Any]) -> Activity[None]:
        """Cancelling stops the robot."""
        self._command(command, **arguments)
        session = self.logic.session
        assert session is not None
        try:
            while (report := self.report) is None or report.busy:
                yield Stage(report.words if report else "Waiting for the engine", 0.5)
        except GeneratorExit:
            session.tell("robot_stop")
            raise
        if cause := report.alarm or report.refusal:
            raise DeviceError(cause)
