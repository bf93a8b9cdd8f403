"""Finds a needle's signal void in a confirmation image."""

import itertools
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy import ndimage, optimize, special

from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.scan import Scan
from BiometricNavLib.registration.points import posed

ACROSS_MM, ALONG_MM = 12.0, 20.0
"""How far from the expected tip the search goes."""
_SHAFT_MM = 25.0
"""The length behind the tip that is taken to be straight."""
_STEP_MM = 0.75
_SLOPES = np.linspace(-0.18, 0.18, 13)
_RING_MM = 4.5
_AROUND = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
_LEAST_DARKNESS = 0.22
_MOST_UNEVENNESS = 0.23
"""Of the void, as a fraction of its contrast. Dark bands of tissue have more texture."""
_LEAST_EVIDENCE_MM = 4.5
"""Darkness above the least, summed along the shaft."""


@dataclass(frozen=True, eq=False)
class NeedleSearch:
    needle: Needle | None
    """None if it was not found; then place it by hand."""
    why_not: str = ""


def find_needle(image: sitk.Image, expected: Needle) -> NeedleSearch:
    """Search near the expected needle for a dark line that ends, then fit a tube to the voxels around it.

    The tip is the end of the void, which a susceptibility artifact can put past the metal's.
    """
    scan, pose = Scan.of(image), expected.pose
    along = np.arange(-_SHAFT_MM - ALONG_MM, ALONG_MM + 1)
    across = _STEP_MM * np.arange(-(n := round((ACROSS_MM + _RING_MM + 4) / _STEP_MM)), n + 1)
    points = posed(pose, np.stack(np.meshgrid(along, across, across, indexing="ij")[::-1], axis=-1))
    if not (inside := scan.holds(points)).any():
        return NeedleSearch(None, "The image does not cover the expected needle.")
    evidence_mm, line = _best_line(_darkness(scan.at(points), inside), along, across)
    if evidence_mm < _LEAST_EVIDENCE_MM:
        return NeedleSearch(None, f"No needle shows within {ACROSS_MM:g} mm of where it is expected.")
    rough = Needle(*posed(pose, line))
    needle, radius_mm, _ = _fit_tube(scan, rough, 2.5)
    needle, radius_mm, _ = _fit_tube(scan, _ended(scan, needle, radius_mm), radius_mm)
    needle, radius_mm, unevenness = _fit_tube(scan, _ended(scan, needle, radius_mm), radius_mm)
    needle = _ended(scan, needle, radius_mm)
    if unevenness > _MOST_UNEVENNESS or not _comes_from_outside(scan, needle, expected):
        return NeedleSearch(None, "The darkest line near the expected needle cannot be told from tissue.")
    beyond_mm = needle.miss(expected.tip_ras_mm).along_mm
    if beyond_mm > ALONG_MM - 3 or not scan.holds(needle.tip_ras_mm + 2 * needle.direction_ras):
        return NeedleSearch(None, "The needle's tip is outside the image, or far deeper than expected.")
    return NeedleSearch(needle)


def _ended(scan: Scan, needle: Needle, radius_mm: float) -> Needle:
    """End the needle where its axis stops being as dark as its shaft: dark tissue is still brighter than a void."""
    along = np.arange(-_SHAFT_MM, 10, 0.25)
    axis = needle.tip_ras_mm + along[:, None] * needle.direction_ras
    around = _AROUND @ needle.pose[:3, :2].T
    seen = scan.holds(axis)
    if not (shaft := seen & (along < -3)).any():
        return needle
    centre = scan.at(axis[:, None] + 0.3 * around).mean(axis=1)
    # The tip is meant to be in a lesion, which is dark too: so each point is judged by the tissue right beside it.
    sides = np.median(scan.at(axis[:, None] + (radius_mm + 1.25) * around[1:]), axis=1)
    low, void = np.percentile(centre[shaft], [10, 40])
    margin = np.maximum(0.33 * (sides - void), 3 * (void - low) + 1e-30)
    last = np.cumsum(((void + margin - centre) / margin).clip(-2, 1) * seen).argmax()
    return Needle(*needle.ends_ras_mm + along[last] * needle.direction_ras)


def _comes_from_outside(scan: Scan, needle: Needle, expected: Needle) -> bool:
    """Unlike a dark band of tissue, a needle is unbroken far behind its tip, and points roughly as it was aimed."""
    along = np.arange(-2 * _SHAFT_MM, -2)
    axis = needle.tip_ras_mm + along[:, None] * needle.direction_ras
    around = _AROUND @ needle.pose[:3, :2].T
    centre = scan.at(axis[:, None, None] + np.array([0.75, 1.5])[:, None, None] * around).min(axis=(1, 2))
    sides, seen = scan.at(axis[:, None] + _RING_MM * around[1:]), scan.holds(axis)
    void, tissue = np.median(centre[seen]), np.median(sides[along > -_SHAFT_MM])
    return np.mean(centre[seen] > (void + tissue) / 2) < 0.1 and needle.direction_ras @ expected.direction_ras > 0.96


