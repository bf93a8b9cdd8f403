"""Checks on the simulator's settings."""

import inspect
from typing import Any

from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError

MAX_SEED = 2**63


def number_within(name: str, value: float, low: float, high: float) -> float:
    number = real_array(name, value)
    if number.ndim or not low <= number <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(number)


def count_within(name: str, value: int, low: int, high: int) -> int:
    if number_within(name, value, low, high) % 1:
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def start_event(owner: object, event: str, time_s: float, arguments: dict[str, Any]) -> None:
    """Call the owner's method of that name."""
    method = getattr(owner, event)
    try:
        inspect.signature(method).bind(time_s, **arguments)
    except TypeError as error:
        raise InputError(f"The event {event!r} cannot start: {error}.") from error
    method(time_s, **arguments)


def extent_mm(name: str, value: ArrayLike) -> tuple[float, float]:
    ends = real_array(name, value)
    if ends.shape != (2,) or not -1000 <= ends[0] <= ends[1] <= 1000:
        raise InputError(f"{name} must be (lowest, highest), within 1000 mm of zero, not {value!r}.")
    return float(ends[0]), float(ends[1])
