"""The virtual suite as a child process. This handle needs only numpy and starts no thread, so Slicer can hold it."""

import os
import sys

import numpy as np

from BiometricNavLib.link.child import ChildProcess
from BiometricNavLib.simulation.checks import count_within, number_within
from BiometricNavLib.simulation.suite_settings import SuiteSettings
from BiometricNavLib.simulation.truth import Truth


class SuiteProcess(ChildProcess):
    """Starts the suite at once, and returns without waiting for it."""

    def __init__(self, settings: SuiteSettings, *, python: str | os.PathLike[str] = sys.executable) -> None:
        super().__init__("virtual suite", "BiometricNavLib.simulation.suite", settings.to_dict(), python=python)
        self.settings = settings

    @property
    def echo_port(self) -> int:
        """Waits until the suite is ready."""
        return self.wait_ready()["echo_port"]

    @property
    def scanner_port(self) -> int:
        """Waits until the suite is ready."""
        return self.wait_ready()["scanner_port"]

    def send(self, event: str, /, **arguments: float) -> float:
        """Start one of the patient's events, and return the simulated time at which it began."""
        numbers = {name: number_within(name, value, -np.inf, np.inf) for name, value in arguments.items()}
        return self.ask(event=str(event), arguments=numbers)

    def truth(self, first_trigger: int = 0) -> Truth:
        """The excitations from `first_trigger` on, as far back as the history goes."""
        return Truth.from_rows(self.ask(first_trigger=count_within("first_trigger", first_trigger, 0, 2**53)))
