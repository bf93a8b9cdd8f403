"""Experiment 3.6 (Schwartz 2012) in simulated time: temperature in a moving gel against a stationary one.

The real tracker steers the plane and the focus, and the thermometry process's own code measures the recorded k-space.
The gel moves 65 mm. It takes 200 s of baselines, then 8.3 W for 60 s and 60 s of cooling. Each frame's peak is set
against that of a still gel. One run's slope depends on its noise and on where the focus falls within a pixel. So each
record is measured 16 times with fresh noise at SNR 15, and with the pixels moved by quarters, through k-space, to put
the focus at a centre, at a corner and between. The figures are the means of the runs' own. The thesis's are from one
run on a real phantom.
"""

import itertools
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.thermal_loop import recorded, trained_table
from BiometricNavLib.engine.thermal.meter import Meter
from BiometricNavLib.engine.thermal.motion import Motion
from BiometricNavLib.engine.thermal.scans import KspaceScans, without_lag
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_3_6, SuiteSettings

_POWER_W, _HEATING_S, _COOLING_S = 8.3, 60.0, 60.0
_BASELINES_S = 200.0
"""Six frames last nearly one stroke, so it takes this long for each line to be seen all along it."""
_SHIFTS_PIXELS = np.array(list(itertools.product((-0.25, 0, 0.25, 0.5), repeat=2)))


def measure(_: Path | None) -> list[Figure]:
    rng = np.random.default_rng(0)
    # The navigators see the whole phantom, over a longer stroke.
    table = trained_table(replace(EXPERIMENT_3_6, field_of_view_mm=256, amplitude_mm=75), 40, 1.0)
    still_c, figures = _peaks_c(replace(EXPERIMENT_3_6, amplitude_mm=0.1), None, "riding", rng), []
    for mode in ("riding", "steered"):
        moving_c = _peaks_c(EXPERIMENT_3_6, table, mode, rng)
        pairs = [pair[:, np.isfinite(pair).all(axis=0)] for pair in np.stack([still_c, moving_c], axis=1)]
        slopes = [np.polyfit(still, moving, 1)[0] for still, moving in pairs]
        slope, r_squared = float(np.mean(slopes)), float(np.mean([np.corrcoef(pair)[0, 1] ** 2 for pair in pairs]))
        name = f"Peak temperature, moving against stationary, {mode} focus"
        figures += [
            Figure(f"{name}: slope", slope, 0.92, "", "0.98 to 1.02", 0.98 <= slope <= 1.02, "published"),
            Figure(f"{name}: lowest run's slope", float(min(slopes)), None, ""),
            Figure(f"{name}: highest run's slope", float(max(slopes)), None, ""),
            Figure(f"{name}: R squared", r_squared, 0.96, "", "at least 0.99", r_squared >= 0.99, "published"),
            Figure(f"{name}: valid frames", 100 * np.isfinite(moving_c).mean(), None, "%"),
        ]
    return figures


def _peaks_c(settings: SuiteSettings, table: bytes | None, mode: str, rng: np.random.Generator) -> np.ndarray:
    """(runs, frames); NaN in an invalid frame."""
    sonication = {"power_w": _POWER_W, "seconds": _HEATING_S, "mode": mode}
    clean = replace(settings, snr=math.inf)
    with recorded(clean, table, _BASELINES_S, _HEATING_S + _COOLING_S, sonication=sonication) as record:
        began, ended = record.events("thermometry")
        setup = began.details
        source = KspaceScans(record, Motion(record, setup["axes"]), setup["start_s"], np.array(setup["plane"]))
        baselines = [(scan, scan.load()) for scan in source.take(source.waiting(ended.time_s)) if not scan.fault]
        frames = [(scan, scan.load()) for scan in source.take(source.waiting(math.inf))]

    def noisy(kspace: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return without_lag(kspace, shift[None]) + rng.normal(0, 1 / settings.snr, (*kspace.shape, 2)) @ [1, 1j]

    peaks_c = []
    for shift in _SHIFTS_PIXELS:
        meter = Meter(settings.phase_sign)
        scans = [replace(scan, load=partial(noisy, kspace, shift)) for scan, kspace in baselines + frames]
        meter.take_baselines(scans[: len(baselines)], setup["settings"], np.array(setup["target"]))
        peaks_c.append([frame.peak_c for frame in map(meter.measure, scans[len(baselines) :]) if frame])
    return np.array(peaks_c)
