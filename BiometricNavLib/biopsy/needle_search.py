"""Finds a needle's signal void in a confirmation image."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy import ndimage, optimize, special

from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.needle_lines import ACROSS_MM, ALONG_MM, dark_lines
from BiometricNavLib.biopsy.scan import Scan
from BiometricNavLib.geometry import posed

_SHAFT_MM = 40.0
"""The length behind the tip that is taken to be straight."""
_TIPS_MM = np.arange(-18, 12.1, 0.5, dtype=np.float32)
_TEXTURE = 0.2
"""How far tissue differs from that beside it, as a share of its signal."""
_LESION, _LESION_SD = 0.45, 0.1
"""The share of that signal expected past the tip, since needles are aimed at dark lesions."""
_LEAST_EVIDENCE = 39.0
_MOST_DOUBT_MM, _SURENESS_A_MM = 3.5, 0.2


@dataclass(frozen=True, eq=False)
class NeedleSearch:
    needle: Needle | None
    """None if it was not found; then place it by hand."""
    why_not: str = ""


@dataclass(frozen=True, eq=False)
class _Void:
    needle: Needle
    radius_mm: float = 2.5
    evidence: float = -np.inf
    """The log of how much likelier its voxels are with a needle than without, averaged across it and summed in mm."""
    doubt_mm: float = np.inf
    """How far off the tip could lie and fit about as well."""


def find_needle(image: sitk.Image, expected: Needle) -> NeedleSearch:
    """Fit a dark tube to each of the darkest lines near the expected needle, and take the one that is most like a void.

    The tip is the end of the void, which a susceptibility artifact can put past the metal's.
    """

    def weight(void: _Void) -> float:
        """The further from the expected path, the more evidence is needed."""
        miss = expected.miss(void.needle.tip_ras_mm)
        return void.evidence - 0.1 * miss.across_mm**2 if miss.across_mm < ACROSS_MM + 1 else -np.inf

    scan = Scan.of(image)
    voids = sorted((_refit(scan, _Void(line)) for line in dark_lines(scan, expected)), key=weight)
    if not voids:
        return NeedleSearch(None, "The image does not cover the expected needle.")
    void = max((_refit(scan, _refit(scan, each)) for each in voids[-2:]), key=weight)
    needle = void.needle
    if weight(void) < _LEAST_EVIDENCE:
        return NeedleSearch(None, f"No needle can be told from tissue within {ACROSS_MM:g} mm of where it is expected.")
    is_far = abs(needle.miss(expected.tip_ras_mm).along_mm) > ALONG_MM
    if is_far or not scan.holds(needle.tip_ras_mm + 2 * needle.direction_ras):
        return NeedleSearch(None, "The needle's tip is outside the image, or far from the expected depth.")
    # A void that fills only part of the slice that it runs along is no darker than a lesion.
    slice_mm = scan.ijk_to_ras[:3, scan.spacing_mm.argmax()]
    if (
        void.doubt_mm > _MOST_DOUBT_MM
        or np.linalg.norm(np.cross(slice_mm, needle.direction_ras)) > 2.4 * void.radius_mm
    ):
        return NeedleSearch(None, "A needle shows, but not its tip: the tissue there is dark, or the slices too thick.")
    return NeedleSearch(needle)


def _refit(scan: Scan, start: _Void) -> _Void:
    """Fit a dark tube, averaged through each slice: first its path and radius, then its end."""
    seen, tissue, noise, (x, y, z) = _voxels(scan, start)
    if len(seen) < 20:
        return _Void(start.needle)
    behind, blur_mm = -z / _SHAFT_MM, float(0.3 * np.median(scan.spacing_mm) + 0.1)
    ended = special.expit(-z / blur_mm)

    def tube(p: np.ndarray) -> np.ndarray:
        tip_x, tip_y, back_x, back_y, radius_mm = p[:5].tolist()
        dx, dy = x - tip_x - behind * (back_x - tip_x), y - tip_y - behind * (back_y - tip_y)
        return special.expit((radius_mm - np.sqrt(dx * dx + dy * dy)) / blur_mm)

    def misfit(p: np.ndarray) -> np.ndarray:
        return tissue + (np.minimum(p[5], tissue) - tissue) * (tube(p) * ended).mean(axis=0) - seen

    def surprise(predicted: np.ndarray, more_sd: np.ndarray | float = 0.0) -> np.ndarray:
        """Minus the log of Student's density with five degrees of freedom."""
        sd = noise + _TEXTURE * predicted + more_sd
        return np.log(sd) + 3 * np.log1p(((seen - predicted) / sd) ** 2 / 5)

    first, bounds = [0, 0, 0, 0, min(start.radius_mm, 2), 0.1], ([-3, -3, -4, -4, 0.7, 0], [3, 3, 4, 4, 4, 0.35])
    p = optimize.least_squares(misfit, first, bounds=bounds, loss="soft_l1", f_scale=0.2, ftol=1e-3).x
    void, inside = np.minimum(p[5], tissue / 2).astype(np.float32), tube(p).astype(np.float32)
    shares = (inside * (_TIPS_MM[:, None, None] - z.astype(np.float32) + 0.5).clip(0, 1)).mean(axis=1)
    with_needle, past_tip = tissue + (void - tissue) * shares, tissue * (inside.mean(axis=0) - shares)
    mm_a_voxel = scan.spacing_mm.prod() / (np.pi * p[4] ** 2)
    fits = -surprise(with_needle - (1 - _LESION) * past_tip, _LESION_SD * past_tip).sum(axis=1) * mm_a_voxel
    tip_mm = _TIPS_MM[best := fits.argmax()]
    evidence = (surprise(tissue) - surprise(with_needle[best])).clip(-4, 3) * mm_a_voxel
    # A needle that enters a cavity or dark bone would seem to end at its far side, with no shaft just behind that.
    shows_tip = best < len(fits) - 1 and evidence[np.abs(z[2] - tip_mm + 6) < 3].sum() > 0.5
    ends_mm = np.array([tip_mm - _SHAFT_MM, tip_mm])
    local_mm = np.c_[p[:2] - np.outer(ends_mm / _SHAFT_MM, p[2:4] - p[:2]), ends_mm]
    gaps_mm = np.abs(_TIPS_MM - tip_mm)  # the further off another tip is, the more surely it must be ruled out
    doubt_mm = gaps_mm[fits >= fits[best] - _SURENESS_A_MM * gaps_mm].max() if shows_tip else np.inf
    entry_ras_mm, tip_ras_mm = posed(start.needle.pose, local_mm)
    # What is as dark as a lesion past the tip, but no wider than the void, may be the needle tapering.
    tapers = surprise(with_needle[best] - (1 - _LESION) * tissue * (shares[best:] - shares[best])).sum(axis=1)
    uncertainty_mm = max(_furthest_mm(fits), float(_TIPS_MM[best + tapers.argmin()] - tip_mm), 1.5) + 0.5
    return _Void(Needle(entry_ras_mm, tip_ras_mm, uncertainty_mm), p[4], evidence.sum(), doubt_mm)


