"""Decide whether a transform can be trusted, and say why."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.registration.evidence import LEAST_AREA_MM2, Evidence, closeness
from BiometricNavLib.registration.images import ijk_to_ras_of, image_of
from BiometricNavLib.registration.points import to_planning
from BiometricNavLib.registration.region import ORGAN_COARSENESS, Region
from BiometricNavLib.registration.result import Registration
from BiometricNavLib.registration.volume import Volume

TOLERANCE_MM = 3.0
"""The largest error that is of use in a biopsy (Lasso 2011, 3.4.2)."""
LEAST_AGREEMENT = 0.42
_LEAST_SHARE_OF_BEST_IMAGE = 0.4
_CLOSEST_RIVAL, _LOOSEST = 0.8, 0.9
_AMPLE_AREA_MM2 = 2500.0
_VOLUME_RANGE = 0.4, 2.0


def weigh(evidence: Evidence, rivals: Sequence[Evidence], seems_mirrored: bool, stray: int | None) -> tuple[bool, str]:
    """`rivals` are the fits that ended elsewhere, and `stray` is an image that belongs elsewhere."""
    if seems_mirrored:
        return False, "The images match better with left and right swapped: check their orientation and the patient."
    if doubt := next(_mismatches(evidence, stray), None) or next(_weaknesses(evidence, rivals), None):
        return False, doubt
    sliding = " The region has slid within its surroundings, so this holds only inside it." * evidence.is_alone
    half_mm, most_mm = np.percentile(_radii_mm(evidence.radii_mm, evidence.region), [50, 99])
    return True, (
        f"The images match (agreement {evidence.agreement:.0%}), and fix half of the region to within {half_mm:.1f} mm "
        f"and 99% to within {most_mm:.1f} mm.{sliding}"
    )


def _mismatches(evidence: Evidence, stray: int | None) -> Iterator[str]:
    if evidence.agreement < (needed := _needed_agreement(evidence)):
        yield (
            f"The images do not match (agreement {max(evidence.agreement, 0):.0%}; {needed:.0%} is needed): "
            "another patient or place, too large a move, or too little structure above the noise."
        )
    if evidence.area_mm2 < LEAST_AREA_MM2:
        yield "The current images show too little of the region: they barely overlap it, or it has no detail."
    for number, agreement in evidence.by_image.items():
        if number == stray or agreement < _LEAST_SHARE_OF_BEST_IMAGE * max(evidence.by_image.values()):
            yield f"Current image {number} does not match, although others do: did the patient move in between?"
    if not _VOLUME_RANGE[0] < evidence.volume_changes[0] <= evidence.volume_changes[1] < _VOLUME_RANGE[1]:
        yield "The images match only if tissue is squeezed or stretched more than it can be."
    if evidence.left_behind:
        (r, a, s), gap_mm = evidence.left_behind
        yield (
            f"Tissue about R {r:.0f}, A {a:.0f}, S {s:.0f} has slid within the region, and would be {gap_mm:.0f} mm "
            "off. Give the mask of the organ that matters, and of nothing else."
        )


def _needed_agreement(evidence: Evidence) -> float:
    """Different people look more alike in a large region's coarser detail, in smooth images, and in a small area."""
    coarse = min(max(LEAST_AGREEMENT + 0.25 * (evidence.region.coarseness - 1), 0.8 * evidence.chance), 0.65)
    small = LEAST_AGREEMENT + 0.45 * (1 - evidence.area_mm2 / _AMPLE_AREA_MM2)
    return max(coarse, small) + 0.1 * evidence.is_alone


def _weaknesses(evidence: Evidence, rivals: Sequence[Evidence]) -> Iterator[str]:
    is_rivalled = any(closeness(evidence.merit, rival.merit) > _CLOSEST_RIVAL for rival in rivals)
    if is_rivalled or evidence.looseness > _LOOSEST:
        yield "There is too little structure: different positions fit about equally well. Add slices."
    at_targets_mm = evidence.radii_mm.sample(evidence.region.targets_ras_mm.T)[0]
    if not (radius_mm := at_targets_mm.max(initial=_judged_mm(evidence.radii_mm, evidence.region))) <= TOLERANCE_MM:
        yield (
            f"There is too little structure that matches: parts of the region are uncertain by {radius_mm:.1f} mm, "
            f"over the limit of {TOLERANCE_MM:g} mm. Add slices through the targets, or give the organ's mask."
        )


def _radii_mm(radii_mm: Volume, region: Region) -> np.ndarray:
    return radii_mm.sample(region.some_points(1000).T)[0]


def _judged_mm(radii_mm: Volume, region: Region) -> float:
    """Slices cannot fix every corner of a whole volume; each point's own uncertainty tells which they do."""
    return float(np.percentile(_radii_mm(radii_mm, region), 95 if region.coarseness < ORGAN_COARSENESS else 25))


def second_opinion(default: Registration, found: sitk.Transform, rigid: sitk.Transform, region: Region) -> Registration:
    """Another method's transform, which is trusted only as far as the default's confirms it."""
    result = replace(default, attempt=found, rigid=rigid)
    if not default.valid or default.uncertainty_map is None:
        return result
    known = Volume.of(default.uncertainty_map)
    nodes = known.points_ras_mm.reshape(-1, 3)
    gaps_mm = np.linalg.norm(to_planning(found, default.move(nodes)) - nodes, axis=1).reshape(known.values.shape)
    radii_mm = Volume(known.values + gaps_mm, known.kji_to_ras)
    radius_mm = _judged_mm(radii_mm, region)
    valid = radius_mm <= TOLERANCE_MM
    reason = f"Judged against the default method, it may be {radius_mm:.1f} mm off; the limit is {TOLERANCE_MM:g} mm."
    uncertainty_map = image_of(radii_mm.values, ijk_to_ras_of(default.uncertainty_map))
    return replace(result, valid=valid, reason=reason, uncertainty_map=uncertainty_map)
