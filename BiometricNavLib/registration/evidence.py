"""Measure what speaks for and against a fitted transform, and how far off it may be at each point."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.deformable import FieldFit
from BiometricNavLib.registration.matching import Match, Matcher
from BiometricNavLib.registration.pair import Pair
from BiometricNavLib.registration.region import Region
from BiometricNavLib.registration.rigid import rigid_slopes, turn
from BiometricNavLib.registration.volume import Volume

LEAST_AREA_MM2 = 400.0
"""Fewer pixels than this match something by chance."""
_MAP_STEP_MM = 5.5
_DECOYS_MM = 4.0 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)
_DECOY_PIXELS = 200_000
_NUDGE_MM = 6.0
_LOST_BLUR_MM, _LOST_SHARES_AND_MM = 6.0, ((0.1, 0.4), (0.0, 10.0))
_STRAINED_BLUR_MM = 8.0
_UNSEEN_STRAIN = 0.14
_PUSH_STRAIN, _PUSH_MM = 0.22, 2.1
"""A sharp push strains tissue more, over a short way."""


@dataclass(frozen=True, eq=False)
class Evidence:
    is_alone: bool
    """Whether the region was fitted without its surroundings."""
    region: Region
    area_mm2: float
    """Of the current pixels with detail in the region."""
    similarity: float
    chance: float
    """The similarity that deliberately wrong alignments reach."""
    agreement: float
    """Similarity, on a scale from chance (0) to a perfect match (1)."""
    by_image: dict[int, float]
    """The agreement of each image that cuts the region, by its number from 1."""
    looseness: float
    """The closeness of the match after a nudge in the direction that the images fix least."""
    volume_changes: np.ndarray
    """The region's smallest and largest."""
    unexplained: Volume
    """The share of the detail that the fit misses, beyond what it misses elsewhere."""
    radii_mm: Volume
    """The uncertainty."""
    left_behind: tuple[np.ndarray, float] | None = None
    """The RAS place of tissue that has slid, and how far off the fit is there."""

    @property
    def merit(self) -> float:
        return self.agreement * min(1, self.area_mm2 / (2 * LEAST_AREA_MM2))


def closeness(better: float, worse: float) -> float:
    """1 where two similarities leave as much unexplained, and towards 0 as the first leaves less."""
    return (1.1 - better) / (1.1 - worse)