def _furthest_mm(fits: np.ndarray) -> float:
    """To the furthest tip that is not ruled out. A thin void can go on unseen, so a deeper one needs more."""
    gaps_mm = _TIPS_MM - _TIPS_MM[fits.argmax()]
    possible = fits >= fits.max() - 1.5 - np.maximum(0.5 * gaps_mm, -0.3 * gaps_mm)
    return ALONG_MM if possible[-1] else float(np.abs(gaps_mm[possible]).max())


def _voxels(scan: Scan, void: _Void) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """Those in and beside the void, and in its way ahead.

    Returns their values, the tissue's as filled in from around them, and the noise, all as shares of the mean tissue;
    and (3, depths, voxels), the places in the needle's frame of five points through each one's slice.
    """
    pose, spacing_mm = void.needle.pose, scan.spacing_mm
    ends, margin = scan.to_ijk(posed(pose, np.outer([-_SHAFT_MM, _TIPS_MM[-1]], [0, 0, 1]))), 8 / spacing_mm
    low, high = (
        corner.clip(0, scan.values.shape[::-1]).astype(int)
        for corner in (ends.min(axis=0) - margin, ends.max(axis=0) + margin + 1)
    )
    values = scan.values[*map(slice, low[::-1], high[::-1])]
    to_local = np.linalg.inv(pose) @ scan.ijk_to_ras
    local = posed(to_local, np.moveaxis(np.indices(values.shape)[::-1], 0, -1) + low).astype(np.float32)
    through = np.outer(np.linspace(-0.4, 0.4, 5), to_local[:3, spacing_mm.argmax()])
    squares = [(local[..., 0] + dx) ** 2 + (local[..., 1] + dy) ** 2 for dx, dy, _ in through.tolist()]
    outside_mm = np.sqrt(np.min(squares, axis=0)) - void.radius_mm
    clear = (outside_mm > 0.6).astype(np.float32)
    known, weight = (ndimage.gaussian_filter(each, 1.0 / spacing_mm[::-1]) for each in (values * clear, clear))
    used = (outside_mm < 1.2) & (local[..., 2] > -_SHAFT_MM) & (local[..., 2] < _TIPS_MM[-1]) & (weight > 1e-5)
    used &= known > 0
    if not used.any():
        return np.empty(0), np.empty(0), 0, np.empty((3, 0))
    tissue = known[used] / weight[used]
    level, bends = tissue.mean(), np.diff(values, 2, axis=2 - spacing_mm.argmin())
    noise = 0.02 + 0.3 * float(np.median(np.abs(bends)) / level) if bends.size else 1.0
    return values[used].clip(0) / level, tissue / level, noise, np.moveaxis(local[used] + through[:, None], -1, 0)
