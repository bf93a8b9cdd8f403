"""The worker's part of making a cine and a table from ordinary images, live or from files."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.engine.jobs.files import share_out
from BiometricNavLib.engine.jobs.stretch import Stretch, open_stretch
from BiometricNavLib.engine.thermal.grid import Grid
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.files.echoes import read_echoes
from BiometricNavLib.mri.scan import KspaceScan
from BiometricNavLib.procedure.cine_result import CineResult, key_of
from BiometricNavLib.procedure.image_runs import paired_stretch
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.scan_files import ScanChoices, open_scan
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.correction import corrected_frames
from BiometricNavLib.pseudoposition.motion import Motion, motion_from_scan
from BiometricNavLib.pseudoposition.paired import PairedScan
from BiometricNavLib.signals import Acquisition
from BiometricNavLib.tracking.settings import TrainingSettings
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import track

_FRAMES_IN_RECORD = 12
"""Corrected images that are kept beside a live cine. All can be made again from the record's readouts."""
_ECHOES_COMPARED = 1000
_RECOGNISED, _SAME_PLACE_MM = 0.5, 1.0

_Regions = list[tuple[np.ndarray, np.ndarray]]
"""Masks, each with its geometry."""


def train_on_images(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    options, acquisition = dict(setup["settings"]), Acquisition(**setup["acquisition"])
    with open_stretch(**stretch) as data:
        paired = paired_images(data, setup, given_mm := options.pop("phase_field_of_view_mm"))
        if given_mm is None:
            _require_square_pixels(stretch["path"], data, paired.scan)
        motion, region = _motion(paired, options.pop("regions"), options | {"with_images": False}, progress)
        if motion.table is None:
            raise TrainingError(motion.no_table)
        table = replace(motion.table, acquisition=acquisition)
        zero = _old_zero(data, table) if data.table else None
    poses, runs = np.column_stack([motion.translation_mm, motion.rotation_rad]), paired.scan.frames()
    motion = replace(motion, frames=corrected_frames(paired.scan, poses, runs[:_FRAMES_IN_RECORD], progress))
    summary = motion.summary()
    if zero is not None:
        table = replace(table, reference_mm=zero)
    elif data.table:
        summary.append("Reference: new, since the old table no longer finds its own. Set the target again.")
    return {
        "table": table.to_bytes(),
        "cine": _shown(paired, motion, region).to_bytes(),
        "summary": summary,
        "same_reference": zero is not None,
    }


def paired_images(
    data: Stretch, setup: dict[str, Any], phase_field_of_view_mm: float | None, **options: Any
) -> PairedScan:
    if not len(data.echoes):
        raise TrainingError("No echoes came while imaging. Run the wiring test.")
    return paired_stretch(
        data.echoes,
        data.readouts,
        sample_rate_hz=setup["acquisition"]["sample_rate_hz"],
        plane_to_ras=setup["plane"],
        phase_field_of_view_mm=phase_field_of_view_mm,
        **options,
    )


def _require_square_pixels(path: str, data: Stretch, scan: KspaceScan) -> None:
    """Readouts do not state the field of view along phase. The scanner's own image, if it sends one, must agree."""
    with open_record(path) as record:
        stored = record.images.at(data.readouts.item(-1).time_s)
    if stored is None or stored.time_s < data.readouts.item(0).time_s or scan.plane_to_ras is None:
        return
    image, assumed_mm = stored.image, scan.shape[0] * scan.spacing_mm[1]
    seen_mm = np.abs(scan.plane_to_ras[:3, 1] @ image.ijk_to_ras[:3, :2]) @ image.pixels.shape[:0:-1]
    if abs(seen_mm / assumed_mm - 1) > 0.02:
        raise TrainingError(
            f"The scanner's images span {seen_mm:.0f} mm along phase, but square pixels would span {assumed_mm:.0f}. "
            "Give phase_field_of_view_mm, with any oversampling."
        )


def _old_zero(data: Stretch, table: MappingTable) -> np.ndarray | None:
    """The new table's position where the old one has its reference, if the old one still knows the tissue."""
    assert data.table is not None
    echoes = data.echoes[:: len(data.echoes) // _ECHOES_COMPARED + 1]
    old, new = track(data.table, echoes), track(table, echoes)
    distance_mm = np.linalg.norm(old.position_mm - data.table.reference_mm, axis=1)
    if old.valid.mean() < _RECOGNISED or not (near := new.valid & (distance_mm < _SAME_PLACE_MM)).any():
        return None
    nearest = np.flatnonzero(near)[np.argsort(distance_mm[near])[:5]]
    return np.median(new.position_mm[nearest], axis=0)


def cine_from_files(
    path: str, echoes: str | None, regions: _Regions, options: dict[str, Any], out: str, progress: Progress
) -> dict[str, Any]:
    """The cine is written to the file `out`. `options` are those of `ScanChoices`, `read_echoes` and the motion."""
    choices, for_echoes, for_motion, training = share_out(
        options, ScanChoices, read_echoes, motion_from_scan, TrainingSettings
    )
    with (
        read_echoes(echoes, progress=progress, **for_echoes) if echoes else nullcontext() as beside,
        open_scan(path, beside, ScanChoices(**choices), progress) as paired,
    ):
        training = {name: value for name, value in training.items() if name not in ("method", "sample_rate_hz")}
        motion, region = _motion(paired, regions, for_motion | {"training": training}, progress)
        Path(out).write_bytes(_shown(paired, motion, region).to_bytes())
    return {"table": motion.table and motion.table.to_bytes(), "summary": [*motion.summary(), *paired.notes]}


def _motion(
    paired: PairedScan, regions: _Regions, options: dict[str, Any], progress: Progress
) -> tuple[Motion, np.ndarray]:
    grid = Grid((1, *paired.scan.shape), _placement(paired))
    masks = [grid.resampled(mask, Grid(mask.shape, ijk_to_organ))[0] for mask, ijk_to_organ in regions]
    region = np.any(masks, axis=0) if masks else np.empty((0, 0), bool)
    if masks and not region.any():
        raise InputError("The region does not cross the image's plane: draw it on the image.")
    motion = motion_from_scan(paired, region=region if masks else None, progress=progress, **options)
    return motion, region


def _placement(paired: PairedScan) -> np.ndarray:
    """Without the scanner's geometry, images are shown as their arrays are written, in an axial plane."""
    scan = paired.scan
    return np.diag([*np.multiply(scan.spacing_mm, [-1, -1, 1]), 1]) if scan.ijk_to_ras is None else scan.ijk_to_ras


def _shown(paired: PairedScan, motion: Motion, region: np.ndarray) -> CineResult:
    """An image that lacks lines or positions is left out, since it would pass for corrected."""
    ordering, frames = motion.ordering, motion.frames.valid
    return CineResult(
        bins=motion.cine,
        fill=motion.bins.fill,
        seeds=motion.bins.seeds[:, 0],
        measured=motion.fit.measured,
        fitted=motion.bin_positions_mm,
        region=region,
        corrected=motion.images[frames],
        uncorrected=motion.uncorrected[frames],
        ijk_to_ras=_placement(paired),
        pseudopositions=ordering.positions.astype(np.float32),
        dissimilarity=ordering.dissimilarity.astype(np.float32),
        compared=ordering.compared,
        table_key=key_of(motion.table) if motion.table else "",
    )
