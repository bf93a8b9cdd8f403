"""Finds a Z-frame among whatever else an image shows, to within a millimetre or two."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from BiometricNavLib.biopsy.rods import ZFrame
from BiometricNavLib.biopsy.scan import Scan
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import direction_ras, posed
from BiometricNavLib.progress import Progress
from BiometricNavLib.registration.points import fit_pose

LEAST_ALIGNMENT = 0.25
"""The cosine between the frame's z and its `towards`, below which front and back could be confused."""
_PIXEL_MM = 1.5
_SPOTS_A_SLICE = 48
_NEAR_MM = 2.5
_MOST_STRETCH = 1.5
"""Of the pattern in an oblique slice: one over the cosine of 48 degrees."""


def search(scan: Scan, frame: ZFrame, progress: Progress) -> np.ndarray | None:
    """The pose that explains every rod in the most slices, or None. Raises InputError if another does about as well."""
    spots_mm, contrasts = _spots(scan, frame.rod_diameter_mm)
    slices, towards = np.arange(len(spots_mm)), direction_ras(frame.towards)
    poses = []
    for number, spots in enumerate(spots_mm):
        progress("Looking for the Z-frame", number / len(slices))
        spots = spots[np.isfinite(spots[:, 0])]
        spots_ras = scan.to_ras(np.c_[spots / scan.spacing_mm[:2], np.full(len(spots), number)])
        found = _poses(spots, spots_ras, contrasts[number, : len(spots)], frame)
        poses += [pose for pose in found if pose[:3, 2] @ towards > LEAST_ALIGNMENT]
    if not poses:
        return None
    cuts_mm = np.array([frame.cuts(pose, scan, slices)[0] for pose in poses])
    misses_mm = np.array([_distances(cuts, spots_mm).min(axis=-1).max(axis=-1) for cuts in cuts_mm])
    explained = misses_mm < _NEAR_MM
    best = np.where(explained, 2 * _NEAR_MM - misses_mm, 0).sum(axis=1).argmax()
    differs = np.linalg.norm(cuts_mm - cuts_mm[best], axis=-1).max(axis=-1) > 1.6 * _NEAR_MM
    if 2 * (explained & differs).sum(axis=1).max() > explained[best].sum():
        raise InputError(
            "The slices disagree on where the Z-frame is: the image is mirrored, its slices are in the wrong order, "
            "the frame moved, or there are two frames."
        )
    return poses[best]


