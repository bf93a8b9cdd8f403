"""Run a whole procedure on a simulated patient and scanner, in about 90 s, and write a report with pictures."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from BiometricNavLib.cli.console import print_lines, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("biometricnav-demo"), metavar="DIR")


def run(options: Namespace) -> None:
    from BiometricNavLib.demo.procedure import run_demo

    with progress_bar() as progress:
        lines = run_demo(options.out, progress)
    print_lines(lines)
