"""What BiometricNav's own processes say to each other: one JSON object a line. Arrays and bytes go as base64."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from BiometricNavLib.errors import InputError, LinkError

MAX_LINE_BYTES = 512 * 2**20


def json_line(**values: Any) -> bytes:
    return json.dumps(values, default=_pack).encode() + b"\n"


def _pack(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise InputError(f"A {type(value).__name__} cannot be sent to another process: give numbers, text or arrays.")
    kind = value.dtype.descr if value.dtype.names else value.dtype.str
    return {"$array": base64.b64encode(value.tobytes()).decode(), "type": kind, "shape": value.shape}


def _unpack(value: dict[str, Any]) -> Any:
    if "$bytes" in value:
        return base64.b64decode(value["$bytes"])
    if "$array" in value:
        kind = np.lib.format.descr_to_dtype(value["type"])
        return np.frombuffer(bytearray(base64.b64decode(value["$array"])), kind).reshape(value["shape"])
    return value


class JsonLines:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[dict[str, Any]]:
        self._buffer += data
        if len(self._buffer) > MAX_LINE_BYTES:
            raise LinkError(f"A control message is over {MAX_LINE_BYTES // 2**20} MB long.")
        if b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                try:
                    message = dict(json.loads(line, object_hook=_unpack))
                except (ValueError, TypeError, LookupError, RecursionError, SyntaxError, OverflowError) as error:
                    raise LinkError("A control message is not a JSON object.") from error
                yield message
