"""Heat in the organ, as Gaussian clouds that spread and wash out: the Green's function of Pennes's equation.

Unlike a grid, clouds have no walls, follow a focus anywhere, and are cheap to cut with any plane.
"""

import math
from typing import NamedTuple

import numpy as np

from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.simulation.suite_settings import SuiteSettings

NEGLIGIBLE_C = 5e-4
CLOUD = np.dtype([("heat_c_mm3", "<f8"), ("variance_mm2", "<f8"), ("centre_mm", "<f8", 3)])
"""The variance is across the therapy beam. Along it, every cloud has the same amount more."""

_LIVER_PERFUSION_PER_S = 0.015
_MERGE_LOG_VARIANCE, _MERGE_SIGMAS, _MERGE_EVERY = 0.1, 0.5, 4
_BALL_PITCH_SIGMAS, _BALL_REACH_SIGMAS = 1.6, 3.4


class Balls(NamedTuple):
    """Round Gaussians, which separate along any three perpendicular axes."""

    peak_c: np.ndarray
    variance_mm2: np.ndarray
    centre_mm: np.ndarray
    """(balls, 3)."""

    def seen_from(self, frame_to_organ: np.ndarray, slice_mm: float) -> "Balls":
        """In the coordinates of a rigid frame, without those that miss the slice through its first two axes."""
        centre_mm = (self.centre_mm - frame_to_organ[:3, 3]) @ frame_to_organ[:3, :3]
        near = np.abs(centre_mm[:, 2]) < self.reach_mm() + slice_mm / 2
        return Balls(self.peak_c[near], self.variance_mm2[near], centre_mm[near])

    def reach_mm(self) -> np.ndarray:
        return np.sqrt(2 * self.variance_mm2 * np.log(np.maximum(self.peak_c / NEGLIGIBLE_C, 1)))

    def along(self, axis: int, at_mm: np.ndarray) -> np.ndarray:
        """Each ball's factor for one axis, as float32 (points, balls)."""
        exponent = np.subtract.outer(at_mm.astype(np.float32), self.centre_mm[:, axis].astype(np.float32))
        exponent *= exponent
        exponent *= (-0.5 / self.variance_mm2).astype(np.float32)
        return np.exp(np.maximum(exponent, -22, out=exponent), out=exponent)  # Subnormal products are very slow.


class CloudShape:
    """What all clouds share: the therapy beam's direction, and their extra length along it."""

    def __init__(self, settings: SuiteSettings) -> None:
        self._beam = direction_ras(settings.beam_direction)
        self._extra_mm2 = settings.beam_sigma_mm**2 - settings.focus_sigma_mm**2

    def volume_mm3(self, variance_mm2: np.ndarray | float) -> np.ndarray:
        """A cloud's heat over its peak."""
        return (2 * math.pi) ** 1.5 * variance_mm2 * np.sqrt(variance_mm2 + self._extra_mm2)

    def rise_c(self, clouds: np.ndarray, points_mm: np.ndarray) -> np.ndarray:
        """At (points, 3) of the organ frame."""
        variance, centres_mm = clouds["variance_mm2"], clouds["centre_mm"]
        apart_mm2 = (points_mm**2).sum(axis=1)[:, None] - 2 * points_mm @ centres_mm.T + (centres_mm**2).sum(axis=1)
        along_mm2 = np.subtract.outer(points_mm @ self._beam, centres_mm @ self._beam) ** 2
        spread = (apart_mm2 - along_mm2) / variance + along_mm2 / (variance + self._extra_mm2)
        return np.exp(-np.minimum(spread, 100) / 2) @ (clouds["heat_c_mm3"] / self.volume_mm3(variance))

    def balls(self, clouds: np.ndarray) -> Balls:
        """Each cloud as a row of balls along the beam, to within 0.1%."""
        variance, length_mm = clouds["variance_mm2"], math.sqrt(max(self._extra_mm2, 1e-6))
        pitch = _BALL_PITCH_SIGMAS * np.sqrt(variance / (variance + length_mm**2))
        most = int(_BALL_REACH_SIGMAS / pitch.min(initial=1))
        places = np.outer(pitch, np.arange(-most, most + 1))
        cloud, place = np.nonzero(np.abs(places) <= _BALL_REACH_SIGMAS)
        places = places[cloud, place]
        peak_c = (clouds["heat_c_mm3"] * pitch / variance**1.5)[cloud] * np.exp(-(places**2) / 2) / (2 * math.pi) ** 2
        return Balls(peak_c, variance[cloud], clouds["centre_mm"][cloud] + np.outer(places * length_mm, self._beam))


class Heat:
    def __init__(self, settings: SuiteSettings) -> None:
        self.shape = CloudShape(settings)
        self.clouds = np.zeros(0, CLOUD)
        self._spread_mm2_s = 2 * settings.diffusivity_mm2_s
        usual_per_s = _LIVER_PERFUSION_PER_S * (settings.phantom == "liver")
        self._perfusion_per_s = usual_per_s if settings.perfusion_per_s is None else settings.perfusion_per_s
        self._focus_mm2 = settings.focus_sigma_mm**2
        self._heat_per_j = settings.heating_c_per_j * self.shape.volume_mm3(self._focus_mm2)
        self._n_merged = 0

    def age(self, seconds: float) -> None:
        self.clouds["variance_mm2"] += self._spread_mm2_s * seconds
        self.clouds["heat_c_mm3"] *= math.exp(-self._perfusion_per_s * seconds)

    def deposit(self, energy_j: float, focus_organ_mm: np.ndarray) -> None:
        clouds = np.empty(len(self.clouds) + 1, CLOUD)
        clouds[:-1], clouds[-1] = self.clouds, (energy_j * self._heat_per_j, self._focus_mm2, focus_organ_mm)
        self.clouds = clouds
        if len(clouds) >= self._n_merged + _MERGE_EVERY:
            self.merge()

    def merge(self) -> None:
        """Join clouds of like age and place, keeping their heat, centre and spread; forget those that have faded."""
        heat, variance, centres_mm = (self.clouds[name] for name in ("heat_c_mm3", "variance_mm2", "centre_mm"))
        if not len(heat):
            return
        age = np.floor(np.log(variance / self._focus_mm2) / _MERGE_LOG_VARIANCE)
        cell_mm = _MERGE_SIGMAS * np.sqrt(self._focus_mm2 * np.exp(age * _MERGE_LOG_VARIANCE))
        cells = np.rint((centres_mm - centres_mm[0]) / cell_mm[:, None])
        _, group = np.unique(cells @ [2**12, 2**24, 2**36] + age, return_inverse=True)
        merged = np.empty(group.max() + 1, CLOUD)
        merged["heat_c_mm3"] = total = np.bincount(group, heat)
        share = heat / total[group]
        merged["centre_mm"] = np.transpose([np.bincount(group, share * axis) for axis in centres_mm.T])
        scatter_mm2 = ((centres_mm - merged["centre_mm"][group]) ** 2).sum(axis=1) / 3
        merged["variance_mm2"] = np.bincount(group, share * (variance + scatter_mm2))
        faded = total < NEGLIGIBLE_C * self.shape.volume_mm3(merged["variance_mm2"])
        self.clouds = merged[~faded | (merged["variance_mm2"] < 2 * self._focus_mm2)]  # Young ones may yet grow.
        self._n_merged = len(self.clouds)
