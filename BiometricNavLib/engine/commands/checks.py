"""Checks on the arguments of commands."""

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_point, checked_pose

_FARTHEST_MM = 1e5


def checked_plane(plane: ArrayLike) -> np.ndarray:
    return _near_isocentre("The plane", checked_pose("The plane", plane))


def checked_place(name: str, point: ArrayLike) -> np.ndarray:
    return _near_isocentre(name, checked_point(name, point))


def _near_isocentre(name: str, values_mm: np.ndarray) -> np.ndarray:
    if np.abs(values_mm).max() > _FARTHEST_MM:
        raise InputError(f"{name} must lie within {_FARTHEST_MM:,.0f} mm of isocentre.")
    return values_mm


def flag(name: str, value: object) -> bool:
    """Text is refused, since "off" would count as true."""
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)
