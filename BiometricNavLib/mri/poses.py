"""Rigid motion in the plane of an image.

A *pose* is (..., 3): millimetres along the read axis (columns) and the phase axis (rows), then radians from the first
axis towards the second. It takes a point p, measured from the plane's centre, to R p + t.
"""

import numpy as np


def compose(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The pose that moves as `first` and then as `second`."""
    shift = _shift(second) + np.exp(1j * second[..., 2]) * _shift(first)
    return np.stack([shift.real, shift.imag, second[..., 2] + first[..., 2]], axis=-1)


def inverse(pose: np.ndarray) -> np.ndarray:
    shift = -np.exp(-1j * pose[..., 2]) * _shift(pose)
    return np.stack([shift.real, shift.imag, -pose[..., 2]], axis=-1)


def in_plane(matrices: np.ndarray) -> np.ndarray:
    """The part of rigid (..., 4, 4) transforms, in the plane's own coordinates, that stays in the plane."""
    angle = np.arctan2(matrices[..., 1, 0] - matrices[..., 0, 1], matrices[..., 0, 0] + matrices[..., 1, 1])
    return np.stack([matrices[..., 0, 3], matrices[..., 1, 3], angle], axis=-1)


def _shift(pose: np.ndarray) -> np.ndarray:
    return pose[..., 0] + 1j * pose[..., 1]
