"""Follows heated tissue through stored images whose plane stood still. Each pixel's dose would mix many tissues."""

import numpy as np
from scipy import fft, ndimage

_FEWEST_HOT_FRAMES = 5
_LEAST_TRAVEL_PX = 0.5
_WINDOW_MM = 30.0
_MOST_COMPARED, _STEPS = 24, 6
_LEAST_GAIN = 0.85


def heat_slopes(change_c: np.ndarray, positions_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Where the hottest spot of some frames lies on average, and the (components, 2) pixels that it moves for each
    millimetre of position. None if it mostly does not move with the position.
    """
    if len(change_c) < _FEWEST_HOT_FRAMES:
        return None
    maps = np.nan_to_num(change_c).reshape(len(change_c), -1, *change_c.shape[-2:]).max(axis=1)
    places = np.array([_summit(each) for each in maps])
    at, by = places - places.mean(axis=0), positions_mm - positions_mm.mean(axis=0)
    slopes = np.linalg.lstsq(by, at, rcond=0.05)[0]
    follows = np.sum((by @ slopes) ** 2) > np.sum(at**2) / 2
    return (places.mean(axis=0), slopes) if follows and travel(by @ slopes) > _LEAST_TRAVEL_PX else None


def tissue_slopes(
    images: np.ndarray, positions_mm: np.ndarray, place: np.ndarray, slopes: np.ndarray, spacing_mm: np.ndarray
) -> np.ndarray | None:
    """The heat's slopes, refined on the anatomy around it. None unless that moves too: a focus that is not steered
    moves through still tissue in the same way.
    """
    some = np.unique(np.linspace(0, len(images) - 1, _MOST_COMPARED).astype(int))
    sizes = np.nan_to_num(np.abs(images[some])).reshape(len(some), -1, *images.shape[-2:]).mean(axis=1)
    sizes, by = ndimage.gaussian_filter(sizes, (0, 1, 1)), positions_mm[some] - positions_mm[some].mean(axis=0)
    near = np.linalg.norm((np.indices(sizes.shape[1:]).T - place) * spacing_mm, axis=-1).T < _WINDOW_MM
    for _ in range(_STEPS):
        still = moved(sizes, -by @ slopes).real
        edges, rest = np.array(np.gradient(still.mean(axis=0)))[:, near].T, (still - still.mean(axis=0))[:, near]
        slopes = slopes - np.linalg.lstsq(by, np.linalg.lstsq(edges, rest.T)[0].T, rcond=0.05)[0]
    has_gained = np.mean(rest**2) < _LEAST_GAIN * sizes.var(axis=0)[near].mean()
    return slopes if has_gained and travel(by @ slopes) > _LEAST_TRAVEL_PX else None


def moved(images: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Each frame shifted by its own (rows, columns), through k-space, which keeps its noise and resolution."""
    result = np.empty(images.shape, np.complex64)
    for frame, image, shift in zip(result, images, shifts, strict=True):
        kspace = fft.fft2(np.where(np.isfinite(image), image, 0))
        frame[:] = fft.ifft2(ndimage.fourier_shift(kspace, [*[0] * (image.ndim - 2), *shift]))
    return result


def always_in_view(shape: tuple[int, ...], shifts: np.ndarray) -> np.ndarray:
    """The pixels that no shift fills from the opposite edge, or rings into from it."""
    (top, left), (bottom, right) = (np.ceil(side.max(axis=0)).astype(int) + 1 for side in (shifts, -shifts))
    rows, columns = np.indices(shape)
    return (rows >= top) & (rows < shape[0] - bottom) & (columns >= left) & (columns < shape[1] - right)


def swept(mask: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Wherever the mask lies after any of the shifts, or none."""
    steps = np.unique(np.rint(np.vstack([shifts, [0, 0]])).astype(int), axis=0)
    return np.logical_or.reduce([np.roll(mask, step, axis=(-2, -1)) for step in steps])


def travel(shifts: np.ndarray) -> float:
    return float(np.linalg.norm(np.ptp(shifts, axis=0)))


def _summit(change_c: np.ndarray) -> tuple[float, ...]:
    upper = np.maximum(change_c - 0.6 * change_c.max(), 0)
    spots = ndimage.label(upper > 0)[0]
    return ndimage.center_of_mass(upper * (spots == spots.flat[change_c.argmax()]))