def _spots(scan: Scan, diameter_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Bright, round spots, those on dark ground first: mm (slices, spots, 2), infinite past the last, and contrasts."""
    coarse = scan.shrunk((_PIXEL_MM, _PIXEL_MM, 0))
    pixel_mm = coarse.spacing_mm[1::-1]
    smooth = ndimage.gaussian_filter(coarse.values, diameter_mm / 4 / pixel_mm, axes=(1, 2), truncate=2.5)
    smooth -= smooth.min()
    k, j, i = np.nonzero((smooth == ndimage.maximum_filter(smooth, 3, axes=(1, 2))) & (smooth > 0))
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ring = np.rint(1.25 * diameter_mm * np.array([np.sin(angles), np.cos(angles)]).T / pixel_mm).astype(int)

    def beside(steps: np.ndarray) -> np.ndarray:
        rows, columns = (j + steps[:, :1]).clip(0, smooth.shape[1] - 1), i + steps[:, 1:]
        return smooth[k, rows, columns.clip(0, smooth.shape[2] - 1)]

    peak = smooth[k, j, i]
    contrast = peak - np.sort(beside(ring), axis=0)[-3]
    score = contrast * (contrast / peak) ** 2
    before, after = beside(-np.eye(2, dtype=int)), beside(np.eye(2, dtype=int))
    shift = (after - before) / np.maximum(2 * (2 * peak - before - after), 1e-30)
    centres_mm = scan.to_ijk(coarse.to_ras(np.c_[i + shift[1], j + shift[0], k]))[:, :2] * scan.spacing_mm[:2]
    spots_mm = np.full((len(smooth), _SPOTS_A_SLICE, 2), np.inf)
    contrasts = np.zeros(spots_mm.shape[:2])
    starts = np.searchsorted(k, np.arange(len(smooth) + 1))
    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        best = start + np.argsort(-score[start:end])[: 2 * _SPOTS_A_SLICE]
        best = best[score[best] > 0]
        repeats = np.tril(_distances(centres_mm[best], centres_mm[best]) < _NEAR_MM, -1).any(axis=1)
        kept = best[~repeats][:_SPOTS_A_SLICE]
        spots_mm[number, : len(kept)], contrasts[number, : len(kept)] = centres_mm[kept], contrast[kept]
    return spots_mm, contrasts


def _poses(
    spots_mm: np.ndarray, spots_ras_mm: np.ndarray, contrasts: np.ndarray, frame: ZFrame
) -> Iterator[np.ndarray]:
    """Every pose that puts all the rods on spots of one slice."""
    corners_mm, diagonals_mm = frame.ends_mm[frame.is_parallel, 0, :2], frame.ends_mm[~frame.is_parallel]
    start_mm, run_mm = diagonals_mm[:, :1], diagonals_mm[:, 1:] - diagonals_mm[:, :1]
    for xy_mm in _in_frame(spots_mm, corners_mm):
        # How far along its diagonal a spot lies says at which z the slice cuts it.
        fraction = ((xy_mm - start_mm[..., :2]) * run_mm[..., :2]).sum(axis=-1) / (run_mm[..., :2] ** 2).sum(axis=-1)
        on_rods_mm = start_mm + fraction[..., None] * run_mm
        fits = (np.linalg.norm(on_rods_mm[..., :2] - xy_mm, axis=-1) < _NEAR_MM) & (np.abs(fraction - 0.5) < 0.45)
        at_corners = _distances(corners_mm, xy_mm).argmin(axis=1)
        alike = np.abs(np.log(contrasts / np.median(contrasts[at_corners]))) < np.log(4)
        fits &= alike & alike[at_corners].all()
        for chosen in itertools.islice(itertools.product(*map(np.flatnonzero, fits)), 27):
            cuts_mm = on_rods_mm[np.arange(len(chosen)), chosen]
            plane = np.linalg.lstsq(np.c_[cuts_mm[:, :2], np.ones(len(cuts_mm))], cuts_mm[:, 2])[0]
            model_mm = np.r_[cuts_mm, np.c_[corners_mm, corners_mm @ plane[:2] + plane[2]]]
            seen_mm = spots_ras_mm[[*chosen, *at_corners]]
            pose = fit_pose(model_mm, seen_mm)
            if np.linalg.norm(posed(pose, model_mm) - seen_mm, axis=1).max() < 0.7 * _NEAR_MM:
                yield pose


def _in_frame(spots_mm: np.ndarray, corners_mm: np.ndarray) -> np.ndarray:
    """(ways, spots, 2): the spots' x and y in the frame, for each way to put the parallel rods on spots.

    A slice shows those rods' pattern stretched along one direction only.
    """
    if len(spots_mm) < len(corners_mm) + 3:
        return np.empty((0, len(spots_mm), 2))
    triangles = corners_mm[list(itertools.combinations(range(len(corners_mm)), 3))]
    triangle = triangles[np.abs(np.linalg.det(triangles[:, 1:] - triangles[:, :1])).argmax()]
    apart_mm, sides_mm = _distances(spots_mm, spots_mm), _distances(triangle, triangle)[[0, 0, 1], [1, 2, 2]]
    ab, ac, bc = ((apart_mm > side - _NEAR_MM) & (apart_mm < side * _MOST_STRETCH) for side in sides_mm)
    a, b, c = np.nonzero(ab[:, :, None] & ac[:, None] & bc)
    to_slice = np.linalg.inv(triangle[1:] - triangle[0]) @ (spots_mm[np.c_[b, c]] - spots_mm[a, None])
    area, squares = np.abs(np.linalg.det(to_slice)), (to_slice**2).sum(axis=(1, 2))
    least_stretch = (np.sqrt(squares + 2 * area) - np.sqrt(np.abs(squares - 2 * area))) / 2
    kept = np.abs(least_stretch - 1) < 0.04
    xy_mm = (spots_mm - spots_mm[a[kept], None]) @ np.linalg.inv(to_slice[kept]) + triangle[0]
    return xy_mm[(_distances(corners_mm, xy_mm).min(axis=-1) < _NEAR_MM).all(axis=-1)]


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each of (..., m, 2) to each of (..., n, 2)."""
    x, y = (points[..., :, None, axis] - others[..., None, :, axis] for axis in range(2))
    return np.sqrt(x * x + y * y)
