"""False heat in the virtual patient's liver, which breathes irregularly and is never heated, in simulated time.

The real tracker steers the plane, unpredicted, and the thermometry process's own code measures the record. The field
drifts, and changes with the breath. Baselines are taken over deep breaths. Fast frames (96 x 96 in 0.45 s) are the
scanner's images, after 18 s of baselines; slow ones (128 x 128 in 3 s) come from k-space, after 150 s. Each run has its
own breathing and noise. A false alarm is any alarm, or the state "heating".
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.thermal_loop import recorded, trained_table
from BiometricNavLib.engine.thermal.follower import Follower
from BiometricNavLib.simulation.suite_settings import (
    FAST_LIVER_THERMOMETRY,
    LIVER_THERMOMETRY,
    SuiteSettings,
    coronal_at,
)
from BiometricNavLib.thermometry.frame import HEATING

_FAST = replace(FAST_LIVER_THERMOMETRY, matrix=96, field_of_view_mm=192, plane_to_ras=coronal_at(91, 0, 21))
_DEEP_BREATH, _TRAINING_S = 1.5, 15.0


def measure(_: Path | None, seeds: tuple[int, ...] = (11, 12)) -> list[Figure]:
    tables = {seed: trained_table(replace(_FAST, seed=seed), _TRAINING_S, _DEEP_BREATH) for seed in seeds}
    return [*_figures("fast", _FAST, tables, 18, 120), *_figures("slow", LIVER_THERMOMETRY, tables, 150, 300)]


def _figures(
    kind: str, settings: SuiteSettings, tables: dict[int, bytes], baselines_s: float, seconds: float
) -> list[Figure]:
    frames: list[dict[str, Any]] = []
    for seed, table in tables.items():
        with recorded(replace(settings, seed=seed), table, baselines_s, seconds, _DEEP_BREATH) as record:
            follower, behind = Follower(record, settings.phase_sign), True
            while behind:
                result = follower.advance(np.array(record.events("thermometry")[0].details["target"]))
                frames, behind = frames + result["frames"], result["behind"]
    peaks_c = np.array([frame["status"]["peak_c"] for frame in frames])
    false_alarms = sum(bool(frame["alarms"]) or frame["status"]["state"] == HEATING for frame in frames)
    name, highest_c = f"{len(frames)} {kind} frames in {len(tables) * seconds / 60:g} minutes", np.nanmax(peaks_c)
    return [
        Figure(f"{name}: highest peak", highest_c, None, "C", "under 2 C", highest_c < 2),
        Figure(f"{name}: frames with a false alarm", false_alarms, None, "", "none", not false_alarms),
        Figure(f"{name}: valid", 100 * np.isfinite(peaks_c).mean(), None, "%"),
    ]
