"""Checks on what the scene is asked to show."""

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError


def shaped(name: str, value: ArrayLike, *shape: int | str, finite: bool = False) -> np.ndarray:
    """Return `value` as float64. In `shape` a number fixes the length of an axis, and a word names a free one."""
    array = real_array(name, value).astype(float, copy=False)
    if array.ndim != len(shape) or any(
        isinstance(wanted, int) and wanted != length for wanted, length in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"{name} must have the shape ({', '.join(map(str, shape))}), not {array.shape}.")
    if finite and not np.isfinite(array).all():
        raise InputError(f"{name} must be finite.")
    return array


def interval(name: str, value: ArrayLike) -> tuple[float, float]:
    low, high = shaped(name, value, 2, finite=True).tolist()
    if low >= high:
        raise InputError(f"{name} must run from a lower number to a higher one, not from {low:g} to {high:g}.")
    return low, high
