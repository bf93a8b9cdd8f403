"""What the worker does with recordings in files."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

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

_MAPS = ("change_c", "uncertainty_c", "dose_cem43", "dose_lower_cem43", "dose_upper_cem43")
_SCAN_WORDS = {
    "echo_time_s": "the echo time (echo_time_s=)",
    "field_t": "the field (field_t=)",
    "pixel_mm": "the pixel size (pixel_mm=)",
    "times_s": "the time between frames (frame_interval_s=)",
}


def share_out(options: dict[str, Any], *takers: Callable[..., Any]) -> list[dict[str, Any]]:
    """Give each function the options that it names."""
    names = [inspect.signature(taker).parameters.keys() for taker in takers]
    if unknown := options.keys() - {name for taken in names for name in taken}:
        raise InputError(f"There is no option {min(unknown)!r}.")
    return [{name: options[name] for name in taken & options.keys()} for taken in names]


def train_from_files(
    echoes: str, positions: str, sample_rate_hz: float | None, options: dict[str, Any], progress: Progress
) -> dict[str, Any]:
    for_echoes, for_positions, for_pairing, settings = share_out(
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
    for_echoes, for_times = share_out(options, read_echoes, shot_times_s)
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


def measure_temperature(
    path: str,
    options: dict[str, Any],
    out: str,
    progress: Progress,
    placed: dict[str, Any] | None = None,
    fat: Any = None,
) -> dict[str, Any]:
    """Measure all slices or one, into the folder `out`. `placed` has the geometry and times of bare arrays."""
    from BiometricNavLib.engine.thermal.regions import fat_in_images
    from BiometricNavLib.files.phase import read_phase
    from BiometricNavLib.files.phase_images import UNPLACED, PhaseImages
    from BiometricNavLib.thermometry.series import temperature

    reading, choice, given = share_out(options, read_phase, PhaseImages.time_series, temperature)
    phase = read_phase(path, progress=progress, **reading)
    series = phase.time_series(**choice) if choice else phase.volume_series()
    if len(series.images) <= given["baselines"] and series.images.ndim == 4:
        raise InputError("The slices have no frame after the baselines; if the third axis is time, give as_frames=1.")
    notes = [note for note in phase.notes if not (placed and note == UNPLACED)]
    if placed:
        series = replace(series, pixel_mm=tuple(np.linalg.norm(placed["ijk_to_ras"][:3, 1::-1], axis=0)), **placed)
    stated = {name: getattr(series, name) for name in ("echo_time_s", "field_t", "pixel_mm")}
    notes += [
        f"{name} {given[name]} is used, although the images say {np.mean(value):g}."
        for name, value in stated.items()
        if name in given and value is not None and not np.allclose(given[name], value, rtol=0.01)
    ]
    if "frame_interval_s" not in given:
        stated["times_s"] = None if series.times_s is None else series.times_s - series.times_s[0]
    settings: dict[str, Any] = stated | {"valid": series.valid} | given
    if missing := [_SCAN_WORDS[name] for name in stated if settings[name] is None]:
        raise InputError(" ".join([f"The images do not state {' or '.join(missing)}: give what is missing.", *notes]))
    row_mm, column_mm = np.broadcast_to(settings["pixel_mm"], 2)
    ijk_to_ras = series.ijk_to_ras if series.pixel_mm else series.ijk_to_ras * [column_mm, row_mm, 1, 1]
    if fat:
        settings["fat_mask"] = fat_in_images(fat, series.images.shape[1:], ijk_to_ras)
    heat = temperature(series.images, progress=progress, axes=("slices",) * (series.images.ndim - 3), **settings)
    if not heat.valid[given["baselines"] :].any():
        raise InputError(f"No frame after the baselines could be measured. {heat.reasons[-1]}")
    np.savez(Path(out, "maps.npz"), magnitude=np.abs(series.images), **{name: getattr(heat, name) for name in _MAPS})
    hottest = np.nanargmax(heat.peak_c)
    return {
        "ijk_to_ras": ijk_to_ras,
        "curve": [heat.times_s, heat.peak_c, heat.peak_uncertainty_c],
        "reasons": heat.reasons,
        "summary": [
            f"{heat.state.capitalize()}: at most {heat.peak_c[hottest]:+.1f} °C, at {heat.times_s[hottest]:.1f} s",
            f"Frames: {len(heat.valid)}, of which {np.sum(~heat.valid)} invalid",
            f"Echo time {1e3 * settings['echo_time_s']:g} ms, field {settings['field_t']:.3g} T",
            *(f"ALARM at {alarm.time_s:.1f} s: {alarm.message}" for alarm in heat.alarms),
            *(f"Note: {note}" for note in (*heat.notes, *notes)),
        ],
    }
