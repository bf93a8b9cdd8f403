"""The default method: search for the rigid motion, fit a smooth field from coarse to fine, then judge the result."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.progress import Progress
from BiometricNavLib.registration.deformable import FieldFit
from BiometricNavLib.registration.evidence import Evidence, closeness, gather_evidence
from BiometricNavLib.registration.field import Waves
from BiometricNavLib.registration.images import image_of
from BiometricNavLib.registration.matching import Matcher
from BiometricNavLib.registration.pair import FINE, MIDDLE, NO_OVERLAP, PLAIN, SEARCH, Level, Pair, UntrustedError
from BiometricNavLib.registration.points import fit_pose, rigid_transform, to_current
from BiometricNavLib.registration.region import ORGAN_COARSENESS
from BiometricNavLib.registration.result import Registration
from BiometricNavLib.registration.rigid import ShiftSearch, apart_mm, refine, turn
from BiometricNavLib.registration.sliding import SLIDING, allow_for_sliding
from BiometricNavLib.registration.trust import LEAST_AGREEMENT, weigh

_CONVINCING, _SYMMETRIC = 0.75, 0.93
"""Coarse similarities: one that ends the search, and one that a body's mirror image does not reach."""
_FITTING = "Fitting the deformation"
_TILT_RAD = np.radians(9)
_DISTINCT_MM = 5.0
_CONTENDER = 0.6
"""The closeness to the best pose at which another is fitted in full too."""
_STRAY = 0.55
"""How much less an image must leave unexplained by itself to have moved by itself."""
_WHOLLY_EXPLAINED = 0.96
"""A similarity that leaves no room for sliding."""
_LEAST_SHARED_DETAIL = 0.24
_N_WAVES, _MOST_WAVES = 400, 8000
_MM3_A_WAVE, _PIXELS_A_WAVE = 750, 3
"""A large region gets as fine a field as a gland, if its images have the coarse pixels to fix one."""


@dataclass(frozen=True, eq=False)
class _Fitted:
    transform: sitk.Transform
    pose: np.ndarray
    """The nearest rigid motion in the region."""
    evidence: Evidence
    field: FieldFit
    pair: Pair
    matcher: Matcher


def register_default(pair: Pair, start: np.ndarray, progress: Progress) -> Registration:
    """`start` is a pose from current to planning points."""
    poses, seems_mirrored = _search(pair, start, progress)
    best, rivals = _contest(pair, poses, progress)
    if pair.scale < ORGAN_COARSENESS and best.evidence.similarity < _WHOLLY_EXPLAINED:
        with suppress(UntrustedError):
            first, *others = _search(alone := pair.alone(), best.pose, progress)[0]
            if _slides(free := _fit(alone, first, progress), best):
                pair, (best, rivals) = alone, _contest(alone, others, progress, free)
    found, evidence = best.transform, best.evidence
    if evidence.agreement >= LEAST_AGREEMENT:
        evidence = allow_for_sliding(best.pair, best.field, evidence)
    valid, reason = weigh(evidence, rivals, seems_mirrored, _stray_image(pair, best, progress))
    rigid, radii = rigid_transform(best.pose), image_of(evidence.radii_mm.values.T, evidence.radii_mm.kji_to_ras)
    return Registration(valid, reason, found, found, rigid, "default", evidence.similarity, radii)


def _contest(
    pair: Pair, poses: list[np.ndarray], progress: Progress, *known: _Fitted
) -> tuple[_Fitted, list[Evidence]]:
    """The best fit, and those that ended elsewhere."""
    fits = list(known)
    for pose in poses:
        with suppress(UntrustedError):
            fits.append(_fit(pair, pose, progress))
    if not fits:
        raise UntrustedError(NO_OVERLAP)
    best, *others = sorted(fits, key=lambda fit: -fit.evidence.merit)
    rivals = [fit.evidence for fit in others if apart_mm(best.pose, fit.pose, pair.outline_ras_mm) > _DISTINCT_MM]
    return best, rivals


def _slides(alone: _Fitted, embedded: _Fitted) -> bool:
    """Whether the region's own pixels fit clearly better once its surroundings do not hold it back."""
    matcher = alone.matcher
    free, held = (matcher.match(fit.field.moved(matcher), learn_outliers=False).similarity for fit in (alone, embedded))
    return alone.evidence.merit > max(embedded.evidence.merit, LEAST_AGREEMENT) and closeness(free, held) < SLIDING


def _stray_image(pair: Pair, joint: _Fitted, progress: Progress) -> int | None:
    """The number of an image that fits far better by itself, and elsewhere: the patient moved between the images."""
    agreements = joint.evidence.by_image
    if len(agreements) < 2 or joint.evidence.agreement < LEAST_AGREEMENT:
        return None
    worst = min(agreements, key=agreements.__getitem__)
    if closeness(max(agreements.values()), agreements[worst]) < _STRAY:
        with suppress(UntrustedError):
            single = pair.with_only(worst)
            alone = _fit(single, _search(single, joint.pose, progress)[0][0], progress)
            is_elsewhere = apart_mm(alone.pose, joint.pose, pair.outline_ras_mm) > _DISTINCT_MM / 3
            if is_elsewhere and closeness(alone.evidence.merit, agreements[worst]) < _STRAY:
                return worst
    return None


