"""List a record's objects and transforms, or say where one object is at any time."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from BiometricNavLib.cli.console import print_lines
from BiometricNavLib.errors import InputError

if TYPE_CHECKING:
    from BiometricNavLib.procedure.time_axes import Placed, TimeAxes


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", type=Path, metavar="RECORD")
    parser.add_argument("object", nargs="?", metavar="OBJECT", help="a name from the list")
    parser.add_argument("--valid", type=float, metavar="S", help="the time at which to place it; by default the end")
    parser.add_argument("--original", type=float, metavar="S", help="the time of its version; by default the newest")
    parser.add_argument("--at-rest", action="store_true", help="leave out the tracked breath")


def run(options: Namespace) -> None:
    from BiometricNavLib.procedure.record import open_record
    from BiometricNavLib.procedure.time_axes import TimeAxes

    with open_record(options.record) as record:
        axes = TimeAxes(record)
        if options.object is not None:
            placed = axes.place(options.object, options.valid, options.original, at_rest=options.at_rest)
            print(json.dumps(_described(placed), default=lambda array: array.round(4).tolist()))
        elif options.at_rest or (options.valid, options.original) != (None, None):
            raise InputError("Name the object to place.")
        else:
            print_lines(_listing(axes))


def _listing(axes: "TimeAxes") -> list[str]:
    from BiometricNavLib.procedure.comparison import all_outcomes

    objects = []
    for name in axes.names():
        versions = axes.versions(name)
        times = ", ".join(f"{version.original_s:.2f}" for version in versions[-8:])
        earlier = f"{len(versions) - 8:,} earlier times and " * (len(versions) > 8)
        objects.append(f"{name} ({versions[-1].kind}, on the {versions[-1].anatomy or 'scanner'}): {earlier}{times} s")
    parts = {
        "Objects": objects or ["none"],
        "Transforms": [f"{link.anatomy}: {link.words()}; {link.state}" for link in axes.links()],
        "Planned and actual": [outcome.words() for outcome in all_outcomes(axes)],
    }
    return [f"{title}:" + "".join(f"\n  {line}" for line in lines) for title, lines in parts.items() if lines]


def _described(placed: "Placed") -> dict[str, Any]:
    """Of an image, a surface or a table, only what fits on a screen."""
    version, content = placed.version, placed.content
    if not placed.valid:
        raise InputError(f"{version.name} cannot be placed at {placed.valid_s:.2f} s. {placed.why_not}.")
    if version.kind == "table":
        content = {"summary": content.summary()}
    elif hasattr(content, "pixels"):
        content = {"shape": content.pixels.shape, "ijk_to_ras": content.ijk_to_ras}
    elif version.kind == "surface":
        content = {"centre_ras_mm": content.vertices_ras_mm.mean(axis=0)}
    shown = ("valid_s", "breathing", "uncertainty_mm", "disagreement_mm", "conflict", "doubt")
    return {
        "name": version.name,
        "original_s": version.original_s,
        **{name: getattr(placed, name) for name in shown},
        "content": content if isinstance(content, dict) else vars(content),
    }
