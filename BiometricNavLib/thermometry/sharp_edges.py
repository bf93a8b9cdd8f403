"""Heat with sharp edges, which smooth modes overshoot: follow the measurement, averaging only pixels that are alike."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from BiometricNavLib.thermometry.heat_state import Box
from BiometricNavLib.thermometry.spots import blurred, gaussian_rows

_PASSES = ((1, 5.0), (1, 3.0), (2, 2.0), (4, 1.2))
"""The distance to a pixel's neighbours, and the step in noise deviations beyond which they are left out."""
_LEAST_VARIANCE_SHARE = 0.04
_SUSPECT_ENERGY = 3.5
_MEMORY = 0.6
_FREEDOM_COST, _PIXEL_COST, _LEAST_GAIN = 2.0, 0.12, 3.0
"""In chi squared: for each degree of freedom, and for each pixel and each patch of heat to leave the model."""
_CLIFF_SIGMAS, _FLAT_SHARE = 4.0, 0.12
"""A pixel that is flat on one side and steep on the other keeps its patch here: the model would ring there."""
_WARM_SIGMAS, _SHAVED_SIGMAS = 0.7, 4.5
_DETAIL_WIDTH, _DETAIL_ERROR, _FAINT_DETAIL = 0.8, 1.5, 0.4
"""Detail whose square is under this share of the noise's only widens the uncertainty."""


@lru_cache(maxsize=16)
def _means(size: int) -> np.ndarray:
    """A blur that keeps a level up to the edge, where `blurred` would make a step."""
    rows = gaussian_rows(size, _DETAIL_WIDTH)
    return rows / rows.sum(axis=1, keepdims=True)


def with_fine_detail(
    model_c: np.ndarray, variance: np.ndarray, measured_c: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth modes get detail a pixel or two wide wrong by about its own size, so there the measurement has a say."""
    detail_c = model_c
    down, across = (_means(size) for size in model_c.shape)
    for _ in range(2):
        detail_c = detail_c - down @ detail_c @ across.T
    if not np.any(weight * detail_c**2 > _FAINT_DETAIL / 8):
        return model_c, variance
    detail_c2 = np.maximum(blurred(detail_c**2, 1.0), detail_c**2)
    faint_c2 = np.minimum(detail_c2, _FAINT_DETAIL / np.maximum(weight, 1e-6))
    error_c2 = _DETAIL_ERROR**2 * (detail_c2 - faint_c2)
    error_c2 = np.maximum(error_c2, ndimage.maximum_filter(error_c2, 3) / 2)  # A square's corners lie beside it.
    kept = 1 / (1 + error_c2 * weight)
    return measured_c + kept * (model_c - measured_c), kept * (variance + error_c2 + faint_c2)


def averaged_within_edges(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An edge-avoiding a trous filter, and the share of each pixel's variance that it leaves."""
    rows, columns = values.shape
    share = np.ones_like(values)
    for step, sigmas in _PASSES:
        padded = np.pad([values, share, weight], ((0, 0), (step, step), (step, step)))
        total, moved, squares = weight + np.float32(1e-9), np.zeros_like(values), weight**2 * share
        for down, across in ((0, 0), (0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1), (2, 2)):
            other, other_share, other_weight = padded[:, down * step :, across * step :][:, :rows, :columns]
            rise = other - values
            alike = other_weight * np.maximum(1 - rise**2 * weight / sigmas**2, 0)
            total, moved, squares = total + alike, moved + alike * rise, squares + alike**2 * other_share
        values, share = values + moved / total, squares / total**2
    return values, np.maximum(2 * share, _LEAST_VARIANCE_SHARE).clip(max=1)


class SharpEdges:
    """Decides, for each patch of heat, whether the model or the averaged measurement has lately fitted better."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._gain = np.zeros(shape, np.float32)
        self._in_use = np.zeros(shape, bool)

    def fit(
        self, model_c: np.ndarray, residual_c: np.ndarray, weight: np.ndarray, box: Box
    ) -> tuple[np.ndarray, np.ndarray]:
        """The change and its variance where the averaged measurement wins, and NaN elsewhere."""
        found = np.full((2, *model_c.shape), np.nan, np.float32)
        self._gain *= _MEMORY
        model_c, residual_c, weight = model_c[box], residual_c[box], weight[box]
        energy = weight * residual_c**2
        if energy.size and (self._in_use.any() or blurred(energy, 1.2).max() > _SUSPECT_ENERGY):
            measured_c = model_c + residual_c
            sharp_c, share = averaged_within_edges(measured_c, weight)
            cost = (_FREEDOM_COST * share + _PIXEL_COST * ~self._in_use[box]) * (weight > 0)
            steps = ndimage.morphological_gradient(sharp_c, 3) * np.sqrt(weight)
            on_cliff = (steps > _CLIFF_SIGMAS) & (share < _FLAT_SHARE) & self._in_use[box]
            self._gain[box] += energy - weight * (measured_c - sharp_c) ** 2 - cost + on_cliff
            warm = blurred(np.abs(model_c) * np.sqrt(weight), 1.0) > _WARM_SIGMAS
            patches, _ = ndimage.label(ndimage.maximum_filter(warm, 5))
            wins = np.bincount(patches.ravel(), self._gain[box].ravel()) > _LEAST_GAIN
            wins[0] = False  # That label is what lies between the patches.
            # Averaging lowers a smooth summit, and heat must not be understated.
            shaved = blurred(weight * (measured_c - sharp_c), 1.0) > _SHAVED_SIGMAS * np.sqrt(
                blurred(weight, 1.0) / (4 * np.pi)
            )
            used = wins[patches] & ~ndimage.maximum_filter(shaved & (model_c > sharp_c), 5)
            found[:, *box] = np.where(used, (sharp_c, share / np.maximum(weight, 1e-6)), np.nan)
        self._in_use = np.isfinite(found[0])
        return found[0], found[1]
