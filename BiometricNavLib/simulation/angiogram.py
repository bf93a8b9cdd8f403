"""An X-ray contrast run after the logarithm: a branching artery with a stenosis, over ribs and a spine."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from BiometricNavLib.files.contrast_run import ContrastRun
from BiometricNavLib.simulation.checks import MAX_SEED, count_within, number_within
from BiometricNavLib.simulation.contrast_flow import dilution, motion_impulse, poisson_noise

EXAMPLE_NOTE = "This run is simulated."
_GENERATIONS = 5
_PATH_CM = 100.0
"""From the catheter to the tips, as in the thesis; far more than the image's side."""
_SUBPIXELS = (np.arange(4) - 1.5) / 4


@dataclass(frozen=True)
class AngiogramSettings:
    size: int = 256
    n_frames: int = 64
    frame_rate_hz: float = 4.0
    injection_start_s: float = 2.0
    contrast: float = 40.0
    """Grey levels that the trunk darkens by; the tips darken by 0.4 of it before dispersion."""
    noise: float = 6.0
    impulse: float = 0.0
    """The root mean square height of the motion impulse, in patches of either sign. The thesis has 10."""
    displacement_px: float = 0.0
    """How far the anatomy moves during the impulse. The vessels stay."""
    motion_start_s: float = 8.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name, low, high in (("size", 64, 2048), ("n_frames", 3, 250), ("seed", 0, MAX_SEED)):
            object.__setattr__(self, name, count_within(name, getattr(self, name), low, high))
        number_within("frame_rate_hz", self.frame_rate_hz, 0.1, 100)
        for name in ("injection_start_s", "contrast", "noise", "impulse", "displacement_px", "motion_start_s"):
            number_within(name, getattr(self, name), 0, 300)


@dataclass(frozen=True)
class Branch:
    start: complex
    end: complex
    """Column plus i times row."""
    radius_px: float
    generation: int

    def radius_at(self, along: np.ndarray) -> np.ndarray:
        """The trunk narrows to half at its middle."""
        return self.radius_px * (1 - 0.5 * (self.generation == 0) * np.exp(-(((along - 0.5) / 0.1) ** 2)))

    def path_cm(self, along: np.ndarray) -> np.ndarray:
        return _PATH_CM * (self.generation + along) / _GENERATIONS


@dataclass(frozen=True, eq=False)
class Angiogram:
    frames: np.ndarray
    """int16 (frames, rows, columns)."""
    times_s: np.ndarray
    pixel_mm: float
    branches: list[Branch]
    depth: np.ndarray
    """The vessels' thickness along the ray, as a share of the trunk's: the image that a perfect method gives."""
    path_cm: np.ndarray
    """Each pixel's distance from the catheter; off the vessels, that of the nearest one."""
    settings: AngiogramSettings

    def curves(self, path_cm: np.ndarray) -> np.ndarray:
        """(frames, ...): the true dilution curves."""
        since_s = self.times_s - self.settings.injection_start_s
        return dilution(path_cm, since_s.reshape(-1, *[1] * np.ndim(path_cm)))


def simulate_angiogram(settings: AngiogramSettings) -> Angiogram:
    rng, size = np.random.default_rng(settings.seed), settings.size
    times_s = np.arange(settings.n_frames) / settings.frame_rate_hz
    branches = list(_tree(rng, size * (0.5 + 0.02j), 0.27j * size, size / 48, 0))
    depth, path_cm = _projection(branches, size)
    anatomy, patches = _anatomy(rng, size), _random_field(rng, size, size / 24)
    inside = depth > 0
    darkening = (
        settings.contrast * depth[inside] * dilution(path_cm[inside], times_s[:, None] - settings.injection_start_s)
    )
    frames = np.empty((len(times_s), size, size), np.int16)
    for frame, twitch, darker in zip(frames, motion_impulse(times_s, settings.motion_start_s), darkening, strict=True):
        moved = settings.displacement_px * twitch
        image = ndimage.shift(anatomy, (0.8 * moved, 0.6 * moved), order=1, mode="nearest") if moved > 1e-3 else anatomy
        image = image + settings.impulse * twitch * patches + poisson_noise(rng, settings.noise, image.shape)
        image[inside] -= darker
        frame[:] = np.rint(image)
    return Angiogram(frames, times_s, 256 / size, branches, depth, path_cm, settings)


def example_run() -> ContrastRun:
    run = simulate_angiogram(AngiogramSettings(size=384, impulse=10, displacement_px=3))
    return ContrastRun(run.frames, run.times_s, (run.pixel_mm, run.pixel_mm), notes=(EXAMPLE_NOTE,))


def _tree(rng: np.random.Generator, start: complex, step: complex, radius: float, generation: int) -> Iterator[Branch]:
    yield Branch(start, start + step, radius, generation)
    if generation + 1 < _GENERATIONS:
        for side in (-1, 1):
            turn = np.exp(1j * side * rng.uniform(0.8, 1.1) * 0.75 * 0.85**generation)
            yield from _tree(
                rng, start + step, 0.7 * step * turn, radius / 2 ** (1 / 3), generation + 1
            )  # Murray's law


def _projection(branches: list[Branch], size: int) -> tuple[np.ndarray, np.ndarray]:
    depth, path_cm = np.zeros((size, size)), np.zeros((size, size))
    for branch in branches:
        ends, reach = np.array([branch.start, branch.end]), branch.radius_px + 2
        box = tuple(
            slice(max(int(v.min() - reach), 0), min(int(v.max() + reach), size)) for v in (ends.imag, ends.real)
        )
        rows, columns = np.mgrid[box]
        points = (columns + 1j * rows)[..., None] + (_SUBPIXELS + 1j * _SUBPIXELS[:, None]).ravel()
        step = branch.end - branch.start
        along = np.clip(((points - branch.start) / step).real, 0, 1)
        half_chord = np.sqrt(
            np.maximum(branch.radius_at(along) ** 2 - abs(points - branch.start - along * step) ** 2, 0)
        )
        own = half_chord.mean(axis=-1) / branches[0].radius_px
        path_cm[box] = np.where(own > depth[box], branch.path_cm(along.mean(axis=-1)), path_cm[box])
        depth[box] = np.maximum(depth[box], own)
    return depth, path_cm[*ndimage.distance_transform_edt(depth == 0, return_distances=False, return_indices=True)]


def _anatomy(rng: np.random.Generator, size: int) -> np.ndarray:
    down, across = np.indices((size, size)) / size
    aside = np.abs(across - 0.56)
    spine = special.expit((0.07 - aside) * 250) * (0.7 + 0.3 * np.tanh(4 * np.sin(50 * down) + 2.5))
    ribs = special.expit(12 * (np.sin(42 * (down - 0.9 * aside**2) + rng.uniform(0, 6)) - 0.4)) * (aside > 0.07)
    texture = 25 * _random_field(rng, size, size / 16) + 5 * _random_field(rng, size, size / 128)
    return 600 + texture - 90 * spine - 45 * ndimage.gaussian_filter(ribs, size / 400)


def _random_field(rng: np.random.Generator, size: int, scale_px: float) -> np.ndarray:
    """Smooth, with a mean of 0 and a deviation of 1."""
    field = np.fft.irfft2(
        ndimage.fourier_gaussian(np.fft.rfft2(rng.normal(size=(size, size))), scale_px, size), (size, size)
    )
    return (field - field.mean()) / field.std()
