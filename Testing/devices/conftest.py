from contextlib import ExitStack

import pytest

from BiometricNavLib.devices import hardware
from BiometricNavLib.link.loop import Loop
from Testing.devices.bench import Bench


@pytest.fixture
def start(monkeypatch):
    """Opens the digitizer of the given keys on a loop of its own."""
    monkeypatch.setattr(hardware, "RETRY_S", 0.01)
    with ExitStack() as stack:

        def open_bench(sections=None, **keys):
            bench = Bench(stack.enter_context(Loop()), {"version": 1, "digitizer": keys, **(sections or {})})
            stack.enter_context(bench.digitizer)
            return bench

        yield open_bench
