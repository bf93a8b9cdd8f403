"""The virtual suite and the engine, each in its own process, as the demo's steps see them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from BiometricNavLib.engine.commands.tasks import MAX_SECONDS
from BiometricNavLib.engine.process import EngineProcess
from BiometricNavLib.engine.status import Status
from BiometricNavLib.engine.virtual import suite_profile
from BiometricNavLib.errors import DeviceError, InputError, TrainingError
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.progress import Progress
from BiometricNavLib.reports.page import Section
from BiometricNavLib.simulation.suite_process import SuiteProcess
from BiometricNavLib.simulation.suite_settings import SuiteSettings

SETTINGS = SuiteSettings(
    amplitude_mm=20,
    period_s=3.3,
    echo_time_s=0.006,
    breathing_ppm_per_mm=0.01,
    focus_sigma_mm=3,
    beam_sigma_mm=8,
    heating_c_per_j=0.1,
    echo_port=0,
    scanner_port=0,
)
TARGET_ORGAN_MM = (70.0, 0.0, 0.0)
"""The liver's lesion."""
LONGEST_WAIT_S = 10.0
_STALE_AFTER_S = 0.5  # A laptop at other work pauses for longer than a site's profile would allow.
_LONGEST_SILENCE_S = 60.0
_CAUGHT_UP_S = 0.03
_LEAST_PACE = 0.9
_GATE = {"address": {"role": "server", "port": 0}}


@dataclass(frozen=True)
class Findings:
    facts: list[str]
    """Lines of "name: value", for the summary."""
    sections: dict[str, Section] = field(default_factory=dict)
    """By the name of their picture's file."""
    details: list[Section] = field(default_factory=list)
    """Only for the report."""


Review = Callable[[Record], Findings]
"""What a step returns. It is called once the record is closed, since drawing would disturb the live loop."""


@dataclass
class Session:
    suite: SuiteProcess
    engine: EngineProcess
    progress: Progress
    asides: list[Review] = field(default_factory=list)
    """Of what was done while the worker was busy, when nothing live is being measured."""

    def run(self, stage: str, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Let the scanner run for `seconds` of simulated time, which a slow computer stretches, or `until` is true.

        Returns whether it is.
        """
        engine, n_wanted = self.engine, seconds / self.suite.settings.repetition_time_s
        first = newest = engine.status.n_readouts
        heard_s = time.perf_counter()
        while newest - first < n_wanted and not until():
            self.progress(stage, (newest - first) / n_wanted)
            self.suite.check()
            engine.poll(0.02)
            if engine.status.n_readouts > newest:
                newest, heard_s = engine.status.n_readouts, time.perf_counter()
            elif time.perf_counter() - heard_s > _LONGEST_SILENCE_S:
                raise DeviceError(f"The virtual scanner has sent nothing for {_LONGEST_SILENCE_S:g} s.")
        return bool(until())

    def arm(self) -> None:
        """Arm the gate, if the engine allows it."""
        if not self.engine.status.gate_armed and not self.engine.status.why_not_armable:
            with suppress(InputError):  # Tracking was lost since that status.
                self.engine.command("arm")

    def arm_until_open(self) -> None:
        def opened() -> bool:
            self.arm()
            return self.engine.status.gate_open

        self.run("Waiting for the gate", LONGEST_WAIT_S, opened)

    def task(
        self,
        stage: str,
        command: str,
        seconds: float,
        meanwhile: Callable[[Progress], Review] | None = None,
        **arguments: Any,
    ) -> dict[str, Any]:
        """Have one of the engine's tasks gather for `seconds` of simulated time, and return its result."""
        engine = self.engine
        engine.command(command, seconds=MAX_SECONDS, **arguments)
        self.run(stage, seconds)
        engine.command("finish")
        if meanwhile:
            self.asides.append(meanwhile(self._poll_and_report))
            # On a busy computer that work has put the suite behind, which the next step would take for delay.
            self.run("Letting the suite catch up", LONGEST_WAIT_S, lambda: engine.status.echo_age_s < _CAUGHT_UP_S)
        while engine.status.task:
            self.progress(engine.status.task_stage, engine.status.task_fraction)
            engine.poll(0.1)
        return engine.wait_for_task()

    def _poll_and_report(self, stage: str, fraction: float) -> None:
        self.engine.poll()
        self.progress(stage, fraction)


@contextmanager
def open_session(record_path: Path, progress: Progress) -> Iterator[Session]:
    """However it is left, the engine closes the record and both processes end."""
    progress("Starting the virtual suite", 0)
    with (
        SuiteProcess(SETTINGS) as suite,
        EngineProcess(suite_profile(suite, stale_after_s=_STALE_AFTER_S, gate=_GATE), record_path) as engine,
    ):
        progress("Starting the engine", 0)
        suite.connect_gate(engine.wait_ready()["gate_port"])
        engine.wait(lambda: engine.status.connections and all(engine.status.connections.values()))
        try:
            yield Session(suite, engine, progress)
        except TrainingError as error:
            raise TrainingError(f"{error} {why_slow(engine.status)}".strip()) from error


def why_slow(status: Status) -> str:
    """Nothing, if the virtual scanner has kept up with the clock."""
    pace = status.n_readouts * SETTINGS.repetition_time_s / max(status.time_s, 1e-9)
    busy = f"The virtual suite ran at {pace:.0%} of real time: stop other work on this computer, and try again."
    return busy * (pace < _LEAST_PACE)
