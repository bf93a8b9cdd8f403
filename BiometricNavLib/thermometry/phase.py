"""A slice's phase against its reference, with the noise of each pixel."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from numpy.polynomial import legendre
from scipy import ndimage

MIN_SNR = 3.0
_MAX_SNR = 2000.0
_MOST_GAIN = 1e3
"""A frame this much brighter or darker than its reference is corrupt."""
_FAINT_POWER = 2.5
"""Over that of the least SNR."""
_NOISE_LAGS, _WIDELY_SHARED = (3, 8), 0.8
"""Pixels this far apart have independent noise: the second, if zero filling makes neighbours share so much of it."""
_BRIGHT_POWER, _LEAST_KEPT = 0.25, 0.5
_MAD_TO_SD = 1.4826
_LEAST_SHIFT_PIXELS, _SHIFT_MARGIN = 0.1, 2.0
"""A whole edge errs together, so its shift counts for more than independent noise of that size."""
_RINGING_PIXELS, _RINGING_DECAY = 3, 0.4
"""An edge's ringing moves with it, and can reverse the sign of dim tissue nearby, such as lung."""
_MOST_EDGE_ERROR_RAD = 0.5
_DIM_POWER, _GHOST_MARGIN = 0.01, 4.0


@dataclass(frozen=True, eq=False)
class PhaseMap:
    phase_rad: np.ndarray
    """(rows, columns), wrapped."""
    weight: np.ndarray
    """One over the phase's variance (Schwartz 2012, equation 6.6); zero where unmeasured."""
    signal_weight: np.ndarray
    """The same before any pixel was excluded."""
    fixed_share: float
    """The part of that variance which is the reference's, and so is the same in every frame."""
    patch_gain: float
    """How much noisier a patch is than independent pixels would make it, as after zero filling."""
    spoilt: bool = False
    """Whether most of the reference's bright tissue is unmeasured, as after a shift. Then no pixel has weight."""

    @property
    def mean_rad(self) -> float:
        return float(np.angle(np.vdot(self.weight, np.exp(1j * self.phase_rad))))


def wrapped(phase_rad: np.ndarray) -> np.ndarray:
    return phase_rad - 2 * np.pi * np.rint(phase_rad / (2 * np.pi))