def _search(pair: Pair, start: np.ndarray, progress: Progress) -> tuple[list[np.ndarray], bool]:
    """The best pose and its close rivals, and whether a left-right mirror image fits better than any.

    An organ alone slides without turning far, and its surroundings tell left from right.
    """
    centre = pair.region.centre_ras_mm
    box_ras_mm = pair.region.box_ras_mm + np.array([[-SEARCH.margin_mm], [SEARCH.margin_mm]])
    search = ShiftSearch(pair.planning(SEARCH), box_ras_mm, SEARCH.step_mm * pair.scale)
    patches, weights = pair.patches(SEARCH, start)

    def refined(seeds: list[np.ndarray]) -> list[tuple[float, np.ndarray]]:
        found = []
        for seed in seeds:
            with suppress(UntrustedError):
                pose, match = refine(pair.matcher(SEARCH, seed), seed, centre, 14)
                # A pose that leaves few pixels near the region matches them by chance.
                found.append((match.similarity * min(1, np.sqrt(3 * match.overlap / weights.sum())), pose))
        return found

    progress("Searching", 0.0)
    tried = refined([start, *search.best(patches, weights, start, 4)])
    for count, tilt in enumerate(_TILT_RAD * np.vstack([np.eye(6)[3:], -np.eye(6)[3:]]), 1):
        if not pair.is_alone and max(similarity for similarity, _ in tried) < _CONVINCING:
            progress("Searching", count / 7)
            tried += refined(search.best(patches, weights, turn(tilt, centre) @ start, 2))
    (best, pose), *others = sorted(tried, key=lambda found: -found[0])
    poses = [pose]
    for similarity, other in others:
        is_new = all(apart_mm(known, other, pair.outline_ras_mm) > _DISTINCT_MM for known in poses)
        if is_new and closeness(best, similarity) > _CONTENDER:
            poses.append(other)

    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = 2 * centre[0]
    unmirrored = [start, pose] if best < _SYMMETRIC and not pair.is_alone else []
    mirrored = refined([search.best(patches, weights, mirror @ seed, 1)[0] for seed in unmirrored])
    return poses[:3], any(closeness(similarity, best) < 0.75 for similarity, _ in mirrored)


def _fit(pair: Pair, pose: np.ndarray, progress: Progress) -> _Fitted:
    progress(_FITTING, 0.0)
    matcher = pair.matcher(MIDDLE, pose)
    pose, _ = refine(matcher, pose, pair.region.centre_ras_mm, 8)
    box_to_ras = pair.box_to_ras(pose)
    n_waves = min(np.linalg.det(box_to_ras) / _MM3_A_WAVE, len(matcher.used) / _PIXELS_A_WAVE)
    fit = FieldFit(Waves(box_to_ras, int(np.clip(n_waves, _N_WAVES, _MOST_WAVES))), pose)

    progress(_FITTING, 0.25)
    pair, matcher = _in_current_contrast(pair, MIDDLE, fit)
    fit.refine(matcher, int(20 * pair.scale), _N_WAVES // 3)
    progress(_FITTING, 0.5)
    pair, matcher = _in_current_contrast(pair, FINE, fit)
    few = matcher.thinned()
    is_plain = few.shared_detail(fit.moved(few)) < _LEAST_SHARED_DETAIL
    guide = pair.matcher(PLAIN, pose) if is_plain else matcher
    fit.refine(guide, 6, _N_WAVES)
    progress(_FITTING, 0.75)
    if np.abs(through_mm := pair.through_mm(pose)).max() > FINE.blur_mm * pair.scale / 2:
        guide.try_thick_slices(fit.moved(guide), through_mm)
    fit.stiffen()
    fit.refine(guide, 12, _N_WAVES)
    matcher.match(fit.moved(matcher))  # The fit is always judged by fine detail, in which other people differ.

    found = sitk.CompositeTransform([fit.waves.transform(fit.amplitudes), rigid_transform(pose)])
    planned = pair.outline_ras_mm[:100]
    nearest = fit_pose(to_current(found, planned), planned)
    return _Fitted(found, nearest, gather_evidence(pair, fit, matcher), fit, pair, matcher)


def _in_current_contrast(pair: Pair, level: Level, fit: FieldFit) -> tuple[Pair, Matcher]:
    matcher = pair.matcher(level, fit.pose)
    few = matcher.thinned()
    pair = pair.in_current_contrast(few, fit.moved(few))
    matcher.planning = pair.planning(level)
    return pair, matcher
