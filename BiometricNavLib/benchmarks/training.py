"""The time and memory that training takes, on simulated echoes.

The default method also chooses the band and the depths, and cross-validates, which the thesis's does not.
"""

import time
import tracemalloc
from pathlib import Path

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.phantom import TrainingRun


def measure(data_folder: Path | None) -> list[Figure]:
    usual = TrainingRun.as_published()
    usual_s, thesis_s, usual_gb = _seconds(usual, "default"), _seconds(usual, "thesis"), _gigabytes(usual)
    usual_gb += usual.echoes.nbytes / 1e9
    long = TrainingRun.as_published(n_shots=100_000)
    long_s = _seconds(long, "default")
    return [
        Figure("Training on 10,000 echoes", usual_s, thesis_s, "s", "under 3 s", usual_s < 3),
        Figure("Its peak memory, with the echoes", usual_gb, None, "GB", "under 1 GB", usual_gb < 1),
        Figure(
            "Training on 100,000 echoes",
            long_s,
            _seconds(long, "thesis"),
            "s",
            "at most 10 times as long",
            long_s <= 10 * usual_s,
        ),
        Figure("Its peak memory, without the echoes", _gigabytes(long), None, "GB"),
    ]


def _seconds(run: TrainingRun, method: str) -> float:
    start_s = time.perf_counter()
    run.table(method=method)
    return time.perf_counter() - start_s


def _gigabytes(run: TrainingRun) -> float:
    tracemalloc.start()
    run.table()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e9
