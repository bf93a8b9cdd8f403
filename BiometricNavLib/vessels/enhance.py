"""A vessel roadmap from a contrast run (Lasso 2011, chapter 2)."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from BiometricNavLib.errors import BiometricNavError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.vessels import adaptive
from BiometricNavLib.vessels.cells import Cells, enlarged
from BiometricNavLib.vessels.curves import bolus_family, half_rise_s
from BiometricNavLib.vessels.learning import guessed_curves, learned_curves
from BiometricNavLib.vessels.named import by_name
from BiometricNavLib.vessels.roadmap import NO_CONTRAST, Roadmap
from BiometricNavLib.vessels.run import Run, checked_points, prepare_run
from BiometricNavLib.vessels.samples import find_training
from BiometricNavLib.vessels.settings import POLARITIES, VesselSettings

_MASK_SDS, _SURE_SDS = 3.5, 6.0


class NoContrastWarning(BiometricNavError, UserWarning):  # noqa: N818
    """The run shows no contrast, so its image is blank."""


def enhance_vessels(
    frames: ArrayLike, frame_rate_hz: float | None = 4.0, pixel_mm: float = 1.0, **options: Any
) -> np.ndarray:
    """(frames, rows, columns) to (rows, columns), with vessels bright: the image of `vessel_roadmap`.

    A run without contrast gives zeros and a `NoContrastWarning`.
    """
    roadmap = vessel_roadmap(frames, frame_rate_hz, pixel_mm, **options)
    if not roadmap.found:
        warnings.warn(NO_CONTRAST, NoContrastWarning, stacklevel=2)
    return roadmap.image


def vessel_roadmap(
    frames: ArrayLike,
    frame_rate_hz: float | None = 4.0,
    pixel_mm: float = 1.0,
    *,
    times_s: ArrayLike | None = None,
    linear: bool = False,
    add: ArrayLike = (),
    remove: ArrayLike = (),
    progress: Progress = no_progress,
    **options: Any,
) -> Roadmap:
    """The image, with arrival times, curves and samples, from (frames, rows, columns) that begin before the contrast.

    `times_s` replaces the frame rate. `linear` values are proportional to the X-ray flux. `add` and `remove` are
    (row, column) points that the user knows to be vessel and not to be. `options` are those of `VesselSettings`.
    """
    settings = VesselSettings.of(options)
    run = prepare_run(frames, frame_rate_hz, times_s, pixel_mm, linear=linear)
    added, removed = checked_points("add", add, run.shape), checked_points("remove", remove, run.shape)
    roadmap = _default(run, settings, added, removed, progress)
    if settings.method == "default" or not roadmap.found:
        return roadmap
    progress(f"Applying {settings.method}", 0.0)
    return by_name(run, roadmap, settings, added, removed)


def _default(run: Run, settings: VesselSettings, added: np.ndarray, removed: np.ndarray, progress: Progress) -> Roadmap:
    progress("Measuring the noise", 0.0)
    cells, family, times_s = Cells(run.frames), bolus_family(run.times_s), run.times_s

    def in_cells(points: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(points.T // cells.size), cells.shape, mode="clip")

    def in_pixels(places: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(places, cells.shape)) * cells.size + cells.size // 2

    polarity = POLARITIES[settings.contrast]
    training = find_training(run, cells, family, polarity, in_cells(added), in_cells(removed), progress)
    blank = Roadmap(
        image=np.zeros(run.shape, np.float32),
        method=settings.method,
        contrast="none",
        mask=np.zeros(run.shape, bool),
        moving=np.zeros(run.shape, bool),
        arrival_s=np.full(run.shape, np.nan, np.float32),
        subtraction=np.zeros(run.shape, np.float32),
        mask_frames=1,
        times_s=times_s,
        curves=np.zeros((0, len(times_s)), np.float32),
        motion_courses=training.background.courses,
        vessel_samples=in_pixels(training.all_vessels.places),
        background_samples=in_pixels(training.moving_places),
    )
    if not training.polarity:
        return replace(blank, subtraction=run.frames[0] - run.frames[1:].min(axis=0))

    learned = learned_curves(training, family)
    curves, n_learned = np.vstack([learned, guessed_curves(learned, times_s)]), len(learned)
    choice = adaptive.choose_curves(cells, training, curves, n_learned)
    response = choice.response
    image, unsmoothed = adaptive.filtered(run, cells, training, curves, choice, progress)
    clear = ndimage.binary_propagation(response > _SURE_SDS, np.ones((3, 3)), response > _MASK_SDS)
    mask = enlarged(clear, cells.size, run.shape) & (image > ndimage.maximum_filter(image, 5) / 2)
    arrival_s = adaptive.arrival_times_s(cells, training, curves, choice.curve, clear, times_s)
    learned = curves[np.argsort(half_rise_s(curves[:n_learned], times_s))]
    onsets = (training.all_vessels.fits > 0.05).argmax(axis=1)
    mask_frames = max(int(np.quantile(onsets, 0.05)), 1)
    later, before = run.frames[mask_frames:], run.frames[:mask_frames].mean(axis=0)
    return replace(
        blank,
        image=image if settings.smooth else unsmoothed,
        contrast="bright" if training.polarity > 0 else "dark",
        mask=mask,
        moving=enlarged(choice.motion > 0.5, cells.size, run.shape),
        arrival_s=np.where(mask, enlarged(arrival_s, cells.size, run.shape), np.nan),
        subtraction=later.max(axis=0) - before if training.polarity > 0 else before - later.min(axis=0),
        mask_frames=mask_frames,
        curves=learned,
    )
