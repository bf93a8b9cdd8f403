"""Choose the shots in an array of several frames or channels, and read them in blocks."""

import math
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.errors import FileError, InputError
from BiometricNavLib.files.stored import PIECE_BYTES, Contents, Storage, StoredArray, reading

FRAME, CHANNEL = "--frame (frame=)", "--channel (channel=)"


@dataclass(frozen=True)
class Layout:
    """Where the shots lie in an array."""

    sample_axis: int
    shot_axes: tuple[int, ...]
    """Slowest first; two where frames are joined."""
    fixed: dict[int, int]
    """The chosen index on the frame and channel axes."""
    frame_axis: int | None


def whole_number(option: str, value: Any, choices: range | list[int]) -> int:
    """Return `value`, given as a number or as text, if it is among `choices`."""
    if str(value).removeprefix("-").isdecimal() and int(value) in choices:
        return int(value)
    raise FileError(f"{option} is {value!r}, but the choices are {listed(choices)}.")


def listed(choices: range | list[Any]) -> str:
    if isinstance(choices, range) and len(choices) > 8:
        return f"{choices[0]} to {choices[-1]}"
    return ", ".join(map(str, choices[:20])) + (f" and {len(choices) - 20} more" if len(choices) > 20 else "")


def choose_layout(shape: tuple[int, ...], sample_axis: int, contents: Contents, frame: Any, channel: Any) -> Layout:
    """Apply `frame` and `channel`.

    Unless the format says otherwise, frames are on the axis farthest from the samples, and channels on the shortest.
    """
    axes = [axis for axis, n in enumerate(shape) if n > 1 and axis != sample_axis]
    lines = [axis for axis in axes if axis != contents.channel_axis]
    frame_axis = contents.frame_axis if contents.frame_axis != sample_axis else None
    if frame_axis is None and len(lines) > 1 and (frame is not None or channel is None or len(lines) > 2):
        frame_axis = max(lines, key=lambda axis: (abs(axis - sample_axis), -shape[axis]))

    fixed = {}
    others = [axis for axis in axes if axis != frame_axis]
    channel_axis = contents.channel_axis if contents.channel_axis in axes else None
    if channel_axis is None and len(axes) > 1:
        channel_axis = min(others, key=shape.__getitem__)
    channels = range(1 if channel_axis is None else shape[channel_axis])
    if channel is not None:
        channel = whole_number(CHANNEL, channel, channels)
        fixed = {} if channel_axis is None else {channel_axis: channel}
    elif len(others) > 1 or contents.channel_axis in axes:
        raise FileError(f"its shape {shape} has {len(channels)} channels; set {CHANNEL} to one of {listed(channels)}.")
    others = [axis for axis in others if axis not in fixed]
    if len(others) > 1:
        raise FileError(f"its shape {shape} has more axes than frames, channels, shots and samples.")

    frames = range(1 if frame_axis is None else shape[frame_axis])
    if frame is None and others and len(frames) > 1:
        raise FileError(
            f"it holds {len(frames)} frames of {shape[others[0]]} lines x {shape[sample_axis]} samples; set {FRAME} "
            f"to one of {listed(frames)}, or to all to join them, or follow one line through time with {CHANNEL}."
        )
    if frame is not None and str(frame).lower() != "all":
        frame = whole_number(FRAME, frame, frames)
        fixed |= {} if frame_axis is None else {frame_axis: frame}
    joined = [] if frame_axis is None or frame_axis in fixed else [frame_axis]
    return Layout(sample_axis, (*joined, *others), fixed, frame_axis)


class StoredShots:
    """Echoes on disk as (shots, samples); indexing reads them. Use it from one thread at a time."""

    def __init__(
        self, path: Path, storage: Storage, array: StoredArray, layout: Layout, contents: Contents,
        kept: np.ndarray | None,
    ) -> None:  # fmt: skip
        self._path, self._array, self._layout, self._kept = path, array, layout, kept
        self._depth_step = -1 if contents.deepest_first else 1
        self._invalid_frames = np.array(sorted(contents.invalid_frames), int)
        self._counts = [array.shape[axis] for axis in layout.shot_axes] or [1]
        self.shape = (math.prod(self._counts) if kept is None else len(kept), array.shape[layout.sample_axis])
        self.dtype = array.dtype.newbyteorder("=")
        self.close = weakref.finalize(self, storage.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, shots: Any, /) -> np.ndarray:
        if not self.close.alive:
            raise InputError(f"The recording {self._path} is closed.")
        numbers = np.arange(*shots.indices(len(self))) if isinstance(shots, slice) else np.asarray(shots)
        if numbers.size and (
            isinstance(shots, tuple) or numbers.dtype.kind not in "iu"
            or not -len(self) <= numbers.min() <= numbers.max() < len(self)
        ):  # fmt: skip
            raise IndexError(f"Index the echoes with a slice or with shot numbers below {len(self)}.")
        wanted = numbers.ravel().astype(np.int64) % len(self)
        with reading(self._path):
            echoes = self._read(wanted if self._kept is None else self._kept[wanted])
        return echoes.reshape(*numbers.shape, self.shape[1])

    def _read(self, shots: np.ndarray) -> np.ndarray:
        layout, n_samples = self._layout, self.shape[1]
        echoes = np.empty((len(shots), n_samples), self.dtype)
        indices = dict(zip(layout.shot_axes, np.unravel_index(shots, self._counts), strict=False))
        indices |= {axis: np.full(len(shots), index) for axis, index in layout.fixed.items()}
        # A block is whole frames where they are small, and part of one frame where they are large.
        per_block, per_frame = max(1, PIECE_BYTES // (n_samples * self.dtype.itemsize)), self._counts[-1]
        if per_frame <= per_block:
            blocks = shots // (per_block - per_block % per_frame)
        else:
            blocks = shots - shots % per_frame % per_block
        starts = np.flatnonzero(np.diff(blocks, prepend=-1)).tolist()
        for rows in map(slice, starts, [*starts[1:], None]):
            box = [slice(0, n if axis == layout.sample_axis else 1) for axis, n in enumerate(self._array.shape)]
            picks: list[Any] = [0] * len(box)
            for axis, index in indices.items():
                box[axis] = slice(int(index[rows].min()), int(index[rows].max()) + 1)
                picks[axis] = index[rows] - box[axis].start
            del picks[layout.sample_axis]
            echoes[rows] = np.moveaxis(self._array.read(box), layout.sample_axis, -1)[*picks, :: self._depth_step]
        if layout.frame_axis is not None:
            echoes[np.isin(indices[layout.frame_axis], self._invalid_frames)] = 0
        return echoes
