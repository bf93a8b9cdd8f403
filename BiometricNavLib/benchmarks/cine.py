"""Ordering is measured on simulated echoes of 4,096 samples at a signal-to-noise ratio of 3, as the motor phantom
makes nine strokes of 75 mm and back. The thesis's method makes its 1.2 million comparisons with this project's fast
dissimilarity.

Experiment 5.2 is simulated at its settings: 10,000 lines of 256 x 256 images over 220 mm, in 89 s, as the gel phantom
swings by 20 degrees about an axis 100 mm away. Errors are RMS over all shots, once the zero is matched. Image error is
against the noiseless phantom held at that zero, so the scan's noise counts in it. The thesis's method shares the
registration and the reconstruction.

The real object is a phantom's raw k-space (two coils, oversampled), moved by 12 and 16 mm and 14 degrees by resampling
it; its echoes are simulated. The liver sweeps are over real RF lines, with 10% noise added. The carotid recordings have
no reference, so the pulse rate in the pseudo-positions, a median over the eight elements, stands beside that in the
phase of the echoes.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy import fft
from scipy.stats import spearmanr

from BiometricNavLib.benchmarks.cine_real import measure_echoes, real_readouts
from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.phantom import TRAINING_STROKE_MM, motor_positions_mm
from BiometricNavLib.mri.poses import compose, in_plane, inverse
from BiometricNavLib.pseudoposition.embedding import pseudopositions
from BiometricNavLib.pseudoposition.motion import Motion, motion_from_kspace
from BiometricNavLib.simulation.anatomy import PHANTOMS
from BiometricNavLib.simulation.free_scan import free_scan
from BiometricNavLib.simulation.kspace import SliceEncoder
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_5_2

_Result = TypeVar("_Result")
_N_SHOTS = 10_000


def measure(data_folder: Path | None) -> list[Figure]:
    figures = _ordering() + _experiment()
    return figures + _real_object(data_folder) + measure_echoes(data_folder) if data_folder else figures


def _timed(work: Callable[[], _Result]) -> tuple[_Result, float]:
    start_s = time.perf_counter()
    return work(), time.perf_counter() - start_s


def _ordering() -> list[Figure]:
    truth_mm, tissue = motor_positions_mm(TRAINING_STROKE_MM, 10 * _N_SHOTS), Tissue(snr=3, clutter=0)
    echoes = np.concatenate([(1000 * tissue.echoes(part)).astype(np.int16) for part in np.split(truth_mm, 10)])
    order, truth_mm = partial(pseudopositions, sample_rate_hz=tissue.sample_rate_hz), truth_mm[:_N_SHOTS]
    ours, ours_s = _timed(lambda: order(echoes[:_N_SHOTS])[:, 0])
    thesis, thesis_s = _timed(lambda: order(echoes[:_N_SHOTS], method="thesis")[:, 0])
    growth = _timed(lambda: order(echoes))[1] / ours_s
    rank, thesis_rank = (abs(spearmanr(along, truth_mm).statistic) for along in (ours, thesis))
    left, thesis_left = (
        100 * np.std(np.polyval(np.polyfit(along, truth_mm, 2), along) - truth_mm) / np.ptp(truth_mm)
        for along in (ours, thesis)
    )
    quick = ours_s < min(5, thesis_s / 2)
    return [
        Figure("Ordering 10,000 echoes", ours_s, thesis_s, "s", "under 5 s, and half the thesis's", quick),
        Figure("Ordering 100,000 echoes", growth, None, "times as long", "at most 12", growth <= 12),
        Figure("Rank correlation with the truth", rank, thesis_rank, "", "at least 0.999", rank >= 0.999),
        Figure("Range left after a quadratic fit, RMS", left, thesis_left, "%", "under 1%", left < 1),
    ]


def _experiment() -> list[Figure]:
    settings = EXPERIMENT_5_2
    scan, plane = free_scan(settings, _N_SHOTS), np.array(settings.plane_to_ras)
    truth = in_plane(np.linalg.inv(plane) @ scan.organ_to_ras @ plane)
    encoder = SliceEncoder(PHANTOMS[settings.phantom](), settings.matrix, settings.field_of_view_mm, settings.slice_mm)

    def still(pose: np.ndarray) -> np.ndarray:
        moved = np.eye(4)
        moved[:2, :2] = [[np.cos(pose[2]), -np.sin(pose[2])], [np.sin(pose[2]), np.cos(pose[2])]]
        moved[:2, 3] = pose[:2]
        organ_to_ras = plane @ moved @ np.linalg.inv(plane)
        return _magnitude(np.array([[encoder.line(plane, organ_to_ras, line) for line in range(settings.matrix)]]))

    def run(method: str) -> tuple[float, float, float, float]:
        options: dict[str, Any] = {
            "sample_rate_hz": settings.sample_rate_hz,
            "field_of_view_mm": settings.field_of_view_mm,
        }
        job = partial(motion_from_kspace, scan.echoes, scan.readouts, scan.line_numbers, method=method)
        motion, seconds = _timed(lambda: job(**options))
        return *_errors(motion, truth, still), seconds

    ours, thesis = run("default"), run("thesis")
    time_figure = Figure("Experiment 5.2: the whole job", ours[3], thesis[3], "s", "under 30 s", ours[3] < 30)
    return [*_figures("Experiment 5.2", ours[:3], thesis[:3]), time_figure]


def _real_object(folder: Path) -> list[Figure]:
    lines = np.arange(30 * 160) % 160
    swing = np.sin(2 * np.pi * np.arange(len(lines)) / 437)
    truth, tissue = np.outer(swing, [6, 8, 0.12]), Tissue()
    motion = motion_from_kspace(
        tissue.echoes(10 * swing),
        real_readouts(folder, truth, lines),
        lines,
        sample_rate_hz=tissue.sample_rate_hz,
        field_of_view_mm=200,
    )

    def still(pose: np.ndarray) -> np.ndarray:
        return _magnitude(real_readouts(folder, np.tile(pose, (160, 1)), np.arange(160)).swapaxes(0, 1))[:, 80:240]

    return _figures("Real object", _errors(motion, truth, still), (None, None, None))


def _magnitude(kspace: np.ndarray) -> np.ndarray:
    return np.linalg.norm(fft.fftshift(fft.ifft2(kspace, norm="ortho"), axes=(1, 2)), axis=0)


def _errors(motion: Motion, truth: np.ndarray, still: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float, float]:
    """Of rotation in degrees and translation in millimetres, and the uncorrected images' error over the corrected."""
    found = np.column_stack([motion.translation_mm, motion.rotation_rad])
    zero = np.nanmean(compose(inverse(found), truth), axis=0)
    squares, image = np.nanmean((compose(found, zero) - truth) ** 2, axis=0), still(zero)
    gain = np.linalg.norm(motion.uncorrected - image) / np.linalg.norm(motion.images - image)
    return float(np.degrees(np.sqrt(squares[2]))), float(np.sqrt(squares[:2].sum())), float(gain)


def _figures(name: str, ours: tuple[float, ...], thesis: tuple[float | None, ...]) -> list[Figure]:
    return [
        Figure(f"{name}: rotation error", ours[0], thesis[0], "degrees", "within 0.2", ours[0] <= 0.2),
        Figure(f"{name}: translation error", ours[1], thesis[1], "mm", "within 0.3 mm", ours[1] <= 0.3),
        Figure(f"{name}: image error below uncorrected", ours[2], thesis[2], "times", "at least 5", ours[2] >= 5),
    ]
