"""The content of each type of OpenIGTLink message: what lies between its headers and its metadata."""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from BiometricNavLib.link.framing import LARGE_BYTES
from BiometricNavLib.link.igtl_messages import (
    MAX_NAME_BYTES,
    ImageMessage,
    Message,
    StatusMessage,
    StringMessage,
    TransformMessage,
)

_MATRIX = struct.Struct(">12f")  # the top three rows, column by column
# version, components, scalar type, byte order, frame, size, three axes and the centre, sub-volume start and size
_IMAGE = struct.Struct(">H B B B B 3H 12f 3H 3H")
_STRING = struct.Struct(">H H")  # character set, length
_STATUS = struct.Struct(">H q 20s")  # code, subcode, error name

_ASCII, _UTF8 = 3, 106
_BIG_ENDIAN, _LITTLE_ENDIAN = 1, 2
_RAS, _LPS = 1, 2
_SCALARS = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_SCALAR_CODES = {scalar: code for code, scalar in _SCALARS.items()}
_WIRE_TYPES = {
    (code, order): np.dtype(sign + scalar)
    for code, scalar in _SCALARS.items()
    for order, sign in ((_BIG_ENDIAN, ">"), (_LITTLE_ENDIAN, "<"))
}


def character_set(text: str) -> int:
    return _ASCII if text.isascii() else _UTF8


def padded_text(field: bytes) -> str:
    """The text of a zero-terminated field, which its sender may have cut in the middle of a character."""
    return field.partition(b"\0")[0].decode(errors="replace")


def _check_finite(geometry: list[float] | tuple[float, ...]) -> None:
    if not math.isfinite(sum(geometry)):
        raise ValueError("its geometry is not finite")


def _pack_transform(message: TransformMessage) -> bytes:
    values = message.matrix[:3].ravel("F").tolist()
    _check_finite(values)
    return _MATRIX.pack(*values)


def _unpack_transform(content: memoryview) -> tuple[np.ndarray]:
    values = _MATRIX.unpack(content)
    _check_finite(values)
    return (np.array([values[0::3], values[1::3], values[2::3], (0.0, 0.0, 0.0, 1.0)]),)


def _pack_image(message: ImageMessage) -> bytes:
    pixels = message.pixels
    if pixels.dtype.kind == "c":
        pixels = np.ascontiguousarray(pixels, np.complex64)[..., None].view(np.float32)
    if message.pixels.ndim < 3 or pixels.ndim > 4 or not pixels.size:
        raise ValueError(f"its pixels have the shape {message.pixels.shape}, not (slices, rows, columns)")
    code = _SCALAR_CODES.get(pixels.dtype.str[1:], _SCALAR_CODES["f8"])
    components = pixels.shape[3] if pixels.ndim == 4 else 1
    size = pixels.shape[2::-1]
    centre_ras = message.ijk_to_ras[:3] @ [*((count - 1) / 2 for count in size), 1]
    geometry = message.ijk_to_ras[:3, :3].ravel("F").tolist() + centre_ras.tolist()
    _check_finite(geometry)
    header = _IMAGE.pack(1, components, code, _LITTLE_ENDIAN, _RAS, *size, *geometry, 0, 0, 0, *size)
    return header + pixels.astype(_WIRE_TYPES[code, _LITTLE_ENDIAN], copy=False).tobytes()


def _unpack_image(content: memoryview) -> tuple[np.ndarray, np.ndarray]:
    fields = _IMAGE.unpack_from(content)
    _, components, code, order, frame, columns, rows, slices = fields[:8]
    geometry = fields[8:20]
    dtype = _WIRE_TYPES.get((code, order))
    if dtype is None or frame not in (_RAS, _LPS):
        raise ValueError(f"its scalar type {code}, byte order {order} or coordinate system {frame} is unknown")
    if fields[20:] != (0, 0, 0, columns, rows, slices):
        raise ValueError("it is a sub-volume, and only whole images are supported")
    if not 0 < components * columns * rows * slices * dtype.itemsize == len(content) - _IMAGE.size:
        raise ValueError("its pixels do not match its size")
    _check_finite(geometry)
    matrix_rows = []
    for axis, sign in enumerate((1, 1, 1) if frame == _RAS else (-1, -1, 1)):  # Scalars beat numpy at this size.
        i, j, k, centre = geometry[axis::3]
        origin = centre - (i * (columns - 1) + j * (rows - 1) + k * (slices - 1)) / 2
        matrix_rows.append((sign * i, sign * j, sign * k, sign * origin))
    shape = (slices, rows, columns) if components == 1 else (slices, rows, columns, components)
    # A copy is aligned, and so quicker to compute with.
    pixels = np.ndarray(shape, dtype, content, _IMAGE.size).astype(_SCALARS[code], copy=len(content) < LARGE_BYTES)
    return pixels, np.array([*matrix_rows, (0.0, 0.0, 0.0, 1.0)])


def _pack_string(message: StringMessage) -> bytes:
    text = message.text.encode()
    if len(text) > 65_535:
        raise ValueError("its text is longer than 65,535 bytes")
    return _STRING.pack(character_set(message.text), len(text)) + text


def _unpack_string(content: memoryview) -> tuple[str]:
    _, length = _STRING.unpack_from(content)
    if _STRING.size + length > len(content):
        raise ValueError("its text is shorter than it claims")
    return (str(content[_STRING.size : _STRING.size + length], "utf-8", "replace"),)


def _pack_status(message: StatusMessage) -> bytes:
    error_name = message.error_name.encode()
    if len(error_name) > MAX_NAME_BYTES:
        raise ValueError(f"its error name is longer than {MAX_NAME_BYTES} bytes")
    return _STATUS.pack(message.code, message.subcode, error_name) + message.text.encode() + b"\0"


def _unpack_status(content: memoryview) -> tuple[int, int, str, str]:
    code, subcode, error_name = _STATUS.unpack_from(content)
    return code, subcode, padded_text(error_name), padded_text(bytes(content[_STATUS.size :]))


class ContentType(NamedTuple):
    """Both functions raise ValueError, OverflowError or struct.error on what does not fit."""

    name: str
    message_class: type[Message]
    pack: Callable[[Any], bytes]
    unpack: Callable[[memoryview], tuple[Any, ...]]
    """Gives the fields that follow the message's name."""


CONTENT_TYPES = (
    ContentType("TRANSFORM", TransformMessage, _pack_transform, _unpack_transform),
    ContentType("IMAGE", ImageMessage, _pack_image, _unpack_image),
    ContentType("STRING", StringMessage, _pack_string, _unpack_string),
    ContentType("STATUS", StatusMessage, _pack_status, _unpack_status),
)
