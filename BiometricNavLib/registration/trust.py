"""Whether a fitted transform can be trusted, and how far off it may be at each point."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.registration.deformable import FieldFit
from BiometricNavLib.registration.field import volume_changes
from BiometricNavLib.registration.images import ijk_to_ras_of, image_of
from BiometricNavLib.registration.matching import Matcher
from BiometricNavLib.registration.pair import Pair
from BiometricNavLib.registration.points import posed, to_planning
from BiometricNavLib.registration.region import Region
from BiometricNavLib.registration.result import Registration
from BiometricNavLib.registration.volume import Volume

TOLERANCE_MM = 3.0
"""The largest error that is of use in a biopsy (Lasso 2011, 3.4.2)."""
_LEAST_AREA_MM2 = 200.0
_LEAST_AGREEMENT = 0.3
_LEAST_OF_AN_IMAGE = 0.25
_CLOSEST_RIVAL = 0.85
_VOLUME_RANGE = 0.4, 2.0
_MAP_NODES = 13
_DECOYS_MM = 4.0 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)


@dataclass(frozen=True, eq=False)
class Evidence:
    area_mm2: float
    """Of current pixels with detail in the region."""
    similarity: float
    agreement: float
    """Similarity, on a scale from what deliberately wrong alignments reach (0) to a perfect match (1)."""
    by_image: dict[int, float]
    """The agreement of each image that cuts the region."""
    rival: float
    """Near 1 if a different pose fits as well."""
    volume_changes: np.ndarray
    """The region's smallest and largest."""
    uncertainty_mm: float
    """Not exceeded in 95% of the region."""
    uncertainty_map: sitk.Image

    @classmethod
    def of(cls, pair: Pair, fit: FieldFit, matcher: Matcher, rival: float) -> "Evidence":
        moved = fit.moved(matcher)
        match = matcher.match(moved, learn_outliers=False)
        decoys = [matcher.match(moved + pair.scale * shift[:, None], learn_outliers=False) for shift in _DECOYS_MM]
        chance = np.mean([decoy.explained for decoy in decoys], axis=0)
        weights = match.counted * pair.region.nearness(moved, 5.0) + 1e-12
        pixel_mm2 = matcher.patches.pixel_mm**2

        def agreement(pixels: np.ndarray | slice) -> float:
            return float(
                (match.explained - chance)[pixels] @ weights[pixels] / ((1 - chance)[pixels] @ weights[pixels])
            )

        numbers = matcher.patches.image_numbers[matcher.used // matcher.patches.values[0].size]
        cutting = np.flatnonzero(np.bincount(numbers, weights) * pixel_mm2 > 2 * _LEAST_AREA_MM2)
        similarity = float(np.average(match.explained, weights=weights))

        waves, outline = fit.waves, pair.outline_ras_mm.T.astype(np.float32)
        changes = volume_changes(waves.on_lattice(fit.amplitudes), waves.step_mm)
        grid_to_ras = _grid(waves.box_ras_mm, _MAP_NODES)
        nodes = posed(grid_to_ras, np.indices([_MAP_NODES] * 3).reshape(3, -1).T)
        # Twice the spread holds 95% of random errors. Detail that the two scans do not share biases them as well.
        bias_mm = 0.5 * pair.voxel_mm * np.sqrt(1.005 - similarity)
        radii_mm = np.hypot(2 * fit.spread_mm(nodes), bias_mm).reshape([_MAP_NODES] * 3)
        return cls(
            float(weights.sum() * pixel_mm2),
            similarity,
            agreement(slice(None)),
            {int(number) + 1: agreement(numbers == number) for number in cutting},
            rival,
            np.percentile(Volume(changes, _grid(waves.box_ras_mm, waves.shape)).sample(outline)[0], [1, 99]),
            float(np.percentile(Volume(radii_mm, grid_to_ras).sample(outline)[0], 95)),
            image_of(radii_mm.T, grid_to_ras),
        )


def weigh(evidence: Evidence) -> tuple[bool, str]:
    """Whether to trust the result, and why."""
    if evidence.area_mm2 < _LEAST_AREA_MM2:
        return False, "The current images show too little of the region: they barely overlap it, or it has no detail."
    if evidence.agreement < _LEAST_AGREEMENT:
        return False, (
            f"The images do not match (agreement {max(evidence.agreement, 0):.0%}; {_LEAST_AGREEMENT:.0%} is needed): "
            "another patient or place, too large a move, or too little structure above the noise."
        )
    for number, agreement in evidence.by_image.items():
        if agreement < _LEAST_OF_AN_IMAGE:
            return False, f"Current image {number} does not match, although others do: did the patient move in between?"
    if evidence.rival > _CLOSEST_RIVAL:
        return False, "Two different positions fit about equally well: there is too little structure. Add slices."
    if not _VOLUME_RANGE[0] < evidence.volume_changes[0] <= evidence.volume_changes[1] < _VOLUME_RANGE[1]:
        return False, "The images match only if tissue is squeezed or stretched more than it can be."
    if not evidence.uncertainty_mm <= TOLERANCE_MM:
        return False, (
            f"There is too little structure: parts of the region are uncertain by {evidence.uncertainty_mm:.1f} mm, "
            f"over the limit of {TOLERANCE_MM:g} mm. Add slices in other directions, or choose a smaller region."
        )
    return True, (
        f"The images match (agreement {evidence.agreement:.0%}), and fix 95% of the region to within "
        f"{evidence.uncertainty_mm:.1f} mm."
    )


def _grid(box_ras_mm: np.ndarray, shape: int | tuple[int, ...]) -> np.ndarray:
    grid_to_ras = np.diag([*np.ptp(box_ras_mm, axis=0) / np.subtract(shape, 1), 1])
    grid_to_ras[:3, 3] = box_ras_mm[0]
    return grid_to_ras


def second_opinion(default: Registration, found: sitk.Transform, rigid: sitk.Transform, region: Region) -> Registration:
    """Another method's transform, which is trusted only as far as the default's confirms it."""
    result = replace(default, attempt=found, rigid=rigid)
    if not default.valid or default.uncertainty_map is None:
        return result
    known = Volume.of(default.uncertainty_map)
    nodes = posed(known.kji_to_ras, np.indices(known.values.shape).reshape(3, -1).T)
    gaps_mm = np.linalg.norm(to_planning(found, default.move(nodes)) - nodes, axis=1).reshape(known.values.shape)
    radii_mm = Volume(known.values + gaps_mm, known.kji_to_ras)
    radius_mm = np.percentile(radii_mm.sample(region.some_points(1000).T)[0], 95)
    valid = bool(radius_mm <= TOLERANCE_MM)
    reason = f"Judged against the default method, it may be {radius_mm:.1f} mm off; the limit is {TOLERANCE_MM:g} mm."
    uncertainty_map = image_of(radii_mm.values, ijk_to_ras_of(default.uncertainty_map))
    return replace(result, valid=valid, reason=reason, uncertainty_map=uncertainty_map)
