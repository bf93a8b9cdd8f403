"""Reads the phase sign and the focus from a test sonication, in the organ frame."""

from dataclasses import replace
from typing import Any

import numpy as np

from BiometricNavLib.engine.thermal.grid import Grid
from BiometricNavLib.thermometry.alarms import CERTAIN_SIGMAS
from BiometricNavLib.thermometry.frame import Frame
from BiometricNavLib.thermometry.settings import ThermometrySettings
from BiometricNavLib.thermometry.sonication_check import check_test_sonication

_NEAR_MM = 15.0
"""A spot further from the target may be an artifact, and says nothing of the sign."""
_ON_TARGET_MM = 3.0


def near_target(frame: Frame, grid: Grid, target_organ_mm: np.ndarray | None) -> Frame:
    """Only the changes near the target, or all of them if there is none. The doses are dropped, to save memory."""
    change_c, nothing = frame.change_c, np.zeros(0)
    if target_organ_mm is not None:
        change_c = np.where(np.linalg.norm(grid.centres_mm - target_organ_mm, axis=-1) <= _NEAR_MM, change_c, np.nan)
    return replace(frame, change_c=change_c, dose_cem43=nothing, dose_lower_cem43=nothing, dose_upper_cem43=nothing)


def largest_change_c(frame: Frame) -> float:
    """The size of the largest certain change, warm or cold. NaN if nothing is measured."""
    sizes_c = np.abs(frame.change_c)
    return float(np.fmax.reduce(sizes_c * (sizes_c > CERTAIN_SIGMAS * frame.local_uncertainty_c), axis=None))


def verdict(
    frames: list[Frame], settings: ThermometrySettings, grid: Grid, target_organ_mm: np.ndarray | None
) -> dict[str, Any]:
    """`phase_sign` is None unless it is clear. It has `passed` if the focus is also on the target."""
    check = check_test_sonication(frames, replace(settings, focus=None))
    if check.phase_sign is None or check.focus is None or check.change_c is None:
        summary = [f"Phase sign: not confirmed. {check.message}"]
        return {"passed": False, "phase_sign": None, "focus_organ_mm": None, "summary": summary}
    focus_mm = grid.points_mm(np.array(check.focus))
    summary = [
        f"Phase sign: {check.phase_sign:+d}, confirmed" + ("; it was reversed until now" if check.change_c < 0 else ""),
        f"Focus: a rise of {abs(check.change_c):.1f} C at {np.round(focus_mm, 1).tolist()} mm",
    ]
    away_mm = 0.0
    if target_organ_mm is not None:
        # Within the plane, since a focus is long and a slice does not show where along it the centre is.
        normal = np.cross(*grid.ijk_to_organ[:3, :2].T)
        away_mm = float(np.linalg.norm(np.cross(focus_mm - target_organ_mm, normal)) / np.linalg.norm(normal))
        summary[1] += f", {away_mm:.1f} mm from the target" + (": correct the aim" if away_mm > _ON_TARGET_MM else "")
    passed = away_mm <= _ON_TARGET_MM
    return {"passed": passed, "phase_sign": check.phase_sign, "focus_organ_mm": focus_mm, "summary": summary}
