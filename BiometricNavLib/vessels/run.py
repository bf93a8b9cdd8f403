"""A contrast run, checked and ready for any method."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number, real_array
from BiometricNavLib.errors import InputError

MAX_VALUES = 2**30
MAX_FRAMES = 10_000
MIN_FRAMES = 3
MIN_SIDE, MAX_SIDE = 4, 16_384
_LARGEST = 1e10
MOST_FRAMES_USED = 64
"""Longer runs are averaged in groups of frames, since a bolus changes slowly."""


@dataclass(frozen=True, eq=False)
class Run:
    frames: np.ndarray
    """float32 (frames, rows, columns): a copy, in which contrast adds to the anatomy."""
    times_s: np.ndarray
    """From the first frame acquired."""
    pixel_mm: float
    movement: np.ndarray
    """(courses, frames): the orthonormal time courses of any movement of the anatomy that has been taken out."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames.shape[1:]

    def frames_in(self, duration_s: float) -> int:
        """The number of frame intervals in a duration; at least one, and within the run."""
        return int(np.clip(round(duration_s / np.median(np.diff(self.times_s))), 1, len(self.times_s) - 1))


def check_size(n_frames: int, n_pixels: int) -> None:
    if n_frames > MAX_FRAMES or n_frames * n_pixels > MAX_VALUES:
        raise InputError(f"A run may have {MAX_FRAMES:,} frames and {MAX_VALUES:,} values in all; crop or shorten it.")


def prepare_run(
    frames: ArrayLike, frame_rate_hz: float | None, times_s: ArrayLike | None, pixel_mm: float, *, linear: bool
) -> Run:
    """`linear` values are proportional to the X-ray flux, and their logarithm is taken (Lasso's equation 2-1)."""
    given = real_array("The frames", frames)
    if given.ndim != 3 or len(given) < MIN_FRAMES or min(given.shape[1:]) < MIN_SIDE:
        raise InputError(
            f"The frames must be (frames, rows, columns), with at least {MIN_FRAMES} frames of {MIN_SIDE} x {MIN_SIDE} "
            f"pixels; their shape is {given.shape}."
        )
    if max(given.shape[1:]) > MAX_SIDE:
        raise InputError(f"A frame may have {MAX_SIDE:,} pixels along a side; crop it.")
    check_size(len(given), given[0].size)
    times = _checked_times_s(len(given), frame_rate_hz, times_s)
    distinct = _distinct(given)
    groups = np.array_split(distinct, -(-len(distinct) // -(-len(distinct) // MOST_FRAMES_USED)))
    values = np.empty((len(groups), *given.shape[1:]), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for frame, group in zip(values, groups, strict=True):
            frame[:] = given[group[0]] if len(group) == 1 else given[group].mean(axis=0, dtype=np.float32)
            if not -_LARGEST < frame.min() <= frame.max() < _LARGEST:
                raise InputError(
                    f"The frames hold NaN, infinity or a value past {_LARGEST:g}, first near frame {group[0]}."
                )
    if 0 < np.ptp(values[:, ::4, ::4]) < 1e-4 * abs(values[0, 0, 0]):
        raise InputError("The frames vary too little for their level to be measured; subtract that level first.")
    if linear:
        if (brightest := values.max()) <= 0:
            raise InputError("Linear frames must hold positive values.")
        np.log(np.maximum(values, brightest * 2**-14, out=values), out=values)
    return Run(
        values,
        np.array([times[group].mean() for group in groups]),
        positive_number("pixel_mm", pixel_mm),
        np.zeros((0, len(values))),
    )


def checked_points(name: str, points: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Whole (points, 2) rows and columns inside the image."""
    given = np.atleast_2d(real_array(name, points))
    if not given.size:
        return np.zeros((0, 2), int)
    if given.shape[1:] != (2,) or not ((given >= -0.5) & (given < np.subtract(shape, 0.5))).all():
        raise InputError(f"{name} must be (row, column) pairs inside the image of {shape[0]} x {shape[1]} pixels.")
    return np.floor(given + 0.5).astype(int)


def _distinct(frames: np.ndarray) -> np.ndarray:
    """The numbers of the frames, less the repeats that a recorder adds to a noisy run."""
    stride = 1 + min(frames.shape[1:]) // 64
    same = (frames[1:, ::stride, ::stride] == frames[:-1, ::stride, ::stride]).mean(axis=(1, 2))
    if (same == 1).all() or np.median(same[same < 1]) > 0.5:  # Without noise, equal frames are real.
        return np.arange(len(frames))
    repeats = [number for number in np.flatnonzero(same == 1) + 1 if np.array_equal(frames[number], frames[number - 1])]
    return np.delete(np.arange(len(frames)), repeats if len(frames) - len(repeats) >= MIN_FRAMES else [])


def _checked_times_s(n_frames: int, frame_rate_hz: float | None, times_s: ArrayLike | None) -> np.ndarray:
    if times_s is None:
        return np.arange(n_frames) / positive_number("frame_rate_hz", frame_rate_hz)
    times = real_array("times_s", times_s).astype(float)
    if times.shape != (n_frames,) or not np.isfinite(times).all() or (np.diff(times) <= 0).any():
        raise InputError(f"times_s must be {n_frames} rising times, one for each frame.")
    return times - times[0]
