"""How long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the stage's name and the fraction of it done. Raising from it cancels the work."""


def no_progress(stage: str, fraction: float) -> None:
    """Ignore a progress report."""
