"""The default method: search for the rigid motion, fit a smooth field from coarse to fine, then judge the result."""

from contextlib import suppress

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.progress import Progress
from BiometricNavLib.registration.deformable import FieldFit
from BiometricNavLib.registration.field import Waves
from BiometricNavLib.registration.pair import FINE, MIDDLE, SEARCH, Pair, UntrustedError
from BiometricNavLib.registration.points import fit_pose, rigid_transform, to_current
from BiometricNavLib.registration.result import Registration
from BiometricNavLib.registration.rigid import ShiftSearch, apart_mm, refine, turn
from BiometricNavLib.registration.trust import Evidence, weigh

_CONVINCING = 0.75
"""A coarse similarity that ends the search."""
_TILT_RAD = np.radians(9)
_DISTINCT_MM = 5.0


def register_default(pair: Pair, start: np.ndarray, progress: Progress) -> Registration:
    """`start` is a pose from current to planning points."""
    pose, rival = _search(pair, start, progress)
    progress("Fitting the deformation", 0.0)
    pose, _ = refine(pair.matcher(MIDDLE, pose), pose, pair.region.centre_ras_mm, 8)
    box_ras_mm = pair.region.box_ras_mm + np.array([[-FINE.margin_mm], [FINE.margin_mm]])
    fit = FieldFit(Waves(box_ras_mm, int(400 * min(pair.scale, 1.8))), pose)
    for done, (level, n_steps, share) in enumerate([(MIDDLE, 10, 0.3), (FINE, 6, 1), (FINE, 8, 1)]):
        progress("Fitting the deformation", (done + 0.5) / 4)
        if done < 2:
            matcher = pair.matcher(level, pose)
            pair.adopt_contrast(matcher, fit.moved(matcher))
            matcher.planning = pair.planning(level)
        else:
            fit.adapt()
        fit.refine(matcher, n_steps, share)

    progress("Checking the result", 0.0)
    evidence = Evidence.of(pair, fit, matcher, rival)
    valid, reason = weigh(evidence)
    found = sitk.CompositeTransform([fit.waves.transform(fit.amplitudes), rigid_transform(pose)])
    planned = pair.outline_ras_mm[:100]
    rigid = rigid_transform(fit_pose(to_current(found, planned), planned) if valid else pose)
    return Registration(valid, reason, found, found, rigid, "default", evidence.similarity, evidence.uncertainty_map)


def _search(pair: Pair, start: np.ndarray, progress: Progress) -> tuple[np.ndarray, float]:
    """The best pose, and what it leaves unexplained as a share of what the best different pose does."""
    centre = pair.region.centre_ras_mm
    box_ras_mm = pair.region.box_ras_mm + np.array([[-SEARCH.margin_mm], [SEARCH.margin_mm]])
    search = ShiftSearch(pair.planning(SEARCH), box_ras_mm, SEARCH.step_mm * pair.scale)
    patches, weights = pair.patches(SEARCH, start)
    tilts = np.vstack([np.zeros(6), _TILT_RAD * np.eye(6)[3:], -_TILT_RAD * np.eye(6)[3:]])
    tried: list[tuple[float, np.ndarray]] = []
    for count, tilt in enumerate(tilts):
        progress("Searching", count / len(tilts))
        seeds = search.best(patches, weights, turn(tilt, centre) @ start, 2 if count else 4)
        for seed in seeds if count else [start, *seeds]:
            with suppress(UntrustedError):
                matcher = pair.matcher(SEARCH, seed)
                pose, match = refine(matcher, seed, centre, 14)
                # A pose that leaves few pixels in the volume matches them by chance.
                tried.append((match.similarity * min(1, 2 * match.counted.sum() / matcher.weights.sum()), pose))
        if tried and max(similarity for similarity, _ in tried) > _CONVINCING:
            break
    if not tried:
        return start, 0.0
    best, pose = max(tried, key=lambda found: found[0])
    others = [similarity for similarity, other in tried if apart_mm(pose, other, pair.outline_ras_mm) > _DISTINCT_MM]
    return pose, (1.02 - best) / (1.02 - max(others, default=0))
