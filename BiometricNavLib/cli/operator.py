"""Runs an engine from a terminal: takes the steps in turn, passes on what is typed, and prints what happens."""

import math
import queue
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from BiometricNavLib.cli.console import named_values
from BiometricNavLib.engine.engine import Engine
from BiometricNavLib.engine.status import Status
from BiometricNavLib.errors import BiometricNavError, LinkError

_MOST_UNPRINTED = 1000
_PATIENCE_S = 1.0

Command = tuple[str, dict[str, Any]]


@contextmanager
def printer() -> Iterator[Callable[[str], None]]:
    """Writes to stderr from a thread, since a paused terminal or a full pipe must not stop the engine."""
    waiting: queue.SimpleQueue[str] = queue.SimpleQueue()

    def write_all() -> None:
        while text := waiting.get():
            with suppress(OSError):
                print(text, end="", file=sys.stderr, flush=True)

    def write(text: str) -> None:
        if waiting.qsize() < _MOST_UNPRINTED:
            waiting.put(text)

    thread = threading.Thread(target=write_all, daemon=True)
    thread.start()
    try:
        yield write
    finally:
        waiting.put("")
        thread.join()


class Operator:
    """Waits `wait_s` for the digitizer, and for the scanner if a step needs it. Ends `duration_s` after the steps."""

    def __init__(
        self, engine: Engine, write: Callable[[str], None], steps: Iterable[Command], wait_s: float, duration_s: float
    ) -> None:
        self._engine, self._write, self._steps = engine, write, deque(steps)
        self._wait_s, self._duration_s = wait_s, duration_s
        self._typed: deque[bytes] = deque()
        self._on_terminal, self._width = sys.stderr.isatty(), 1
        self._in_a_step = self._had_digitizer = False
        self._failure = self._awaited = ""
        self._end_s = math.inf
        self._ready_s, self._printed_s = time.perf_counter(), 0.0

    def run(self, interrupted: Callable[[], int]) -> None:
        engine = self._engine
        if sys.stdin and sys.stdin.isatty():
            threading.Thread(target=self._read_typed, daemon=True).start()
        engine.on_status, engine.live.journal.listener = self._on_status, self._on_event
        self._say("Running; Ctrl-C stops.")
        for text in engine.live.journal.alarms.values():
            self._say(f"ALARM: {text}")
        engine.run(lambda: interrupted() > 0 or self._is_done())
        status = engine.status()
        self._say(f"{status.n_echoes:,} echoes, {status.n_planes:,} planes sent, {status.n_readouts:,} readouts.")
        if (heat := status.temperature) and math.isfinite(heat["running_peak_c"]):
            self._say(f"Highest change: {heat['running_peak_c']:+.1f} C; ablated: {heat['ablated_mm2']:.0f} mm2.")
        if self._failure:
            raise BiometricNavError(self._failure)

    def _read_typed(self) -> None:
        # Unbuffered, since Python cannot exit while a thread holds the lock of sys.stdin.
        with suppress(OSError), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keyboard:
            self._typed.extend(keyboard)

    def _is_done(self) -> bool:
        engine, now_s = self._engine, time.perf_counter()
        while self._typed:
            self._obey(self._typed.popleft().decode(errors="replace"))
        if self._failure or engine.digitizer.ended:
            return True
        if self._peers_are_ready(now_s) and self._steps and not engine.workflow.tasks.current:
            name, arguments = self._steps.popleft()
            engine.command(name, **arguments)
            self._in_a_step = engine.workflow.tasks.current is not None
        if not (self._steps or self._in_a_step):
            self._end_s = min(self._end_s, now_s + self._duration_s)
        return now_s >= self._end_s

    def _peers_are_ready(self, now_s: float) -> bool:
        digitizer, scanner = self._engine.digitizer, self._engine.live.scanner
        self._had_digitizer |= digitizer.connected or self._engine.live.profile.digitizer.kind == "none"
        if not self._had_digitizer:
            name, cause = "digitizer", self._engine.live.journal.alarms.get("digitizer", "")
        elif scanner and scanner.endpoint and not scanner.connected:
            name, cause = "scanner", scanner.endpoint.last_error
        else:
            self._ready_s, self._awaited = now_s, ""
            return True
        if now_s - self._ready_s > self._wait_s and (self._steps or not self._had_digitizer):
            raise LinkError(f"The {name} did not connect within {self._wait_s:g} s. {cause}")
        if now_s - self._ready_s > _PATIENCE_S and name != self._awaited:
            self._awaited = name
            self._say(f"Waiting for the {name}. {cause}".strip())
        return False

    def _obey(self, line: str) -> None:
        if words := line.split():
            try:
                self._engine.command(words[0], **named_values(words[1:]))
                self._say(f"{words[0]}: accepted.")
            except BiometricNavError as error:
                self._say(str(error))

    def _on_event(self, event: dict[str, Any]) -> None:
        if event["event"] == "alarm":
            self._say(f"ALARM: {event['text']}")
        elif event["event"] == "warning":
            self._say(f"Warning: {event['text']}")
        elif event["event"] == "gate latched":
            self._say(f"The gate is closed until it is armed again: {event['cause']}.")
        elif event["event"] == "task":
            lines = [event["error"]] if "error" in event else event["result"]["summary"]
            failed = "error" in event or not event["result"].get("passed", True)
            if failed and self._in_a_step:
                self._failure = lines.pop(0)
            self._in_a_step = False
            self._say("\n".join(lines))

    def _on_status(self, status: Status) -> None:
        if self._on_terminal and status.time_s - self._printed_s >= 0.5:
            self._printed_s = status.time_s
            self._width = shutil.get_terminal_size().columns - 1
            self._write(f"\r{status.line():{self._width}.{self._width}}")

    def _say(self, text: str) -> None:
        if text:
            self._write(f"\r{'':{self._width}}\r" * self._on_terminal + text + "\n")
