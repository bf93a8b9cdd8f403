"""Verifies a table that was trained on images: under correction, images binned by position must all be alike."""

from typing import Any

import numpy as np

from BiometricNavLib.engine.jobs.cine import paired_images
from BiometricNavLib.engine.jobs.stretch import open_stretch
from BiometricNavLib.engine.jobs.verification import delay_between, require_tracked, with_prediction
from BiometricNavLib.errors import TrainingError
from BiometricNavLib.mri.poses import in_plane
from BiometricNavLib.mri.scan import KspaceScan
from BiometricNavLib.procedure.cine_result import CineResult
from BiometricNavLib.procedure.pairing import pair
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.bin_registration import BinRegistration, followed_weights
from BiometricNavLib.pseudoposition.bins import cine_bins
from BiometricNavLib.pseudoposition.model import TABLE_UNITS

_N_BINS = 12
_AGREEMENT = 0.5
_FAILED = "Failed: {}. Check that the scanner follows, and the signs of its read and phase directions."


def verify(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """Sizes are norms of a table's positions, in which a degree counts as a millimetre."""
    with open_stretch(**stretch) as data, open_record(stretch["path"]) as record:
        assert data.table is not None
        if (cine := CineResult.of_table(record, data.table)) is None:
            raise TrainingError("This table's cine is not in the record, so it cannot be verified. Train on images.")
        positions, headers = data.echoes.positions(), data.readouts.headers()
        require_tracked(positions)
        paired = paired_images(data, setup, cine.phase_field_of_view_mm, ignore_planes=True)
    tracked = paired.at_readouts(positions.position_mm - data.table.reference_mm)
    seeds, seen = _motion_in_bins(paired.scan, tracked, cine, progress)
    motion_mm, left_mm = _spread(seeds), _spread(seen if setup["following"] else seen - seeds)
    result = {"motion_mm": motion_mm, "residual_mm": left_mm}
    summary = [f"Motion: {motion_mm:.2f} mm RMS", f"Left by correction: {left_mm:.2f} mm RMS, between the images' bins"]
    if not left_mm < _AGREEMENT * motion_mm:
        cause = "correction does not steady the images" if setup["following"] else "the images and the echoes disagree"
        return result | {"passed": False, "summary": [_FAILED.format(cause), *summary]}
    if not setup["following"]:
        return result | {"passed": True, "summary": summary}

    pairs, delay_s = pair(positions, headers), None
    if np.isfinite(headers.plane_to_ras).any():
        applied = pairs.values_at_echoes(in_plane(np.linalg.solve(setup["plane"], headers.plane_to_ras)) * TABLE_UNITS)
        main, interval_s = seeds.std(axis=0).argmax(), float(np.nanmedian(np.diff(pairs.time_s)))
        delay_s = delay_between(applied[:, main], positions.position_mm[:, main], interval_s)
    return with_prediction(result, summary, positions.position_mm, pairs.time_s, delay_s, setup)


def _motion_in_bins(
    scan: KspaceScan, tracked: np.ndarray, cine: CineResult, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """The bins' tracked positions, and where the tissue that training followed lies in each, both (bins, 3)."""
    if scan.shape != cine.bins.shape[1:]:
        raise TrainingError("The matrix has changed since training. Restore it, or train again.")
    bins = cine_bins(scan, tracked, _N_BINS)
    weights = followed_weights(cine.bins, cine.region)
    resting = int(np.linalg.norm(bins.seeds, axis=1).argmin())
    poses, _ = BinRegistration(bins, weights, resting).outwards(progress)
    return bins.seeds, poses * TABLE_UNITS


def _spread(positions: np.ndarray) -> float:
    return float(np.linalg.norm(positions.std(axis=0)))
