"""Gland shapes from principal components of signed distance maps (Lasso 2011, 3.4.5.1.1)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.deformation.grids import blank_grid, image_like, smooth_mask, voxel_points

N_MODES = 3
MOST_SHAPES = 500
WEIGHT_BOUND = 2.0
"""In standard deviations."""
_SAMPLES_PER_RADIUS, _RADII_ACROSS = 10, 4.4
_USUAL_RADII_MM = np.array([23.0, 14, 19])
_BAND = 0.4
"""Distances are capped at this share of the mean radius, so that the modes describe the surface and not the corners."""


@dataclass(frozen=True, eq=False)
class ShapeAtlas:
    mean_mm: sitk.Image
    """Signed distance, negative inside, with the gland's centre at the origin."""
    modes_mm: np.ndarray
    """(modes, slices, rows, columns): the change for one standard deviation of each."""
    explained: np.ndarray
    """Each mode's share of the variance."""

    def shape(self, weights: ArrayLike = ()) -> sitk.Image:
        """A mask of 1 mm voxels: the mean, plus each mode times its weight in standard deviations."""
        weights = np.atleast_1d(real_array("The weights", weights))
        if weights.ndim != 1 or len(weights) > len(self.modes_mm) or not np.isfinite(weights).all():
            raise InputError(f"The atlas takes up to {len(self.modes_mm)} finite weights.")
        change_mm = np.tensordot(weights, self.modes_mm[: len(weights)], 1)
        distance_mm = image_like(self.mean_mm, sitk.GetArrayFromImage(self.mean_mm) + change_mm)
        grid = blank_grid(np.zeros(3), (distance_mm.GetWidth() - 1) * distance_mm.GetSpacing()[0], 1.0)
        return sitk.Resample(distance_mm, grid) < 0

    def random_shape(self, rng: np.random.Generator, spread: float = 1.0) -> sitk.Image:
        """Each weight is uniform within `spread` times its bounds."""
        return self.shape(spread * rng.uniform(-WEIGHT_BOUND, WEIGHT_BOUND, len(self.modes_mm)))


def build_atlas(masks: Iterable[sitk.Image]) -> ShapeAtlas:
    """From two or more masks on any grids, aligned by their centres and scaled to their mean size.

    Unlike the thesis, it does not turn them, since the probe always presses from the patient's back.
    """
    maps: list[np.ndarray] = []
    radii_mm = []
    for mask in masks:
        if len(maps) == MOST_SHAPES:
            raise InputError(f"An atlas is built from at most {MOST_SHAPES} segmentations.")
        coverage, centre_mm = smooth_mask(mask, margin_mm=12)
        radius_mm = np.cbrt(sitk.GetArrayViewFromImage(coverage).sum(dtype=float) * 3 / (4 * np.pi))
        # It measures from the centres of the outermost voxels, which lie half a voxel within the surface.
        distance_mm = sitk.SignedMaurerDistanceMap(coverage > 0.5, squaredDistance=False, useImageSpacing=True) - 0.5
        grid = blank_grid(centre_mm, _RADII_ACROSS * radius_mm * 1.001, radius_mm / _SAMPLES_PER_RADIUS)
        sampled = sitk.Resample(sitk.SmoothingRecursiveGaussian(distance_mm, 0.7), grid, defaultPixelValue=radius_mm)
        maps.append(np.clip(sitk.GetArrayFromImage(sampled) / radius_mm, -_BAND, _BAND))
        radii_mm.append(radius_mm)
    if len(maps) < 2:
        raise InputError("An atlas needs at least two segmentations.")
    radius_mm = np.mean(radii_mm)
    maps_mm = np.array(maps) * radius_mm
    mean_mm, n_modes = maps_mm.mean(axis=0), min(N_MODES, len(maps) - 1)
    _, sizes, axes = np.linalg.svd((maps_mm - mean_mm).reshape(len(maps), -1), full_matrices=False)
    modes_mm = (axes * sizes[:, None] / np.sqrt(len(maps) - 1))[:n_modes].reshape(n_modes, *mean_mm.shape)
    grid = blank_grid(np.zeros(3), _RADII_ACROSS * radius_mm * 1.001, radius_mm / _SAMPLES_PER_RADIUS)
    return ShapeAtlas(image_like(grid, mean_mm), modes_mm, sizes[:n_modes] ** 2 / max(sizes @ sizes, 1e-12))


def synthetic_atlas(n_shapes: int = 12) -> ShapeAtlas:
    """Of made-up glands that narrow towards the apex, are flat at the back, and lean forwards at the base."""
    grid, rng = blank_grid(np.zeros(3), 72, 1.5), np.random.default_rng(0)
    points_mm = np.moveaxis(voxel_points(grid), -1, 0)

    def made_up() -> sitk.Image:
        right, anterior, superior = points_mm / (_USUAL_RADII_MM * rng.uniform(0.85, 1.15, 3))[:, None, None, None]
        taper, flatness, lean = rng.uniform((0.05, 0.05, 0.0), (0.3, 0.3, 0.3))
        anterior = anterior - lean * superior
        across = np.hypot(right, anterior * (1 - flatness * np.tanh(2 * anterior))) / (1 + taper * np.tanh(superior))
        return image_like(grid, (np.hypot(across, superior) < 1).astype(np.uint8))

    return build_atlas(made_up() for _ in range(n_shapes))
