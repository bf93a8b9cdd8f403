"""Schwartz's experiment 3.4 in the virtual suite, over real sockets, with a delay of 27 ms.

The residual is the standard deviation of the applied plane less the simulated phantom's true position. On a real
phantom the thesis reports 0.57 mm without prediction and 0.38 mm with it. A scanner that follows only every image
cannot keep up at these settings, where an image takes a quarter of the motor's period.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.rehearsal import MOTOR_PERIOD_S, SETTINGS, rehearse
from BiometricNavLib.engine.process import EngineProcess
from BiometricNavLib.engine.virtual import suite_profile
from BiometricNavLib.errors import TrainingError
from BiometricNavLib.simulation.suite_process import SuiteProcess
from BiometricNavLib.simulation.suite_settings import SuiteSettings
from BiometricNavLib.simulation.truth import Truth

_CATCHING_UP_S = 2.0
_SETTLING_S = {"excitation": 0.5, "image": 3.0}
"""By then the scanner has taken up a change."""


@dataclass(frozen=True)
class Outcome:
    unpredicted_mm: float
    predicted_mm: float
    delay_ms: float
    """Both are NaN if the engine's verification failed."""
    n_losses: int


def residual_mm(truth: Truth) -> float:
    """The applied plane less the phantom's true position, along the motion, over every excitation.

    It is the standard deviation, as in the thesis: the mean only shows which end of the stroke the table calls zero.
    """
    return float((truth.plane_centre_ras_mm - truth.displacement_ras_mm)[:, 2].std())


def measure(data_folder: Path | None, seconds: float = 2 * MOTOR_PERIOD_S, n_shots: int = 10_000) -> list[Figure]:
    """Both tables come from one training stretch, and take turns in one engine, on one running suite."""
    with rehearse(n_shots) as rehearsal:
        table, thesis_table = rehearsal.table(), rehearsal.table("thesis")
        with closed_loop(SETTINGS, rehearsal.folder / "excitation.bnav") as loop:
            ours = calibrate_and_follow(*loop, table, "auto", seconds)
            thesis = calibrate_and_follow(*loop, thesis_table, "thesis", seconds)
        with closed_loop(replace(SETTINGS, follows="image"), rehearsal.folder / "image.bnav") as loop:
            slow = calibrate_and_follow(*loop, table, "auto", seconds)
    ratio = thesis.unpredicted_mm / ours.predicted_mm
    name = f"Closed-loop residual, predicted, beside the thesis's unpredicted ({ratio:.1f} times less)"
    return [
        Figure(name, ours.predicted_mm, thesis.unpredicted_mm, "mm", "at most a third", ratio >= 3),
        Figure("Residual, both unpredicted (published: 0.57 mm)", ours.unpredicted_mm, thesis.unpredicted_mm, "mm"),
        Figure("Residual, both predicted (published: 0.38 mm)", ours.predicted_mm, thesis.predicted_mm, "mm"),
        Figure(f"Measured delay, set to {1000 * SETTINGS.delay_s:g} ms", ours.delay_ms, thesis.delay_ms, "ms"),
        Figure("Times lost or stale, which would inflate a residual", ours.n_losses, thesis.n_losses, ""),
        Figure("Scanner that follows every image: residual, unpredicted", slow.unpredicted_mm, None, "mm"),
        Figure("Scanner that follows every image: residual, predicted", slow.predicted_mm, None, "mm"),
        Figure("Scanner that follows every image: measured delay", slow.delay_ms, None, "ms"),
    ]


@contextmanager
def closed_loop(settings: SuiteSettings, record_path: Path) -> Iterator[tuple[SuiteProcess, EngineProcess]]:
    with SuiteProcess(settings) as suite, EngineProcess(suite_profile(suite), record_path) as engine:
        engine.wait(lambda: engine.status.connections and all(engine.status.connections.values()))
        engine.command("set_plane", plane_to_organ=np.array(settings.plane_to_ras))
        yield suite, engine


def calibrate_and_follow(
    suite: SuiteProcess, engine: EngineProcess, table: bytes, filter_method: str, seconds: float
) -> Outcome:
    """Follow unpredicted for `seconds` while the engine calibrates, then as long again with the filter it fitted."""
    settling_s = _SETTLING_S[suite.settings.follows]
    engine.command("load_table", content=table)
    engine.command("set_sequence", sequence="navigator")
    engine.command("start_tracking")
    # Loading the thesis's table plans transforms. The echoes that pile up meanwhile must not count against it.
    watch(suite, engine, 0, _CATCHING_UP_S)
    engine.wait(lambda: engine.status.state == "tracking")
    states: list[str | None] = []
    engine.on_event = lambda event: states.append(event.get("state"))
    engine.command("verify", seconds=seconds + settling_s, method=filter_method)
    unpredicted_mm, predicted_mm, delay_ms = watch(suite, engine, settling_s, seconds), math.nan, math.nan
    with suppress(TrainingError):  # Images that take a quarter of a period may leave no delay that can be measured.
        if (result := engine.wait_for_task())["passed"]:
            predicted_mm, delay_ms = watch(suite, engine, settling_s, seconds), 1000 * result["delay_s"]
    return Outcome(unpredicted_mm, predicted_mm, delay_ms, states.count("lost") + states.count("stale"))


def watch(suite: SuiteProcess, engine: EngineProcess, settling_s: float, seconds: float) -> float:
    """The residual over `seconds`, from `settling_s` on."""
    first, end = (
        engine.status.n_readouts + round(time_s / suite.settings.repetition_time_s)
        for time_s in (settling_s, settling_s + seconds)
    )
    engine.wait(lambda: engine.status.n_readouts >= end, 60 + 2 * seconds)
    return residual_mm(suite.truth(first))
