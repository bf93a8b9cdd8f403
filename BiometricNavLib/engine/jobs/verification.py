"""The worker's part of verification: how much of the navigator's own motion correction leaves, and with what delay.

This is experiment 3.4 of Schwartz 2012.
"""

from typing import Any

import numpy as np

from BiometricNavLib.engine.jobs.stretch import Navigators, open_stretch
from BiometricNavLib.errors import TrainingError
from BiometricNavLib.procedure.navigator_setup import NavigatorSetup
from BiometricNavLib.procedure.pairing import pair
from BiometricNavLib.procedure.rows import Positions
from BiometricNavLib.progress import Progress
from BiometricNavLib.tracking.prediction import fit_horizon_filter, measure_delay

_USEFUL_CORRECTION = 0.9  # of the motion may be left; a scanner that does not follow leaves all of it
_AGREEMENT = 0.5
_FAILED = "Failed: {}. Check the sign of scanner.directions, and that the scanner follows."


def verify(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    with open_stretch(**stretch) as data:
        assert data.table is not None
        navigators, positions = Navigators(data.readouts), data.echoes.positions()
    fitted = NavigatorSetup.of(data.table, setup["direction"])
    assert fitted.navigator is not None
    require_tracked(positions)
    pairs = pair(positions, navigators.headers)
    interval_s = float(np.nanmedian(np.diff(pairs.time_s)))
    tracked_mm = positions.position_mm[:, 0]
    applied_mm = fitted.applied_mm(navigators.planes) if setup["following"] else np.zeros(len(navigators.rows))
    labelled = bool(np.isfinite(applied_mm).any())
    if not labelled:
        # The measured residual hardly depends on the shift that is assumed, so the tracked one will do.
        known = np.isfinite(pairs.readout_index) & positions.valid
        applied_mm = np.interp(navigators.rows, pairs.readout_index[known], tracked_mm[known])
    seen_mm = fitted.navigator.positions(navigators.samples, applied_mm)
    residual_mm = pairs.values_at_echoes(navigators.spread(seen_mm - applied_mm))
    true_mm = pairs.values_at_echoes(navigators.spread(seen_mm)) if labelled else tracked_mm
    both = np.isfinite(residual_mm + true_mm + tracked_mm)
    if both.mean() < 0.3:
        return {"passed": False, "summary": [_FAILED.format("the navigator could not be measured under correction")]}
    # Not the navigator's own: under a reversed plane it sees three times the motion, and twice that is "left".
    motion_mm = float(tracked_mm[both].std())
    left_mm = residual_mm[both] if setup["following"] else (true_mm - tracked_mm)[both]
    summary = [
        f"Motion: {motion_mm:.2f} mm RMS",
        f"Left by correction: {left_mm.std():.2f} mm RMS, offset by {left_mm.mean():.2f} mm",
    ]
    if both.mean() < 0.8:
        summary.append(f"These cover only {both.mean():.0%} of the echoes: the navigator could not measure the rest.")
    result = {"motion_mm": motion_mm, "residual_mm": float(left_mm.std()), "offset_mm": float(left_mm.mean())}
    if not left_mm.std() < _USEFUL_CORRECTION * motion_mm:
        return result | {
            "passed": False,
            "summary": [_FAILED.format("correction does not reduce the motion"), *summary],
        }
    if not (true_mm - tracked_mm)[both].std() < _AGREEMENT * motion_mm:
        return result | {
            "passed": False,
            "summary": [_FAILED.format("the navigator and the echoes disagree"), *summary],
        }
    if not setup["following"]:
        return result | {"passed": True, "summary": summary}
    delay_s = delay_between(true_mm - residual_mm, true_mm, interval_s)
    return with_prediction(result, summary, positions.position_mm, pairs.time_s, delay_s, setup)


def delay_between(applied_mm: np.ndarray, true_mm: np.ndarray, interval_s: float) -> float:
    try:
        return max(measure_delay(applied_mm, true_mm, interval_s), 0.0)
    except TrainingError:
        raise TrainingError("Too few whole breaths were tracked to measure the delay: verify for longer.") from None


def require_tracked(positions: Positions) -> None:
    if not len(positions.valid) or positions.valid.mean() < 0.5:
        raise TrainingError("Tracking was lost for most of the time, so there is nothing to verify.")


def with_prediction(
    result: dict[str, Any],
    summary: list[str],
    positions_mm: np.ndarray,
    times_s: np.ndarray,
    delay_s: float | None,
    setup: dict[str, Any],
) -> dict[str, Any]:
    """A result that has passed, with a filter across the delay or the profile's horizon, if either is known."""
    result = result | {"passed": True, "summary": summary}
    if delay_s is None:
        summary.append("Delay: unknown, since the readouts name no plane. To predict, set scanner.horizon_s.")
    else:
        result["delay_s"] = delay_s
        summary.append(f"Delay: {1000 * delay_s:.1f} ms")
    if not (horizon_s := delay_s if setup["horizon_s"] is None else setup["horizon_s"]):
        return result
    interval_s = float(np.nanmedian(np.diff(times_s)))
    cross = fit_horizon_filter(_evenly(positions_mm, times_s, interval_s), horizon_s, interval_s, **setup["settings"])
    summary.append(
        f"Prediction {1000 * horizon_s:.0f} ms ahead: "
        f"{cross.error_mm:.2f} mm RMS, against {cross.unpredicted_error_mm:.2f} mm without"
    )
    filter_delay_s = horizon_s if delay_s is None else delay_s
    return result | {
        "prediction": {"cross_filter": cross.to_dict(), "interval_s": interval_s, "delay_s": filter_delay_s}
    }


def _evenly(positions_mm: np.ndarray, times_s: np.ndarray, interval_s: float) -> np.ndarray:
    """Put a NaN row wherever echoes are missing, so that a filter is not fitted across the gap."""
    return np.insert(positions_mm, np.flatnonzero(np.diff(times_s) > 1.6 * interval_s) + 1, np.nan, axis=0)
