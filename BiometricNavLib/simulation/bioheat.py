"""Pennes's bio-heat equation on a grid, for heat sources of any shape and a vessel that carries heat away."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.checks import number_within

MAX_CELLS = 8_000_000
_STEP_S = 0.25

Point = tuple[float, float, float]


@dataclass(frozen=True)
class Vessel:
    """A straight tube, whose blood loses its heat at `washout_per_s`."""

    through_mm: Point = (4.0, 0.0, 0.0)
    along: Point = (0.0, 1.0, 0.0)
    radius_mm: float = 1.5
    washout_per_s: float = 1.0


@dataclass(frozen=True)
class ThermalTissue:
    """The defaults are those of a gel. Liver has a perfusion near 0.015 /s."""

    diffusivity_mm2_s: float = 0.14
    perfusion_per_s: float = 0.0
    vessel: Vessel | None = None

    def __post_init__(self) -> None:
        number_within("diffusivity_mm2_s", self.diffusivity_mm2_s, 0, 2)
        number_within("perfusion_per_s", self.perfusion_per_s, 0, 1)


@dataclass(frozen=True)
class Spot:
    """A Gaussian source that heats its centre by `rate_c_per_s`. Its axes are turned by `turn_rad` about the third."""

    rate_c_per_s: float
    sigma_mm: Point
    centre_mm: Point = (0.0, 0.0, 0.0)
    turn_rad: float = 0.0


class BioheatSolver:
    """Solves dT/dt = D laplacian(T) - w T + sources for the rise T, on a grid centred on the origin.

    The walls stay at body temperature. In the basis of sines, diffusion, perfusion and steady sources are exact for any
    step. A vessel cools in the middle of steps of at most 0.25 s (Strang splitting).
    """

    def __init__(self, tissue: ThermalTissue, shape: Sequence[int], pitch_mm: Sequence[float]) -> None:
        if math.prod(shape) > MAX_CELLS:
            raise InputError(f"The bio-heat grid has at most {MAX_CELLS:,} cells, not {math.prod(shape):,}.")
        sizes = list(zip(shape, pitch_mm, strict=True))
        self.axes_mm = np.ix_(*[(np.arange(size) - (size - 1) / 2) * pitch for size, pitch in sizes])
        """The cells' coordinates, as three arrays that broadcast to the grid."""
        self._sines = [fft.dst(np.eye(size), axis=0, norm="ortho") for size in shape]
        waves = np.ix_(*[np.arange(1, size + 1) * np.pi / (size * pitch) for size, pitch in sizes])
        self._decay_per_s = tissue.diffusivity_mm2_s * sum(wave**2 for wave in waves) + tissue.perfusion_per_s + 1e-15
        self._modes = np.zeros(shape)
        self._washout_per_s = self._washout(tissue.vessel, min(pitch_mm)) if tissue.vessel else None

    @property
    def rise_c(self) -> np.ndarray:
        return _transformed(self._modes, [sines.T for sines in self._sines])

    def advance(self, seconds: float, spots: Sequence[Spot] = ()) -> None:
        """Heat with steady sources, or cool with none."""
        n_steps = 1 if self._washout_per_s is None else max(math.ceil(seconds / _STEP_S), 1)
        half_s = seconds / n_steps / 2
        lost = np.expm1(-self._decay_per_s * half_s)
        gained = -lost / self._decay_per_s * sum(_transformed(self._heating(spot), self._sines) for spot in spots)
        kept = None if self._washout_per_s is None else np.exp(-2 * half_s * self._washout_per_s)
        for _ in range(n_steps):
            self._modes += self._modes * lost + gained
            if kept is not None:
                self._modes = _transformed(self.rise_c * kept, self._sines)
            self._modes += self._modes * lost + gained

    def follow(self, start_s: float, seconds: float, spots_at: Callable[[float], Sequence[Spot]]) -> None:
        """Heat with sources that move, each step taking their place at its middle."""
        n_steps = max(math.ceil(seconds / _STEP_S), 1)
        for step in range(n_steps):
            self.advance(seconds / n_steps, spots_at(start_s + (step + 0.5) * seconds / n_steps))

    def _heating(self, spot: Spot) -> np.ndarray:
        x, y, z = (axis - centre for axis, centre in zip(self.axes_mm, spot.centre_mm, strict=True))
        turned = (x + 1j * y) * np.exp(-1j * spot.turn_rad)
        across = (turned.real / spot.sigma_mm[0]) ** 2 + (turned.imag / spot.sigma_mm[1]) ** 2
        return spot.rate_c_per_s * np.exp(-across / 2) * np.exp(-((z / spot.sigma_mm[2]) ** 2) / 2)

    def _washout(self, vessel: Vessel, wall_mm: float) -> np.ndarray:
        offsets_mm = np.stack(np.broadcast_arrays(*self.axes_mm), axis=-1) - vessel.through_mm
        distance_mm = np.linalg.norm(np.cross(offsets_mm, vessel.along), axis=-1) / math.hypot(*vessel.along)
        return vessel.washout_per_s * np.clip((vessel.radius_mm - distance_mm) / wall_mm + 0.5, 0, 1)


def _transformed(grid: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """At these sizes, three matrix products are faster than a fast sine transform."""
    first, second, third = matrices
    return second @ (first @ grid.reshape(len(first), -1)).reshape(grid.shape) @ third.T
