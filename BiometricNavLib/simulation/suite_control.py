"""What the suite's process and its handle say to each other: one JSON object a line."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from BiometricNavLib.errors import LinkError

CONTROL_VARIABLE = "BIOMETRICNAV_SUITE_CONTROL"
"""In the child's environment: the parent's loopback port, a space, and the token to open with."""


class SuitePorts(NamedTuple):
    echo_port: int
    scanner_port: int


def json_line(**values: Any) -> bytes:
    return json.dumps(values).encode() + b"\n"


class JsonLines:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[dict[str, Any]]:
        self._buffer += data
        if b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                try:
                    message = dict(json.loads(line))
                except (ValueError, TypeError, RecursionError) as error:
                    raise LinkError("A control message is not a JSON object.") from error
                yield message
