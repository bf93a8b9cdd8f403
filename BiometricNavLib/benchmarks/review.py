"""A made-up record of one hour: 3.6 million tracked echoes at 1 kHz and 360,000 readouts, both cut to 8 samples; an
image and a temperature map of 128 x 128 each second; and 12 needles, each with a volume of 0.375 x 0.375 x 3 mm voxels
and a deformable registration. Review never reads an echo's samples, beyond one block at each move.

Times are through the module's logic on `slicer-core`, with the file in the system's cache, and leave out the desktop's
drawing. Each way of browsing jumps to 40 random times, over the scanner's images and over the volumes.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.long_record import write_long_record
from BiometricNavLib.engine.commands.keeping import KeepingCommands
from BiometricNavLib.engine.live.journal import Journal
from BiometricNavLib.procedure.catalogue import OBJECT
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.reports.procedure import write_report

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic

_HOUR_S, _N_MOVES, _VOLUME_MB = 3600, 40, 50


def measure(data_folder: Path | None) -> list[Figure]:
    if find_spec("slicer_core") is None:
        return []
    with tempfile.TemporaryDirectory() as folder:
        write_long_record(path := Path(folder, "hour.bnav"), _HOUR_S, 1000, 12, (0.375, 0.375, 3))
        return [*measure_record(path), _keeping(Path(folder))]


def measure_record(path: Path) -> list[Figure]:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic
    from BiometricNavLib.scene.standalone import StandaloneSlicer

    with open_record(path) as record:
        whole_s = _seconds(lambda: [piece.positions(1) for piece in record.echoes.pieces(100_000)])
    with StandaloneSlicer() as standalone, ProcedureLogic(standalone.scene) as logic:
        open_s = _seconds(_open, logic, path)
        figures = [Figure("Opening it", open_s, whole_s, "s", "under 2 s", open_s < 2, "reading each position")]
        for image in logic.history.reviewed.images[:2]:
            logic.history.look_at(image)
            figures += _moves(logic, "volumes" if logic.history.reviewed.layout else image)
        tracemalloc.start()
        _open(logic, path)
        held_mb, size_mb = tracemalloc.get_traced_memory()[1] / 1e6, path.stat().st_size / 1e6
        tracemalloc.stop()
    return [
        *figures,
        Figure("Most Python memory in opening it", held_mb, size_mb, "MB", "not whole", held_mb < size_mb / 10, "file"),
        Figure("Writing its report", _seconds(lambda: write_report(path, path.with_suffix(".html"))), None, "s"),
    ]


def _keeping(folder: Path) -> Figure:
    """This thread stands for the engine's loop: it takes the command, then wakes every millisecond."""
    (file := folder / "volume").write_bytes(np.random.default_rng(0).bytes(_VOLUME_MB * 10**6))
    journal, held_s = Journal(print), []
    with RecordWriter.create(folder / "keeping.bnav") as journal.record:
        held_s.append(_seconds(KeepingCommands(journal).keep, OBJECT, "volume", b"{}", "digest", bytes(file)))
        while journal.record.status.stored["versions"] < 2:
            held_s.append(_seconds(time.sleep, 0.001) - 0.001)
    return Figure(
        f"Longest delay to a 1 kHz loop while a volume of {_VOLUME_MB} MB is kept", 1000 * max(held_s), None, "ms"
    )


def _open(logic: "ProcedureLogic", path: Path) -> None:
    logic.open_record(path)
    logic.wait()


def _moves(logic: "ProcedureLogic", over: str) -> list[Figure]:
    ways: dict[str, Callable[[float], None]] = {
        "both times": logic.scrub,
        "original time": lambda time_s: logic.history.browse(original_s=time_s),
        "valid time": lambda time_s: logic.history.browse(valid_s=time_s),
    }
    rng, figures = np.random.default_rng(0), []
    for way, move in ways.items():
        logic.scrub(0.95 * _HOUR_S)
        spent_s = [_seconds(move, time_s) for time_s in rng.uniform(0, _HOUR_S, _N_MOVES)]
        worst_ms = 1000 * max(spent_s)
        figures.append(
            Figure(f"Slowest move of {way}, over {over}", worst_ms, None, "ms", "under 100 ms", worst_ms < 100)
        )
    return figures


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start_s = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start_s
