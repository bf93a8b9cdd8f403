"""Experiment 3.6 (Schwartz 2012) in simulated time: temperature in a moving gel against a stationary one.

The real tracker steers the plane and the focus, and the thermometry process's own code measures the record. The gel
moves 65 mm. It takes 200 s of baselines, then 8.3 W for 60 s and 60 s of cooling. Each frame's peak is set against that
of a still gel with other noise. Noise alone moves one such slope by 0.01 or more, so three runs are pooled. The
thesis's figures are from a real phantom.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.thermal_loop import measured_frames, trained_table
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_3_6, SuiteSettings

_POWER_W, _HEATING_S, _COOLING_S = 8.3, 60.0, 60.0
_BASELINES_S = 200.0
"""Six frames last nearly one stroke, so it takes this long for each line to be seen all along it."""
_MOVING = [replace(EXPERIMENT_3_6, seed=seed) for seed in (0, 2, 4)]


def measure(_: Path | None) -> list[Figure]:
    # The navigators see the whole phantom, over a longer stroke.
    tables = [trained_table(replace(each, field_of_view_mm=256, amplitude_mm=75), 40, 1.0) for each in _MOVING]
    still = [replace(each, amplitude_mm=0.1, seed=each.seed + 1) for each in _MOVING]
    still_c, figures = np.concatenate([_peaks_c(each, None, "riding") for each in still]), []
    for mode in ("riding", "steered"):
        peaks_c = np.concatenate([_peaks_c(each, table, mode) for each, table in zip(_MOVING, tables, strict=True)])
        valid = np.isfinite(peaks_c + still_c)
        slope = float(np.polyfit(still_c[valid], peaks_c[valid], 1)[0])
        r_squared = float(np.corrcoef(still_c[valid], peaks_c[valid])[0, 1] ** 2)
        name = f"Peak temperature, moving against stationary, {mode} focus"
        figures += [
            Figure(f"{name}: slope", slope, 0.92, "", "0.98 to 1.02", 0.98 <= slope <= 1.02, "published"),
            Figure(f"{name}: R squared", r_squared, 0.96, "", "at least 0.99", r_squared >= 0.99, "published"),
            Figure(f"{name}: valid frames", 100 * valid.mean(), None, "%"),
        ]
    return figures


def _peaks_c(settings: SuiteSettings, table: bytes | None, mode: str) -> np.ndarray:
    """NaN in an invalid frame."""
    sonication = {"power_w": _POWER_W, "seconds": _HEATING_S, "mode": mode}
    frames = measured_frames(settings, table, _BASELINES_S, _HEATING_S + _COOLING_S, sonication=sonication)
    return np.array([frame["status"]["peak_c"] for frame in frames])
