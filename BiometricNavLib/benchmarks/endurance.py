"""Whether memory and latency stay flat through a long recorded run, at 1,000 simulated echoes a second.

It runs only when it is named, and writes 0.5 GB a minute to a temporary record. Memory leaves out the libraries' code,
which the system may page out and so hide a leak. A computer's own speed drifts over half an hour, so at the end the
engine also takes turns of a second with one that has just started.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.echo_peer import EchoPeer, engine_and_peer
from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.latency import RATE_HZ, TAIL_MS, Trial, count_unrecorded, working_process
from BiometricNavLib.benchmarks.rehearsal import MOTOR_PERIOD_S, free_echoes, rehearse
from BiometricNavLib.engine.process import EngineProcess
from BiometricNavLib.errors import FileError, InputError
from BiometricNavLib.progress import Progress, no_progress

MIN_MINUTES, MAX_MINUTES = 0.01, 600
_BYTES_PER_S = 9e6
_SPARE_BYTES = 500e6
_MEMORY_GROWTH, _MEDIAN_GROWTH, _AGEING = 1.05, 1.25, 1.1
_N_TURNS, _TURN_S = 20, 1.0


def measure(
    data_folder: Path | None, minutes: float = 30.0, progress: Progress = no_progress, n_shots: int = 10_000
) -> list[Figure]:
    """The record goes into the system's temporary folder, and is deleted."""
    if not MIN_MINUTES <= minutes <= MAX_MINUTES:
        raise InputError(f"The run must last from {MIN_MINUTES} to {MAX_MINUTES} minutes, not {minutes:g}.")
    seconds, folder = 60 * minutes, tempfile.gettempdir()
    if (needed := seconds * _BYTES_PER_S + _SPARE_BYTES) > (free := shutil.disk_usage(folder).free):
        raise FileError(
            f"The run needs {needed / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f}: "
            "shorten it, or name another folder in TMPDIR."
        )
    n_echoes, n_a_turn = round(seconds * RATE_HZ), round(min(seconds / 100, _TURN_S) * RATE_HZ)
    turns_s = _N_TURNS * n_a_turn / RATE_HZ
    with rehearse(n_shots) as rehearsal:
        path, table = rehearsal.folder / "long.bnav", rehearsal.table()
        echoes = free_echoes(RATE_HZ, min(seconds, MOTOR_PERIOD_S))
        with engine_and_peer(table, path, echoes, RATE_HZ, seconds + turns_s) as (engine, peer):
            memory_mb = _run(engine, peer, n_echoes, progress)
            with engine_and_peer(table, rehearsal.folder / "new.bnav", echoes, RATE_HZ, turns_s) as (new, new_peer):
                for start in range(0, _N_TURNS * n_a_turn, n_a_turn):
                    _take_turn(new, new_peer, start, n_a_turn)
                    _take_turn(engine, peer, n_echoes + start, n_a_turn)
        trial = Trial(peer.timings, count_unrecorded(path, peer.timings))
    tenths = slice(n_echoes // 10), slice(n_echoes - n_echoes // 10, n_echoes)
    median_ms, tail_ms = ([trial.timings.latency_ms(percentile, part) for part in tenths] for percentile in (50, 99))
    rows = [
        ("Engine's own memory", memory_mb, "MB", _MEMORY_GROWTH * memory_mb[0], "at most 5% more"),
        ("Median latency", median_ms, "ms", _MEDIAN_GROWTH * median_ms[0], "at most 25% more"),
        ("99th percentile of latency", tail_ms, "ms", TAIL_MS, f"under {TAIL_MS:g} ms"),
    ]
    figures = []
    for name, (first, last), unit, limit, target in rows:
        figures.append(Figure(f"{name}, first tenth of {minutes:g} min", first, None, unit))
        figures.append(Figure(f"{name}, last tenth", last, None, unit, target, last < limit))
    old_ms, new_ms = trial.timings.latency_ms(50, slice(n_echoes, None)), new_peer.timings.latency_ms(50)
    name, is_flat = "Median latency afterwards, by turns", old_ms < _AGEING * new_ms
    figures.append(Figure(name, old_ms, new_ms, "ms", "at most 10% more", is_flat, peer="a new engine"))
    name = f"Answers or recorded echoes missing, of {len(trial.timings.sent_s):,}"
    return [*figures, Figure(name, trial.n_lost, None, "", "none", not trial.n_lost)]


def _take_turn(engine: EngineProcess, peer: EchoPeer, first: int, n_echoes: int) -> None:
    peer.send(lambda _: engine.poll(), slice(first, first + n_echoes))
    peer.await_answer(first + n_echoes - 1)


def _run(engine: EngineProcess, peer: EchoPeer, n_echoes: int, progress: Progress) -> list[float]:
    """Send the echoes. Returns the engine's own memory in megabytes, in the first tenth and in the last."""
    working, own_mb = working_process(engine), list[float]()

    def chore(n_sent: int) -> None:
        engine.poll()
        if n_sent >= len(own_mb) * n_echoes / 200:
            memory = working.memory_info()
            own_mb.append((memory.rss - getattr(memory, "shared", 0)) / 1e6)  # Only Linux tells that part.
            progress("Measuring endurance", n_sent / n_echoes)

    peer.send(chore, slice(n_echoes))
    peer.await_answer(n_echoes - 1)
    n_readings = max(len(own_mb) // 10, 1)
    return [float(np.median(part)) for part in (own_mb[:n_readings], own_mb[-n_readings:])]
