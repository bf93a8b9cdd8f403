"""Prediction of real breathing, beside Schwartz's filter of order 2 (chapter 7).

Each filter is fitted on the first half of each of 15 marker traces and judged on the rest, from a reset. Errors are RMS
distances in three dimensions, averaged over the traces. The default's design was chosen on these traces' z components
and on simulated breathing. Both methods run on the same code, and a step of the default holds all of the thesis's.
"""

import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.errors import FileError
from BiometricNavLib.files.positions import read_positions
from BiometricNavLib.simulation.breathing import irregular_breathing
from BiometricNavLib.tracking.prediction import METHODS, fit_horizon_filter

_INTERVAL_S = 0.1
_STEPS_AHEAD = range(1, 6)


def measure(data_folder: Path | None) -> list[Figure]:
    """Fit on the first half of each 10 Hz trace in `data_folder`/breathing, and judge on the rest from a reset."""
    if data_folder is None:
        kind, traces = "simulated", [_simulated(120, _INTERVAL_S, seed) for seed in range(5)]
    else:
        folder = data_folder / "breathing"
        kind, traces = "recorded", [read_positions(path).values_mm for path in sorted(folder.glob("*.csv"))]
        if not traces:
            raise FileError(f"{folder} holds no breathing traces (.csv).")
    figures = []
    for steps in _STEPS_AHEAD:
        ours, thesis = (float(np.mean([_error_mm(t, steps, method) for t in traces])) for method in ("auto", "thesis"))
        name = f"Prediction error {steps * _INTERVAL_S:.1f} s ahead, {kind} breathing"
        figures.append(Figure(name, ours, thesis, "mm", "no worse than the thesis", ours <= thesis))
    (fit_s, step_us), (thesis_fit_s, thesis_step_us) = _times(_simulated(50, 0.001, 0))
    half, quick = "half the thesis's", fit_s < min(1, thesis_fit_s / 2)
    return [
        *figures,
        Figure("Fitting a cross-filter to 50,000 positions", fit_s, thesis_fit_s, "s", f"under 1 s, and {half}", quick),
        Figure("Predicting one position", step_us, thesis_step_us, "us", half, step_us < thesis_step_us / 2),
    ]


def _simulated(duration_s: float, interval_s: float, seed: int) -> np.ndarray:
    times_s = np.arange(0, duration_s, interval_s)[:, None]
    return irregular_breathing(duration_s, seed=seed)(times_s) + np.random.default_rng(seed).normal(
        0, 0.1, times_s.shape
    )


def _error_mm(trace_mm: np.ndarray, steps: int, method: str) -> float:
    """The RMS distance over all components."""
    first_mm, rest_mm = np.array_split(trace_mm, 2)
    predicted_mm = fit_horizon_filter(first_mm, steps * _INTERVAL_S, _INTERVAL_S, method=method).apply(rest_mm[:-steps])
    return float(np.sqrt(np.nanmean(((predicted_mm - rest_mm[steps:]) ** 2).sum(axis=1))))


def _times(trace_mm: np.ndarray) -> list[list[float]]:
    """For each method, seconds a fit and microseconds a step: the best of three interleaved rounds."""

    def once(method: str) -> tuple[float, float]:
        start_s = time.perf_counter()
        fitted = fit_horizon_filter(trace_mm, 0.027, 0.001, method=method)
        return time.perf_counter() - start_s, 1e3 * timeit.timeit(
            partial(fitted.start().step, trace_mm[0]), number=1000
        )

    return np.min([list(map(once, METHODS)) for _ in range(3)], axis=0).tolist()
