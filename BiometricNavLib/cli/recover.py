"""Make the record of an engine that was killed into one complete file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", type=Path, metavar="RECORD")


def run(options: Namespace) -> None:
    from BiometricNavLib.procedure.record import open_record, recover

    recover(options.record)
    with open_record(options.record) as record:
        print(f"The record holds {len(record.echoes):,} echoes, and is {record.state}.")
