"""What the worker does with recordings in files."""

import inspect
from collections.abc import Callable
from typing import Any

from BiometricNavLib.errors import InputError
from BiometricNavLib.files.echoes import read_echoes
from BiometricNavLib.files.pairing import positions_at_echoes, shot_times_s
from BiometricNavLib.files.positions import read_positions
from BiometricNavLib.progress import Progress
from BiometricNavLib.signals import Acquisition
from BiometricNavLib.tracking.settings import TrainingSettings
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import track
from BiometricNavLib.tracking.training import train


def _share_out(options: dict[str, Any], *takers: Callable[..., Any]) -> list[dict[str, Any]]:
    """Give each function the options that it names."""
    names = [inspect.signature(taker).parameters.keys() for taker in takers]
    if unknown := options.keys() - {name for taken in names for name in taken}:
        raise InputError(f"There is no option {min(unknown)!r}.")
    return [{name: options[name] for name in taken & options.keys()} for taken in names]


def train_from_files(
    echoes: str, positions: str, sample_rate_hz: float | None, options: dict[str, Any], progress: Progress
) -> dict[str, Any]:
    for_echoes, for_positions, for_pairing, settings = _share_out(
        options, read_echoes, read_positions, positions_at_echoes, TrainingSettings
    )
    with read_echoes(echoes, progress=progress, **for_echoes) as recording:
        if not (sample_rate_hz := sample_rate_hz or recording.sample_rate_hz):
            raise InputError("The echoes do not state their sample rate: give it.")
        given = read_positions(positions, **for_positions)
        pairing = positions_at_echoes(recording, given, **for_pairing)
        settings |= {"sample_rate_hz": sample_rate_hz, "times_s": pairing.times_s}
        table = train(recording.echoes, pairing.positions_mm, progress=progress, **settings)
    notes = [f"Note: {note}" for note in (*recording.notes, *given.notes, *pairing.notes)]
    return {"table": table.to_bytes(), "summary": [*table.summary(), *notes]}


def track_file(echoes: str, table: bytes, options: dict[str, Any], progress: Progress) -> dict[str, Any]:
    for_echoes, for_times = _share_out(options, read_echoes, shot_times_s)
    mapping = MappingTable.from_bytes(table)
    with read_echoes(echoes, progress=progress, **for_echoes) as recording:
        if recording.sample_rate_hz:
            mapping.check_acquisition(Acquisition(recording.sample_rate_hz))
        tracked, times_s = track(mapping, recording.echoes, progress=progress), shot_times_s(recording, **for_times)
    return {
        "track": vars(tracked),
        "times_s": times_s,
        "summary": [*tracked.summary(), *(f"Note: {note}" for note in recording.notes)],
    }
