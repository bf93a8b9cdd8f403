"""Position error and validity: Schwartz's experiments 3.4 and 4.1 simulated, and real liver.

Four simulated tissues have a beam 2 mm wide, an SNR of 3 and 0.2 mm of navigator noise. In the real liver, each of
three frames trains a table on its lines, 0.1 mm apart, which then tracks the next frame. The thesis's threshold would
reject every echo there, so its method is judged on the nearest entry alone.
"""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.phantom import TRACKING_STROKE_MM, TRAINING_STROKE_MM, TrainingRun, motor_positions_mm
from BiometricNavLib.files.echoes import read_echoes
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import track
from BiometricNavLib.tracking.training import train

_METHODS = ("default", "thesis")
_N_TISSUES = 4
_LINE_MM = 0.1


def measure(data_folder: Path | None) -> list[Figure]:
    errors = np.concatenate([_simulated_errors_mm(seed) for seed in range(_N_TISSUES)], axis=-1)
    on_path, sideways, far, past = errors.swapaxes(0, 1)
    rms_mm, thesis_rms_mm = np.sqrt(np.nanmean(on_path**2, axis=1)).tolist()
    figures = [
        Figure(
            "Position error, RMS", rms_mm, thesis_rms_mm, "mm", "a third of the thesis's", 3 * rms_mm <= thesis_rms_mm
        ),
        _share("Valid on the path", np.isfinite(on_path)),
        _share("Valid and within 1 mm, 1 mm sideways", sideways < 1, least=99),
        _share("Valid, 3 to 5 mm sideways", np.isfinite(far), most=0.1),
        _share("Valid, 3 to 6 mm past either end", np.isfinite(past), most=0.1),
    ]
    if data_folder:
        lines_out = _liver_errors_mm(data_folder / "rf-liver" / "MouseLiverRF.mha") / _LINE_MM
        figures.append(_share("Real liver, next frame: valid and within one line", lines_out <= 1 + 1e-9, least=80))
        figures.append(_share("Real liver, next frame: valid but over three lines out", lines_out > 3 + 1e-9, most=1))
    return figures


def _share(name: str, hits: np.ndarray, least: float | None = None, most: float | None = None) -> Figure:
    ours, thesis = (100 * hits.mean(axis=1)).tolist()
    if least is not None:
        return Figure(name, ours, thesis, "%", f"at least {least}%", ours >= least)
    return Figure(name, ours, thesis, "%", *((f"under {most}%", ours < most) if most is not None else ()))


def _errors_mm(table: MappingTable, echoes: np.ndarray, truth_mm: np.ndarray) -> np.ndarray:
    """NaN where lost."""
    return np.abs(track(table, echoes).position_mm[:, 0] - truth_mm)


def _simulated_errors_mm(seed: int) -> np.ndarray:
    """(methods, cases, shots) over one cycle of the motor."""
    run, rng = TrainingRun.as_published(seed), np.random.default_rng(seed)
    path_mm = motor_positions_mm(TRACKING_STROKE_MM, 1112)
    sides = rng.choice([-1, 1], len(path_mm))
    past_mm = sides * (TRAINING_STROKE_MM / 2 + rng.uniform(3, 6, len(path_mm)))
    cases = [(path_mm, 0), (path_mm, (-1) ** seed), (path_mm, sides * rng.uniform(3, 5, len(path_mm))), (past_mm, 0)]
    recordings = [(run.tissue.echoes(along_mm, sideways_mm), along_mm) for along_mm, sideways_mm in cases]
    tables = [run.table(method=method) for method in _METHODS]
    return np.array([[_errors_mm(table, *recording) for recording in recordings] for table in tables])


def _liver_errors_mm(path: Path) -> np.ndarray:
    """(methods, shots): each of the first three frames trains a table, which tracks the frame after it."""
    with read_echoes(path, frame="all") as recording:
        frames = recording.echoes[:].reshape(4, -1, recording.echoes.shape[1])
    lines_mm = np.arange(frames.shape[1]) * _LINE_MM
    errors_mm: list[list[np.ndarray]] = [[], []]
    for frame, following in itertools.pairwise(frames):
        ours, thesis = (train(frame, lines_mm, sample_rate_hz=60e6, method=method) for method in _METHODS)
        # Its threshold would reject every echo here, so the thesis's method is judged on its nearest entry alone.
        thesis = replace(thesis, model=replace(thesis.model, threshold=-np.inf))  # type: ignore[arg-type]
        for errors, table in zip(errors_mm, (ours, thesis), strict=True):
            errors.append(_errors_mm(table, following, lines_mm))
    return np.reshape(errors_mm, (2, -1))