def unwrapped_in_space(phase_rad: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Give a summit back the whole turns that it lost, where the ways in from all four sides count the same."""
    seen_rad = phase_rad * measured
    if np.abs(seen_rad).max() < np.pi / 2:
        return phase_rad
    wraps = [np.rint(np.diff(seen_rad, axis=axis, prepend=0, append=0) / (2 * np.pi)) for axis in (0, 1)]
    down, across = wraps[0].cumsum(axis=0), wraps[1].cumsum(axis=1)
    agreed = (down[:-1] == across[:, :-1]) & (down[-1:] == 0) & (across[:, -1:] == 0)
    return phase_rad - (2 * np.pi * down[:-1] * agreed).astype(np.float32)


def missing_magnitude(stack: np.ndarray) -> np.ndarray | np.float32:
    """For images (..., rows, columns) of phase alone, with air not blanked, the magnitude that their noise implies."""
    magnitude = np.abs(stack)
    if np.any((magnitude < 0.999 * magnitude.max()) & (magnitude > 0)) or np.mean(magnitude == 0) > 0.02:
        return np.float32(1)
    first, right, below, last = _corners(np.pad(np.angle(stack).T, [(0, 1), (0, 1), (0, 0), (0, 0)], "edge"), 1)
    bends = np.cos(first - right - below + last).T
    tissue = ndimage.minimum_filter(ndimage.uniform_filter(bends, 5, axes=(-2, -1)), 5, axes=(-2, -1)) > 0.4
    variance = ndimage.gaussian_filter((1 - bends) * tissue, 2, axes=(-2, -1)) + np.float32(1e-4)
    usual = np.median(variance[tissue]) if tissue.any() else 0
    return tissue * np.sqrt(1.5 * usual / variance).clip(max=1)


def phase_map(
    image: np.ndarray,
    reference: np.ndarray | None,
    noise_share: float,
    excluded: np.ndarray,
    sliding: np.ndarray | None = None,
    slide_pixels: float = 0.0,
) -> PhaseMap:
    """Compare (coils, rows, columns) with its reference, weighting each coil by its signal; with none, take one coil.

    The noise comes from second differences between nearby pixels, which smooth heating and drift hardly reach. Edges up
    to the height `sliding` (rows, columns) err as if they had shifted by `slide_pixels`.
    """
    magnitude = np.abs(image)
    brightest = float(magnitude.max())
    if (
        reference is not None
        and not 1 / _MOST_GAIN < float(np.abs(reference).max()) / (brightest or math.inf) < _MOST_GAIN
    ):
        return _spoilt(magnitude[0])
    scale = 1 / np.float32(max(brightest, 1e-30))
    image, present = image * scale, np.sum((magnitude * scale) ** 2, axis=0)
    if reference is None:
        product, power, noise_share = image[0], present, 0.0
    else:
        reference = reference * scale
        product = np.sum(image * reference.conj(), axis=0)
        # A pixel that has gone dark is as noisy as its present signal says, however bright its reference.
        power = np.minimum(np.abs(product), 2 * present)
    phase_rad = np.angle(product)
    bright_power = float(np.sum(power**2) / max(np.sum(power), 1e-30))
    variance, patch_gain = _noise(phase_rad, power, bright_power)
    if math.isinf(variance):
        return _spoilt(power)
    moved = ghosts = np.zeros(1, np.float32)
    bright = np.zeros(power.shape, bool)
    if reference is not None:
        before = np.sum(np.abs(reference) ** 2, axis=0)
        bright = before * np.sum(before) > _BRIGHT_POWER * np.vdot(before, before)
        before = np.sqrt(before * (np.sum(present) / max(np.sum(before), 1e-30)))
        excess = (np.sqrt(present) - before) ** 2 - variance
        moved, steps2 = _edge_variance(before, excess, variance)
        if sliding is not None:
            moved = np.maximum(moved, slide_pixels**2 * np.minimum(steps2, (sliding * scale) ** 2))
        ghosts = _ghost_variance(excess, power < _DIM_POWER * bright_power)
    least_power = MIN_SNR**2 * (len(image) ** 0.5 * variance / (1 + noise_share) + ghosts)
    strong = power > np.maximum(least_power, moved / _MOST_EDGE_ERROR_RAD**2)
    padded = np.pad(strong, 1, mode="edge").view(np.uint8)
    across = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    # Noise now and then lifts a pixel of air over the threshold, so a faint one must lie inside tissue, not beside it.
    support = np.where(power < _FAINT_POWER * least_power, 8, 4)
    measured = strong & (across[:-2] + across[1:-1] + across[2:] >= support)
    spoilt = bool(np.count_nonzero(measured & bright) < _LEAST_KEPT * np.count_nonzero(bright))
    weight = power * measured * (not spoilt) / (np.float32(variance) + moved)
    return PhaseMap(phase_rad, weight * ~excluded, weight, noise_share / (1 + noise_share), patch_gain, spoilt)


def _spoilt(like: np.ndarray) -> PhaseMap:
    blank = np.zeros_like(like)
    return PhaseMap(blank, blank, blank, 0.0, 1.0, spoilt=True)


def _noise(phase_rad: np.ndarray, power: np.ndarray, bright_power: float) -> tuple[float, float]:
    """The phase's variance at unit power, infinite if too few pixels show it; and `PhaseMap.patch_gain`."""

    def noise_sd(lag: int) -> float:
        return max(_noise_sd(phase_rad, power, 0.1 * bright_power, lag), bright_power**0.5 / _MAX_SNR, 1e-9)

    adjacent_sd, apart_sd = noise_sd(1), noise_sd(_NOISE_LAGS[0])
    if math.isinf(apart_sd):
        return math.inf, 1.0
    shared = max(1 - adjacent_sd / apart_sd, 0)
    # Differences of noise level off with distance, and those of smooth heat do not.
    if shared > _WIDELY_SHARED and (further_sd := noise_sd(_NOISE_LAGS[1])) < 5.5 * apart_sd:
        # Zero filling by a factor z makes neighbours share sinc(1 / z) of their noise, and a patch z times as noisy.
        return further_sd**2, math.pi * math.sqrt(further_sd / adjacent_sd / 6)
    return apart_sd**2, 1 + 2 * shared


def _ghost_variance(excess: np.ndarray, dim: np.ndarray) -> np.ndarray:
    """Ghosts run along rows or columns, and can lift air over the noise. They show in how its magnitude changes."""
    down, across = (
        np.sum(excess * dim, axis, keepdims=True) / (dim.sum(axis, np.float32, keepdims=True) + 4) for axis in (0, 1)
    )
    return _GHOST_MARGIN * np.maximum(np.maximum(down, across), 0)


def _edge_variance(reference: np.ndarray, excess: np.ndarray, noise_variance: float) -> tuple[np.ndarray, np.ndarray]:
    """The error that residual motion adds beside edges, and that of a shift by one pixel.

    `reference` is a magnitude. `excess`, the square of its change less that of noise, shows how far they have shifted.
    """
    # Noise alone makes steps of a few deviations.
    steps = np.maximum(_highest_around(reference) - reference, reference + _highest_around(-reference))
    steps2 = np.maximum(steps**2 - 9 * noise_variance, 0)
    # The second term keeps a few such steps from passing for the shift of an image that has no edges.
    shift2 = float(np.vdot(steps2, excess)) / (float(np.vdot(steps2, steps2)) + steps2.size * noise_variance**2)
    for _ in range(_RINGING_PIXELS):
        steps2 = np.maximum(steps2, _RINGING_DECAY * _highest_around(steps2))
    return np.float32(max(_SHIFT_MARGIN**2 * shift2, _LEAST_SHIFT_PIXELS**2)) * steps2, steps2


def _highest_around(values: np.ndarray) -> np.ndarray:
    """Of each pixel and its four neighbours. An MR image wraps around, so its border is an edge like any other."""
    tall, wide = np.vstack([values[-1:], values, values[:1]]), np.hstack([values[:, -1:], values, values[:, :1]])
    return reduce(np.maximum, (values, tall[:-2], tall[2:], wide[:, :-2], wide[:, 2:]))


def _noise_sd(phase_rad: np.ndarray, power: np.ndarray, least_power: float, lag: int) -> float:
    """The phase noise at unit power, from squares of four bright pixels; infinite if there are too few."""
    bright = reduce(np.logical_and, _corners(power > least_power, lag))
    if bright.sum() < 16:
        return math.inf
    first, right, below, last = _corners(phase_rad, lag)
    spread = np.sqrt(reduce(np.add, _corners(1 / np.maximum(power, np.float32(1e-12)), lag)))
    return robust_sd((wrapped(first - right - below + last) / spread)[bright])


def _corners(values: np.ndarray, lag: int) -> list[np.ndarray]:
    return [values[:-lag, :-lag], values[:-lag, lag:], values[lag:, :-lag], values[lag:, lag:]]


def robust_sd(values: np.ndarray) -> float:
    """The standard deviation of values centred on zero, from their median size."""
    sizes = np.abs(values).ravel()
    return _MAD_TO_SD * float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2])


def combined(amounts: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Sums of float32 maps (terms, ...) in the amounts (..., terms): a tensordot that copies no strided maps."""
    flat = maps.reshape(len(maps), math.prod(maps.shape[1:]))
    return (amounts.astype(np.float32) @ flat).reshape(amounts.shape[:-1] + maps.shape[1:])


@lru_cache(maxsize=8)
def polynomial_basis(shape: tuple[int, ...], order: int) -> np.ndarray:
    """(terms, rows, columns): products of Legendre polynomials up to a total order, the constant first."""
    down, across = (legendre.legvander(np.linspace(-1, 1, size), max(order, 0)).T for size in shape)
    terms = [np.outer(down[i], across[j]) for i in range(order + 1) for j in range(order + 1 - i)]
    basis = np.array(terms, np.float32).reshape(-1, *shape)
    basis.flags.writeable = False
    return basis
