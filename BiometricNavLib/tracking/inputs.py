"""Checks on the echoes and positions that training and tracking are given."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots, positive_number, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.progress import Progress
from BiometricNavLib.tracking.settings import MAX_COMPONENTS, MAX_SAMPLES, MIN_SAMPLES

_SAMPLES_PER_BLOCK = 2**21


def as_shots(echoes: Any) -> Shots:
    """Leave echoes that live on disk there; make anything else an array."""
    on_disk = (
        len(getattr(echoes, "shape", ())) == 2 and not isinstance(echoes, np.ndarray) and not hasattr(echoes, "iloc")
    )
    shots = echoes if on_disk else real_array("echoes", echoes)
    if len(shots.shape) != 2 or not shots.shape[0]:
        raise InputError(f"echoes must have the shape (shots, samples) with at least one shot, not {shots.shape}.")
    if not MIN_SAMPLES <= shots.shape[1] <= MAX_SAMPLES:
        raise InputError(f"An echo must have {MIN_SAMPLES} to {MAX_SAMPLES:,} samples, not {shots.shape[1]:,}.")
    real_array("echoes", shots[:1])
    return shots


def checked_sample_rate(sample_rate_hz: Any) -> float:
    rate_hz = positive_number("sample_rate_hz", sample_rate_hz)
    if not 1e5 <= rate_hz <= 1e11:
        raise InputError(f"sample_rate_hz is in hertz, from 1e5 to 1e11, such as 60e6; not {rate_hz:g}.")
    return rate_hz


def as_positions(values: ArrayLike, n_shots: int, name: str = "positions_mm") -> np.ndarray:
    """float64 (shots, components), with NaN for all of a position that is not wholly finite."""
    positions = real_array(name, values).astype(float)
    if positions.ndim == 1:
        positions = positions[:, None]
    if positions.ndim != 2 or len(positions) != n_shots:
        raise InputError(
            f"There are {n_shots:,} echoes, but {name} has the shape {np.shape(values)}: give one row an echo."
        )
    if not 1 <= positions.shape[1] <= MAX_COMPONENTS:
        raise InputError(f"A position has 1 to {MAX_COMPONENTS} components, not {positions.shape[1]}.")
    positions[~(np.abs(positions) < 1e30).all(axis=1)] = np.nan
    return positions


def blocks(n_shots: int, n_samples: int, stage: str, progress: Progress) -> Iterator[slice]:
    """Runs of shots small enough to hold in memory, with progress reported between them."""
    step = max(_SAMPLES_PER_BLOCK // n_samples, 1)
    for first in range(0, n_shots, step):
        progress(stage, first / n_shots)
        yield slice(first, first + step)
    progress(stage, 1.0)
