"""A child process and its control socket, from the parent's side. It needs only numpy and starts no thread.

The parent listens on an ephemeral loopback port, and accepts nothing before the token that it put in the child's
environment. The child ends when that socket closes, which also works through a launcher such as PythonSlicer.
"""

import hmac
import itertools
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from BiometricNavLib import errors
from BiometricNavLib.errors import DeviceError
from BiometricNavLib.link.connection import Connection
from BiometricNavLib.link.endpoints import Handlers, Server
from BiometricNavLib.link.json_lines import JsonLines, json_line
from BiometricNavLib.link.loop import Loop

CONTROL_VARIABLE = "BIOMETRICNAV_CONTROL"
"""In the child's environment: the parent's port, a space, and the token."""
TIMEOUT_S = 60.0

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_MOST_POLLS = 200


class ChildProcess:
    """Starts `python -m module` with `settings`, and returns without waiting. `name` stands for it in messages.

    It polls a loop of its own, unless it is given one; then only `tell` may be used, and not `ask`.
    """

    def __init__(
        self,
        name: str,
        module: str,
        settings: dict[str, Any],
        on_event: Callable[[dict[str, Any]], None] = lambda _: None,
        *,
        python: str | os.PathLike[str] = sys.executable,
        n_threads: int = 1,
        loop: Loop | None = None,
    ) -> None:
        self.greeting: dict[str, Any] | None = None
        """What the child said when it was ready."""
        self.failure = ""
        """After `close`: why the child did not end well, if it did not."""
        self.token = secrets.token_hex()
        self._name, self._on_event = name, on_event
        self._numbers = itertools.count()
        self._replies: dict[int, dict[str, Any]] = {}
        self._n_heard = 0
        self._closed = False
        with ExitStack() as resources, tempfile.TemporaryFile() as stdin:
            self._loop = loop or resources.enter_context(Loop())
            self._stderr = resources.enter_context(tempfile.TemporaryFile())  # A pipe that nobody reads would fill.
            self._control = Server(
                self._loop,
                Handlers(JsonLines, self._on_message),
                max_clients=1,
                admit=lambda first: hmac.compare_digest(ascii(first.get("token")), ascii(self.token)),
            )
            resources.callback(self._control.close)
            stdin.write(json_line(**settings))
            stdin.seek(0)
            paths = filter(None, [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")])
            variables = {"PYTHONPATH": os.pathsep.join(paths), CONTROL_VARIABLE: f"{self._control.port} {self.token}"}
            variables["PYTHONIOENCODING"] = "utf-8"  # for its last words, which Windows would put in a code page
            try:
                self._child = subprocess.Popen(
                    [python, "-P", "-m", module],
                    stdin=stdin,
                    stdout=subprocess.DEVNULL,
                    stderr=self._stderr,
                    env=os.environ | dict.fromkeys(_THREAD_VARIABLES, str(n_threads)) | variables,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
            except OSError as error:
                raise DeviceError(f"Cannot start the {name} with {python}: {error.strerror}.") from error
            self._resources = resources.pop_all()
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def check(self) -> None:
        """Raise DeviceError, with the cause, if the child has ended."""
        if self._closed:
            raise DeviceError(f"The {self._name} is closed.")
        if not self.running:
            raise DeviceError(self._ending())

    def _ending(self) -> str:
        self._stderr.seek(0)
        last_words = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"The {self._name} has ended (exit code {self._child.returncode}). {last_words}".strip()

    def poll(self, timeout_s: float = 0) -> None:
        """Take all that the child has said, waiting up to `timeout_s` for the first of it."""
        self.check()
        for _ in range(_MOST_POLLS):
            heard = self._n_heard
            self._loop.poll(timeout_s)
            if heard == self._n_heard or self._closed:
                break
            timeout_s = 0

    def wait(self, condition: Callable[[], object], timeout_s: float = TIMEOUT_S) -> None:
        give_up_s = time.perf_counter() + timeout_s
        while not condition():
            if time.perf_counter() > give_up_s:
                raise DeviceError(f"The {self._name} did not answer within {timeout_s:g} s.")
            self.poll(0.02)

    def wait_ready(self, timeout_s: float = TIMEOUT_S) -> dict[str, Any]:
        self.wait(lambda: self.greeting is not None, timeout_s)
        assert self.greeting is not None
        return self.greeting

    def tell(self, **request: Any) -> None:
        self._control.send(json_line(**request))

    def ask(self, timeout_s: float = TIMEOUT_S, /, **request: Any) -> Any:
        """Send a request and wait for its result. An error in the child is raised here, as the same class."""
        self.wait_ready()
        number = next(self._numbers)
        self.tell(number=number, **request)
        self.wait(lambda: number in self._replies, timeout_s)
        return unwrap(self._replies.pop(number))

    def kill(self) -> None:
        """End the child without waiting. Nothing more is heard from it; `close` it once it has stopped `running`."""
        self._control.close()
        self._child.kill()

    def close(self, grace_s: float = 2.0, *, spare: bool = False) -> None:
        """Let the child finish for `grace_s`, then end it; or with `spare`, leave it `running`."""
        if self._closed:
            return
        self._closed = True
        with self._resources:
            self._control.close()
            try:
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(grace_s)
            finally:
                if not (spare and self.running):
                    self._child.kill()
                    self.failure = self._ending() if self._child.wait() else ""

    def _on_message(self, _: Connection, message: dict[str, Any], __: float) -> None:
        self._n_heard += 1
        if self.greeting is None:
            self.greeting = message
        elif "number" in message:
            self._replies[message["number"]] = message
        else:
            self._on_event(message)


def unwrap(outcome: dict[str, Any]) -> Any:
    """The reverse of `parent.attempt`."""
    if "error" in outcome:
        raise getattr(errors, outcome["error_class"], errors.BiometricNavError)(outcome["error"])
    return outcome["result"]
