"""A needle-guide robot that speaks the BRP work-phase protocol on loopback, and can be made to misbehave."""

import json
import time

import numpy as np

from BiometricNavLib.errors import InputError
from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import Handlers, Server
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import Message, StatusMessage, StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.simulation.checks import number_within

REACH_MM = 250.0
"""From the origin of the calibrated frame."""
EVENTS = ("encoders", "hang", "drop", "fail", "emergency")
_OK, _PANIC, _CONFIGURATION_ERROR, _NOT_READY, _HARDWARE_FAILURE = 1, 3, 10, 13, 18
_TICK_S = 0.02


class SimulatedRobot:
    """It carries the needle in a straight line, and stops when its connection ends."""

    def __init__(self, loop: Loop, speed_mm_s: float = 100.0) -> None:
        self.phase = "UNDEFINED"
        self.needle_to_ras: np.ndarray | None = None
        self.moving = False
        self._loop, self._speed_mm_s = loop, speed_mm_s
        self._frame: np.ndarray | None = None
        self._target: np.ndarray | None = None
        self._encoders: dict[str, float] = {}
        self._hung = False
        self._ticked_s = time.perf_counter()
        self.server = Server(loop, Handlers(IgtlParser, self._on_message, on_disconnect=self._reset), max_clients=1)
        self._tick()

    def send(self, event: str, /, **values: float) -> None:
        if event not in EVENTS:
            raise InputError(f"The simulated robot's events are {', '.join(EVENTS)}; not {event!r}.")
        if event == "encoders":
            self._encoders = {name: number_within(name, value, -1e4, 1e4) for name, value in values.items()}
        elif event == "hang":
            self._hung = True
        elif event == "drop":
            for connection in self.server.connections:
                connection.close()
        else:
            self.moving = False
            self.phase = "EMERGENCY" if event == "emergency" else self.phase
            self._status(self.phase, _PANIC if event == "emergency" else _HARDWARE_FAILURE)

    def _reset(self, *_: object) -> None:
        self.moving = self._hung = False

    def _say(self, message: Message) -> None:
        if not self._hung:
            self.server.send(encode(message))

    def _status(self, name: str, code: int = _OK) -> None:
        self._say(StatusMessage(name, code))

    def _on_message(self, _: Connection, message: Message, __: float) -> None:
        kind, _separator, number = message.name.partition("_")
        if kind == "CMD" and isinstance(message, StringMessage):
            self._say(StringMessage(f"ACK_{number}", message.text))
            self._say(StatusMessage("CURRENT_STATUS", _OK, 0, message.text))
            self._enter(message.text)
        elif isinstance(message, TransformMessage) and (kind, self.phase) == ("CLB", "CALIBRATION"):
            self._say(TransformMessage(f"ACK_{number}", message.matrix))
            proper = abs(np.linalg.det(message.matrix) - 1) < 0.01
            self._frame, self._target = message.matrix if proper else None, None
            self._status("CALIBRATION", _OK if proper else _CONFIGURATION_ERROR)
        elif isinstance(message, TransformMessage) and (kind, self.phase) == ("TGT", "TARGETING"):
            self._say(TransformMessage(f"ACK_{number}", message.matrix))
            near = self._frame is not None and np.linalg.norm((message.matrix - self._frame)[:3, 3]) <= REACH_MM
            self._target = message.matrix if near else None
            self._status("TARGET", _OK if near else _CONFIGURATION_ERROR)
            if near:
                self._say(TransformMessage("TARGET", message.matrix))

    def _enter(self, phase: str) -> None:
        was, self.phase, self.moving = self.phase, phase, False
        if phase == "START_UP":
            self._frame = self._target = self.needle_to_ras = None
        if phase == "MOVE_TO_TARGET":
            self.moving = self._target is not None and was not in ("MANUAL", "EMERGENCY")
            if not self.moving:
                self._status(phase, _NOT_READY)
        elif phase == "TARGETING":
            self._status(phase, _NOT_READY if self._frame is None else _OK)
        elif phase not in ("PLANNING", "CALIBRATION"):
            self._status(phase)

    def _tick(self) -> None:
        before_s, self._ticked_s = self._ticked_s, time.perf_counter()
        self._loop.call_later(_TICK_S, self._tick)
        if self._encoders:
            self._say(StringMessage("ENCODERS", json.dumps(self._encoders)))
        if self.moving:
            self._travel(self._speed_mm_s * (self._ticked_s - before_s))

    def _travel(self, step_mm: float) -> None:
        assert self._target is not None
        assert self._frame is not None
        from_mm = (self._frame if self.needle_to_ras is None else self.needle_to_ras)[:3, 3]
        way_mm = self._target[:3, 3] - from_mm
        left_mm = float(np.linalg.norm(way_mm))
        self.needle_to_ras, self.moving = self._target.copy(), left_mm > step_mm
        if self.moving:
            self.needle_to_ras[:3, 3] = from_mm + way_mm * step_mm / left_mm
        else:
            self._status("MOVE_TO_TARGET")
        self._say(TransformMessage("CURRENT_POSITION", self.needle_to_ras))
