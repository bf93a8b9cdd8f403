"""The worker process: runs one job at a time, at low priority, and is cancelled by ending it."""

import ctypes
import os
import sys

from BiometricNavLib.engine.jobs.finding import find_job
from BiometricNavLib.engine.serving import serve
from BiometricNavLib.link.parent import child_main

_BELOW_NORMAL_PRIORITY_CLASS = 0x4000


if __name__ == "__main__":
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetPriorityClass(ctypes.c_void_p(-1), _BELOW_NORMAL_PRIORITY_CLASS)  # -1: this process
    else:
        os.nice(10)
    child_main(lambda _: serve(lambda job, **request: find_job(job)(**request)))
