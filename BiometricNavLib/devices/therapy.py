"""Publishes the gate and the target to a therapy device. The device must take silence for closed."""

import json
import math
from collections.abc import Callable

import numpy as np

from BiometricNavLib.devices.address import Address
from BiometricNavLib.devices.profile import GateSettings
from BiometricNavLib.devices.scanner import ACTING_PEER
from BiometricNavLib.errors import LinkError
from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import Handlers
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import Message, StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop


class TherapyLink:
    def __init__(
        self,
        settings: GateSettings,
        address: Address,
        loop: Loop,
        on_change: Callable[[str], None],
        on_sonication: Callable[[float, bool], None],
    ) -> None:
        """`on_change` is told in words whenever a device connects or disconnects.

        `on_sonication` gets each new power in watts, and whether a sonication is under way.
        """
        self.power_w = 0.0
        self.reports = False
        """Whether a device has ever told its power."""
        self._settings, self._on_change, self._on_sonication = settings, on_change, on_sonication
        self._active = False
        handlers = Handlers(
            IgtlParser, self._on_message, lambda _: on_change("a therapy device joined"), self._on_disconnect
        )
        self.endpoint = address.open(loop, handlers, ACTING_PEER)

    def _on_message(self, _: Connection, message: Message, __: float) -> None:
        if isinstance(message, StringMessage) and message.name == "SONICATION":
            try:
                report = json.loads(message.text)
                power_w, active = float(report["power_w"]), bool(report.get("active"))
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
                power_w, active = math.nan, False
            if not 0 <= power_w < math.inf:
                raise LinkError('A SONICATION must be JSON with the power in watts, such as {"power_w": 8.3}.')
            self.reports = True
            self.report(power_w, active)

    def _on_disconnect(self, _: Connection, reason: str) -> None:
        self._on_change(f"a therapy device left ({reason.rstrip('.')})")
        self.report(0.0, False)  # Without a gate, it must not fire.

    def report(self, power_w: float, active: bool) -> None:
        if (state := (power_w, active or power_w > 0)) != (self.power_w, self._active):
            self.power_w, self._active = state
            self._on_sonication(*state)

    def publish(self, is_open: bool, target_ras_mm: np.ndarray | None, time_s: float) -> None:
        """Each message is stamped with `time_s`, in Unix time, so that a device can refuse an old one."""
        if target_ras_mm is None:
            self.endpoint.withdraw("target")
        else:
            pose = np.eye(4)
            pose[:3, 3] = target_ras_mm
            self.endpoint.send_latest(
                "target", encode(TransformMessage(self._settings.target_name, pose, time_s=time_s))
            )
        gate = StringMessage(self._settings.gate_name, "OPEN" if is_open else "CLOSED", time_s=time_s)
        self.endpoint.send_latest("gate", encode(gate))
