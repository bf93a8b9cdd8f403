"""The virtual suite as a child process. This handle needs only numpy and starts no thread, so Slicer can hold it."""

import math
import os
import sys
from typing import Any

from BiometricNavLib.link.child import ChildProcess
from BiometricNavLib.simulation.checks import count_within, number_within
from BiometricNavLib.simulation.heat_truth import HeatTruth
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

    def send(self, event: str, /, **arguments: Any) -> float:
        """Start an event of the patient or the therapy device, and return the simulated time at which it began."""
        return self.ask(event=str(event), arguments=arguments)

    def connect_gate(self, port: int) -> None:
        """Make the therapy device call this port on loopback, and obey the gate there from now on."""
        self.ask(gate_port=count_within("The gate's port", port, 1, 65_535))

    def heat_truth(self, first_time_s: float = 0.0) -> HeatTruth:
        """From `first_time_s` on, as far back as the history goes. `math.inf` gives only the present."""
        rows = self.ask(first_time_s=number_within("first_time_s", first_time_s, 0, math.inf))
        return HeatTruth.from_rows(self.settings, *rows)

    def truth(self, first_trigger: int = 0) -> Truth:
        """The excitations from `first_trigger` on, as far back as the history goes."""
        return Truth.from_rows(self.ask(first_trigger=count_within("first_trigger", first_trigger, 0, 2**53)))
