"""Runs one activity at a time, a step at each poll, and keeps its failure."""

from typing import Any

from BiometricNavLib.errors import BiometricNavError
from BiometricNavLib.logic.activity import Activity, Stage


class Runner:
    def __init__(self) -> None:
        self.activity: str = ""
        """What is under way, if anything."""
        self.stage = Stage("")
        self.failure: BiometricNavError | None = None
        """Why the last activity, or the engine, ended badly."""
        self._work: Activity[Any] | None = None

    def begin(self, name: str, work: Activity[Any]) -> None:
        """Take the first step now, so that a refusal is raised to the caller."""
        self.activity, self._work, self.failure = name, work, None
        self._advance()
        if failure := self.failure:
            self.failure = None
            raise failure

    def cancel(self) -> None:
        work, self._work, self.activity, self.stage = self._work, None, "", Stage("")
        if work:
            work.close()

    def _advance(self) -> None:
        if (work := self._work) is None:
            return
        name = self.activity
        try:
            self.stage = next(work)
        except BaseException as ending:
            self.cancel()
            if isinstance(ending, BiometricNavError):
                self.failure = ending
            elif isinstance(ending, OSError | MemoryError):  # as when the temporary folder's disk is full
                self.failure = BiometricNavError(f"Gave up on {name}: {str(ending) or 'there is too little memory'}.")
            elif not isinstance(ending, StopIteration):
                self.failure = BiometricNavError(f"Gave up on {name}, after a fault that the Python console shows.")
                raise
