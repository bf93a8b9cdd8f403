"""The default's training samples: real time courses of vessels and of the moving background, found without clicks."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from BiometricNavLib.progress import Progress
from BiometricNavLib.vessels.background import Background
from BiometricNavLib.vessels.cells import Cells, robust_sd
from BiometricNavLib.vessels.curves import cover
from BiometricNavLib.vessels.labels import Samples, label
from BiometricNavLib.vessels.run import Run

_SAMPLE_SDS, _QUIET_SDS = 5.5, 4.0
_TILES = 20
_MOST_ROUNDS = 5


@dataclass(frozen=True, eq=False)
class Training:
    polarity: int
    """1 for bright contrast, -1 for dark, 0 for none."""
    vessels: Samples
    moving_places: np.ndarray
    background: Background


def find_training(
    run: Run,
    cells: Cells,
    family: np.ndarray,
    polarity: int,
    added: np.ndarray,
    removed: np.ndarray,
    progress: Progress,
) -> Training:
    """Alternate between labelling the strongest changes, and learning the background from those that are motion.

    Each round sees through the motion that the last one learned. `polarity` is 0 unless the user has named it, and
    `added` and `removed` are the cells that the user calls vessel and background.
    """
    background, moving, rank, sign = Background.still(len(run.times_s)), np.zeros(0, int), 0, polarity
    for done in range(_MOST_ROUNDS):
        progress("Finding samples", done / _MOST_ROUNDS)
        responses = _responses(cells, family, background)
        places = np.concatenate([added, removed, _strongest(cells, responses)])
        samples = _fitted(cells, family, background, places, sign)
        labels = label(run, cells, samples, background, polarity, len(added), len(removed))
        sign, has_motion = labels.polarity, bool(labels.is_motion.any())
        if done == _MOST_ROUNDS - 1 or (done and not has_motion):
            break
        rank += has_motion
        # A sample of motion that still shows contrast, once the motion is taken out, lies on a vessel.
        moving = np.union1d(moving[responses[moving] * sign < _QUIET_SDS], places[labels.is_motion])
        busy = ndimage.maximum_filter(np.abs(responses).reshape(cells.shape) > _QUIET_SDS, 3)
        if len(quiet := cells.thinned(cells.exposed & ~busy)) > 0.1 * min(busy.size, 12_000):
            cells.remove_flicker(quiet)
        background = Background.learn(cells.changes.T[quiet], cells.changes.T[moving], rank)
    return Training(sign, samples.only(labels.is_vessel), moving, background)


def tile_side(cells: Cells) -> int:
    return max(round(np.sqrt(cells.noise.size) / _TILES), 2)


def _responses(cells: Cells, family: np.ndarray, background: Background) -> np.ndarray:
    """Each cell's strongest response to any bolus that comes after the first frame, with its sign."""
    later = family[family[:, 0] == 0]
    detectors = background.detectors(later[cover(background.directions(later), 0.85, 40)])
    # Noise that lingers from frame to frame is stronger in a slow curve than the cells' unit says.
    spread = robust_sd(detectors @ cells.changes[:, cells.thinned(cells.exposed, 3000)], axis=1)
    responses = (detectors / np.clip(spread, 1, 2.5)[:, None]) @ cells.changes
    highest, lowest = responses.max(axis=0), responses.min(axis=0)
    return np.where(highest > -lowest, highest, lowest)


def _strongest(cells: Cells, responses: np.ndarray) -> np.ndarray:
    """The brightest and the darkest change in each tile, so that faint regions count too."""
    side = tile_side(cells)
    strong = np.flatnonzero(np.abs(responses) > _SAMPLE_SDS)
    strong = strong[np.argsort(-np.abs(responses[strong]))]
    rows, columns = np.unravel_index(strong, cells.shape)
    tiles = 2 * (rows // side * cells.shape[1] + columns // side) + (responses[strong] > 0)
    return strong[np.unique(tiles, return_index=True)[1]]


def _fitted(cells: Cells, family: np.ndarray, background: Background, places: np.ndarray, polarity: int) -> Samples:
    courses = cells.changes.T[places]
    # A dark bolus that stays looks like a bright one that was there from the start. Runs begin before the contrast.
    matches = background.matches(courses, family) * (1 - 0.08 * family[:, 0])
    signs = np.where(matches.max(axis=1) * (1 + 0.03 * polarity) > -matches.min(axis=1), 1, -1).astype(np.float32)
    matches *= signs[:, None]
    return Samples(places, signs, matches.max(axis=1), courses * signs[:, None], family[matches.argmax(axis=1)])
