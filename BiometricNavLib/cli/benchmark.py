"""Measure speed and accuracy beside the theses' methods."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from BiometricNavLib.cli.console import progress_bar
from BiometricNavLib.errors import InputError

_PARTS = ["search", "accuracy", "training", "prediction"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(_PARTS)}; all by default")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the public recordings, for the figures on real data")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(options: Namespace) -> None:
    from threadpoolctl import threadpool_limits

    from BiometricNavLib.benchmarks.figures import as_markdown

    if unknown := set(options.parts) - set(_PARTS):
        raise InputError(f"There is no benchmark {unknown.pop()!r}: choose from {', '.join(_PARTS)}.")
    figures, parts = [], options.parts or _PARTS
    with progress_bar() as progress:
        for done, part in enumerate(parts):
            progress(f"Measuring {part}", done / len(parts))
            measure = import_module(f"BiometricNavLib.benchmarks.{part}").measure
            with threadpool_limits(1):  # one core for each method, as in the engine
                figures += measure(options.data)
    print(json.dumps([asdict(figure) for figure in figures], default=bool) if options.json else as_markdown(figures))
