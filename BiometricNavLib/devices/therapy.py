"""Publishes the gate and the target to a therapy device. The device must take silence for closed."""

from collections.abc import Callable

import numpy as np

from BiometricNavLib.devices.address import Address
from BiometricNavLib.devices.profile import GateSettings
from BiometricNavLib.devices.scanner import ACTING_PEER
from BiometricNavLib.link.endpoints import Handlers
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop


class TherapyLink:
    def __init__(self, settings: GateSettings, address: Address, loop: Loop, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever a device connects or disconnects."""
        self._settings = settings
        handlers = Handlers(IgtlParser, lambda *_: None, lambda _: on_change(), lambda *_: on_change())
        self.endpoint = address.open(loop, handlers, ACTING_PEER)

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
