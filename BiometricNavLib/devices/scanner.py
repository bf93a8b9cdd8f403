"""The engine's link to the scanner: planes and commands out, readouts and images in."""

import itertools
import time
from collections import deque
from typing import Protocol

import numpy as np

from BiometricNavLib.devices.profile import ScannerSettings
from BiometricNavLib.errors import LinkError
from BiometricNavLib.link.connection import Connection, SendLimits
from BiometricNavLib.link.endpoints import Handlers
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import MAX_NAME_BYTES, ImageMessage, Message, StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.mrd_convert import TickClock
from BiometricNavLib.link.mrd_stream import CLOSE, MrdMessage, MrdParser, ScanEnd, Unusable
from BiometricNavLib.link.signals_codec import readout_from_image, scan_from_image
from BiometricNavLib.signals import Readout, ScanImage

ACTING_PEER = SendLimits(stall_s=1.0)
"""A peer that acts on positions is cut off when it stops reading, which also discards what it has not read."""


class ScannerSink(Protocol):
    def on_readout(self, readout: Readout, /) -> None: ...

    def on_image(self, image: ScanImage, /) -> None: ...

    def on_scanner_link(self, fault: str, /) -> None:
        """The link has come up (no fault) or gone down."""

    def on_unusable(self, stream: str, cause: str, /) -> None:
        """One of the "readouts" or "images" was cut off, or cannot be placed."""


class Scanner:
    def __init__(self, settings: ScannerSettings, loop: Loop, sink: ScannerSink) -> None:
        self._settings, self._sink = settings, sink
        self.patience_s = 0.0
        """How long planes may wait in line for a peer that is behind. With none, only the newest waits."""
        self._planes_made_s: deque[float] = deque()
        self._n_planes = 0
        self._command_numbers = itertools.count(1)
        self._closed = self._heard_mrd = False
        self.endpoint = self.mrd_endpoint = None
        if settings.address:
            handlers = Handlers(IgtlParser, self._on_message, lambda _: sink.on_scanner_link(""), self._on_disconnect)
            self.endpoint = settings.address.open(loop, handlers, ACTING_PEER, max_clients=1)
        if settings.mrd and settings.mrd_tick_s:
            clock = TickClock(settings.mrd_tick_s)
            handlers = Handlers(
                lambda: MrdParser(clock), self._on_mrd, on_disconnect=self._on_mrd_end, on_refusal=self._on_mrd_refusal
            )
            self.mrd_endpoint = settings.mrd.open(loop, handlers)

    @property
    def connected(self) -> bool:
        endpoint = self.endpoint or self.mrd_endpoint
        return bool(endpoint and endpoint.connections)

    @property
    def lagging(self) -> bool:
        """Whether it has left so much unread that its plane must be old."""
        return bool(self.endpoint and any(connection.sending for connection in self.endpoint.connections))

    def close(self) -> None:
        """The sink hears nothing more."""
        self._closed = True
        for endpoint in filter(None, [self.endpoint, self.mrd_endpoint]):
            endpoint.close()

    def send_plane(self, plane_to_ras: np.ndarray, acquired_s: float) -> None:
        """`acquired_s` is the source time of the echo that it answers."""
        if self.endpoint:
            metadata = {"valid": "1", "acquired_s": repr(acquired_s)} if self._settings.send_metadata else {}
            message = TransformMessage(
                self._settings.plane_name,
                plane_to_ras,
                time_s=acquired_s if 0 < acquired_s < 2**31 else np.nan,
                metadata=metadata,
            )
            self.withdraw_old_planes()
            self._planes_made_s.append(time.perf_counter())
            self._n_planes += 1
            self.endpoint.send_latest(self._n_planes, encode(message))

    def withdraw_old_planes(self) -> None:
        made_s, oldest_s = self._planes_made_s, time.perf_counter() - self.patience_s
        while self.endpoint and made_s and made_s[0] <= oldest_s:
            made_s.popleft()
            self.endpoint.withdraw(self._n_planes - len(made_s))

    def start(self, sequence: str) -> None:
        """Ask for "navigator", "imaging" or "stopped", unless the profile leaves that to the operator."""
        settings = self._settings
        text = {"navigator": settings.start_navigator, "imaging": settings.start_imaging, "stopped": settings.stop}[
            sequence
        ]
        if self.endpoint and text:
            name = f"{settings.command_name}_{next(self._command_numbers)}"
            self.endpoint.send(
                encode(StringMessage(name if len(name.encode()) <= MAX_NAME_BYTES else settings.command_name, text))
            )

    def _on_message(self, _: Connection, message: Message, arrival_time_s: float) -> None:
        if not isinstance(message, ImageMessage):
            return
        is_readout = message.name == self._settings.readout_name
        try:
            signal = (readout_from_image if is_readout else scan_from_image)(message, arrival_time_s)
        except LinkError as error:
            self._sink.on_unusable("readouts" if is_readout else "images", str(error))
        else:
            self._deliver(signal)

    def _on_disconnect(self, _: Connection, reason: str) -> None:
        if not self._closed:
            self._sink.on_scanner_link(f"The scanner's link is down. {reason}")

    def _on_mrd(self, connection: Connection, message: MrdMessage, _: float) -> None:
        self._heard_mrd = True
        if isinstance(message, ScanEnd):
            connection.send(CLOSE)
            connection.close("")
        elif isinstance(message, Unusable):
            self._sink.on_unusable(message.stream, f"{message.cause} All such are left out of this scan.")
        elif isinstance(message, Readout | ScanImage):
            self._deliver(message)

    def _on_mrd_end(self, _: Connection, reason: str) -> None:
        if reason and not self._closed:
            self._sink.on_unusable("readouts", f"The MRD stream broke off. {reason}")

    def _on_mrd_refusal(self, cause: str) -> None:
        if not self._heard_mrd:  # After that it is a stranger, who must not be able to close the gate.
            self._sink.on_unusable("readouts", cause)

    def _deliver(self, signal: Readout | ScanImage) -> None:
        if isinstance(signal, ScanImage):
            signal.pixels.flags.writeable = False  # so that the record need not copy them
            self._sink.on_image(signal)
        elif np.isfinite(signal.samples).all():
            self._sink.on_readout(signal)
        else:  # It would spoil a whole training, or a whole image.
            self._sink.on_unusable("readouts", "A readout holds samples that are not finite.")
