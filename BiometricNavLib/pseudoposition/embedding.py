"""Pseudo-positions from echoes alone: Pseudo-SLAM (Schwartz 2012, section 5.1.1)."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import InputError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.pseudoposition.landmarks import order_by_landmarks
from BiometricNavLib.pseudoposition.ordering import Ordering
from BiometricNavLib.pseudoposition.thesis import order_as_printed
from BiometricNavLib.tracking.inputs import as_shots, checked_sample_rate
from BiometricNavLib.tracking.matching import one_thread
from BiometricNavLib.tracking.settings import TrainingSettings
from BiometricNavLib.tracking.tuning import depth_range

MIN_ECHOES, MAX_ECHOES = 16, 10_000_000


@one_thread()
def order_echoes(
    echoes: ArrayLike | Shots, *, sample_rate_hz: float, progress: Progress = no_progress, **settings: Any
) -> Ordering:
    """Place echoes (shots, samples), in the order of time, so that those of nearby tissue lie near each other.

    `settings` are `method` ("default" or "thesis"), `band_hz`, `depth_mm` and `max_shift_mm`, as in training. Raises
    `TrainingError` if the echoes show no motion. Unconnected groups are reported in the result.
    """
    chosen, shots = TrainingSettings.named(settings), as_shots(echoes)
    sample_rate_hz = checked_sample_rate(sample_rate_hz)
    if not MIN_ECHOES <= shots.shape[0] <= MAX_ECHOES:
        raise InputError(f"Ordering takes {MIN_ECHOES} to {MAX_ECHOES:,} echoes, not {shots.shape[0]:,}.")
    if chosen.method == "thesis":
        return order_as_printed(shots, slice(*depth_range(shots.shape[1], sample_rate_hz, chosen)), progress)
    return order_by_landmarks(shots, sample_rate_hz, chosen, progress)


def pseudopositions(
    echoes: ArrayLike | Shots, *, sample_rate_hz: float, progress: Progress = no_progress, **settings: Any
) -> np.ndarray:
    """The pseudo-position of each echo, (shots, 4), principal axis first; NaN for an echo that has no place.

    Raises `TrainingError` if there is no motion, and warns if the echoes fall into unconnected groups, which then lie
    far apart on the first axis. `order_echoes` takes the same arguments, and also gives the dimension and the groups.
    """
    ordering = order_echoes(echoes, sample_rate_hz=sample_rate_hz, progress=progress, **settings)
    if ordering.unconnected:
        warnings.warn(ordering.unconnected, stacklevel=2)
    return ordering.positions