def gather_evidence(pair: Pair, fit: FieldFit, matcher: Matcher) -> Evidence:
    moved = fit.moved(matcher)
    match = matcher.match(moved, learn_outliers=False)
    unexplained = _unexplained(matcher, match, moved, fit.waves.grid(_MAP_STEP_MM * np.sqrt(pair.scale)))
    shifts_mm = pair.scale * _DECOYS_MM[: 1 + _DECOY_PIXELS // moved.shape[1]]
    decoys = [matcher.match(moved + shift[:, None], learn_outliers=False) for shift in shifts_mm]
    chance = np.mean([decoy.explained for decoy in decoys], axis=0)
    near = match.counted * pair.region.nearness(moved, 5.0) + 1e-12
    numbers = matcher.image_numbers + 1
    areas = np.bincount(numbers, near)
    # A void counts for little within its image, but a whole image that stands out keeps its full share.
    weights = near * matcher.inliers
    weights = weights * areas[numbers] / np.bincount(numbers, weights + 1e-30)[numbers]
    similarity = float(np.average(match.explained, weights=weights))
    areas_mm2 = areas * matcher.patches.pixel_mm**2
    gained, possible = (np.bincount(numbers, weights * (top - chance)) for top in (match.explained, 1.0))
    by_image = {int(n): float(gained[n] / possible[n]) for n in np.flatnonzero(areas_mm2 > LEAST_AREA_MM2)}

    seen = np.flatnonzero(match.counted >= min(0.1, match.counted.max()))
    seen = seen[:: len(seen) // 2000 + 1]
    nodes = unexplained.points_ras_mm.reshape(-1, 3)
    strained = Volume(unexplained.values.clip(0), unexplained.kji_to_ras).smoothed(_STRAINED_BLUR_MM)
    coarse = fit.waves.grid(_MAP_STEP_MM * pair.scale)  # only the longest waves' spread is known
    spread_mm = fit.spread_mm(coarse.points_ras_mm.reshape(-1, 3)).reshape(coarse.values.shape)
    parts_mm = (
        # Gaussian errors would need twice the spread; local pushes need more.
        2.6 * Volume(spread_mm, coarse.kji_to_ras).sample(nodes.T)[0],
        0.5 * pair.voxel_mm * np.sqrt(1.005 - similarity),  # detail that the scans do not share
        _unseen_mm(nodes, moved.T[seen]),
        np.interp(unexplained.values.ravel(), *_LOST_SHARES_AND_MM),
        # Where the field bends sharply and still leaves a misfit, the tissue bends more than it can follow.
        (fit.waves.roughness_mm(fit.amplitudes, strained) * pair.scale * (0.5 + 10 * np.sqrt(strained.values))).ravel(),
    )
    radii = Volume(np.sqrt(sum(part**2 for part in parts_mm)).reshape(unexplained.values.shape), unexplained.kji_to_ras)
    return Evidence(
        pair.is_alone,
        pair.region,
        float(areas_mm2.sum()),
        similarity,
        float(np.average(chance, weights=weights)),
        float(gained.sum() / possible.sum()),
        by_image,
        _looseness(pair, fit, matcher.thinned()),
        np.percentile(fit.waves.volume_changes(fit.amplitudes).sample(pair.outline_ras_mm.T)[0], [1, 99]),
        strained,
        radii,
    )


def _unexplained(matcher: Matcher, match: Match, moved: np.ndarray, grid: Volume) -> Volume:
    """Averaged over the pixels near each node."""
    shape = grid.values.shape
    flat = np.ravel_multi_index(tuple(np.rint(grid.indices(moved.T)).astype(int).T), shape, mode="clip")
    missed, pixels = (
        ndimage.gaussian_filter(np.bincount(flat, each, np.prod(shape)).reshape(shape), _LOST_BLUR_MM / grid.spacing_mm)
        for each in (match.counted * matcher.unexplained(), match.counted)
    )
    return Volume(missed / (pixels + 0.1 * pixels.max() + 1e-9), grid.kji_to_ras)


def _unseen_mm(nodes: np.ndarray, moved_mm: np.ndarray) -> np.ndarray:
    """Beyond the box that the pixels (n, 3) span, a push may have strained tissue without a sign of it within."""
    offsets = moved_mm - (centre := moved_mm.mean(axis=0))
    axes = np.linalg.eigh(offsets.T @ offsets)[1]
    places_mm, spanned_mm = (nodes - centre) @ axes, offsets @ axes
    beyond_mm = np.linalg.norm(places_mm - places_mm.clip(spanned_mm.min(axis=0), spanned_mm.max(axis=0)), axis=1)
    return np.maximum(_UNSEEN_STRAIN * beyond_mm, np.minimum(_PUSH_STRAIN * beyond_mm, _PUSH_MM))


def _looseness(pair: Pair, fit: FieldFit, matcher: Matcher) -> float:
    """Noise looks like structure to gradients, so the weakest rigid motions, such as a ball's spin, are tried out."""
    centre, moved = pair.region.centre_ras_mm, fit.moved(matcher)
    match = matcher.match(moved, learn_outliers=False)
    slopes = rigid_slopes(moved - centre[:, None], match.gradients)
    offsets = (pair.outline_ras_mm - centre).T
    moves = np.hstack([rigid_slopes(offsets, np.broadcast_to(axis[:, None], offsets.shape)) for axis in np.eye(3)])
    _, motions = linalg.eigh(
        (slopes * match.stiffness) @ slopes.T, moves @ moves.T / offsets.shape[1] + 1e-6 * np.eye(6)
    )
    nudged = []
    for motion in _NUDGE_MM * pair.scale * np.array([motions[:, 0], -motions[:, 0]]):
        points = posed(turn(motion, centre), moved.T).T.astype(np.float32)
        nudged.append(matcher.match(points, learn_outliers=False).similarity)
    return closeness(match.similarity, max(nudged))
