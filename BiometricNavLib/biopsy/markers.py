"""Calibration of the transrectal device from an image of its four markers."""

import itertools
import math

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike
from scipy import ndimage

from BiometricNavLib.arrays import real_array
from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.scan import Scan, frame_along, unit
from BiometricNavLib.biopsy.transrectal import Transrectal
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import posed

MOST_GAP_MM, MOST_ANGLE_ERROR_DEG = 1.0, 2.0
_NAMES = ("rear probe", "front probe", "rear needle", "front needle")
_MOST_PEAKS, _N_CANDIDATES, _N_TRIES = 20_000, 150, 20
_NEAR_MM = 3.0
_STEP_MM = 0.5
_MOST_MISS_MM = 0.5
_THICKEST = 0.66
"""A slice, as a share of the markers' diameter. At 0.8, the angle can be a degree off."""


def find_markers(
    image: sitk.Image, device: Transrectal, rotation_deg: float, near_ras_mm: ArrayLike | None = None
) -> Calibration:
    """Fit the probe's and the needle's axes to the centres of their markers' cross-sections (Krieger et al. 2011).

    `rotation_deg` is what the rotation dial read during the scan. The markers are found by their distances from each
    other, unless `near_ras_mm` (4, 3) points at them: the probe's rear and front one, then the needle's.
    """
    scan = Scan.of(image)
    if not math.isfinite(rotation_deg):
        raise InputError("The rotation at calibration must be a finite number of degrees.")
    if (slice_mm := scan.spacing_mm.max()) > (most_mm := _THICKEST * device.marker_diameter_mm):
        raise InputError(f"Slices of {slice_mm:.1f} mm cannot fix the markers' axes: use at most {most_mm:.1f} mm.")
    if near_ras_mm is not None:
        return _fit(scan, device, rotation_deg, real_array("The markers", near_ras_mm).astype(float))
    failures = []
    for centres in _search(scan, device):
        try:
            return _fit(scan, device, rotation_deg, centres)
        except InputError as failure:
            failures.append(f" For the likeliest four: {failure}")
    raise InputError(f"No four markers lie as the profile says; point at them.{''.join(failures[:1])}")


def _fit(scan: Scan, device: Transrectal, rotation_deg: float, centres: np.ndarray) -> Calibration:
    if centres.shape != (4, 3) or not np.isfinite(centres).all() or _distances(centres)[[0, 2], [1, 3]].min() < 5:
        raise InputError(f"Give four separate points, one on each marker: {', '.join(_NAMES)}.")
    for _ in range(3):
        directions = np.repeat(unit(centres[1::2] - centres[::2]), 2, axis=0)
        sections = [_sections(scan, device, *each) for each in zip(centres, directions, _NAMES, strict=True)]
        centres = np.array([np.median(each, axis=0) for each in sections])
    (on_probe, probe, probe_seen), (on_needle, needle, needle_seen) = _axis(*sections[:2]), _axis(*sections[2:])
    angle_deg = math.degrees(math.acos(np.clip(probe @ needle, -1, 1)))
    along = np.linalg.lstsq(np.c_[probe, -needle], on_needle - on_probe)[0]
    origin = on_probe + along[0] * probe
    gap_mm = float(np.linalg.norm(on_needle + along[1] * needle - origin))
    if abs(angle_deg - device.calibration_angle_deg) > MOST_ANGLE_ERROR_DEG or gap_mm > MOST_GAP_MM:
        raise InputError(
            f"The markers' axes are {angle_deg:.1f}° and {gap_mm:.1f} mm apart, not {device.calibration_angle_deg:g}° "
            "and 0 mm: set the needle angle for calibration, and check the markers."
        )
    expected_mm = np.r_[device.probe_markers_mm, device.needle_markers_mm]
    found_mm = ((centres - origin) * directions).sum(axis=1)
    if np.abs(found_mm - expected_mm).max() > 2 * _NEAR_MM:  # in the wrong order, they would give a turned device
        raise InputError(
            f"The markers lie {', '.join(f'{mm:.0f}' for mm in found_mm)} mm from the crossing, which is not what "
            f"the profile says. Their order is {', '.join(_NAMES)}."
        )
    # The needle's markers are further from the probe's axis than from each other, so that fixes the rotation better.
    away = found_mm[2:] @ (centres[2:] - origin)
    outward, turn = unit(away - (away @ probe) * probe), -device.sense * math.radians(rotation_deg)
    x = math.cos(turn) * outward + math.sin(turn) * np.cross(probe, outward)
    pose = np.eye(4)
    pose[:3] = np.c_[x, np.cross(probe, x), probe, origin]
    misses_mm = np.r_[np.cross(probe_seen - on_probe, probe), np.cross(needle_seen - on_needle, needle)]
    reach_mm = found_mm[:, None] + np.array([-0.5, 0.5]) * device.marker_length_mm
    return Calibration(
        pose,
        float(np.sqrt(np.mean(np.sum(misses_mm**2, axis=1)))),
        np.r_[probe_seen, needle_seen],
        origin + reach_mm[..., None] * np.array([probe, probe, needle, needle])[:, None],
        axes_angle_deg=angle_deg,
        axes_gap_mm=gap_mm,
    )


