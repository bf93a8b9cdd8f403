"""The entry point. Each subcommand imports what it needs only when it runs, so that starting is quick."""

import argparse
import sys
from typing import NoReturn

from BiometricNavLib import __version__
from BiometricNavLib.cli import (
    benchmark,
    biopsy,
    cine,
    demo,
    export,
    info,
    live,
    navigator,
    order,
    reconstruct,
    recover,
    register,
    registration_study,
    replay,
    review,
    simulate,
    temperature,
    track,
    train,
    validate,
    vessels,
)
from BiometricNavLib.errors import BiometricNavError

_COMMANDS = [
    demo,
    train,
    track,
    validate,
    navigator,
    temperature,
    order,
    cine,
    reconstruct,
    register,
    registration_study,
    biopsy,
    vessels,
    review,
    live,
    simulate,
    info,
    export,
    replay,
    recover,
    benchmark,
]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(arguments: list[str] | None = None) -> int:
    parser = _Parser(prog="biometricnav", description="Ultrasound motion tracking for MRI-guided interventions.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2].replace("_", "-"), help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except (BiometricNavError, OSError, MemoryError) as error:
        print(f"biometricnav: {' '.join(str(error).split()) or 'Out of memory.'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("biometricnav: cancelled.", file=sys.stderr)
        return 130
