"""Track live echoes, steer the scanner and record everything, until Ctrl-C."""

import json
import math
import signal
import sys
import threading
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from BiometricNavLib.errors import BiometricNavError, InputError

if TYPE_CHECKING:
    from BiometricNavLib.devices.profile import Profile
    from BiometricNavLib.engine.engine import Engine
    from BiometricNavLib.engine.status import Status

_Command = tuple[str, dict[str, Any]]


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        'In a terminal, type commands while it runs, such as: extend seconds=10, set_sequence sequence="imaging", arm.'
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--profile", metavar="TOML", help="a profile's file, or the name of a bundled one")
    source.add_argument("--echoes-from", type=_peer, metavar="HOST:PORT", help="an OpenIGTLink server on loopback")
    parser.add_argument("--scanner", type=_peer, metavar="HOST:PORT", help="with --echoes-from: another such server")
    parser.add_argument("--table", type=Path, help="track with this table from the start")
    parser.add_argument("--record", type=Path, metavar="FILE", help="a new procedure record")
    parser.add_argument("--resume", action="store_true", help="go on in an existing record")
    steps = parser.add_argument_group("steps, taken in this order")
    steps.add_argument("--test-wiring", action="store_true", help="count triggers against readouts")
    steps.add_argument("--train", type=float, metavar="S", help="train on the navigator for this long")
    steps.add_argument("--verify", type=float, metavar="S", help="check correction, and calibrate prediction")
    steps.add_argument("--image", action="store_true", help="start the imaging sequence")
    steps.add_argument("--duration", type=float, default=math.inf, metavar="S", help="stop this long after the steps")


def _peer(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT")
    return host, int(port)


def run(options: Namespace) -> None:
    from BiometricNavLib.engine.engine import Engine

    if options.resume and not options.record:
        raise InputError("--resume needs --record.")
    profile, table, plane = _configuration(options)
    with Engine(profile, options.record, table=table, resume=options.resume) as engine:
        if plane is not None:
            engine.command("set_plane", plane_to_organ=plane)
        if options.resume and engine.live.table:
            engine.command("start_tracking")
        _Operator(engine, options).run()


def _configuration(options: Namespace) -> tuple["Profile", bytes | None, Any]:
    """The profile, the table's bytes, and the plane if it is implied."""
    import numpy as np

    from BiometricNavLib.devices.profile import Profile
    from BiometricNavLib.engine.virtual import loopback_profile
    from BiometricNavLib.tracking.table import MappingTable

    table = MappingTable.load(options.table) if options.table else None
    if options.profile:
        if options.scanner:
            raise InputError("--scanner goes with --echoes-from; a profile names its own scanner.")
        return Profile.load(options.profile), table.to_bytes() if table else None, None
    if table is None:
        raise InputError("--echoes-from needs --table. To train live, use a profile.")
    profile = loopback_profile(options.echoes_from, options.scanner, table.positions_mm.shape[1])
    addresses = [profile.digitizer.address, *([profile.scanner.address] if profile.scanner else [])]  # type: ignore[attr-defined]
    if not all(address and address.is_loopback for address in addresses):
        raise InputError("--echoes-from and --scanner are for peers on loopback. Real devices need a --profile.")
    # In this form the translation is the position itself, and not its distance from end expiration.
    return profile, replace(table, reference_mm=0 * table.reference_mm).to_bytes(), np.eye(4)


class _Operator:
    """Takes the steps in turn, passes on what is typed, and prints what happens."""

    def __init__(self, engine: "Engine", options: Namespace) -> None:
        self._engine, self._duration_s = engine, options.duration
        steps: list[tuple[object, _Command]] = [
            (options.test_wiring, ("test_wiring", {})),
            (options.train is not None, ("train", {"seconds": options.train})),
            (options.verify is not None, ("verify", {"seconds": options.verify})),
            (options.image, ("set_sequence", {"sequence": "imaging"})),
        ]
        self._steps = deque(command for wanted, command in steps if wanted)
        self._typed: deque[str] = deque()
        self._in_a_step = self._interrupted = False
        self._failure = ""
        self._end_s = math.inf
        self._printed_s = 0.0

    def run(self) -> None:
        def interrupt(*_: object) -> None:
            self._interrupted = True

        # Stopping between two echoes, and not inside one, lets the record close complete.
        handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        if sys.stdin and sys.stdin.isatty():
            threading.Thread(target=self._typed.extend, args=[sys.stdin], daemon=True).start()
        self._engine.on_status, self._engine.live.journal.listener = self._on_status, self._on_event
        print("Running; Ctrl-C stops.", file=sys.stderr, flush=True)
        try:
            self._engine.run(self._is_done)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        status = self._engine.status()
        self._say(f"{status.n_echoes:,} echoes, {status.n_planes:,} planes sent, {status.n_readouts:,} readouts.")
        if self._failure:
            raise BiometricNavError(self._failure)

    def _is_done(self) -> bool:
        engine = self._engine
        while self._typed:
            self._obey(self._typed.popleft())
        scanner = engine.live.scanner
        if (
            self._steps
            and not self._in_a_step
            and not self._failure
            and (not scanner or not scanner.endpoint or scanner.connected)
        ):
            name, arguments = self._steps.popleft()
            engine.command(name, **arguments)
            self._in_a_step = engine.workflow.tasks.current is not None
        if not (self._steps or self._in_a_step):
            self._end_s = min(self._end_s, time.perf_counter() + self._duration_s)
        return self._interrupted or bool(self._failure) or engine.digitizer.ended or time.perf_counter() >= self._end_s

    def _obey(self, line: str) -> None:
        if words := line.split():
            try:
                arguments = {key: json.loads(value) for key, _, value in (word.partition("=") for word in words[1:])}
                self._engine.command(words[0], **arguments)
            except json.JSONDecodeError:
                self._say('Give arguments as name=value, without spaces: trigger="free" or target_organ_mm=[0,0,5].')
            except BiometricNavError as error:
                self._say(str(error))

    def _on_event(self, event: dict[str, Any]) -> None:
        if event["event"] == "alarm":
            self._say(f"ALARM: {event['text']}")
        elif event["event"] == "task":
            lines = [event["error"]] if "error" in event else event["result"]["summary"]
            failed = "error" in event or not event["result"].get("passed", True)
            if failed and self._in_a_step:
                self._failure = lines.pop(0)
            self._in_a_step = False
            self._say("\n".join(lines))

    def _on_status(self, status: "Status") -> None:
        # Only a terminal gets these: a pipe that nobody reads would fill, and stop the loop.
        if status.time_s - self._printed_s >= 0.5 and sys.stderr.isatty():
            self._printed_s = status.time_s
            print(f"\r{status.line()[:110]:110}", end="", file=sys.stderr, flush=True)

    def _say(self, text: str) -> None:
        print(f"\r{'':110}\r" * sys.stderr.isatty() + text, file=sys.stderr, flush=True)
