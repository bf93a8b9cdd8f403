"""Calibration, needle finding and whole biopsies, against the truth of simulations.

- **Z-frame.** 40 images, with the frame and the slices each turned by up to 10 degrees about every axis, and a pelvis
  beside the frame: pixels of 0.6 to 1.2 mm, slices of 2 to 4 mm, rods of 4 to 7 mm, and signal 10 to 30 times the
  noise. The comparison is the usual three-point method, given the same spots and slices, with its poses averaged. The
  real image's reference is another program's result, not truth.
- **Markers.** 20 sagittal images of the transrectal device in a pelvis, turned by up to 10 degrees, in 2 mm slices.
  The markers range from darker than the tissue to twice as bright, at a signal 14 to 45 times the noise.
- **Needles.** Voids of 2 to 5 mm are drawn into real T2 volumes (3 mm slices), or without `--data` into a synthetic
  one. Half end in a dark lesion. The expected tip is up to 5 mm off along each axis.
- **Biopsies.** The demo's story on six virtual patients, whose glands deform by finite elements and move by 4 mm and 3
  degrees while the device slips by 4 mm. Errors are from core to lesion, for the targets that follow the motion. The
  needle is straight and the device exact, and all images share one texture, so real errors will be larger.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy.spatial.transform import Rotation

from BiometricNavLib.benchmarks.biopsy_story import run_story
from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.markers import find_markers
from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.needle_search import find_needle
from BiometricNavLib.biopsy.rods import ZFrame
from BiometricNavLib.biopsy.scan import Scan, unit
from BiometricNavLib.biopsy.transrectal import Transrectal
from BiometricNavLib.biopsy.z_frame import find_z_frame
from BiometricNavLib.devices.biopsy_profile import load_device
from BiometricNavLib.errors import InputError
from BiometricNavLib.files.scans import read_volume
from BiometricNavLib.procedure.keeper import Keeper
from BiometricNavLib.registration.points import FLIP, fit_pose
from BiometricNavLib.simulation import biopsy_images as draw
from BiometricNavLib.simulation.deformation.grids import image_like, voxel_points
from BiometricNavLib.simulation.deformation.pelvis import synthetic_pelvis
from BiometricNavLib.simulation.virtual_biopsy import VirtualBiopsy

_N_FRAMES, _N_MARKERS, _N_NEEDLES, _N_PATIENTS = 40, 20, 80, 6


def measure(data_folder: Path | None) -> list[Figure]:
    pelvis = synthetic_pelvis().volume
    figures = [*_z_frames(pelvis), *_markers(pelvis)]
    volumes = [pelvis]
    if data_folder:
        figures += _real_z_frame(data_folder / "z-frame")
        volumes = [read_volume(data_folder / "prostate" / name) for name in ("0000-t2-tra", "0001-t2-tra-s10")]
    return [*figures, *_needles(volumes), *_biopsies()]


def _z_frames(pelvis: sitk.Image) -> list[Figure]:
    errors, theirs = [], []
    for seed in range(_N_FRAMES):
        rng = np.random.default_rng(seed)
        truth = draw.pose_of(rng.uniform(-10, 10, 3), rng.uniform(-5, 5, 3) + np.array([125, 0, 0]))
        pixel_mm, thickness_mm = rng.uniform(0.6, 1.2), rng.uniform(2, 4)
        size = round(220 / pixel_mm), round(160 / pixel_mm), round(70 / thickness_mm)
        grid = draw.blank_image(
            draw.pose_of(rng.uniform(-10, 10, 3), (80, 0, 0)), size, (pixel_mm, pixel_mm, thickness_mm)
        )
        image = draw.with_z_frame(sitk.Resample(pelvis, grid), truth, 400, ZFrame(rod_diameter_mm=rng.uniform(4, 7)))
        if found := _or_none(find_z_frame, draw.with_noise(image, 400 / rng.uniform(10, 30), seed)):
            errors.append(_pose_error(found.frame_to_ras, truth))
            theirs.append(_pose_error(_three_point_pose(found), truth))
    return _calibration_figures("Z-frame", errors, _N_FRAMES, np.max(theirs, axis=0).tolist())


def _three_point_pose(found: Calibration) -> np.ndarray:
    """Each diagonal is cut as far along as its spot lies between its two neighbours."""
    poses, diagonals_mm = [], ZFrame().ends_mm[1::2]
    for spots in found.seen_ras_mm.reshape(-1, 7, 3):
        first, middle, last = spots[:-2:2], spots[1::2], spots[2::2]
        fraction = np.linalg.norm(middle - last, axis=1) / np.linalg.norm(first - last, axis=1)
        poses.append(fit_pose(diagonals_mm[:, 0] + fraction[:, None] * np.diff(diagonals_mm, axis=1)[:, 0], middle))
    mean = np.mean(poses, axis=0)
    mean[:3, :3] = Rotation.from_matrix(np.array(poses)[:, :3, :3]).mean().as_matrix()
    return mean


def _markers(pelvis: sitk.Image) -> list[Figure]:
    device, errors = load_device("transrectal"), []
    assert isinstance(device, Transrectal)
    around = sitk.Resample(pelvis, draw.blank_image(draw.pose_of((0, 90, 0), (0, -45, -25)), (170, 130, 45), (1, 1, 2)))
    for seed in range(_N_MARKERS):
        rng = np.random.default_rng(seed)
        truth = draw.pose_of(rng.uniform(-10, 10, 3), rng.uniform(-3, 3, 3)) @ draw.pose_of((0, 0, 90), (0, -32, -15))
        rotation_deg = rng.uniform(-15, 15)
        noise, signal = rng.uniform(15, 50) / 700, rng.uniform(150, 700)
        image = draw.with_noise(draw.with_markers(around, device, truth, signal, rotation_deg), noise * signal, seed)
        if found := _or_none(find_markers, image, device, rotation_deg):
            errors.append(_pose_error(found.frame_to_ras, truth))
    return _calibration_figures("Four markers", errors, _N_MARKERS, [None, None])


def _calibration_figures(name: str, errors: list[Any], count: int, theirs: list[Any]) -> list[Figure]:
    worst, peer = np.max(errors, axis=0).tolist(), "three-point method" if theirs[0] else ""
    return [
        Figure(f"{name}: images calibrated without a click", 100 * len(errors) / count, None, "%"),
        *(
            Figure(f"{name}: largest error of {what}", ours, other, symbol, "0.5", ours <= 0.5, peer=peer)
            for what, symbol, ours, other in zip(("origin", "angle"), ("mm", "degrees"), worst, theirs, strict=True)
        ),
    ]


def _real_z_frame(folder: Path) -> list[Figure]:
    image, times_s = read_volume(folder / "CoverTemplateMasked.nrrd"), []
    for _ in range(5):
        start_s = time.process_time()
        found = find_z_frame(image)
        times_s.append(time.process_time() - start_s)
    reference_mm = FLIP * sitk.ReadTransform(folder / "baseline.txt").GetInverse().TransformPoint((0, 0, 0))
    apart_mm = float(np.linalg.norm(found.frame_to_ras[:3, 3] - reference_mm))
    return [
        Figure("Real Z-frame: centre, from its reference", apart_mm, None, "mm", "2", apart_mm <= 2),
        Figure("Real Z-frame: residual", found.residual_mm, None, "mm"),
        Figure("Real Z-frame: time to find it", 1000 * min(times_s), None, "ms"),
    ]


def _needles(volumes: list[sitk.Image]) -> list[Figure]:
    misses, radii_mm, n_invented = [], [], 0
    prepared = [(volume, Scan.of(volume).values, voxel_points(volume).astype(np.float32)) for volume in volumes]
    for seed in range(_N_NEEDLES):
        rng, (volume, values, points_mm) = np.random.default_rng([1, seed]), prepared[seed % len(volumes)]
        tip_mm = (points_mm[0, 0, 0] + points_mm[-1, -1, -1]) / 2 + rng.uniform(-14, 14, 3)
        direction = unit(np.array([rng.uniform(-0.3, 0.3), rng.choice([0, 0.6]), 1]))
        if seed % 4 > 1:
            apart_mm = np.linalg.norm(points_mm - tip_mm.astype(np.float32), axis=-1)
            share = ((rng.uniform(3, 6) - apart_mm) / 1.5 + 0.5).clip(0, 1)
            values = values + share * (np.median(values[apart_mm < 12]) / 2 - values)
        tissue, noise = image_like(volume, values), rng.uniform(5, 30)
        image = draw.with_needle(tissue, Needle(tip_mm - 70 * direction, tip_mm), rng.uniform(2, 5))
        aimed_mm = tip_mm + rng.uniform(-5, 5, 3)
        expected = Needle(aimed_mm - 70 * unit(direction + rng.uniform(-0.06, 0.06, 3)), aimed_mm)
        if found := find_needle(draw.with_noise(image, noise, seed), expected).needle:
            misses.append((found.miss(tip_mm).across_mm, abs(found.miss(tip_mm).along_mm)))
            radii_mm.append(found.depth_uncertainty_mm)
        n_invented += find_needle(draw.with_noise(tissue, noise, seed), expected).needle is not None
    figures = [
        Figure("Needles found; the rest are left to the operator", 100 * len(misses) / _N_NEEDLES, None, "%"),
        Figure("Needles found where there was none", 100 * n_invented / _N_NEEDLES, None, "%"),
    ]
    for way, errors_mm in zip(("across", "along"), np.transpose(misses), strict=True):
        for name, share in (("median", 50), ("95th percentile", 95), ("largest", 100)):
            figures.append(Figure(f"Needle's tip: {name} error {way} it", np.percentile(errors_mm, share), None, "mm"))
    covered = 100 * float(np.mean(np.transpose(misses)[1] <= radii_mm))
    return [
        *figures,
        Figure("Needle's tip: median stated uncertainty along it", float(np.median(radii_mm)), None, "mm"),
        Figure("Needle's tips within their stated uncertainty", covered, None, "%"),
    ]


def _biopsies() -> list[Figure]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(_N_PATIENTS):
            story = run_story(
                VirtualBiopsy(load_device("transrectal"), seed), Keeper.create(Path(folder, f"{seed}.bnav"))
            )
            kinds = story.errors_mm, story.uncompensated_mm, story.unregistered_mm
            rows += [[kind[name] for kind in kinds] for name in list(story.errors_mm)[1:]]
    figures = []
    for name, (ours, neither, unregistered) in (("mean", np.mean(rows, axis=0)), ("largest", np.max(rows, axis=0))):
        for peer, theirs in (("no compensation", neither), ("recalibration alone", unregistered)):
            figures.append(Figure(f"Targeting error, {name}", ours, theirs, "mm", "under 1", ours < 1, peer=peer))
    return figures


def _pose_error(found: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    turn = Rotation.from_matrix(found[:3, :3].T @ truth[:3, :3])
    return float(np.linalg.norm((found - truth)[:3, 3])), float(np.degrees(turn.magnitude()))


def _or_none(find: Callable[..., Calibration], *arguments: Any) -> Calibration | None:
    try:
        return find(*arguments)
    except InputError:
        return None
