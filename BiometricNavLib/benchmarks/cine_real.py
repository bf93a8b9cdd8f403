"""Pseudo-positions and retrospective correction on the public recordings."""

from pathlib import Path

import finufft
import numpy as np
from scipy import fft, signal
from scipy.stats import spearmanr

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.files.echoes import read_echoes
from BiometricNavLib.pseudoposition.embedding import order_echoes

_LIVER_RATE_HZ, _CAROTID_RATE_HZ = 60e6, 8e6
_CAROTID_ECHO_HZ = 50 / 8


def liver_sweep(folder: Path, frames: tuple[int, int], n_sweeps: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Echoes and their line numbers: out over the lines of one frame and back over another's, with fresh noise."""
    with read_echoes(folder / "rf-liver" / "MouseLiverRF.mha", frame="all") as recording:
        scans = np.asarray(recording.echoes[:], np.float32).reshape(4, 128, -1)
    lines = np.concatenate([np.arange(128)[:: 1 - 2 * (sweep % 2)] for sweep in range(n_sweeps)])
    echoes = scans[np.repeat(np.resize(frames, n_sweeps), 128), lines]
    return echoes + np.random.default_rng(0).normal(0, 0.1 * scans.std(), echoes.shape), lines


def liver_rank_correlation(folder: Path, frames: tuple[int, int], method: str = "default", n_sweeps: int = 8) -> float:
    echoes, lines = liver_sweep(folder, frames, n_sweeps)
    along = order_echoes(echoes, sample_rate_hz=_LIVER_RATE_HZ, method=method).positions[:, 0]
    return abs(float(spearmanr(along, lines, nan_policy="omit").statistic))


def carotid_pulses(folder: Path, name: str, channel: int) -> tuple[float, float]:
    """Beats a minute in the longest stretch of one group: from its pseudo-positions, and from its walls' depth."""
    with read_echoes(folder / "a-mode-carotid" / name, channel=channel) as recording:
        echoes = np.asarray(recording.echoes[:], float)
    ordering = order_echoes(echoes, sample_rate_hz=_CAROTID_RATE_HZ)
    runs = np.split(np.arange(len(echoes)), np.flatnonzero(np.diff(ordering.group)) + 1)
    run = max((run for run in runs if ordering.group[run[0]] >= 0), key=len)
    band = signal.butter(3, (1e6, 3e6), "bandpass", fs=_CAROTID_RATE_HZ, output="sos")
    analytic = signal.hilbert(signal.sosfiltfilt(band, echoes[run, 70:]))
    turns = analytic[1:] * analytic[:-1].conj()
    wall_speeds = np.angle(turns[:, :320].reshape(len(turns), -1, 20).sum(axis=2))
    return _beats_a_minute(np.diff(ordering.positions[run], axis=0)), _beats_a_minute(wall_speeds)


def _beats_a_minute(speeds: np.ndarray) -> float:
    frequencies_hz, power = signal.periodogram(speeds, _CAROTID_ECHO_HZ, "hann", 1024, axis=0)
    plausible = (frequencies_hz > 0.6) & (frequencies_hz < 1.8)
    return 60 * float(frequencies_hz[plausible][power.sum(axis=1)[plausible].argmax()])


def real_readouts(folder: Path, poses: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """(shots, 2 coils, 320 samples): the real phantom's lines at `poses`, in a 200 mm field of view."""
    kspace = np.load(folder / "kspace" / "gre_kspace.npy").astype(complex)
    coils = fft.fftshift(fft.ifft2(fft.ifftshift(kspace, axes=(1, 2))), axes=(1, 2))
    _, rows, columns = coils.shape
    per_pixel = 2 * np.pi * (fft.fftshift(fft.fftfreq(columns)) + 1j * fft.fftshift(fft.fftfreq(rows))[lines, None])
    at_rest = per_pixel * np.exp(-1j * poses[:, 2:])
    samples = finufft.nufft2d2(at_rest.imag.ravel(), at_rest.real.ravel(), np.ascontiguousarray(coils), eps=1e-7)
    roll = (per_pixel.real * poses[:, :1] + per_pixel.imag * poses[:, 1:2]) / (200 / rows)
    known = np.maximum(np.abs(at_rest.real), np.abs(at_rest.imag)) <= np.pi + 1e-9
    return (samples.reshape(len(coils), *roll.shape) * np.exp(-1j * roll) * known).transpose(1, 0, 2)


def measure_echoes(folder: Path) -> list[Figure]:
    figures = []
    for name, frames in (("one frame", (0, 0)), ("out in one frame and back in the next", (0, 1))):
        ours, thesis = (liver_rank_correlation(folder, frames, method) for method in ("default", "thesis"))
        figures.append(Figure(f"Real liver sweep, {name}: rank correlation", ours, thesis, "", "0.999", ours >= 0.999))
    for name in ("data_8.npz", "data_10.npz"):
        ours, walls = np.median([carotid_pulses(folder, name, channel) for channel in range(8)], axis=0)
        title = f"Real carotid, {name}: pulse in the pseudo-positions"
        figures.append(Figure(title, ours, walls, "a minute", peer="the walls' depth"))
    return figures
