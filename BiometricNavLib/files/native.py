"""Call ITK's readers and writers, which print their complaints."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def native_io() -> Iterator[list[str]]:
    """Yield a list that holds, after the block, the lines that compiled code wrote to the standard error."""
    lines: list[str] = []
    if sys.__stderr__ is None:  # pythonw has no stream to divert
        yield lines
        return
    with tempfile.TemporaryFile() as caught:
        shown = os.dup(2)
        try:
            os.dup2(caught.fileno(), 2)
            yield lines
        finally:
            os.dup2(shown, 2)
            os.close(shown)
        caught.seek(0)
        lines += caught.read().decode(errors="replace").splitlines()
