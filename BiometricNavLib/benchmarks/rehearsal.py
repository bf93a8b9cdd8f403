"""Experiment 3.4's training stretch, recorded in simulated time, so that any method can be trained from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from BiometricNavLib.benchmarks.phantom import NAVIGATOR_NOISE_MM, TRACKING_STROKE_MM, TRAINING_STROKE_MM
from BiometricNavLib.engine.jobs.finding import JOBS
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.progress import no_progress
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_3_4
from BiometricNavLib.simulation.virtual_suite import VirtualSuite

SETTINGS = replace(
    EXPERIMENT_3_4,
    amplitude_mm=TRACKING_STROKE_MM,
    delay_s=0.027,
    navigator_noise_mm=NAVIGATOR_NOISE_MM,
    echo_snr=3,
    echo_port=0,
    scanner_port=0,
)
MOTOR_PERIOD_S = 9.9


@dataclass(frozen=True)
class Rehearsal:
    folder: Path
    """Temporary. It holds the training's record, and has room for others."""
    n_shots: int

    @property
    def record_path(self) -> Path:
        return self.folder / "training.bnav"

    def job(self, method: str) -> dict[str, Any]:
        """What the engine gives its worker, to train on this stretch."""
        ids = [1, self.n_shots]
        return {
            "stretch": {"path": str(self.record_path), "echo_ids": ids, "readout_ids": ids, "table_id": None},
            "setup": {
                "settings": {"method": method},
                "extend": False,
                "acquisition": {"sample_rate_hz": SETTINGS.sample_rate_hz},
                "direction": None,
                "region_mm": None,
                "simulated": True,
                "plane": None,
            },
        }

    def table(self, method: str = "default") -> bytes:
        return JOBS["train"](**self.job(method), progress=no_progress)["table"]


@contextmanager
def rehearse(n_shots: int = 10_000) -> Iterator[Rehearsal]:
    with TemporaryDirectory(prefix="biometricnav-") as folder:
        rehearsal = Rehearsal(Path(folder), n_shots)
        suite = VirtualSuite(replace(SETTINGS, amplitude_mm=TRAINING_STROKE_MM, sequence="navigator"))
        with RecordWriter.create(rehearsal.record_path) as writer:
            for shot in suite.run(n_shots * SETTINGS.repetition_time_s):
                if shot.echo and shot.readout:
                    writer.add_echo(shot.echo)
                    writer.add_readout(shot.readout, corrected=False)
        yield rehearsal


def free_echoes(rate_hz: float, duration_s: float = MOTOR_PERIOD_S) -> np.ndarray:
    """(shots, samples) of the same phantom at its tracking stroke. One period can be repeated without a jump."""
    suite = VirtualSuite(replace(SETTINGS, trigger="free", free_rate_hz=rate_hz))
    return np.array([shot.echo.samples for shot in suite.run(duration_s) if shot.echo])
