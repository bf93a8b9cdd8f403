"""The default method from end to end: steady the anatomy, learn the time courses, filter, and clear what is left."""

from dataclasses import replace

import numpy as np

from BiometricNavLib.progress import Progress
from BiometricNavLib.vessels import adaptive, leftovers
from BiometricNavLib.vessels.cells import Cells, cell_sizes
from BiometricNavLib.vessels.classic import peak_opacification
from BiometricNavLib.vessels.curves import bolus_family, half_rise_s
from BiometricNavLib.vessels.images import binned, dilated, enlarged, regions
from BiometricNavLib.vessels.learning import guessed_curves, learned_curves
from BiometricNavLib.vessels.roadmap import Roadmap
from BiometricNavLib.vessels.run import Run
from BiometricNavLib.vessels.settings import POLARITIES, VesselSettings
from BiometricNavLib.vessels.steadying import steadied
from BiometricNavLib.vessels.training import Training, find_training

_MASK_SDS, _SURE_SDS = 3.5, 6.0


def default_roadmap(
    acquired: Run, settings: VesselSettings, added: np.ndarray, removed: np.ndarray, progress: Progress
) -> Roadmap:
    """`added` and `removed` are the user's (row, column) samples."""
    progress("Following the anatomy", 0.0)
    run, family, polarity = steadied(acquired), bolus_family(acquired.times_s), POLARITIES[settings.contrast]
    for size in cell_sizes(run.shape):
        cells = Cells(run.frames, size)
        training = find_training(run, cells, family, polarity, cells.at(added), cells.at(removed), progress)
        if training.polarity:
            break
    vessels = training.all_vessels
    blank = Roadmap(
        image=np.zeros(run.shape, np.float32),
        method=settings.method,
        contrast="none",
        mask=np.zeros(run.shape, bool),
        moving=np.zeros(run.shape, bool),
        arrival_s=np.full(run.shape, np.nan, np.float32),
        subtraction=np.zeros(run.shape, np.float32),
        mask_frames=1,
        times_s=run.times_s,
        curves=np.zeros((0, len(run.times_s)), np.float32),
        motion_courses=training.background.courses,
        vessel_samples=cells.pixels(vessels.places),
        background_samples=cells.pixels(training.moving_places),
        missed_samples=added[~np.isin(cells.at(added), vessels.places)],
    )
    if not training.polarity:
        return replace(blank, subtraction=peak_opacification(acquired.frames, 1, -1))
    mask_frames = max(int(np.quantile((vessels.fits > 0.05).argmax(axis=1), 0.05)), 1)
    return replace(
        _drawn(blank, run, cells, training, family, cells.at(added), progress, smooth=settings.smooth),
        contrast="bright" if training.polarity > 0 else "dark",
        subtraction=peak_opacification(acquired.frames, mask_frames, training.polarity),
        mask_frames=mask_frames,
    )


def _drawn(
    blank: Roadmap,
    run: Run,
    cells: Cells,
    training: Training,
    family: np.ndarray,
    added: np.ndarray,
    progress: Progress,
    *,
    smooth: bool,
) -> Roadmap:
    def in_pixels(values: np.ndarray) -> np.ndarray:
        return enlarged(values, cells.size, run.shape)

    learned = learned_curves(training, family)
    curves = np.vstack([learned, guessed_curves(learned, run.times_s)])
    choice = adaptive.choose_curves(cells, training, curves, len(learned))
    image, unsmoothed = adaptive.filtered(run, cells, training, curves, choice, progress)
    kept = in_pixels(leftovers.quietness(cells, training, choice) * ~leftovers.debris(cells, choice, added))
    haze = leftovers.haze(image * kept, cells, training, added)
    image, unsmoothed = (image - haze) * kept, (unsmoothed - haze) * kept
    parts = regions((choice.response > _MASK_SDS) & (binned(image - np.abs(haze) / 2, cells.size) > 0))
    clear = (parts > 0) & np.isin(parts, parts[choice.response > _SURE_SDS])
    mask = in_pixels(clear) & (image > dilated(image, 5) / 2)
    arrival_s = adaptive.arrival_times_s(cells, training, curves, choice.curve, clear, run.times_s)
    return replace(
        blank,
        image=image if smooth else unsmoothed,
        mask=mask,
        moving=in_pixels(choice.motion > 0.5),
        arrival_s=np.where(mask, in_pixels(arrival_s), np.nan),
        curves=learned[np.argsort(half_rise_s(learned, run.times_s))],
    )