def _search(scan: Scan, device: Transrectal) -> np.ndarray:
    """(sets, 4, 3): small bright bodies whose six distances are the markers', the likeliest first."""
    coarse = scan.shrunk((1.5, 1.5, 1.5))
    smooth = ndimage.gaussian_filter(coarse.values, device.marker_diameter_mm / 6 / coarse.spacing_mm[::-1], truncate=2)
    smooth -= smooth.min()
    kji = np.argwhere((smooth == ndimage.maximum_filter(smooth, 3)) & (smooth > 0.05 * smooth.max()))
    rise = (smooth - ndimage.minimum_filter(smooth, 7))[*kji.T]
    kji = kji[np.argsort(-rise)[:_MOST_PEAKS]]  # every voxel of a flat region is a peak
    points, peak = coarse.to_ras(kji[:, ::-1]), smooth[*kji.T]
    around = unit(np.array([each for each in itertools.product((-1, 0, 1), repeat=3) if any(each)]))
    # Every way out of a marker crosses its dark housing, however bright the tissue beyond.
    radii_mm = np.linspace(device.marker_diameter_mm / 2 + 1, device.marker_length_mm / 2 + 2.5, 4)
    rays = Scan(smooth, coarse.ijk_to_ras).at(points[:, None, None] + radii_mm[:, None, None] * around)
    contrast = np.maximum(peak - np.sort(rays.min(axis=1), axis=1)[:, -3], 0)
    score = contrast * (contrast / peak) ** 4
    best = np.argsort(-score)[: 4 * _N_CANDIDATES]
    best = best[~np.tril(_distances(points[best]) < device.marker_length_mm, -1).any(axis=1)][:_N_CANDIDATES]
    points, score = points[best], score[best]
    apart_mm, wanted_mm = _distances(points), _distances(device.markers_mm()[0])
    sets = np.arange(len(points))[:, None]
    for marker in range(1, 4):
        fits = (np.abs(apart_mm[sets] - wanted_mm[marker, :marker, None]) < 1.5 * _NEAR_MM).all(axis=1)
        rows, added = np.nonzero(fits)
        sets = np.c_[sets[rows], added]
    errors_mm = np.abs(apart_mm[sets[:, :, None], sets[:, None]] - wanted_mm).mean(axis=(1, 2))
    return points[sets[np.argsort(-score[sets].min(axis=1) / (1 + errors_mm))[:_N_TRIES]]]


def _sections(scan: Scan, device: Transrectal, centre: np.ndarray, direction: np.ndarray, name: str) -> np.ndarray:
    """(sections, 3): the centre of each cross-section that shows most of the marker."""
    radius_mm = device.marker_diameter_mm / 2 + 1.5 + scan.spacing_mm.max() / 2
    across, along = (
        _STEP_MM * np.arange(-(n := math.ceil(mm / _STEP_MM)), n + 1)
        for mm in (radius_mm + _STEP_MM, radius_mm + (device.marker_length_mm - device.marker_diameter_mm) / 2 + 1)
    )
    grid = np.stack(np.meshgrid(along, across, across, indexing="ij")[::-1], axis=-1)
    points = posed(frame_along(direction, centre), grid)
    values = ndimage.gaussian_filter(scan.at(points), 0.5 / _STEP_MM)
    outside = (np.hypot(grid[..., 0], grid[..., 1]) > radius_mm) | (np.abs(grid[..., 2]) == along[-1])
    near = np.linalg.norm(grid, axis=-1) < device.marker_diameter_mm / 4
    seed, ground = np.where(near, values, -np.inf).argmax(), np.percentile(values, 5)
    # The lowest level that parts the marker from all else, which may be brighter than it is.
    for level in ground + np.arange(0.25, 0.7, 0.1) * (values.flat[seed] - ground):
        bodies = ndimage.label(values > level)[0]
        if bodies.flat[seed] and not (body := bodies == bodies.flat[seed])[outside].any():
            break
    else:
        raise InputError(f"The {name} marker does not stand out from its surroundings.")
    weights = (values - level) * body
    if weights[~scan.holds(points)].sum() > 0.02 * weights.sum():
        raise InputError(f"The {name} marker is cut by the edge of the image.")
    flux = weights.sum(axis=(1, 2))
    whole = flux > 0.5 * flux.max()
    return np.einsum("svu,svuc->sc", weights[whole], points[whole]) / flux[whole, None]


def _axis(rear: np.ndarray, front: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A point and the direction of the line through two markers' sections, and the sections that lie near it."""
    start, end = rear.mean(axis=0), front.mean(axis=0)
    for _ in range(3):
        near = [
            each[np.linalg.norm(np.cross(each - start, unit(end - start)), axis=1) <= _MOST_MISS_MM]
            for each in (rear, front)
        ]
        if 2 * len(near[0]) < len(rear) or 2 * len(near[1]) < len(front):
            raise InputError("A marker is not straight along its axis: look for a bubble in it, or for motion.")
        start, end = (each.mean(axis=0) for each in near)
    return start, unit(end - start), np.concatenate(near)


def _distances(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, None] - points, axis=-1)
