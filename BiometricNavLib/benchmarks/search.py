"""The time for one simulated echo of 4,096 samples, beside Schwartz's section 3.2.1 on planned pyFFTW transforms.

One echo a call, on one thread; the best of seven interleaved rounds. The large table covers a path 16 times as long.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.phantom import TRACKING_STROKE_MM, TrainingRun, motor_positions_mm
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.tracking.tracker import Tracker

_N_ROUNDS = 7
_LONG_PATH_MM = 1200.0  # holds 4,096 entries at the spacing of 256 in 75 mm


def measure(data_folder: Path | None) -> list[Figure]:
    run = TrainingRun.as_published()
    ours, thesis = (Tracker(run.table(n_entries=256, method=method)) for method in ("default", "thesis"))
    path_mm = motor_positions_mm(TRACKING_STROKE_MM, 1100)
    anywhere_mm = np.random.default_rng(1).permutation(path_mm)[:400]
    long_tissue = Tissue(snr=3, clutter=0, along_mm=(-_LONG_PATH_MM / 2, _LONG_PATH_MM / 2))
    sweep_mm = np.linspace(-_LONG_PATH_MM / 2, _LONG_PATH_MM / 2, 30_000)
    long_run = TrainingRun(long_tissue, long_tissue.echoes(sweep_mm), sweep_mm)
    large = Tracker(long_run.table(n_entries=4096))
    jobs = [
        (thesis.update, run.tissue.echoes(path_mm[:100])),
        (ours.update, run.tissue.echoes(path_mm)),
        (ours.update, run.tissue.echoes(anywhere_mm, sideways_mm=4)),
        (ours.update, run.tissue.echoes(anywhere_mm)),
        (large.update, long_tissue.echoes(path_mm)),
    ]
    # Rounds are interleaved, so that a busy spell on the machine slows every method alike.
    thesis_us, *ours_us, large_us = np.min(
        [[_mean_us(*job) for job in jobs] for _ in range(_N_ROUNDS)], axis=0
    ).tolist()
    figures = []
    for state, time_us, wanted in zip(
        ("while tracking", "while lost", "after a jump"), ours_us, (40, 8, 8), strict=True
    ):
        name = f"One echo {state}, {len(ours.table)} entries ({thesis_us / time_us:.0f} times faster)"
        figures.append(Figure(name, time_us, thesis_us, "us", f"{wanted} times faster", thesis_us >= wanted * time_us))
    name = f"One echo while tracking, {len(large.table):,} entries"
    return [*figures, Figure(name, large_us, None, "us", "at most 3 times as long as 256", large_us <= 3 * ours_us[0])]


def _mean_us(update: Callable[[np.ndarray], Any], echoes: np.ndarray) -> float:
    start_s = time.perf_counter()
    for echo in echoes:
        update(echo)
    return 1e6 * (time.perf_counter() - start_s) / len(echoes)
