"""Times the engine from outside: a digitizer and a scanner in one, on loopback, in another process than the engine."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from BiometricNavLib.engine.process import EngineProcess
from BiometricNavLib.engine.virtual import loopback_profile
from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import LOOPBACK, Handlers, Server
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import Message, TransformMessage
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.signals_codec import image_from_echo
from BiometricNavLib.signals import Echo

_FIRST_STAMP_S = 1000.0
_CHORE_INTERVAL_S = 1 / 30
_LAST_ANSWER_S = 1.0


@dataclass(frozen=True, eq=False)
class Timings:
    """`time.perf_counter()` for each echo: just before it was sent, and when its answer was read (NaN for none)."""

    sent_s: np.ndarray
    answered_s: np.ndarray

    @property
    def n_unanswered(self) -> int:
        return int(np.isnan(self.answered_s).sum())

    def latency_ms(self, percentile: float, part: slice = slice(None)) -> float:
        """An echo without an answer counts as infinitely late."""
        waits_s = np.nan_to_num(self.answered_s[part] - self.sent_s[part], nan=np.inf)
        return 1000 * float(np.percentile(waits_s, percentile, method="higher"))


class EchoPeer:
    """Sends `n_echoes` at `rate_hz`, going round `echoes`. An answer is known by the echo's stamp, which it repeats."""

    def __init__(self, loop: Loop, echoes: np.ndarray, rate_hz: float, n_echoes: int) -> None:
        self.timings = Timings(*np.full((2, n_echoes), np.nan))
        self._loop, self._echoes, self._rate_hz = loop, echoes, rate_hz
        self.digitizer = Server(loop, Handlers(IgtlParser, lambda *_: None))
        self.scanner = Server(loop, Handlers(IgtlParser, self._on_answer))

    def send(self, chore: Callable[[int], None], part: slice = slice(None)) -> None:
        """Keep to the schedule, whether or not answers come. `chore` is given the number sent, 30 times a second."""
        numbers, chore_due_s = range(len(self.timings.sent_s))[part], time.perf_counter()
        start_s = chore_due_s - numbers.start / self._rate_hz
        for number in numbers:
            echo = Echo(self._echoes[number % len(self._echoes)], 0, _FIRST_STAMP_S + number / self._rate_hz, number)
            self._loop.poll(0)
            while (wait_s := start_s + number / self._rate_hz - time.perf_counter()) > 0:
                self._loop.poll(wait_s)
            # Work is done only now, when the last answer should be in, so that it does not count as the engine's.
            if time.perf_counter() >= chore_due_s:
                chore_due_s = time.perf_counter() + _CHORE_INTERVAL_S
                chore(number)
            message = encode(image_from_echo(echo, "ECHO"))
            self.timings.sent_s[number] = time.perf_counter()
            self.digitizer.send(message)

    def await_answer(self, number: int = -1) -> None:
        give_up_s = time.perf_counter() + _LAST_ANSWER_S
        while np.isnan(self.timings.answered_s[number]) and time.perf_counter() < give_up_s:
            self._loop.poll(0.01)

    def _on_answer(self, _: Connection, message: Message, arrival_time_s: float) -> None:
        if isinstance(message, TransformMessage) and message.time_s >= _FIRST_STAMP_S:
            self.timings.answered_s[round((message.time_s - _FIRST_STAMP_S) * self._rate_hz)] = arrival_time_s


@contextmanager
def engine_and_peer(
    table: bytes, record_path: Path | None, echoes: np.ndarray, rate_hz: float, seconds: float
) -> Iterator[tuple[EngineProcess, EchoPeer]]:
    """A tracking engine, as `biometricnav live --echoes-from ... --scanner ...` sets it up, connected to the peer."""
    with Loop() as loop:
        peer = EchoPeer(loop, echoes, rate_hz, max(round(seconds * rate_hz), 1))
        profile = loopback_profile((LOOPBACK, peer.digitizer.port), (LOOPBACK, peer.scanner.port), 1)
        with EngineProcess(profile, record_path, table=table) as engine:
            engine.command("set_plane", plane_to_organ=np.eye(4))

            def connected() -> bool:
                loop.poll(0)
                return bool(peer.digitizer.connections and peer.scanner.connections)

            engine.wait(lambda: connected() and all(engine.status.connections.values()))
            yield engine, peer
