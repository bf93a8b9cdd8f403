"""One TCP connection that never blocks, whatever protocol it carries."""

import math
import select
import socket
import struct
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any, Protocol

from BiometricNavLib.errors import LinkError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.outbox import Outbox

# What one connection may do in one poll, so that a flood cannot starve the others.
_READ_BYTES = 65_536
_MESSAGES_PER_TURN = 16

_KERNEL_UNSENT_BYTES = 8192
_KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPALIVE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}  # s, s (macOS), s, probes
_RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


class Parser(Protocol):
    """Raises LinkError on a corrupt stream. If it has a true `mid_message` when the stream ends, that is reported."""

    def feed(self, data: bytes, /) -> Iterable[Any]: ...


@dataclass(frozen=True)
class SendLimits:
    """A peer that passes either limit is disconnected."""

    queue_bytes: int = 64 * 2**20
    """Of messages waiting their turn in `send`."""
    stall_s: float | None = None
    """How long a peer may take nothing while data waits. Set it for a peer that acts on positions."""


class Connection:
    """Made by an endpoint. Sending never raises and never blocks; on a closed connection it does nothing."""

    def __init__(
        self,
        loop: Loop,
        sock: socket.socket,
        peer: str,
        parser: Parser,
        limits: SendLimits,
        on_message: Callable[["Connection", Any, float], None],
        on_close: Callable[["Connection", str], None],
    ) -> None:
        self.peer = peer
        self.parser = parser
        self.is_open = True
        self.byte_allowance = math.inf
        """How much more the peer may send. It is finite while a server waits for a token."""
        self.skipped = 0
        """How many messages given to `send_latest` were replaced or withdrawn."""
        self._loop, self._socket, self._limits = loop, sock, limits
        self._on_message, self._on_close = on_message, on_close
        self._undelivered: Iterator[Any] | None = None
        self._outbox = Outbox()
        self._rest = memoryview(b"")  # of the message being sent
        self._can_send = True
        self._sends_latest = False
        self._blocked_since_s: float | None = None
        self._stall_check_due = False
        sock.setblocking(False)
        _set_option(sock, socket.IPPROTO_TCP, "TCP_NODELAY", 1)
        _set_option(sock, socket.SOL_SOCKET, "SO_KEEPALIVE", 1)
        for name, value in _KEEPALIVE.items():
            _set_option(sock, socket.IPPROTO_TCP, name, value)
        loop.watch(sock, EVENT_READ, self._on_ready)

    @property
    def sending(self) -> bool:
        """Whether anything has yet to be handed to the system."""
        return self._blocked_since_s is not None

    def send(self, data: bytes) -> None:
        """Send after everything given to `send` before."""
        if not self._can_send:
            return
        if self.sending and self._outbox.queued_bytes + len(data) > self._limits.queue_bytes:
            self._abort(f"The peer reads too slowly: over {self._limits.queue_bytes:,} bytes were waiting for it.")
            return
        self._outbox.append(data)
        if not self.sending:
            self._flush()

    def send_latest(self, key: Hashable, data: bytes) -> None:
        """Send now if the peer is keeping up; otherwise replace whatever waits under `key`."""
        if not self._can_send:
            return
        if not self._sends_latest:
            # What the system has taken cannot be replaced, so from now on let it take little.
            self._sends_latest = True
            if not _set_option(self._socket, socket.IPPROTO_TCP, "TCP_NOTSENT_LOWAT", _KERNEL_UNSENT_BYTES):
                _set_option(self._socket, socket.SOL_SOCKET, "SO_SNDBUF", _KERNEL_UNSENT_BYTES)
        self.skipped += self._outbox.replace(key, data)
        if not self.sending:
            self._flush()

    def withdraw(self, key: Hashable) -> None:
        """Drop the message that waits under `key`, if there is one."""
        self.skipped += self._outbox.withdraw(key)

    def close(self, reason: str = "Closed at this end.") -> None:
        """Close now. Whatever still waits is dropped, so poll until `sending` is false first if it matters."""
        if self.is_open:
            self.is_open = False
            self._stop_sending()
            self._loop.release(self._socket)
            self._on_close(self, reason)

    def _abort(self, reason: str) -> None:
        """Close with a reset, so that the system discards its old data instead of delivering it later."""
        _set_option(self._socket, socket.SOL_SOCKET, "SO_LINGER", _RESET_ON_CLOSE)
        self.close(reason)

    def _on_ready(self, events: int) -> None:
        if events & EVENT_READ and self._undelivered is None:  # First, since it may replace what waits to be sent.
            self._read()
        if events & EVENT_WRITE and self._can_send:
            self._flush()

    def _read(self) -> None:
        try:
            data, reason = self._socket.recv(_READ_BYTES), "The peer closed the connection"
        except BlockingIOError:
            return
        except OSError as error:
            data, reason = b"", f"The connection failed ({error.strerror})"
        if not data:
            cut_off = getattr(self.parser, "mid_message", False)
            self.close(f"{reason}, and its last message was cut off." if cut_off else f"{reason}.")
            return
        if self.byte_allowance <= 0:
            self.close("The peer sent too much before its token.")
            return
        self.byte_allowance -= len(data)
        self._undelivered = self._parse(data, time.perf_counter())
        self._deliver()

    def _parse(self, data: bytes, arrival_time_s: float) -> Iterator[tuple[Any, float]]:
        for message in self.parser.feed(data):
            yield message, arrival_time_s

    def _deliver(self) -> None:
        try:
            for _ in range(_MESSAGES_PER_TURN):
                arrival = next(self._undelivered, None) if self.is_open and self._undelivered else None
                if arrival is None:
                    self._undelivered = None
                    return
                self._on_message(self, *arrival)
        except LinkError as error:
            self.close(str(error))
        finally:
            if self._undelivered is not None:
                self._loop.call_later(0, self._deliver)

    def _flush(self) -> None:
        progressed = False
        try:
            while self._rest or (self._outbox and self._has_room()):
                self._rest = self._rest or memoryview(self._outbox.take())
                self._rest = self._rest[self._socket.send(self._rest) :]
                progressed = True
        except BlockingIOError:
            pass
        except OSError:
            # Reading finds the same failure, but only after whatever the peer sent before it.
            self._stop_sending()
            self._loop.watch(self._socket, EVENT_READ, self._on_ready)
            return
        blocked = bool(self._rest or self._outbox)
        if blocked != self.sending:
            self._loop.watch(self._socket, EVENT_READ | EVENT_WRITE if blocked else EVENT_READ, self._on_ready)
        if not blocked:
            self._blocked_since_s = None
        elif progressed or not self.sending:
            self._blocked_since_s = time.perf_counter()
            if not self._stall_check_due:
                self._check_stall()

    def _has_room(self) -> bool:
        # Ask, because send() alone goes on filling the last packet, to some 40 kB past the limit.
        return not self._sends_latest or bool(select.select((), (self._socket,), (), 0)[1])

    def _check_stall(self) -> None:
        self._stall_check_due = False
        if self._limits.stall_s is None or self._blocked_since_s is None:
            return
        left_s = self._blocked_since_s + self._limits.stall_s - time.perf_counter()
        if left_s < 0:
            self._abort(f"The peer took no data for {self._limits.stall_s:g} s.")
        else:
            self._stall_check_due = True
            self._loop.call_later(left_s, self._check_stall)

    def _stop_sending(self) -> None:
        self._can_send = False
        self._outbox, self._rest, self._blocked_since_s = Outbox(), memoryview(b""), None


def _set_option(sock: socket.socket, level: int, name: str, value: int | bytes) -> bool:
    """Return whether it was set. Systems differ in what they have, and the peer may have gone already."""
    with suppress(AttributeError, OSError):
        sock.setsockopt(level, getattr(socket, name), value)
        return True
    return False
