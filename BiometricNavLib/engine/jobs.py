"""What the worker does with a stretch of the record. Each job takes and returns plain values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from BiometricNavLib.engine.navigator_setup import NavigatorSetup
from BiometricNavLib.errors import TrainingError
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.mri.navigator import Navigator
from BiometricNavLib.procedure.pairing import check_wiring, pair
from BiometricNavLib.procedure.record import Record, open_record
from BiometricNavLib.procedure.signal_streams import Echoes, Readouts
from BiometricNavLib.progress import Progress
from BiometricNavLib.signals import Acquisition
from BiometricNavLib.tracking.extension import extend
from BiometricNavLib.tracking.prediction import fit_horizon_filter, measure_delay
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.training import resting_position, train

_MOST_NAVIGATORS = 200_000
_USEFUL_CORRECTION = 0.9  # of the motion may be left; a scanner that does not follow leaves all of it


@dataclass(frozen=True)
class _Stretch:
    record: Record
    echoes: Echoes
    readouts: Readouts
    table: MappingTable | None


@contextmanager
def _open(path: str, echo_ids: list[int], readout_ids: list[int], table_id: int | None) -> Iterator[_Stretch]:
    with open_record(path) as record:
        table = None if table_id is None else MappingTable.from_bytes(record.payload(table_id))
        yield _Stretch(record, record.echoes.between(*echo_ids), record.readouts.between(*readout_ids), table)


class _Navigators:
    """The navigators among some readouts."""

    def __init__(self, readouts: Readouts) -> None:
        self.headers = readouts.headers()
        self.rows = np.flatnonzero(self.headers.line < 0)[-_MOST_NAVIGATORS:]
        if not len(self.rows):
            raise TrainingError("No navigator readouts came from the scanner. Start its navigator sequence.")
        self.samples, self.planes = readouts[self.rows], self.headers.plane_to_ras[self.rows]
        self.field_of_view_mm = float(self.headers.field_of_view_mm[self.rows[-1]])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value for each readout; NaN for those that are not navigators."""
        spread = np.full(len(self.headers.line), np.nan)
        spread[self.rows] = values
        return spread

    def fit(self, old: MappingTable | None, setup: dict[str, Any]) -> tuple[NavigatorSetup, np.ndarray]:
        """Fit to navigators taken with the plane frozen, from the zero of the `old` table if there is one."""
        reference = NavigatorSetup.of(old, setup["direction"]) if old else None
        plane = self.planes[-1] if setup["plane"] is None or np.isfinite(self.planes[-1]).all() else setup["plane"]
        geometry = reference or NavigatorSetup.describe(plane, setup["direction"])
        # The plane is frozen, so a readout that does not name its plane has no shift.
        applied_mm = np.nan_to_num(geometry.applied_mm(self.planes))
        navigator = Navigator.fit(
            self.samples,
            field_of_view_mm=self.field_of_view_mm,
            region_mm=setup["region_mm"],
            applied_shift_mm=applied_mm,
            reference=reference.navigator if reference else None,
        )
        positions_mm = navigator.positions(self.samples, applied_mm)
        zero_mm = 0.0 if reference else float(resting_position(positions_mm[:, None])[0])
        return replace(geometry, navigator=navigator.with_zero_at(zero_mm)), positions_mm - zero_mm


