"""Tell from the data which axis runs along the samples.

A transducer passes a band, so along the samples the spectrum has a hump away from zero frequency. From shot to shot
the signal changes slowly or at random, so there the spectrum falls or is flat.
"""

import numpy as np

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.stored import StoredArray

HUMP_DB = 6.0
_MIN_LENGTH, _MAX_LENGTH, _LINES, _PLACES = 32, 4096, 32, 4


def find_sample_axis(array: StoredArray, axes: list[int], usual: int | None) -> tuple[int, str | None]:
    """Return which of `axes` holds the samples, and a note unless it is the `usual` one beyond doubt."""
    humps_db = {axis: _hump_db(_lines_along(array, axis)) for axis in axes}
    best, second = sorted(axes, key=humps_db.__getitem__, reverse=True)[:2]
    like_rf, lead_db = humps_db[best] >= HUMP_DB, humps_db[best] - humps_db[second]
    if like_rf and (humps_db[second] < HUMP_DB / 2 or lead_db >= (HUMP_DB if best == usual else 2 * HUMP_DB)):
        return best, None if best == usual else f"The samples run along axis {best}, judging by the spectrum."
    # Steady motion along the beam makes the shots oscillate like RF too.
    if usual in axes and (
        not like_rf or (lead_db < HUMP_DB and usual == max(best, second, key=array.shape.__getitem__))
    ):
        doubt = "more than one axis looks" if like_rf else "no axis looks"
        return usual, f"Assumed that the samples run along axis {usual}: {doubt} like RF (see --sample-axis)."
    choices = " or ".join(f"{axis} ({array.shape[axis]} samples)" for axis in axes)
    raise FileError(
        f"the data do not show which axis holds the samples; set --sample-axis (sample_axis=) to {choices}."
    )


def _lines_along(array: StoredArray, axis: int) -> np.ndarray:
    """Return (lines, length): runs of neighbouring lines from a few places, without the blank and non-finite ones."""
    across = max((other for other in range(len(array.shape)) if other != axis), key=array.shape.__getitem__)
    runs = []
    for place in range(_PLACES):
        sizes = [min(n, {axis: _MAX_LENGTH, across: _LINES}.get(i, 1)) for i, n in enumerate(array.shape)]
        starts = [(n - size + 1) * (2 * place + 1) // (2 * _PLACES) for n, size in zip(array.shape, sizes, strict=True)]
        part = array.read([slice(start, start + size) for start, size in zip(starts, sizes, strict=True)])
        runs.append(np.moveaxis(part, axis, -1).reshape(-1, sizes[axis]))
    stored = np.concatenate(runs)
    lines = np.where(np.isfinite(stored), stored, 0).astype(float)
    return lines[lines.any(axis=1)]


def _hump_db(lines: np.ndarray) -> float:
    """Return how far the strongest band stands above both the lower and the higher frequencies."""
    if lines.shape[1] < _MIN_LENGTH or not len(lines):
        return 0.0
    lines = lines / np.abs(lines).max()
    # A static baseline can hide the band. Taking the mean line away removes it, but also the echo of still tissue.
    variants = np.stack([lines - lines.mean(), lines - lines.mean(axis=0)])
    power = (np.abs(np.fft.rfft(variants * np.hanning(lines.shape[1]))) ** 2).mean(axis=1)
    total = np.cumsum(power + 1e-4 * power.mean(axis=1, keepdims=True) + 1e-20, axis=1)
    low = np.arange(6, int(0.9 * power.shape[1]))
    high = np.minimum(low * 3 // 2, power.shape[1] - 2)
    band = (total[:, high] - total[:, low - 1]) / (high - low + 1)
    # Including zero frequency keeps the harmonics of regular breathing from counting as a band.
    below = total[:, low * 2 // 3] / (low * 2 // 3 + 1)
    above = (total[:, -1:] - total[:, high]) / (power.shape[1] - 1 - high)
    return float(10 * np.log10((band / np.maximum(below, above)).max()))
