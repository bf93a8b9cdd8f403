"""A simulated patient: train on deep breaths, then track through a cough, a lifted probe and a drift."""

from pathlib import Path

import numpy as np

from BiometricNavLib.progress import Progress
from BiometricNavLib.reports.page import write_page
from BiometricNavLib.reports.tracking import table_section, track_section, validation_section
from BiometricNavLib.simulation.breathing import irregular_breathing
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.tracking.training import train
from BiometricNavLib.tracking.validation import validate


def run_demo(folder: Path, progress: Progress) -> list[str]:
    tissue, times_s = Tissue(), np.arange(0, 30, 0.0089)
    noise_mm = np.random.default_rng(0).normal(0, 0.2, len(times_s))
    deep_mm, calm_mm = irregular_breathing(30, 22)(times_s), irregular_breathing(30, 15, seed=1)(times_s)
    table = train(tissue.echoes(deep_mm), deep_mm + noise_mm, sample_rate_hz=100e6, times_s=times_s, progress=progress)
    echoes = tissue.echoes(calm_mm, 4 * np.exp(-(((times_s - 10) / 0.4) ** 2)) + ((times_s - 22) / 8).clip(0))
    echoes[1900:2050] = tissue.lifted_echoes(150)
    validation = validate(table, echoes, calm_mm, progress=progress)
    table.save(folder / "table.npz")
    sections = [table_section(table), track_section(validation.track, times_s, calm_mm), validation_section(validation)]
    write_page(folder / "report.html", "BiometricNav demo (simulated)", sections)
    return [*table.summary(), *validation.summary(), f"Report: {folder / 'report.html'}"]
