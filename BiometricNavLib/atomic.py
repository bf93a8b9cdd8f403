"""Write a file completely or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from BiometricNavLib.errors import FileError, InputError


def as_path(path: object) -> Path:
    """Check what a user gave as a path."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise InputError(f"A file's path is needed, not {path!r:.40}.")
    return Path(path)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block succeeds; on failure `path` is left as it was."""
    target = Path(os.path.realpath(as_path(path)))
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is a folder or a device, not a file.")
    scratch = target.with_name(f".partial-{secrets.token_hex(6)}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        # Windows replaces no file that is open, and says only that access is denied.
        advice = " Close it if another program has it open." * isinstance(error, PermissionError) * target.exists()
        raise FileError(f"Cannot write {path}: {error.strerror or error}.{advice}") from error
