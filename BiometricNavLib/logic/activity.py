"""Long work without threads: a generator that does a little at each poll, and says how far it has come."""

import os
import shutil
import sys
import tempfile
from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from BiometricNavLib.link.child import ChildProcess, unwrap


class Stage(NamedTuple):
    text: str
    fraction: float = 0.0


_Result = TypeVar("_Result")
Activity = Generator[Stage, None, _Result]
"""Closing it cancels the work."""


def child_python() -> str:
    """Inside Slicer `sys.executable` may be the application itself."""
    return shutil.which("PythonSlicer") or sys.executable


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """For a worker's files. On Windows, one that was cancelled may still hold them open."""
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def until_ready(child: ChildProcess, text: str) -> Activity[None]:
    while child.greeting is None:
        yield Stage(text)
        child.poll()


def in_worker(job: str, **arguments: Any) -> Activity[dict[str, Any]]:
    """Run one of the worker's jobs in a process of its own."""
    heard: dict[str, Any] = {"stage": "Starting", "fraction": 0.0}
    n_threads = max((os.cpu_count() or 2) - 1, 1)
    worker = ChildProcess(
        "worker", "BiometricNavLib.engine.jobs.worker", {}, heard.update, python=child_python(), n_threads=n_threads
    )
    try:
        yield from until_ready(worker, "Starting")
        worker.tell(job=job, **arguments)
        while not heard.keys() & {"result", "error"}:
            yield Stage(heard["stage"], heard["fraction"])
            worker.poll()
        return unwrap(heard)
    finally:
        worker.close(grace_s=0)
