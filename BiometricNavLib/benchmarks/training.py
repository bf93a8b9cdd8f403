"""The time and memory that training takes, on simulated echoes.

The best of three interleaved rounds, in processor time. Both methods survey the echoes first and are cross-validated,
which is most of the thesis's time: it prints no way to find its threshold or to check its table.
"""

import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.phantom import TrainingRun
from BiometricNavLib.tracking.settings import METHODS


def measure(data_folder: Path | None) -> list[Figure]:
    usual = TrainingRun.as_published()
    usual_s, thesis_s = _seconds(usual)
    usual_gb = _gigabytes(usual) + usual.echoes.nbytes / 1e9
    long = TrainingRun.as_published(n_shots=100_000)
    long_s, thesis_long_s = _seconds(long)
    quick, scales = usual_s < min(3, thesis_s / 2), long_s <= min(10 * usual_s, thesis_long_s / 2)
    return [
        Figure("Training on 10,000 echoes", usual_s, thesis_s, "s", "under 3 s, and half the thesis's", quick),
        Figure("Its peak memory, with the echoes", usual_gb, None, "GB", "under 1 GB", usual_gb < 1),
        Figure(
            "Training on 100,000 echoes", long_s, thesis_long_s, "s", "10 times that, and half the thesis's", scales
        ),
        Figure("Its peak memory, without the echoes", _gigabytes(long), None, "GB"),
    ]


def _seconds(run: TrainingRun) -> list[float]:
    timers = [timeit.Timer(partial(run.table, method=method), timer=time.process_time) for method in METHODS]
    return np.min([[timer.timeit(1) for timer in timers] for _ in range(3)], axis=0).tolist()


def _gigabytes(run: TrainingRun) -> float:
    tracemalloc.start()
    run.table()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e9
