"""The options that say how to read echoes and positions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from BiometricNavLib.cli.console import print_notes
from BiometricNavLib.progress import Progress

if TYPE_CHECKING:
    from BiometricNavLib.files.echoes import Recording
    from BiometricNavLib.files.pairing import Pairing
    from BiometricNavLib.tracking.table import MappingTable


def add_echo_options(parser: ArgumentParser) -> None:
    parser.add_argument("echoes", type=Path, metavar="ECHOES", help=".npy, .npz, .mat, .nrrd, .nhdr, .mha or .mhd")
    parser.add_argument("--sample-rate", type=float, metavar="HZ", help="samples a second, such as 60e6")
    parser.add_argument("--echo-rate", type=float, metavar="HZ", help="pulses a second, if the file has no times")
    add_echo_choices(parser)


def add_echo_choices(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("choosing among the file's echoes")
    group.add_argument("--variable", help="which array of the file")
    group.add_argument("--frame", help="which frame, from 0, or all")
    group.add_argument("--channel", help="which channel")
    group.add_argument("--sample-axis", type=int, metavar="AXIS", help="the array's axis that runs along an echo")


def add_position_options(parser: ArgumentParser) -> None:
    parser.add_argument("--positions", type=Path, required=True, metavar="FILE", help="CSV or .npy")
    group = parser.add_argument_group("reading the positions")
    group.add_argument("--columns", help="which columns hold the position, such as z or x,y,z")
    group.add_argument("--time-column", metavar="COLUMN", help="which column holds the time, or none")
    group.add_argument("--time-unit", metavar="UNIT", help="s or ms")
    group.add_argument("--decimal", metavar="MARK", help="the decimal mark, where the file leaves it in doubt")
    group.add_argument("--position-rate", type=float, metavar="HZ", help="rows a second, if the file has no times")
    group.add_argument("--time-offset", type=float, metavar="S", help="seconds to add to the positions' times")


def add_report_option(parser: ArgumentParser) -> None:
    parser.add_argument("--report", type=Path, metavar="HTML", help="also write a page with pictures")


def is_record(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


def open_echoes(options: Namespace, progress: Progress) -> "Recording":
    from BiometricNavLib.files.echoes import read_echoes

    choices = {name: getattr(options, name) for name in ("variable", "frame", "channel", "sample_axis")}
    recording = read_echoes(options.echoes, progress=progress, **choices)
    print_notes(recording.notes)
    return recording


def paired_positions(options: Namespace, recording: "Recording") -> "Pairing":
    from BiometricNavLib.files.pairing import positions_at_echoes
    from BiometricNavLib.files.positions import read_positions

    choices = {name: getattr(options, name) for name in ("columns", "time_column", "time_unit", "decimal")}
    positions = read_positions(options.positions, **choices)
    pairing = positions_at_echoes(
        recording,
        positions,
        echo_rate_hz=options.echo_rate,
        position_rate_hz=options.position_rate,
        time_offset_s=options.time_offset,
    )
    print_notes([*positions.notes, *pairing.notes])
    return pairing


def stated_sample_rate_hz(options: Namespace, recording: "Recording") -> float | None:
    return recording.sample_rate_hz if options.sample_rate is None else options.sample_rate


def matching_table(options: Namespace, recording: "Recording") -> "MappingTable":
    """Load --table, and refuse it if the echoes are known to have another sample rate."""
    from BiometricNavLib.signals import Acquisition
    from BiometricNavLib.tracking.table import MappingTable

    table = MappingTable.load(options.table)
    if (sample_rate_hz := stated_sample_rate_hz(options, recording)) is not None:
        table.check_acquisition(Acquisition(sample_rate_hz))
    return table
