"""The OpenIGTLink messages that BiometricNav speaks. All geometry is in RAS millimetres."""

import hmac
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from BiometricNavLib.errors import InputError

MAX_NAME_BYTES = 20
STATUS_OK = 1


@dataclass(frozen=True, slots=True, eq=False)
class Message:
    name: str
    _: KW_ONLY
    time_s: float = math.nan
    """On the sender's clock. NaN travels as a stamp of zero."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Needs header version 2, so leave it empty for peers older than OpenIGTLink 3."""


@dataclass(frozen=True, slots=True, eq=False)
class TransformMessage(Message):
    matrix: np.ndarray
    """4 x 4. It travels as float32."""


@dataclass(frozen=True, slots=True, eq=False)
class ImageMessage(Message):
    pixels: np.ndarray
    """(slices, rows, columns), or (slices, rows, columns, components). Complex travels as two float32 components."""
    ijk_to_ras: np.ndarray
    """From (column, row, slice), with the origin at the centre of the first voxel."""


@dataclass(frozen=True, slots=True, eq=False)
class StringMessage(Message):
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class StatusMessage(Message):
    code: int = STATUS_OK
    subcode: int = 0
    error_name: str = ""
    text: str = ""


def check_device_name(name: str) -> str:
    """Return `name` if it will reach a peer unchanged. Call this where a name is configured."""
    if not isinstance(name, str) or not name or not name.isprintable() or name != name.strip():
        raise InputError(f"An OpenIGTLink name must be printable text with no space at either end, not {name!r}.")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"The OpenIGTLink name {name!r} is longer than {MAX_NAME_BYTES} bytes.")
    return name


def token_check(token: str) -> Callable[[Message], bool | None]:
    """A server's `admit` function: a peer must open with a STRING, of any name, that holds `token`."""
    if not token:
        raise InputError("The token must not be empty.")

    def admit(message: Message) -> bool | None:
        if isinstance(message, StatusMessage):  # Slicer's connector sends one as soon as it connects.
            return None
        return isinstance(message, StringMessage) and hmac.compare_digest(message.text.encode(), token.encode())

    return admit
