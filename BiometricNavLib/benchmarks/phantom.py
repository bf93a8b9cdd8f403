"""The motor phantom of Schwartz 2012, experiment 3.4, as recordings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from BiometricNavLib.simulation.breathing import motor_phantom
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.training import train

REPETITION_S = 0.0089
NAVIGATOR_NOISE_MM = 0.2
TRAINING_STROKE_MM, TRACKING_STROKE_MM = 75.0, 65.0


def motor_positions_mm(stroke_mm: float, n_shots: int) -> np.ndarray:
    return motor_phantom(stroke_mm)(np.arange(n_shots) * REPETITION_S) - stroke_mm / 2


@dataclass(frozen=True, eq=False)
class TrainingRun:
    tissue: Tissue
    echoes: np.ndarray
    navigator_mm: np.ndarray

    @classmethod
    def of(cls, tissue: Tissue, positions_mm: np.ndarray) -> "TrainingRun":
        noise_mm = np.random.default_rng(0).normal(0, NAVIGATOR_NOISE_MM, len(positions_mm))
        return cls(tissue, tissue.echoes(positions_mm), positions_mm + noise_mm)

    @classmethod
    def as_published(cls, seed: int = 0, n_shots: int = 10_000) -> "TrainingRun":
        """The thesis's gel has no skin or wall in the window, so there is no clutter to handicap its method."""
        return cls.of(Tissue(snr=3, clutter=0, seed=seed), motor_positions_mm(TRAINING_STROKE_MM, n_shots))

    def table(self, **settings: Any) -> MappingTable:
        return train(self.echoes, self.navigator_mm, sample_rate_hz=self.tissue.sample_rate_hz, **settings)
