"""The module's logic and scene on `slicer-core`, driving the virtual suite.

The desktop application's widgets and drawing are not in it.
"""

import gc
import subprocess
import sys
import tempfile
import time
import tracemalloc
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.procedure.record import open_record

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic

_IMPORT = """
import time, numpy, scipy, vtk, slicer
start = time.perf_counter()
import BiometricNavLib.logic.procedure_logic, BiometricNavLib.logic.self_test
print(time.perf_counter() - start)
"""
_FULL_PLOT_S, _MEASURED_S, _BLOCKED_S = 21.0, 15.0, 2.0


def measure(data_folder: Path | None) -> list[Figure]:
    if find_spec("slicer_core") is None:
        return []
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic
    from BiometricNavLib.scene.standalone import StandaloneSlicer

    import_s = float(np.median([float(subprocess.check_output([sys.executable, "-c", _IMPORT])) for _ in range(3)]))
    figures = [
        Figure(
            "Importing the logic and scene, beyond Slicer's libraries",
            import_s,
            None,
            "s",
            "under 0.3 s",
            import_s < 0.3,
        )
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        StandaloneSlicer() as standalone,
        ProcedureLogic(standalone.scene) as logic,
    ):
        start_s = time.perf_counter()
        logic.start_virtual_suite(record_path=Path(folder, "benchmark.bnav"), free_rate_hz=1000)
        logic.wait()
        started_s = time.perf_counter() - start_s
        figures.append(
            Figure("From one click to verified tracking", started_s, None, "s", "within a minute", started_s < 60)
        )
        logic.set_trigger("free")
        logic.wait(_FULL_PLOT_S)
        return [*figures, *_updates(logic), *_growth(logic), *_blocked(logic)]


def _updates(logic: "ProcedureLogic") -> list[Figure]:
    spent_ms = []
    for _ in range(round(30 * _MEASURED_S)):
        start_s = time.perf_counter()
        logic.poll()
        spent_ms.append(1000 * (time.perf_counter() - start_s))
        time.sleep(max(1 / 30 - spent_ms[-1] / 1000, 0))
    median_ms, worst_ms = np.quantile(spent_ms, [0.5, 0.99]).tolist()
    name = f"A scene update at 30 a second, tracking at {logic.status.echo_rate_hz:,.0f} Hz"
    return [
        Figure(f"{name}: median", median_ms, None, "ms", "under 10 ms", median_ms < 10),
        Figure(f"{name}: 99th percentile", worst_ms, None, "ms", "under 10 ms", worst_ms < 10),
    ]


def _growth(logic: "ProcedureLogic") -> list[Figure]:
    sizes = []
    tracemalloc.start()
    for seconds in (2, _MEASURED_S):
        logic.wait(seconds)
        gc.collect()
        sizes.append((logic.scene.GetNumberOfNodes(), tracemalloc.get_traced_memory()[0] / 1e6))
    tracemalloc.stop()
    nodes, megabytes = np.diff(sizes, axis=0)[0].tolist()
    return [
        Figure(f"Nodes gained in {_MEASURED_S:g} s", nodes, None, "", "none", nodes == 0),
        Figure(f"Python memory gained in {_MEASURED_S:g} s", megabytes, None, "MB", "flat", megabytes < 1),
    ]


def _blocked(logic: "ProcedureLogic") -> list[Figure]:
    """The suite's pulses are evenly stamped, so a lost echo would show as a longer step."""
    first_s, latencies_ms = logic.status.time_s, [0.0]
    time.sleep(_BLOCKED_S)
    assert logic.session is not None
    latencies_ms += [report.worst_latency_ms for report in logic.session.poll()]
    logic.wait(0.3)
    with open_record(logic.session.record_path) as record:
        steps_s = np.diff(record.echoes.during(first_s, first_s + _BLOCKED_S).times().source_time_s)
    n_lost, worst_ms = float(np.sum(np.round(steps_s / np.median(steps_s)) - 1)), float(np.nanmax(latencies_ms))
    return [
        Figure("Echoes lost while the window is blocked for 2 s", n_lost, None, "", "none", n_lost == 0),
        Figure("The engine's latency meanwhile: 99th percentile", worst_ms, None, "ms", "under 2 ms", worst_ms < 2),
    ]
