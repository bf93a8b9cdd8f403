"""The virtual therapy device's link to an engine's gate port."""

import json
import time
from collections.abc import Callable

from BiometricNavLib.errors import InputError, LinkError
from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import LOOPBACK, Client, Handlers
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import Message, StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.simulation.therapy import Output
from BiometricNavLib.simulation.virtual_suite import VirtualSuite


class GateClient:
    def __init__(self, loop: Loop, core: VirtualSuite, port: int, arrive: Callable[[float], None]) -> None:
        """`arrive` moves the suite's present to a message's arrival time."""
        self._core, self._arrive = core, arrive
        handlers = Handlers(IgtlParser, self._on_message, self._on_connect)
        self.endpoint = Client(loop, handlers, LOOPBACK, port)
        core.send_gate(False)

    def report(self, output: Output) -> None:
        waits = {"active": True} if output.active and not output.power_w else {}
        text = json.dumps({"power_w": output.power_w} | waits)
        unix_s = time.time() - (self._core.time_s - output.time_s)
        self.endpoint.send(encode(StringMessage("SONICATION", text, time_s=unix_s)))

    def _on_connect(self, _: Connection) -> None:
        self.report(self._core.therapy.output._replace(time_s=self._core.time_s))

    def _on_message(self, _: Connection, message: Message, arrival_time_s: float) -> None:
        self._arrive(arrival_time_s)
        if isinstance(message, StringMessage) and message.name == "GATE":
            age_s = max(time.time() - message.time_s, 0) if message.time_s > 0 else 0
            self._core.send_gate(message.text == "OPEN", age_s)
        elif isinstance(message, TransformMessage) and message.name == "TARGET":
            try:
                self._core.send_target(message.matrix[:3, 3])
            except InputError as error:
                self._core.send_gate(False)
                raise LinkError(str(error)) from error
