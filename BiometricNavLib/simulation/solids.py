"""Phantoms built from ellipsoids, and the exact points at which rays cross from one tissue into the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError

MAX_LAYERS = 21
"""A ray counts the ellipsoids that it is in with three bits a layer, so at most seven of a layer may share a point."""
_CODE_BITS, _STEP_BITS = 6, 13
_ENTER = 8 ** np.arange(MAX_LAYERS, dtype=np.int64)
_COUNT_CHANGES = np.column_stack([_ENTER, -_ENTER]).ravel()


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    centre_ras_mm: np.ndarray
    axes_ras_mm: np.ndarray
    """(3, 3): each column is a semi-axis."""


def ellipsoid(centre_ras_mm: ArrayLike, radii_mm: ArrayLike, towards: ArrayLike = (0, 0, 1)) -> Ellipsoid:
    """Radii are along R, A and S, before the least turn that takes S to `towards`, which must not be straight down."""
    halfway = np.divide(towards, np.linalg.norm(towards)) + np.array([0, 0, 1])
    turn = np.eye(3) - 2 * np.outer(halfway, halfway) / (halfway @ halfway)
    return Ellipsoid(np.array(centre_ras_mm, float), turn * np.asarray(radii_mm))


def tube(radius_mm: float, *points_ras_mm: ArrayLike) -> list[Ellipsoid]:
    """Overlapping spindles through the points, each a fifth thinner than the one before."""
    points = np.array(points_ras_mm, float)
    spindles = []
    for number, step in enumerate(np.diff(points, axis=0)):
        radii_mm = (*[radius_mm * 0.8**number] * 2, 0.72 * np.linalg.norm(step))
        spindles.append(ellipsoid(points[number] + step / 2, radii_mm, step if step[2] >= 0 else -step))
    return spindles


@dataclass(frozen=True, eq=False)
class Layer:
    """One tissue: the union of its parts. It covers the layers before it."""

    signal: float
    parts: Sequence[Ellipsoid]
    moves: bool = True
    within: Ellipsoid | None = None
    """The layer is cut off outside this."""
    within_moves: bool = False
    name: str = ""
    """For the layers that a scene shows."""
    fat: bool = False
    """Heat does not shift its frequency."""


class Boundaries(NamedTuple):
    """One value for each point at which the signal changes along a ray."""

    ray: np.ndarray
    step: np.ndarray
    change: np.ndarray
    water_change: np.ndarray
    """Of the signal that does not come from fat."""


class Phantom:
    """Layers of tissue, some still and some in the organ frame, which is the scanner frame at rest."""

    def __init__(self, layers: Sequence[Layer], target_ras_mm: ArrayLike) -> None:
        if len(layers) > MAX_LAYERS:
            raise InputError(f"A phantom has at most {MAX_LAYERS} layers, not {len(layers)}.")
        self.layers = tuple(layers)
        self.target_ras_mm = np.array(target_ras_mm, float)
        """A landmark to aim at, in the organ frame."""
        bounds = list(dict.fromkeys((layer.within, layer.within_moves) for layer in layers if layer.within))
        shapes = bounds + [(part, layer.moves) for layer in layers for part in layer.parts]
        self._n_bounds = len(bounds)
        self._moves = np.array([moves for _, moves in shapes], int)
        self._from_sphere = np.tile(np.eye(4), (len(shapes), 1, 1))
        self._from_sphere[:, :3] = [np.column_stack([shape.axes_ras_mm, shape.centre_ras_mm]) for shape, _ in shapes]
        self._to_sphere = np.linalg.inv(self._from_sphere)[:, :3]
        counts = [len(layer.parts) for layer in layers]
        self._code = np.repeat(2 * np.arange(len(layers), dtype=np.int32), counts)  # and one more for leaving
        bound = [bounds.index((layer.within, layer.within_moves)) if layer.within else -1 for layer in layers]
        self._bound = np.repeat(bound, counts)
        signals = [(0.0, 0.0), *((layer.signal, layer.signal * (not layer.fat)) for layer in layers)]
        self._signals_by_bits = np.repeat(signals, [1] + [3] * len(layers), axis=0).T.copy()

    def boundaries(
        self, grid_to_ras: np.ndarray, organ_to_ras: np.ndarray, rays: np.ndarray, n_steps: int
    ) -> Boundaries:
        """Follow rays along the grid's second axis, from step 0 to `n_steps`, beyond which there is no signal.

        `rays` is (3, rays): the grid's first and third coordinates, and 1. Boundaries are rounded to whole steps.
        There may be 4,096 rays and 8,191 steps.
        """
        grid_to_frame = np.stack([grid_to_ras, np.linalg.solve(organ_to_ras, grid_to_ras)])
        depth = np.einsum("si,sij->sj", np.linalg.inv(grid_to_frame)[self._moves, 2], self._from_sphere)
        cut = np.abs(depth[:, 3]) < np.linalg.norm(depth[:, :3], axis=1) + np.abs(rays[1]).max()
        cut[: self._n_bounds] = True
        chords = _chords(self._to_sphere[cut] @ grid_to_frame[self._moves[cut]], rays)

        n_bounds, cut = self._n_bounds, cut[self._n_bounds :]
        entry, leave = ends = chords[:, n_bounds:]
        for bound in range(n_bounds):
            bounded = np.flatnonzero(self._bound[cut] == bound)
            entry[bounded] = np.maximum(entry[bounded], chords[0, bound])
            leave[bounded] = np.minimum(leave[bounded], chords[1, bound])
        np.rint(ends.clip(0, n_steps, out=ends), out=ends)
        hits = np.flatnonzero(leave > entry)

        # One sort of integers puts every crossing in order, by ray and then along it.
        labels = (np.arange(rays.shape[1], dtype=np.int32) << _STEP_BITS + _CODE_BITS) + self._code[cut, None]
        pairs = np.array([entry.ravel()[hits], leave.ravel()[hits]]).astype(np.int32) << _CODE_BITS
        pairs += labels.ravel()[hits]
        pairs[1] += 1
        keys = pairs.ravel()
        keys.sort()
        counts = _COUNT_CHANGES.take(keys & 2**_CODE_BITS - 1).cumsum()
        top = np.frexp(counts)[1]  # The highest bit set belongs to the top layer.
        change, water_change = np.diff(self._signals_by_bits.take(top, axis=1), prepend=0)
        seen = np.flatnonzero((change != 0) | (water_change != 0))
        keys = keys[seen] >> _CODE_BITS
        return Boundaries(keys >> _STEP_BITS, keys & 2**_STEP_BITS - 1, change[seen], water_change[seen])


def _chords(grid_to_sphere: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Where each ray enters and leaves each unit sphere, as float32 (2, spheres, rays). They are equal for a miss."""
    heading, origins = grid_to_sphere[:, :, 1], grid_to_sphere[:, :, [0, 2, 3]]
    speed_squared = (heading**2).sum(axis=1, keepdims=True)
    middle = -np.einsum("si,sij->sj", heading, origins) / speed_squared
    nearest = origins + heading[:, :, None] * middle[:, None]
    quadratic = -(nearest.mT @ nearest).reshape(-1, 9)
    quadratic[:, -1] += 1
    rays = rays.astype(np.float32)
    half = (quadratic / speed_squared).astype(np.float32) @ (rays[:, None] * rays).reshape(9, -1)
    np.sqrt(np.maximum(half, 0, out=half), out=half)
    chords = np.empty((2, *half.shape), np.float32)
    np.matmul(middle.astype(np.float32), rays, out=chords[1])
    np.subtract(chords[1], half, out=chords[0])
    chords[1] += half
    return chords
