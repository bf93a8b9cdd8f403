"""Finds a constant lag between echoes and readouts, which makes the way out and the way back disagree."""

import numpy as np

from BiometricNavLib.mri.poses import compose, inverse
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.bin_registration import BinRegistration
from BiometricNavLib.pseudoposition.bins import Bins

_N_PLACES = 8
_SURE = 4.0  # standard errors
_NEGLIGIBLE_PIXELS = 0.05


def lag_echoes(
    registration: BinRegistration, positions: np.ndarray, poses: np.ndarray, later_poses: np.ndarray, progress: Progress
) -> float:
    """How many echoes later each readout's true echo comes; 0 unless that is certain and matters.

    `positions` (readouts, 1) are on a back-and-forth path. `later_poses` are those one echo after `poses`.
    """
    scan, seeds = registration.bins.scan, registration.bins.seeds
    places = np.quantile(seeds, np.linspace(0.2, 0.8, _N_PLACES), axis=0)
    speeds, heading = compose(inverse(poses), later_poses), np.sign(np.gradient(positions[:, 0]))
    ways = [np.where((heading == way)[:, None] & np.isfinite(speeds[:, :1]), positions, np.nan) for way in (1, -1)]
    if any(
        len(np.unique(scan.line_numbers[np.isfinite(way[:, 0])])) < registration.bins.shots.shape[1] for way in ways
    ):
        return 0.0
    shots = np.vstack([Bins.around(places, scan, way).shots for way in ways])
    left = registration.left_over(registration.corrected(shots, poses, progress))[0]
    expected = np.einsum("cbc->bc", registration.average(shots, speeds))
    seen, per_echo = (
        np.subtract(*np.split(compose(of_bins[:, None], registration.points)[..., :2], 2)).reshape(_N_PLACES, -1)
        for of_bins in (left, expected)
    )
    lags = np.vecdot(seen, per_echo) / (np.vecdot(per_echo, per_echo) + 1e-30)
    lag = float(np.median(lags))
    sure = abs(lag) > _SURE * lags.std() / np.sqrt(_N_PLACES)
    matters = abs(lag) * np.sqrt(np.mean(per_echo**2) / 2) > _NEGLIGIBLE_PIXELS * min(scan.spacing_mm[:2])
    return lag if sure and matters else 0.0
