"""The worker's part of training and extending: from a stretch of echoes and navigators to a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from BiometricNavLib.engine.jobs.stretch import Navigators, open_stretch
from BiometricNavLib.errors import TrainingError
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.mri.navigator import MIN_READOUTS, Navigator
from BiometricNavLib.procedure.navigator_setup import NavigatorSetup
from BiometricNavLib.procedure.pairing import pair
from BiometricNavLib.progress import Progress
from BiometricNavLib.signals import Acquisition
from BiometricNavLib.tracking.extension import extend
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import track
from BiometricNavLib.tracking.training import resting_position, train

_MOST_PREVIEWED = 8192
_N_COMPARED, _RECOGNISED = 100, 0.3
"""If the old table knows a smaller share of the new echoes, the patient or the probe has shifted."""


def measure_coverage(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    with open_stretch(**stretch) as data:
        step = len(data.readouts) // _MOST_PREVIEWED + 1
        fitted, positions_mm = _fit(Navigators(data.readouts, step), data.table, setup)
    known_mm = positions_mm[np.isfinite(positions_mm)]
    counts, edges_mm = np.histogram(known_mm, np.arange(np.floor(known_mm.min()), np.floor(known_mm.max()) + 2))
    return {"navigator": fitted.to_arrays(), "coverage": {"edges_mm": edges_mm, "counts": counts * step}}


def make_table(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    with open_stretch(**stretch) as data:
        progress("Measuring the navigators", 0)
        navigators = Navigators(data.readouts)
        if not len(data.echoes):
            raise TrainingError("No echoes came while training. Run the wiring test.")
        fitted, positions_mm = _fit(navigators, data.table, setup)
        pairs = pair(data.echoes.times(), navigators.headers)
        if pairs.paired < MIN_READOUTS:
            advice = "run the wiring test, and check that no sender is overloaded"
            raise TrainingError(f"Too few echoes have a navigator: {advice}. {pairs.summary()}")
        positions_mm = pairs.values_at_echoes(navigators.spread(positions_mm))
        acquisition = Acquisition(**setup["acquisition"])
        if setup["extend"] and data.table:
            table = extend(data.table, data.echoes, positions_mm, progress=progress)
        else:
            settings = setup["settings"] | {"sample_rate_hz": acquisition.sample_rate_hz, "times_s": pairs.time_s}
            table = train(data.echoes, positions_mm, progress=progress, **settings)
        compared = data.echoes[:: len(data.echoes) // _N_COMPARED + 1]
    shifted = data.table is not None and not _recognises(data.table, compared)
    axes = MotionAxes.along(fitted.direction_ras) if setup["direction"] or setup["simulated"] else None
    table = replace(table, acquisition=acquisition, reference_mm=np.zeros(1), axes=axes, navigator=fitted.to_arrays())
    summary = [*table.summary(), f"Pairing: {pairs.summary()}"]
    return {"table": table.to_bytes(), "summary": summary, "same_reference": data.table is not None, "shifted": shifted}


def _recognises(table: MappingTable, echoes: np.ndarray) -> bool:
    return echoes.shape[1] == table.n_samples and track(table, echoes).valid.mean() > _RECOGNISED


def _fit(navigators: Navigators, old: MappingTable | None, setup: dict[str, Any]) -> tuple[NavigatorSetup, np.ndarray]:
    """Fit to navigators taken with the plane frozen, from the zero of the `old` table if there is one."""
    reference = NavigatorSetup.of(old, setup["direction"]) if old else None
    plane = (
        navigators.planes[-1] if setup["plane"] is None or np.isfinite(navigators.planes[-1]).all() else setup["plane"]
    )
    geometry = reference or NavigatorSetup.describe(plane, setup["direction"])
    if (navigators.planes[:, :3, 0] @ geometry.plane_to_ras[:3, 0] < 0.95).any():
        raise TrainingError("The navigator's read direction has turned. Restore it, or train with a new reference.")
    # The plane is frozen, so a readout that does not name its plane has no shift.
    applied_mm = np.nan_to_num(geometry.applied_mm(navigators.planes))
    navigator = Navigator.fit(
        navigators.samples,
        field_of_view_mm=navigators.field_of_view_mm,
        region_mm=setup["region_mm"],
        applied_shift_mm=applied_mm,
        reference=reference.navigator if reference else None,
    )
    positions_mm = navigator.positions(navigators.samples, applied_mm)
    superior = geometry.direction_ras[2] if setup["direction"] or setup["simulated"] else 0.0
    zero_mm = 0.0 if reference else float(resting_position(positions_mm[:, None], superior)[0])
    return replace(geometry, navigator=navigator.with_zero_at(zero_mm)), positions_mm - zero_mm
