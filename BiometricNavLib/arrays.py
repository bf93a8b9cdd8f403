"""Checks on the numbers and arrays that users pass in."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError

_EXTREME = 1e30
"""Past any quantity here, yet within what single precision holds."""


class Shots(Protocol):
    """Echoes as (shots, samples), in memory or on disk. Index it with a slice or with rising shot numbers."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, shots: Any, /) -> np.ndarray: ...


def numeric_array(name: str, value: ArrayLike) -> np.ndarray:
    """Return `value` as an array of real or complex numbers, in its own type where it has one.

    What a masked array hides becomes NaN.
    """
    try:
        array = np.asarray(value)
        if hasattr(value, "mask") and np.ma.is_masked(value):  # numpy.ma is slow to import.
            array = np.where(value.mask, np.nan, array)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be numbers in rows of equal length.") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must be numbers, not {array.dtype.name}.")
    return array


def real_array(name: str, value: ArrayLike) -> np.ndarray:
    """Return `value` as an array of real numbers, in its own type where it has one."""
    array = numeric_array(name, value)
    if array.dtype.kind == "c":
        raise InputError(f"{name} must be real numbers, not complex.")
    return array


def positive_number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 < number < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    if not 1 / _EXTREME <= number <= _EXTREME:
        raise InputError(f"{name} must lie between {1 / _EXTREME:g} and {_EXTREME:g}, not {number:g}.")
    return number
