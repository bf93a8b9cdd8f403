"""What no filter over time can remove, because it keeps step with the bolus. Its shape gives it away."""

import cv2
import numpy as np

from BiometricNavLib.vessels.adaptive import Choice, proof_nearby
from BiometricNavLib.vessels.cells import Cells
from BiometricNavLib.vessels.cues import cross_sections
from BiometricNavLib.vessels.images import binned, blurred, dilated
from BiometricNavLib.vessels.training import Training

_SHORT = 0.25
"""Of the image's side."""


def haze(image: np.ndarray, cells: Cells, training: Training, added: np.ndarray) -> np.ndarray:
    """The part of a smoothed image that is much broader than the vessel or sac of any strong or added sample."""
    samples = training.all_vessels
    samples = samples.only(
        (samples.strengths >= 0.4 * np.quantile(samples.strengths, 0.9)) | np.isin(samples.places, added)
    )
    gauges = training.polarity * training.background.gauges(samples.fits)
    radius = cross_sections(cells, samples.places, gauges)[0].max()
    if 5.6 * radius + 10 > min(cells.shape):
        return np.zeros_like(image)
    small, side = binned(image, cells.size), 2 * round(1.4 * radius) + 5
    closed = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    broad = blurred(cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((side, side), np.uint8)), 1)
    return cv2.resize(broad + np.median(small - broad), image.shape[::-1])


def debris(cells: Cells, choice: Choice, added: np.ndarray) -> np.ndarray:
    """The cells of short, lone pieces that lie in motion and mostly do something other than fill, as bowel gas does."""
    lit = choice.response > 3
    n_pieces, pieces, boxes, _ = cv2.connectedComponentsWithStats(dilated(lit, 3).view(np.uint8))
    count, motion, energy, filling = (
        np.bincount(pieces[lit], values[lit], n_pieces)
        for values in (lit, choice.motion, cells.energies().reshape(cells.shape), choice.response**2)
    )
    is_debris = (np.hypot(boxes[:, 2], boxes[:, 3]) < _SHORT * cells.side) & (motion > 0.9 * count)
    is_debris &= energy > 1.5 * filling
    is_debris[pieces.ravel()[added]] = False
    return is_debris[pieces.astype(int)]


def quietness(cells: Cells, training: Training, choice: Choice) -> np.ndarray:
    """0 behind a shutter. Below 1 in cells that hold only noise, and far more of it than the vessels do."""
    usual = np.quantile(cells.noise.ravel()[training.all_vessels.places], 0.75)
    proof = proof_nearby(choice.response, 5) * (cells.noise < 8 * usual)
    return cells.exposed * np.maximum(np.minimum(1.5 * usual / cells.noise, 1) ** 4, proof).astype(np.float32)
