"""Whether memory and latency stay flat through a long recorded run, at 1,000 simulated echoes a second.

It runs only when it is named, and writes 0.5 GB a minute to a temporary record.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.echo_peer import engine_and_peer
from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.latency import RATE_HZ, TAIL_MS, Trial, count_unrecorded, working_process
from BiometricNavLib.benchmarks.rehearsal import MOTOR_PERIOD_S, free_echoes, rehearse
from BiometricNavLib.errors import FileError, InputError
from BiometricNavLib.progress import Progress, no_progress

MIN_MINUTES, MAX_MINUTES = 0.01, 600
_BYTES_PER_S = 9e6
_SPARE_BYTES = 500e6
_MEMORY_GROWTH, _MEDIAN_GROWTH = 1.05, 1.25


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
    with rehearse(n_shots) as rehearsal:
        path, echoes = rehearsal.folder / "long.bnav", free_echoes(RATE_HZ, min(seconds, MOTOR_PERIOD_S))
        with engine_and_peer(rehearsal.table(), path, echoes, RATE_HZ, seconds) as (engine, peer):
            working, n_echoes = working_process(engine), len(peer.timings.sent_s)
            resident_mb: list[float] = []

            def chore(n_sent: int) -> None:
                engine.poll()
                if n_sent >= len(resident_mb) * n_echoes / 200:
                    resident_mb.append(working.memory_info().rss / 1e6)
                    progress("Measuring endurance", n_sent / n_echoes)

            peer.send(chore)
            peer.await_answer()
        trial = Trial(peer.timings, count_unrecorded(path, peer.timings))
    tenths = slice(n_echoes // 10), slice(-(n_echoes // 10), None)
    n_readings = max(len(resident_mb) // 10, 1)
    memory_mb = [float(np.median(part)) for part in (resident_mb[:n_readings], resident_mb[-n_readings:])]
    median_ms, tail_ms = ([trial.timings.latency_ms(percentile, part) for part in tenths] for percentile in (50, 99))
    rows = [
        ("Engine's resident memory", memory_mb, "MB", _MEMORY_GROWTH * memory_mb[0], "at most 5% more"),
        ("Median latency", median_ms, "ms", _MEDIAN_GROWTH * median_ms[0], "at most 25% more"),
        ("99th percentile of latency", tail_ms, "ms", TAIL_MS, f"under {TAIL_MS:g} ms"),
    ]
    figures = []
    for name, (first, last), unit, limit, target in rows:
        figures.append(Figure(f"{name}, first tenth of {minutes:g} min", first, None, unit))
        figures.append(Figure(f"{name}, last tenth", last, None, unit, target, last < limit))
    name = f"Answers or recorded echoes missing, of {n_echoes:,}"
    return [*figures, Figure(name, trial.n_lost, None, "", "none", not trial.n_lost)]
