"""Complex images of a still object under focused ultrasound, with the true temperature (Schwartz 2012, section 3.6)."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from BiometricNavLib.arrays import numeric_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.bioheat import BioheatSolver, Spot, ThermalTissue, Vessel
from BiometricNavLib.simulation.checks import MAX_SEED, count_within, number_within
from BiometricNavLib.simulation.prf import PPM_PER_C, rad_per_ppm
from BiometricNavLib.simulation.suite_settings import check_choice

SHAPES = ("round", "elongated", "two spots", "moving")
_LAYERS_IN_SLICE = 3
_MAX_REACH_MM = 45.0
_NUMBERS = {
    "field_of_view_mm": (20, 600),
    "slice_mm": (1, 10),
    "echo_time_s": (1e-3, 0.1),
    "field_t": (0.1, 12),
    "frame_interval_s": (0.02, 60),
    "snr": (1e-3, math.inf),
    "peak_c": (0, 200),
    "drift_ppm_per_min": (-10, 10),
}


class Sonication(NamedTuple):
    start_s: float
    """From the end of the last baseline."""
    seconds: float
    power: float = 1.0
    """Only the ratios between sonications matter, since `peak_c` sets the scale."""


@dataclass(frozen=True)
class Focus:
    """The beam crosses the slice at right angles. Widths are standard deviations."""

    shape: str = "round"
    sigma_mm: float = 1.5
    beam_sigma_mm: float = 6.0
    span_mm: float = 8.0
    """An elongated focus's length at half height, the gap between two spots, or the diameter of a moving one's path."""
    turn_rad: float = 0.5
    """Of the long axis, from the direction of rising rows towards that of rising columns."""
    orbit_s: float = 30.0

    def __post_init__(self) -> None:
        check_choice("shape", self.shape, SHAPES)
        for name in ("sigma_mm", "beam_sigma_mm", "span_mm"):
            number_within(name, getattr(self, name), 0.5, 30)
        number_within("orbit_s", self.orbit_s, 1, math.inf)

    def spots(self, power: float, centre_mm: complex, time_s: float) -> list[Spot]:
        """A place in the slice is a complex number: along rows, plus i times along columns."""
        turn_rad = self.turn_rad + (self.shape == "moving") * 2 * math.pi * time_s / self.orbit_s
        arm_mm = self.span_mm / 2 * np.exp(1j * turn_rad)
        places = [(centre_mm + arm_mm * (self.shape == "moving"), 1.0)]
        if self.shape == "two spots":
            places.append((centre_mm + 2 * arm_mm, 0.7))
        long_mm = self.span_mm / 2.355 if self.shape == "elongated" else self.sigma_mm
        sigma_mm = long_mm, self.sigma_mm, self.beam_sigma_mm
        return [Spot(power * share, sigma_mm, (at.real, at.imag, 0), turn_rad) for at, share in places]


@dataclass(frozen=True, kw_only=True)
class SeriesSettings:
    """The defaults are those of experiment 3.6. Docs/simulator.md describes each setting."""

    matrix: int = 128
    field_of_view_mm: float = 120.0
    slice_mm: float = 3.0
    echo_time_s: float = 0.0117
    field_t: float = 1.5
    phase_sign: int = 1
    frame_interval_s: float = 3.05
    n_frames: int = 50
    baselines: int = 7
    snr: float = 15.0
    tissue: ThermalTissue = field(default_factory=ThermalTissue)
    source: Focus = field(default_factory=Focus)
    focus: tuple[float, float] = (61, 70)
    sonications: tuple[Sonication, ...] = (Sonication(0, 60),)
    peak_c: float = 20.0
    drift_ppm_per_min: float = 0.0
    drift_slope_ppm_per_min: tuple[float, float] = (0.0, 0.0)
    """For each 100 mm from the image's centre, along rows and along columns."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in _NUMBERS.items():
            number_within(name, getattr(self, name), low, high)
        count_within("n_frames", self.n_frames, 1, 10**8 // count_within("matrix", self.matrix, 16, 512) ** 2)
        count_within("baselines", self.baselines, 0, self.n_frames)
        count_within("seed", self.seed, 0, MAX_SEED)
        if self.phase_sign not in (1, -1):
            raise InputError(f"phase_sign must be 1 or -1, not {self.phase_sign!r}.")
        focus = tuple(number_within("The focus's row or column", at, 0, self.matrix - 1) for at in self.focus)
        sonications = tuple(
            Sonication(*(number_within("A sonication's start, length or power", part, 0, 1e6) for part in sonication))
            for sonication in self.sonications
        )
        object.__setattr__(self, "focus", focus)
        object.__setattr__(self, "sonications", sonications)

    @property
    def pixel_mm(self) -> float:
        return self.field_of_view_mm / self.matrix


class HeatedSeries(NamedTuple):
    images: np.ndarray
    """complex64 (frames, rows, columns)."""
    change_c: np.ndarray
    """float32 (frames, rows, columns): the true rise, averaged through the slice."""
    times_s: np.ndarray
    """(frames,): the middle of each frame, which is the instant that it shows."""
    focus: tuple[float, float]
    """Row and column."""


def heated_series(
    settings: SeriesSettings | None = None, *, background: np.ndarray | None = None, **changes: Any
) -> HeatedSeries:
    """Simulate `settings`, with any of them changed by name.

    `background` is the complex image before heating, (matrix, matrix); by default a disc with a smooth random phase.
    SNR is the median magnitude within 5 pixels of the focus over the noise in the real or the imaginary part.
    """
    settings = replace(settings or SeriesSettings(), **changes)
    matrix, rng = settings.matrix, np.random.default_rng(settings.seed)
    rows, columns = np.ogrid[:matrix, :matrix]
    across = [(index - (matrix - 1) / 2) / (matrix / 2) for index in (rows, columns)]
    background = _disc(across[0], across[1], rng) if background is None else numeric_array("background", background)
    if background.shape != (matrix, matrix) or not np.isfinite(background).all():
        raise InputError(f"background must be {matrix} x {matrix} finite numbers; set matrix for another size.")
    signal = np.median(np.abs(background)[np.hypot(rows - settings.focus[0], columns - settings.focus[1]) <= 5])

    per_ppm = rad_per_ppm(settings.echo_time_s, settings.field_t, settings.phase_sign)
    slope = sum(rate * at for rate, at in zip(settings.drift_slope_ppm_per_min, across, strict=True))
    drift_rad_per_s = per_ppm * (settings.drift_ppm_per_min + slope * settings.field_of_view_mm / 200) / 60
    times_s = _times_s(settings)
    images = np.empty((settings.n_frames, matrix, matrix), np.complex64)
    for image, time_s in zip(images, times_s, strict=True):
        image[:] = background * np.exp(1j * drift_rad_per_s * time_s)
    change_c = np.zeros(images.shape, np.float32)
    if settings.peak_c and settings.sonications:
        window, layers = _heat(replace(settings, snr=1, seed=0, peak_c=1))
        change_c[window] = settings.peak_c * layers.mean(axis=-1)
        images[window] *= np.exp(1j * per_ppm * PPM_PER_C * settings.peak_c * layers).mean(axis=-1)
    for image in images:
        image += rng.normal(0, signal / settings.snr, (matrix, 2 * matrix)).view(complex)
    return HeatedSeries(images, change_c, times_s, settings.focus)


def varied_tissue(seed: int) -> SeriesSettings:
    """Experiment 3.6 in a tissue and with a round focus drawn from the ranges that soft tissues and devices cover."""
    rng = np.random.default_rng([count_within("seed", seed, 0, MAX_SEED), 1])
    tissue = ThermalTissue(0.07 * 4 ** rng.random(), 0.02 * rng.random() ** 2)
    source = Focus(sigma_mm=0.9 * 3.3 ** rng.random(), beam_sigma_mm=rng.uniform(4, 10), turn_rad=rng.uniform(0, 7))
    row, column = 63.5 + rng.uniform(-12, 12, 2)
    return SeriesSettings(tissue=tissue, source=source, focus=(row, column), seed=seed)


def beside_vessel(settings: SeriesSettings, distance_mm: float = 4.0) -> SeriesSettings:
    """Add a 3 mm vessel that runs in the slice, `distance_mm` from the focus."""
    return replace(settings, tissue=replace(settings.tissue, vessel=Vessel((distance_mm, 0, 0))))


def _times_s(settings: SeriesSettings) -> np.ndarray:
    return (np.arange(settings.n_frames) + 0.5) * settings.frame_interval_s


def _disc(rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Its phase is a polynomial of the third order, steep enough to wrap."""
    phase_rad = sum(rng.normal(0, 1.5) * rows**i * columns**j for i in range(4) for j in range(4 - i))
    return (np.hypot(rows, columns) < 0.85) * (1 + 0.15 * rows) * np.exp(1j * phase_rad)


@lru_cache(maxsize=2)  # Benchmarks repeat one heating with fresh noise.
def _heat(settings: SeriesSettings) -> tuple[tuple[slice, ...], np.ndarray]:
    """The part of the series that heat reaches, and its rise in each layer of the slice, scaled to a peak of 1."""
    source, pixel_mm, layer_mm = settings.source, settings.pixel_mm, settings.slice_mm / _LAYERS_IN_SLICE
    times_s = _times_s(settings) - settings.baselines * settings.frame_interval_s
    spread_mm2 = 2 * settings.tissue.diffusivity_mm2_s * max(times_s[-1], 0)
    wide_mm = 4 * math.sqrt(source.sigma_mm**2 + spread_mm2) + (source.shape != "round") * source.span_mm
    deep_mm = 2.5 * math.sqrt(source.beam_sigma_mm**2 + spread_mm2) + settings.slice_mm
    reach = math.ceil(min(wide_mm, _MAX_REACH_MM) / pixel_mm)
    depth = math.ceil(min(deep_mm, _MAX_REACH_MM) / layer_mm)
    fine = math.ceil(0.7 * pixel_mm / source.sigma_mm) | 1  # Odd, so that cells lie on the pixels' centres.
    shape = (*[2 * reach * fine + 1] * 2, 2 * depth + 1)
    row, column = nearest = np.rint(settings.focus).astype(int)
    centre_mm = complex(*(settings.focus - nearest) * pixel_mm)
    tissue = settings.tissue
    if vessel := tissue.vessel:
        x, y, z = vessel.through_mm
        tissue = replace(tissue, vessel=replace(vessel, through_mm=(x + centre_mm.real, y + centre_mm.imag, z)))
    solver = BioheatSolver(tissue, shape, (pixel_mm / fine, pixel_mm / fine, layer_mm))

    layers = np.zeros((len(times_s), 2 * reach + 1, 2 * reach + 1, _LAYERS_IN_SLICE), np.float32)
    switches_s = [at_s for start_s, seconds, _ in settings.sonications for at_s in (start_s, start_s + seconds)]
    for from_s, to_s in pairwise(np.union1d(times_s[times_s > 0], np.minimum(switches_s, times_s[-1]))):
        power = sum(power for start_s, seconds, power in settings.sonications if start_s <= from_s < start_s + seconds)
        if power and source.shape == "moving":
            solver.follow(from_s, to_s - from_s, partial(source.spots, power, centre_mm))
        else:
            solver.advance(to_s - from_s, source.spots(power, centre_mm, 0) if power else ())
        layers[times_s == to_s] = solver.rise_c[::fine, ::fine, depth - 1 : depth + 2]

    window = [slice(max(at - reach, 0), min(at + reach + 1, settings.matrix)) for at in (row, column)]
    rows, columns = (slice(w.start - at + reach, w.stop - at + reach) for w, at in zip(window, nearest, strict=True))
    layers = layers[:, rows, columns]
    return (slice(None), *window), layers / (layers.mean(axis=-1).max() or 1)
