"""The worker process: runs one job at a time, at low priority, and is cancelled by ending it."""

import ctypes
import os
import sys
import time
from typing import Any

from BiometricNavLib.engine.jobs import find_job
from BiometricNavLib.link.json_lines import json_line
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.parent import Parent, child_main

_BELOW_NORMAL_PRIORITY_CLASS = 0x4000
_PROGRESS_INTERVAL_S = 0.1


def _serve(_: dict[str, Any]) -> None:
    reported_s = 0.0

    def progress(stage: str, fraction: float) -> None:
        nonlocal reported_s
        if time.perf_counter() - reported_s > _PROGRESS_INTERVAL_S:
            reported_s = time.perf_counter()
            parent.endpoint.send(json_line(stage=stage, fraction=fraction))
            loop.poll(0)
            if parent.gone:  # Killing a launcher, such as PythonSlicer, leaves this process alive.
                sys.exit()

    with Loop() as loop:
        parent = Parent(loop, {}, lambda request, _: find_job(request.pop("job"))(progress=progress, **request))
        while not parent.gone:
            loop.poll(1.0)


if __name__ == "__main__":
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetPriorityClass(ctypes.c_void_p(-1), _BELOW_NORMAL_PRIORITY_CLASS)  # -1: this process
    else:
        os.nice(10)
    child_main(_serve)
