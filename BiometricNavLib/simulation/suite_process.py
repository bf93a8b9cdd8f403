"""The virtual suite as a child process. This handle needs only numpy and starts no thread, so Slicer can hold it."""

import base64
import hmac
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.link.endpoints import Handlers, Server
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.simulation.checks import count_within, number_within
from BiometricNavLib.simulation.suite_control import CONTROL_VARIABLE, JsonLines, SuitePorts, json_line
from BiometricNavLib.simulation.suite_settings import SuiteSettings
from BiometricNavLib.simulation.truth import TRUTH_ROW, Truth

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_TIMEOUT_S = 60.0
_EXIT_S = 2.0


class SuiteProcess:
    """Starts the suite at once, and returns without waiting for it."""

    def __init__(self, settings: SuiteSettings, *, python: str | os.PathLike[str] = sys.executable) -> None:
        self.settings = settings
        self._ports: SuitePorts | None = None
        self._replies: deque[dict[str, Any]] = deque()
        self._closed = False
        token = secrets.token_hex()
        with ExitStack() as resources, tempfile.TemporaryFile() as stdin:
            self._loop = resources.enter_context(Loop())
            self._stderr = resources.enter_context(tempfile.TemporaryFile())  # A pipe that nobody reads would fill.
            self._control = Server(
                self._loop,
                Handlers(JsonLines, lambda _, reply, __: self._replies.append(reply)),
                admit=lambda first: hmac.compare_digest(ascii(first.get("token")), ascii(token)),
            )
            stdin.write(json_line(**settings.to_dict()))
            stdin.seek(0)
            paths = filter(None, [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")])
            variables = {"PYTHONPATH": os.pathsep.join(paths), CONTROL_VARIABLE: f"{self._control.port} {token}"}
            try:
                self._child = subprocess.Popen(
                    [python, "-P", "-m", "BiometricNavLib.simulation.suite", "-"],
                    stdin=stdin,
                    stdout=subprocess.DEVNULL,
                    stderr=self._stderr,
                    env=os.environ | _ONE_THREAD | variables,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
            except OSError as error:
                raise DeviceError(f"Cannot start the virtual suite with {python}: {error.strerror}.") from error
            self._resources = resources.pop_all()
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def echo_port(self) -> int:
        """Waits until the suite is ready."""
        return self.wait_ready().echo_port

    @property
    def scanner_port(self) -> int:
        """Waits until the suite is ready."""
        return self.wait_ready().scanner_port

    def poll_ready(self) -> bool:
        """Whether the ports are open, without waiting. Raises DeviceError, with the cause, if the suite has ended."""
        self._poll(0)
        if self._ports is None and self._replies:
            self._ports = SuitePorts(**self._replies.popleft())
        return self._ports is not None

    def wait_ready(self, timeout_s: float = _TIMEOUT_S) -> SuitePorts:
        self._wait(self.poll_ready, timeout_s)
        assert self._ports is not None
        return self._ports

    def send(self, event: str, /, **arguments: float) -> float:
        """Start one of the patient's events, and return the simulated time at which it began."""
        numbers = {name: number_within(name, value, -np.inf, np.inf) for name, value in arguments.items()}
        return float(self._ask(event=str(event), arguments=numbers)["time_s"])

    def truth(self, first_trigger: int = 0) -> Truth:
        """The excitations from `first_trigger` on, as far back as the history goes."""
        rows = self._ask(first_trigger=count_within("first_trigger", first_trigger, 0, 2**53))["rows"]
        return Truth.from_rows(np.frombuffer(base64.b64decode(rows), TRUTH_ROW))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._resources.close()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_EXIT_S if self._ports else 0)
        self._child.kill()
        self._child.wait()

    def _ask(self, **request: Any) -> dict[str, Any]:
        self.wait_ready()
        self._control.send(json_line(**request))
        self._wait(lambda: bool(self._replies), _TIMEOUT_S)
        reply = self._replies.popleft()
        if "error" in reply:
            raise InputError(reply["error"])
        return reply

    def _wait(self, condition: Callable[[], bool], timeout_s: float) -> None:
        give_up_s = time.perf_counter() + timeout_s
        while not condition():
            if time.perf_counter() > give_up_s:
                self.close()  # A late reply would be taken for the answer to the next request.
                raise DeviceError(f"The virtual suite did not answer within {timeout_s:g} s.")
            self._poll(0.02)

    def _poll(self, timeout_s: float) -> None:
        if self._closed:
            raise DeviceError("The virtual suite is closed.")
        if (code := self._child.poll()) is not None:
            self._stderr.seek(0)
            last_words = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DeviceError(f"The virtual suite has ended (exit code {code}). {last_words}".strip())
        self._loop.poll(timeout_s)
