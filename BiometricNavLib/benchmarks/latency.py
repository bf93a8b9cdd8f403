"""From sending an echo to receiving its transform, over loopback, and what a killed engine's record lacks.

Simulated echoes come at 1,000 a second for 10 s. The thesis's search runs in the same engine, at 100 a second.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from BiometricNavLib.benchmarks.echo_peer import Timings, engine_and_peer
from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.rehearsal import MOTOR_PERIOD_S, Rehearsal, free_echoes, rehearse
from BiometricNavLib.errors import RecordError
from BiometricNavLib.link.child import ChildProcess, unwrap
from BiometricNavLib.procedure.record import open_record

RATE_HZ = 1000
THESIS_RATE_HZ = 100
"""Its search takes several milliseconds, so it cannot keep up with 1,000 echoes a second."""
MEDIAN_MS, TAIL_MS = 0.5, 2.0
_MOST_LACKING_S = 0.25


@dataclass(frozen=True)
class Trial:
    timings: Timings
    n_unrecorded: int

    @property
    def n_lost(self) -> int:
        return self.timings.n_unanswered + self.n_unrecorded


def measure(data_folder: Path | None, seconds: float = 10.0, n_shots: int = 10_000, n_kills: int = 5) -> list[Figure]:
    with rehearse(n_shots) as rehearsal:
        ours, thesis = (
            (rehearsal.table(method), free_echoes(rate_hz, min(seconds, MOTOR_PERIOD_S)), rate_hz, seconds)
            for method, rate_hz in (("default", RATE_HZ), ("thesis", THESIS_RATE_HZ))
        )
        path = rehearsal.folder / "live.bnav"
        figures = [Figure("Echoes a second, of 4,096 samples, in the rows below", RATE_HZ, THESIS_RATE_HZ, "Hz")]
        figures += _figures("recording", trial(path, *ours), trial(path, *thesis))
        figures += _figures("not recording", trial(None, *ours), trial(None, *thesis))
        with BusyWorker(rehearsal) as worker:
            figures += _figures("recording, worker training", trial(path, *ours, worker), trial(path, *thesis, worker))
            figures.append(Figure("The worker's share of a core meanwhile", 100 * worker.share_of_a_core(), None, "%"))
        lacking_s = max(
            lacking_after_kill_s(rehearsal.folder / f"killed-{number}.bnav", ours[0], ours[1], after_s)
            for number, after_s in enumerate(np.random.default_rng().uniform(0.05, 0.3, n_kills) * seconds)
        )
    name, target = f"Most that the record lacks, in {n_kills} kills at random moments", f"at most {_MOST_LACKING_S} s"
    return [*figures, Figure(name, lacking_s, None, "s", target, lacking_s <= _MOST_LACKING_S)]


def trial(
    record_path: Path | None,
    table: bytes,
    echoes: np.ndarray,
    rate_hz: float,
    seconds: float,
    worker: ChildProcess | None = None,
) -> Trial:
    """The record is counted, then deleted."""
    with engine_and_peer(table, record_path, echoes, rate_hz, seconds) as (engine, peer):

        def chore(_: int) -> None:
            engine.poll()
            if worker:
                worker.poll()

        peer.send(chore)
        peer.await_answer()
    return Trial(peer.timings, count_unrecorded(record_path, peer.timings) if record_path else 0)


def count_unrecorded(record_path: Path, timings: Timings) -> int:
    with open_record(record_path) as record:
        n_stored = len(record.echoes)
    record_path.unlink()
    return len(timings.sent_s) - n_stored


def _figures(condition: str, ours: Trial, thesis: Trial) -> list[Figure]:
    figures = []
    for name, percentile, limit_ms in (("median", 50, MEDIAN_MS), ("99th percentile", 99, TAIL_MS)):
        ours_ms, thesis_ms = (each.timings.latency_ms(percentile) for each in (ours, thesis))
        label = f"Echo to transform, {condition}: {name}"
        figures.append(Figure(label, ours_ms, thesis_ms, "ms", f"under {limit_ms:g} ms", ours_ms < limit_ms))
    label = f"Answers or recorded echoes missing, of {len(ours.timings.sent_s):,}"
    return [*figures, Figure(label, ours.n_lost, thesis.n_lost, "", "none", not ours.n_lost)]


class BusyWorker(ChildProcess):
    """The engine's worker, started as the engine starts it, training one table after another while it is polled.

    The engine does not track while its own worker trains, so this is a second one.
    """

    def __init__(self, rehearsal: Rehearsal) -> None:
        n_threads = max((os.cpu_count() or 2) - 1, 1)
        super().__init__("worker", "BiometricNavLib.engine.jobs.worker", {}, self._on_outcome, n_threads=n_threads)
        self.n_tables, self._job = 0, rehearsal.job("default")
        self.wait_ready()
        self._start_s, self._used_before_s = time.perf_counter(), self._used_s()
        self.tell(job="train", **self._job)

    def _on_outcome(self, message: dict[str, Any]) -> None:
        if "stage" not in message:
            self.n_tables += "table" in unwrap(message)
            self.tell(job="train", **self._job)

    def share_of_a_core(self) -> float:
        return (self._used_s() - self._used_before_s) / (time.perf_counter() - self._start_s)

    def _used_s(self) -> float:
        return sum(working_process(self).cpu_times()[:2])


def working_process(child: ChildProcess) -> psutil.Process:
    """On Windows, a virtual environment's Python is a launcher, whose child does the work."""
    child.check()
    process = psutil.Process(child.pid)
    return (process.children() or [process])[0]


def lacking_after_kill_s(record_path: Path, table: bytes, echoes: np.ndarray, after_s: float) -> float:
    """Kill the engine in mid-stream. Return how long before that the first echo that its record lacks was sent."""
    with engine_and_peer(table, record_path, echoes, RATE_HZ, after_s) as (engine, peer):
        working = working_process(engine)
        peer.send(lambda _: engine.poll())
        working.kill()
        killed_s = time.perf_counter()
        engine.close()
    with open_record(record_path) as record:
        stored = record.echoes[:]
    if len(stored) and not np.array_equal(stored, echoes[np.arange(len(stored)) % len(echoes)]):
        raise RecordError("The killed engine's record does not hold the echoes that were sent.")
    return killed_s - float(np.append(peer.timings.sent_s, killed_s)[len(stored)])
