"""The thesis's method and the older ones, by name.

Each needs something that the thesis takes from a person: the contrast's sign, the mask frames, a vessel pixel or a
dilution curve. The default's findings stand in for that person.
"""

from dataclasses import replace

import numpy as np

from BiometricNavLib.errors import TrainingError
from BiometricNavLib.vessels import classic, svm
from BiometricNavLib.vessels.curves import centred
from BiometricNavLib.vessels.roadmap import Roadmap
from BiometricNavLib.vessels.run import Run
from BiometricNavLib.vessels.settings import POLARITIES, VesselSettings

_REMOVED_MM = 5.0


def by_name(run: Run, found: Roadmap, settings: VesselSettings, added: np.ndarray, removed: np.ndarray) -> Roadmap:
    """Replace the default's image with that of `settings.method`. The run's frames are used up."""
    frames = run.frames
    frames -= frames.mean(axis=0)
    frames *= POLARITIES[found.contrast]
    courses = frames[:, *found.vessel_samples.T]
    if settings.method.startswith("svm"):
        return _by_svm(run, found, settings, float(np.median(np.ptp(courses, axis=0))), added, removed)
    mean_curve = courses.mean(axis=1)
    images = {
        "subtraction": lambda: classic.subtraction(frames, found.mask_frames, int(mean_curve.argmax())),
        "peak-opacification": lambda: found.subtraction,
        "recursive": lambda: classic.recursive_filter(frames, run.times_s, found.mask_frames),
        "matched": lambda: classic.matched_filter(frames, mean_curve),
        "approximate-matched": lambda: classic.approximate_matched_filter(frames, found.curves[len(found.curves) // 2]),
    }
    return replace(found, image=images[settings.method]())


def _by_svm(
    run: Run, found: Roadmap, settings: VesselSettings, vessel_range: float, added: np.ndarray, removed: np.ndarray
) -> Roadmap:
    rng, frames = np.random.default_rng(0), run.frames
    points = svm.vessel_samples(frames, run.frames_in(1.0), vessel_range, rng)
    near_removed = (np.linalg.norm(points[:, None] - removed, axis=2) * run.pixel_mm <= _REMOVED_MM).any(axis=1)
    points = np.vstack([points[~near_removed], added])
    if not len(points):
        raise TrainingError("The thesis's method finds no vessel samples in this run: add some, or use the default.")
    synthetic = centred(svm.synthetic_background(frames, len(points), rng))
    series = np.vstack([frames[:, *points.T].T, synthetic, frames[:, *removed.T].T])
    labels = np.where(np.arange(len(series)) < len(points), 1, -1)
    gamma = settings.gamma_per_cm2 if settings.method == "svm" else 0.0
    negatives, pixel_cm = np.vstack([points, removed]), run.pixel_mm / 10
    machine = svm.train(np.vstack([points, negatives]) * pixel_cm, series, labels, gamma, settings.c)
    return replace(found, image=machine.image(frames, pixel_cm), vessel_samples=points, background_samples=negatives)
