"""The virtual suite in real time, on loopback sockets."""

import logging
import time
from collections.abc import Callable
from typing import Any

from BiometricNavLib.errors import InputError
from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import LOOPBACK, Client, Handlers, Server
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import Message, StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.mrd_convert import SIEMENS_TICK_S, TickClock
from BiometricNavLib.link.mrd_stream import MrdParser, encode_readout, encode_start
from BiometricNavLib.link.mrd_xml import Encoding
from BiometricNavLib.link.parent import Parent, child_main
from BiometricNavLib.link.signals_codec import image_from_echo, image_from_readout, image_from_scan
from BiometricNavLib.simulation.suite_settings import SuiteSettings
from BiometricNavLib.simulation.therapy_link import GateClient
from BiometricNavLib.simulation.virtual_suite import Shot, VirtualSuite

_COMMANDS = {"START_NAVIGATOR": "navigator", "START_SEQUENCE": "imaging", "STOP_SEQUENCE": "stopped"}
_MAX_LAG_S = 1.0
_log = logging.getLogger(__name__)


class LiveSuite:
    def __init__(self, loop: Loop, settings: SuiteSettings) -> None:
        self._loop, self._core = loop, VirtualSuite(settings)
        self._echoes = Server(loop, Handlers(IgtlParser, self._on_digitizer_message), port=settings.echo_port)
        role = Client if settings.scanner_is_client else Server
        self._scanner = role(loop, Handlers(IgtlParser, self._on_scanner_message), LOOPBACK, settings.scanner_port)
        self._mrd = None if settings.mrd_port is None else _mrd_client(loop, settings, settings.mrd_port)
        self.ports = {"echo_port": self._echoes.port, "scanner_port": self._scanner.port}
        self._complaint = ""
        self._gate: GateClient | None = None
        if settings.gate_port:
            self._connect_gate(settings.gate_port)
        self._start_s = time.perf_counter()

    def run(self, until: Callable[[], bool]) -> None:
        while not until():
            self._loop.poll(self._start_s + self._core.next_time_s - time.perf_counter())
            due = self._simulated_s(time.perf_counter()) >= self._core.next_time_s
            shot = self._core.step() if due else None
            self._report_therapy()
            if shot:
                self._publish(shot)

    def _connect_gate(self, port: int) -> None:
        before, self._gate = self._gate, GateClient(self._loop, self._core, port, self._arrive)
        if before:
            before.endpoint.close()

    def _report_therapy(self) -> None:
        self._core.settle()
        changes = self._core.therapy.changes
        while changes:
            output = changes.popleft()
            if self._gate:
                self._gate.report(output)

    def _publish(self, shot: Shot) -> None:
        if shot.echo:
            self._echoes.send(encode(image_from_echo(shot.echo, "ECHO")))
        if shot.readout and self._mrd:
            self._mrd.send(encode_readout(shot.readout, SIEMENS_TICK_S))
        elif shot.readout:
            self._scanner.send(encode(image_from_readout(shot.readout, "READOUT")))
        if shot.image:
            self._scanner.send(encode(image_from_scan(shot.image, shot.image.name)))

    def _simulated_s(self, clock_s: float) -> float:
        """Late shots are caught up; but a long stall is a pause, or the stamps would lag for good."""
        if clock_s - self._start_s - self._core.next_time_s > _MAX_LAG_S:
            self._core.pause_until(clock_s - self._start_s)
        return clock_s - self._start_s

    def _arrive(self, arrival_time_s: float) -> None:
        self._core.time_s = max(self._core.time_s, self._simulated_s(arrival_time_s))

    def _on_digitizer_message(self, _: Connection, message: Message, arrival_time_s: float) -> None:
        if isinstance(message, StringMessage) and message.name == "TRIGGER":
            self._obey(self._core.set_trigger, message.text, arrival_time_s)

    def _on_scanner_message(self, _: Connection, message: Message, arrival_time_s: float) -> None:
        if isinstance(message, TransformMessage) and message.name == "PLANE_0":
            self._obey(self._core.send_plane, message.matrix, arrival_time_s)
        elif isinstance(message, StringMessage) and message.name.startswith("CMD") and message.text in _COMMANDS:
            self._obey(self._core.set_sequence, _COMMANDS[message.text], arrival_time_s)

    def _obey(self, action: Callable[[Any], None], value: Any, arrival_time_s: float) -> None:
        self._arrive(arrival_time_s)
        try:
            action(value)
        except InputError as error:
            if str(error) != self._complaint:  # A wrong plane may come at every echo.
                self._complaint = str(error)
                _log.warning("Ignored a message: %s", error)

    def answer(self, request: dict[str, Any], arrival_time_s: float) -> Any:
        """Start an event or call a gate, and return the time; or return a truth."""
        self._arrive(arrival_time_s)
        if "first_trigger" in request:
            return self._core.truth_rows(request["first_trigger"])
        if "first_time_s" in request:
            self._core.settle()
            return self._core.therapy.truth_rows(request["first_time_s"])
        if "gate_port" in request:
            self._connect_gate(request["gate_port"])
        else:
            self._core.send(request["event"], **request["arguments"])
        return self._core.time_s


def _mrd_client(loop: Loop, settings: SuiteSettings, port: int) -> Client:
    """Each connection is one scan, which lasts through every sequence."""
    width_mm = settings.field_of_view_mm
    start = encode_start(
        [Encoding((settings.matrix, settings.matrix, 1), (width_mm, width_mm, settings.slice_mm))], settings.field_t
    )
    handlers = Handlers(lambda: MrdParser(TickClock(SIEMENS_TICK_S)), lambda *_: None, lambda peer: peer.send(start))
    return Client(loop, handlers, LOOPBACK, port)


def _serve_parent(settings: dict[str, Any]) -> None:
    with Loop() as loop:
        suite = LiveSuite(loop, SuiteSettings.from_dict(settings))
        parent = Parent(loop, suite.ports, suite.answer)
        suite.run(lambda: parent.gone)


if __name__ == "__main__":
    child_main(_serve_parent)