def _darkness(sections: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """How much darker each point is than all sides of it, less the least that counts. Edges and sheets give little."""
    smooth = ndimage.gaussian_filter(sections, 0.5 / _STEP_MM, axes=(1, 2))
    angles = np.arange(8) * np.pi / 4
    steps = np.rint(_RING_MM / _STEP_MM * np.c_[np.cos(angles), np.sin(angles)]).astype(int)
    sides = np.sort([np.roll(smooth, step, axis=(1, 2)) for step in steps], axis=0)[1]
    tissue = np.percentile(smooth[inside], 60)
    scale = np.maximum(sides, 0.4 * tissue) + 1e-30
    # Where the sides are dark too, as in the probe or in air, nothing speaks for or against a needle.
    return (((sides - smooth) / scale).clip(-0.2, 1) - _LEAST_DARKNESS * sides / scale) * inside


def _best_line(darkness: np.ndarray, along: np.ndarray, across: np.ndarray) -> tuple[float, np.ndarray]:
    """The line and tip with the most darkness behind it: that sum, and the line's two ends (2, 3)."""
    reach, shaft = round(ACROSS_MM / _STEP_MM), round(_SHAFT_MM)
    padded = np.pad(darkness.astype(np.float32), ((0, 0), (reach, reach), (reach, reach)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * reach + 1,) * 2, axis=(1, 2))
    middle, best = len(across) // 2, (-np.inf, np.zeros((2, 3)))
    for slope in itertools.product(_SLOPES, repeat=2):
        u, v = middle + np.rint(np.outer(slope, along) / _STEP_MM).astype(int)
        total = windows[np.arange(len(along)), v, u].cumsum(axis=0)
        behind = total[shaft:] - total[:-shaft]
        first, row, column = np.unravel_index(behind.argmax(), behind.shape)
        if (evidence_mm := float(behind[first, row, column])) > best[0]:
            # The darkest stretch may be anywhere on a long shaft: follow it to its end.
            tip_mm = along[first + total[first:, row, column].argmax()] + 0.5
            z = np.array([tip_mm - _SHAFT_MM, tip_mm])
            best = evidence_mm, np.c_[np.outer(z, slope) + _STEP_MM * (np.array([column, row]) - reach), z]
    return best


def _fit_tube(scan: Scan, start: Needle, radius_mm: float) -> tuple[Needle, float, float]:
    """Fit a dark tube, averaged through each slice, in tissue that is filled in from around it.

    Its depth stays as it is. Returns the needle, the radius of its void, and how uneven that is.
    """
    pose, spacing_mm = start.pose, scan.spacing_mm
    ends, margin = scan.to_ijk(start.ends_ras_mm), 12 / spacing_mm
    low = np.maximum(ends.min(axis=0) - margin, 0).astype(int)
    high = np.minimum(ends.max(axis=0) + margin + 1, scan.values.shape[::-1]).astype(int)
    values = scan.values[*(slice(*pair) for pair in zip(low[::-1], high[::-1], strict=True))]
    to_local = np.linalg.inv(pose) @ scan.ijk_to_ras
    local = posed(to_local, np.moveaxis(np.indices(values.shape)[::-1], 0, -1) + low)
    through = np.outer(np.linspace(-0.4, 0.4, 5), to_local[:3, spacing_mm.argmax()])
    x, y, z = np.moveaxis(local[..., None, :] + through, -1, 0)
    outside_mm = np.maximum(np.hypot(x, y) - radius_mm, z - 0.75).min(axis=-1)
    clear = (outside_mm > 0.75).astype(np.float32)
    known, weight = (ndimage.gaussian_filter(each, 1.0 / spacing_mm[::-1]) for each in (values * clear, clear))
    used = (outside_mm < 1.5) & (local[..., 2] > -_SHAFT_MM) & (weight > 1e-4)
    if used.sum() < 20:
        return start, radius_mm, np.inf
    tissue, seen, (x, y, z) = known[used] / weight[used], values[used], (x[used], y[used], z[used])
    level, behind, blur_mm = np.abs(tissue).mean() + 1e-30, -z / _SHAFT_MM, 0.3 * np.sort(spacing_mm)[1] + 0.1

    def misfit(p: np.ndarray) -> np.ndarray:
        tip_x, tip_y, back_x, back_y, radius, void = p
        off_mm = np.hypot(x - tip_x - behind * (back_x - tip_x), y - tip_y - behind * (back_y - tip_y))
        tube = special.expit((radius - off_mm) / blur_mm) * special.expit(-z / blur_mm)
        return (tissue + (void * level - tissue) * tube.mean(axis=1) - seen) / level

    bounds = [-3, -3, -4, -4, 0.4, 0], [3, 3, 4, 4, 4.5, 1]
    first = [0, 0, 0, 0, min(radius_mm, 2), 0.1]
    p = optimize.least_squares(misfit, first, bounds=bounds, loss="soft_l1", f_scale=0.2, ftol=1e-4).x
    core = ((np.hypot(x, y).max(axis=1) < p[4]) | (np.hypot(x, y).mean(axis=1) < 1.2)) & (z.max(axis=1) < 0)
    unevenness = np.std(misfit(p)[core]) / (1.001 - p[5]) if core.sum() > 5 else np.inf
    return Needle(*posed(pose, np.array([[p[2], p[3], -_SHAFT_MM], [p[0], p[1], 0]]))), p[4], unevenness
