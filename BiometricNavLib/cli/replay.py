"""Track a record's echoes again with its own tables, and compare with the live positions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from BiometricNavLib.cli.console import progress_bar
from BiometricNavLib.errors import RecordError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", type=Path, metavar="RECORD")


def run(options: Namespace) -> None:
    from BiometricNavLib.procedure.record import open_record
    from BiometricNavLib.procedure.replay import compare_with_live

    with open_record(options.record) as record, progress_bar() as progress:
        n_tracked, n_different, largest_mm = compare_with_live(record, progress)
    if not n_tracked:
        raise RecordError(f"{options.record} holds no tracked echoes.")
    if n_different:
        raise RecordError(
            f"{n_different:,} of {n_tracked:,} positions differ from the live ones, by up to {largest_mm:.2g} mm."
        )
    print(f"All {n_tracked:,} positions are exactly the live ones.")
