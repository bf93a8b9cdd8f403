"""When a needle-guide robot may move. It starts nothing by itself but a stop."""

import math
import time
from collections.abc import Callable

import numpy as np

from BiometricNavLib.devices.address import Address
from BiometricNavLib.devices.profile import RobotSettings
from BiometricNavLib.devices.robot_link import POSITION, Exchange, RefusalError, RobotLink
from BiometricNavLib.devices.robot_report import BUSY, RobotReport
from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.link.loop import Loop

_FRESH_S = 1.0
_STARTED = ("ready", "aimed", "arrived", "manual")


class Robot:
    """`on_change` is called whenever the state, the refusal or the alarm changes."""

    def __init__(self, settings: RobotSettings, address: Address, loop: Loop, on_change: Callable[[], None]) -> None:
        self._settings, self._on_change = settings, on_change
        self._state, self._refusal, self._alarm = "off", "", ""
        self._told = self._state, self._refusal, self._alarm
        self._started = self._at_target = False
        self._aim = np.full((2, 4, 4), np.nan)
        """The calibration and the target that the robot last accepted."""
        self._moving_since_s = 0.0
        self._owed_halt = ""
        """STOP or EMERGENCY, until the robot has confirmed it."""
        self.link = RobotLink(settings, address, loop, self._on_connect, self._on_fault, self._on_pose)

    def report(self, now_s: float) -> RobotReport:
        link = self.link
        encoders = link.encoders if now_s - link.encoders_time_s < _FRESH_S else None
        connected = bool(link.endpoint.connections)
        needle = link.needle_to_ras
        past_mm = self._past_mm(needle) if self._at_target and needle is not None else None
        return RobotReport(self._state, connected, self._refusal, self._alarm, needle, encoders, past_mm)

    def start_up(self) -> None:
        """The robot may move to its home position."""
        self._require((*_STARTED, "off", "emergency"), "")
        self._started, self._alarm, self._owed_halt = False, "", ""
        self.link.needle_to_ras = None
        self._begin("starting", self._start_up())

    def send_target(self, frame_to_ras: np.ndarray, target_to_ras: np.ndarray) -> None:
        self._require(_STARTED, "Start the robot up first.")
        self._begin("targeting", self._send_target(frame_to_ras, target_to_ras))

    def move(self, frame_to_ras: np.ndarray, target_to_ras: np.ndarray) -> None:
        """The caller says where it believes the robot will go, so that an old target is never taken for a new one."""
        self._require(("aimed",), "Send the target to the robot first.")
        if not np.array_equal(self._aim, [frame_to_ras, target_to_ras]):
            raise InputError("The robot holds another calibration or target: send the target again.")
        self._moving_since_s = time.perf_counter()
        self._begin("moving", self._move())

    def manual(self) -> None:
        """Lock the motors, so that the needle can be inserted by hand."""
        self._require(_STARTED, "Start the robot up first.")
        self._begin("locking", self._lock())

    def withdraw_target(self) -> None:
        self._at_target = False
        if self._state in ("targeting", "moving"):
            self.halt()
        elif self._state in ("aimed", "arrived"):
            self._enter("ready")

    def halt(self, *, emergency: bool = False) -> None:
        """In any state. A STOP could end the robot's emergency phase, so there it is EMERGENCY again."""
        emergency = emergency or self._state == "emergency" or self._owed_halt == "EMERGENCY"
        self._owed_halt = "EMERGENCY" if emergency else "STOP"
        if emergency:
            self._started, self._alarm = False, self._alarm or "Emergency stop. Start the robot up again."
        if self.link.endpoint.connections:
            self._begin("stopping", self._halt())
        else:
            self._alarm = "The robot is not connected, and may still be moving: use its own stop."
            self._enter("off")

    def tick(self, now_s: float) -> None:
        self.link.tick(now_s)
        if self._state == "moving" and now_s - self._moving_since_s > self._settings.move_timeout_s:
            self._on_fault(f"The robot did not arrive within {self._settings.move_timeout_s:g} s.", False)

    def close(self) -> None:
        """Ending the connection is no fault, unless a stop then goes unconfirmed."""
        if self._state in BUSY:
            self.halt()
        else:
            self._on_change = lambda: None

    def _require(self, states: tuple[str, ...], advice: str) -> None:
        if not self.link.endpoint.connections:
            raise InputError(f"The robot is not connected. {self.link.endpoint.last_error}".strip())
        if self._state not in states:
            raise InputError(f"The robot is {self._state}: wait, or stop it." if self._state in BUSY else advice)

    def _enter(self, state: str, refusal: str = "") -> None:
        self._state, self._refusal = state, refusal
        self._at_target = state == "arrived" or (self._at_target and state in ("locking", "manual"))
        if self._told != (news := (state, refusal, self._alarm)):
            self._told = news
            self._on_change()

    def _begin(self, state: str, exchange: Exchange) -> None:
        self._enter(state)
        self.link.run(exchange)

    def _start_up(self) -> Exchange:
        yield from self.link.enter("START_UP")
        yield from self.link.status("START_UP", self._settings.move_timeout_s)
        yield from self.link.enter("PLANNING")
        self._started = True
        self._enter("ready")

    def _send_target(self, frame_to_ras: np.ndarray, target_to_ras: np.ndarray) -> Exchange:
        """The calibration goes with every target, so the two cannot be out of step."""
        link = self.link
        try:
            yield from link.enter("CALIBRATION")
            yield from link.send_pose("CLB", frame_to_ras)
            yield from link.status("CALIBRATION")
            yield from link.enter("TARGETING")
            yield from link.status("TARGETING")
            yield from link.send_pose("TGT", target_to_ras)
            yield from link.status("TARGET")
            if away := self._departure((yield from link.pose("TARGET")), target_to_ras):
                raise RefusalError(f"The nearest that the robot can reach is {away} from the target.")
        except RefusalError as refusal:
            self._enter("ready", str(refusal))
        else:
            self._aim = np.array([frame_to_ras, target_to_ras])
            self._enter("aimed")

    def _move(self) -> Exchange:
        yield from self.link.enter("MOVE_TO_TARGET")
        yield from self.link.status("MOVE_TO_TARGET")
        if miss := self._miss((yield from self.link.pose(POSITION))):
            raise DeviceError(miss)
        self._enter("arrived")

    def _miss(self, needle: np.ndarray) -> str:
        """Its tip may be short of the target, since the depth is often the operator's to set."""
        beside_mm = np.linalg.norm(np.cross(self._aim[1, :3, 3] - needle[:3, 3], needle[:3, 2]))
        if beside_mm > self._settings.tolerance_mm:
            return f"The robot's needle points {beside_mm:.1f} mm beside the target."
        if (turn_deg := _angle_deg(needle, self._aim[1])) > self._settings.tolerance_deg:
            return f"The robot's needle lies {turn_deg:.1f}° from the planned direction."
        if self._state != "manual" and (past_mm := self._past_mm(needle)) > self._settings.tolerance_mm:
            return f"The robot's needle is {past_mm:.1f} mm too deep."
        return ""

    def _past_mm(self, needle: np.ndarray) -> float:
        return float((needle[:3, 3] - self._aim[1, :3, 3]) @ self._aim[1, :3, 2])

    def _departure(self, taken: np.ndarray, wanted: np.ndarray) -> str:
        """Of the robot's own target from ours, if it is too large."""
        away_mm, turn_deg = math.dist(taken[:3, 3], wanted[:3, 3]), _angle_deg(taken, wanted)
        is_near = away_mm <= self._settings.tolerance_mm and turn_deg <= self._settings.tolerance_deg
        return "" if is_near else f"{away_mm:.1f} mm and {turn_deg:.1f}°"

    def _lock(self) -> Exchange:
        yield from self.link.enter("MANUAL")
        yield from self.link.status("MANUAL")
        self._enter("manual")

    def _halt(self) -> Exchange:
        phase = self._owed_halt
        yield from self.link.enter(phase)
        yield from self.link.status(phase)
        self._owed_halt = ""
        self._enter("emergency" if phase == "EMERGENCY" else "ready" if self._started else "off")

    def _on_connect(self) -> None:
        if self._owed_halt:
            self.halt()

    def _on_pose(self, name: str, pose: np.ndarray) -> None:
        if name == POSITION and self._at_target and (miss := self._miss(pose)):
            self._on_fault(miss, False)
        elif name == "TARGET" and self._state in ("aimed", "moving") and (away := self._departure(pose, self._aim[1])):
            self._on_fault(f"The robot has taken another target, {away} away.", False)

    def _on_fault(self, cause: str, emergency: bool) -> None:
        was, self._started, self._alarm = self._state, False, self._alarm or cause
        if emergency or was == "emergency":
            self._enter("emergency")
        elif was == "stopping":
            self._alarm = f"The robot has not confirmed that it stopped: use its own stop. {cause}"
            self._enter("off")
        elif was in BUSY:
            self.halt()
        else:
            self._enter("off")


def _angle_deg(first: np.ndarray, second: np.ndarray) -> float:
    """Between the needles of two poses."""
    return math.degrees(math.atan2(np.linalg.norm(np.cross(first[:3, 2], second[:3, 2])), first[:3, 2] @ second[:3, 2]))
