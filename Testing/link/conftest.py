import socket
from contextlib import ExitStack

import pytest

from BiometricNavLib.link.loop import Loop


@pytest.fixture
def loop():
    with Loop() as loop:
        yield loop


@pytest.fixture
def dial():
    """Connects a plain socket to a port on loopback."""
    with ExitStack() as sockets:
        yield lambda port: sockets.enter_context(socket.create_connection(("127.0.0.1", port), timeout=10))