def _coverage(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    with _open(**stretch) as data:
        fitted, positions_mm = _Navigators(data.readouts).fit(data.table, setup)
    known_mm = positions_mm[np.isfinite(positions_mm)]
    counts, edges_mm = np.histogram(known_mm, np.arange(np.floor(known_mm.min()), np.ceil(known_mm.max()) + 1))
    return {"navigator": fitted.to_arrays(), "coverage": {"edges_mm": edges_mm, "counts": counts}}


def _train(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    with _open(**stretch) as data:
        progress("Measuring the navigators", 0)
        navigators = _Navigators(data.readouts)
        if not len(data.echoes):
            raise TrainingError("No echoes came while training. Run the wiring test.")
        fitted, positions_mm = navigators.fit(data.table, setup)
        pairs = pair(data.echoes.times(), navigators.headers)
        positions_mm = pairs.values_at_echoes(navigators.spread(positions_mm))
        acquisition = Acquisition(**setup["acquisition"])
        if setup["extend"] and data.table:
            table = extend(data.table, data.echoes, positions_mm, progress=progress)
        else:
            settings = setup["settings"] | {"sample_rate_hz": acquisition.sample_rate_hz, "times_s": pairs.time_s}
            table = train(data.echoes, positions_mm, progress=progress, **settings)
    axes = MotionAxes.along(fitted.direction_ras) if setup["direction"] or setup["simulated"] else None
    table = replace(table, acquisition=acquisition, reference_mm=np.zeros(1), axes=axes, navigator=fitted.to_arrays())
    return {"table": table.to_bytes(), "summary": [*table.summary(), f"Pairing: {pairs.summary()}"]}


def _verify(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """Experiment 3.4: how much of the navigator's motion is left under correction, and with what delay."""
    with _open(**stretch) as data:
        assert data.table is not None
        navigators, positions = _Navigators(data.readouts), data.echoes.positions()
    fitted = NavigatorSetup.of(data.table, setup["direction"])
    assert fitted.navigator is not None
    if not len(positions.valid) or positions.valid.mean() < 0.5:
        raise TrainingError("Tracking was lost for most of the time, so there is nothing to verify.")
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
    motion_mm = float(true_mm[both].std())
    left_mm = residual_mm[both] if setup["following"] else (true_mm - tracked_mm)[both]
    summary = [
        f"Motion: {motion_mm:.2f} mm RMS",
        f"Left by correction: {left_mm.std():.2f} mm RMS, offset by {left_mm.mean():.2f} mm",
    ]
    result = {"motion_mm": motion_mm, "residual_mm": float(left_mm.std()), "offset_mm": float(left_mm.mean())}
    if not left_mm.std() < _USEFUL_CORRECTION * motion_mm:
        return result | {
            "passed": False,
            "summary": [_FAILED.format("correction does not reduce the motion"), *summary],
        }
    if setup["following"]:
        delay_s = max(measure_delay(true_mm - residual_mm, true_mm, interval_s), 0.0)
        horizon_s = delay_s if setup["horizon_s"] is None else setup["horizon_s"]
        result["delay_s"] = delay_s
        summary.append(f"Delay: {1000 * delay_s:.1f} ms")
        if horizon_s:
            cross = fit_horizon_filter(
                _evenly(positions.position_mm, pairs.time_s, interval_s), horizon_s, interval_s, **setup["settings"]
            )
            summary.append(
                f"Prediction {1000 * horizon_s:.0f} ms ahead: "
                f"{cross.error_mm:.2f} mm RMS, against {cross.unpredicted_error_mm:.2f} mm without"
            )
            return result | {
                "passed": True,
                "summary": summary,
                "prediction": {"cross_filter": cross.to_dict(), "interval_s": interval_s, "delay_s": delay_s},
            }
    return result | {"passed": True, "summary": summary}


_FAILED = "Failed: {}. Check the sign of scanner.directions, and that the scanner follows."


def _evenly(positions_mm: np.ndarray, times_s: np.ndarray, interval_s: float) -> np.ndarray:
    """Put a NaN row wherever echoes are missing, so that a filter is not fitted across the gap."""
    return np.insert(positions_mm, np.flatnonzero(np.diff(times_s) > 1.6 * interval_s) + 1, np.nan, axis=0)


def _wiring(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    with _open(**stretch) as data:
        wiring = check_wiring(data.echoes.times(), data.readouts.times())
    return asdict(wiring) | {"passed": wiring.ok, "summary": [wiring.message]}


JOBS: dict[str, Callable[..., dict[str, Any]]] = {
    "coverage": _coverage,
    "train": _train,
    "extend": _train,
    "verify": _verify,
    "wiring": _wiring,
}
