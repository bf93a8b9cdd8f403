"""Track live echoes, steer the scanner and record everything, until Ctrl-C."""

import math
import signal
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from BiometricNavLib.cli.console import named_values
from BiometricNavLib.errors import InputError

if TYPE_CHECKING:
    from BiometricNavLib.devices.profile import Profile

_PRESSES_TO_GIVE_UP = 3
_BURST_S = 0.5  # A burst of echoes outruns TCP's acknowledgements, and --scanner still gets an answer to each.


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "In a terminal, type commands while it runs, such as: extend seconds=10, set_sequence sequence=imaging, arm."
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--profile", metavar="TOML", help="a profile's file, or the name of a bundled one")
    source.add_argument("--echoes-from", type=_peer, metavar="HOST:PORT", help="an OpenIGTLink server on loopback")
    parser.add_argument("--scanner", type=_peer, metavar="HOST:PORT", help="with --echoes-from: another such server")
    parser.add_argument("--table", type=Path, help="track with this table from the start")
    parser.add_argument("--record", type=Path, metavar="FILE", help="a new procedure record")
    parser.add_argument("--resume", action="store_true", help="go on in an existing record")
    parser.add_argument("--wait", type=_seconds, default=60, metavar="S", help="for devices to connect (default: 60)")
    steps = parser.add_argument_group("steps, taken in this order")
    steps.add_argument("--test-wiring", action="store_true", help="count triggers against readouts")
    training = steps.add_mutually_exclusive_group()
    training.add_argument("--train", type=_seconds, metavar="S", help="train on the navigator for this long")
    training.add_argument("--train-on-images", type=_seconds, metavar="S", help="or on ordinary images, with rotation")
    steps.add_argument("--verify", type=_seconds, metavar="S", help="check correction, and calibrate prediction")
    steps.add_argument("--image", action="store_true", help="start the imaging sequence")
    steps.add_argument("--then", action="append", default=[], metavar="COMMAND", help="as typed; may be repeated")
    steps.add_argument(
        "--duration", type=_seconds, default=math.inf, metavar="S", help="stop this long after the steps"
    )


def _peer(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT")
    return host, int(port)


def _seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of seconds")


def run(options: Namespace) -> None:
    steps: list[tuple[object, str, dict[str, Any]]] = [
        (options.test_wiring, "test_wiring", {}),
        (options.train is not None, "train", {"seconds": options.train}),
        (options.train_on_images is not None, "train_on_images", {"seconds": options.train_on_images}),
        (options.verify is not None, "verify", {"seconds": options.verify}),
    ]
    if not options.record and (options.resume or any(wanted for wanted, _, _ in steps)):
        raise InputError("--resume, --test-wiring, --train, --train-on-images and --verify need --record.")
    steps.append((options.image, "set_sequence", {"sequence": "imaging"}))
    commands = [(name, arguments) for wanted, name, arguments in steps if wanted]
    commands += [(name, named_values(words)) for name, *words in filter(None, map(str.split, options.then))]
    with _deferred_signals() as interrupted:
        from BiometricNavLib.cli.operator import Operator, printer
        from BiometricNavLib.engine.engine import Engine

        profile, table, plane = _configuration(options)
        if interrupted():
            raise KeyboardInterrupt
        with printer() as write, Engine(profile, options.record, table=table, resume=options.resume) as engine:
            if writer := engine.live.journal.record:
                writer.keep_waiting = _until_given_up(write, interrupted)
            if plane is not None and engine.live.scanner:
                engine.live.scanner.patience_s = _BURST_S
                engine.command("set_plane", plane_to_organ=plane)
            if options.resume and engine.live.table:
                engine.command("start_tracking")
            Operator(engine, write, commands, options.wait, options.duration).run(interrupted)


def _until_given_up(write: Callable[[str], None], interrupted: Callable[[], int]) -> Callable[[str], bool]:
    n_before = None

    def keep_waiting(advice: str) -> bool:
        nonlocal n_before
        if n_before is None:
            n_before = interrupted()
            write(f"{advice} To give them up, press Ctrl-C {_PRESSES_TO_GIVE_UP} more times.\n")
        return interrupted() < n_before + _PRESSES_TO_GIVE_UP

    return keep_waiting


@contextmanager
def _deferred_signals() -> Iterator[Callable[[], int]]:
    """Counts them. Stopping between two echoes, and never while the record opens or closes, leaves it complete."""
    received: list[int] = []
    handlers: dict[str, Any] = dict.fromkeys(
        ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"), lambda number, _: received.append(number)
    )
    handlers["SIGTTIN"] = signal.SIG_IGN  # Reading the keyboard from the background would suspend the engine.
    numbers = {getattr(signal, name): handler for name, handler in handlers.items() if hasattr(signal, name)}
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # nohup
        del numbers[signal.SIGHUP]
    before = {number: signal.signal(number, handler) for number, handler in numbers.items()}
    try:
        yield lambda: len(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _configuration(options: Namespace) -> tuple["Profile", bytes | None, Any]:
    """The profile, the table's bytes, and the plane if it is implied."""
    from BiometricNavLib.devices.profile import Profile
    from BiometricNavLib.engine.virtual import loopback_profile
    from BiometricNavLib.geometry import MotionAxes
    from BiometricNavLib.tracking.table import MappingTable

    table = MappingTable.load(options.table) if options.table else None
    if options.profile:
        if options.scanner:
            raise InputError("--scanner goes with --echoes-from; a profile names its own scanner.")
        return Profile.load(options.profile), table.to_bytes() if table else None, None
    if table is None:
        raise InputError("--echoes-from needs --table. To train live, use a profile.")
    n_components = table.positions_mm.shape[1]
    if options.scanner and (n_components > 3 or (table.axes and table.axes.rotation_ras.any())):
        raise InputError("--scanner sends up to three translations. A table with more, or rotation, needs a --profile.")
    profile = loopback_profile(options.echoes_from, options.scanner, n_components)
    addresses = [profile.digitizer.address, *([profile.scanner.address] if profile.scanner else [])]  # type: ignore[attr-defined]
    if not all(address and address.is_loopback for address in addresses):
        raise InputError("--echoes-from and --scanner are for peers on loopback. Real devices need a --profile.")
    if not (profile.scanner and profile.scanner.directions):
        return profile, table.to_bytes(), None
    # With the plane at end expiration's position, the translation that is sent is the position itself.
    plane = MotionAxes.along(*profile.scanner.directions).organ_to_scanner(table.reference_mm)
    return profile, table.to_bytes(), plane
