"""A known motion of a gland, and the images that a scanner would take after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial.transform import Rotation

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_point
from BiometricNavLib.registration.points import FLIP, checked_points, to_planning
from BiometricNavLib.simulation.deformation.grids import blank_grid, image_like, sample, smooth_mask, voxel_points
from BiometricNavLib.simulation.deformation.mechanics import Load, press
from BiometricNavLib.simulation.deformation.mesh import BodyMesh, body_mesh

POINT_SPACING_MM = 2.0
_FIELD_SPACING_MM = 2.5
_FADE_MM = 50.0
"""Beyond the body's sphere, its surface's displacement dies away over this distance."""
_SLICE_AXES_LPS = {
    "axial": np.eye(3),
    "sagittal": np.array([[0.0, 0, -1], [1, 0, 0], [0, -1, 0]]),
    "coronal": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
}


@dataclass(frozen=True, eq=False)
class Motion:
    """A deformation, followed by a rigid move of the whole patient about the gland's centre. Points are (n, 3) RAS."""

    field: sitk.Image
    """From each deformed point back to its planning point, in LPS millimetres."""
    centre_ras_mm: np.ndarray
    gland_points_ras_mm: np.ndarray
    """Planning points that fill the gland, on a 2 mm lattice through its centre."""
    shift_ras_mm: np.ndarray
    rotation: Rotation

    def moved(self, shift_ras_mm: ArrayLike = (0, 0, 0), rotation_deg: ArrayLike = (0, 0, 0)) -> "Motion":
        """The same deformation with another rigid move. `rotation_deg` is a rotation vector in RAS."""
        rotation = Rotation.from_rotvec(checked_point("rotation_deg", rotation_deg), degrees=True)
        return replace(self, shift_ras_mm=checked_point("shift_ras_mm", shift_ras_mm), rotation=rotation)

    def to_planning(self, points_ras_mm: ArrayLike) -> np.ndarray:
        offsets_mm = checked_points("The points", points_ras_mm) - self.centre_ras_mm - self.shift_ras_mm
        deformed_mm = offsets_mm @ self.rotation.as_matrix() + self.centre_ras_mm
        return deformed_mm + sample(self.field, deformed_mm) * FLIP

    def to_current(self, points_ras_mm: ArrayLike) -> np.ndarray:
        planned_mm = checked_points("The points", points_ras_mm)
        deformed_mm = planned_mm.copy()
        for _ in range(200):
            miss_mm = deformed_mm + sample(self.field, deformed_mm) * FLIP - planned_mm
            if np.abs(miss_mm).max(initial=0) < 1e-4:
                break
            deformed_mm -= 0.7 * miss_mm
        else:
            raise InputError("The deformation is too steep to invert at one of these points.")
        return (deformed_mm - self.centre_ras_mm) @ self.rotation.as_matrix().T + self.centre_ras_mm + self.shift_ras_mm

    @cached_property
    def transform(self) -> sitk.Transform:
        """From current to planning points in LPS, as a registration's result."""
        undo = sitk.Euler3DTransform(((self.centre_ras_mm + self.shift_ras_mm) * FLIP).tolist())
        undo.SetMatrix((self.rotation.as_matrix().T * np.outer(FLIP, FLIP)).ravel().tolist())
        undo.SetTranslation((-self.shift_ras_mm * FLIP).tolist())
        return sitk.CompositeTransform([sitk.DisplacementFieldTransform(sitk.Image(self.field)), undo])

    def errors_mm(self, transform: sitk.Transform) -> np.ndarray:
        """The target registration error at each gland point, of a transform from current to planning points."""
        return np.linalg.norm(to_planning(transform, self._current_points_mm) - self.gland_points_ras_mm, axis=1)

    def image(
        self, volume: sitk.Image, like: sitk.Image | None = None, noise: float = 0.0, seed: int = 0
    ) -> sitk.Image:
        """The volume after the motion, on the grid of `like`. `noise` is Rician, as a fraction of the gland's mean."""
        grid = volume if like is None else like
        return image_like(grid, self._noisy(self._resampled(volume, grid), volume, noise, np.random.default_rng(seed)))

    def slices(
        self,
        volume: sitk.Image,
        orientations: Sequence[str] = tuple(_SLICE_AXES_LPS),
        through_ras_mm: ArrayLike | None = None,
        pixel_mm: float = 0.75,
        thickness_mm: float = 3.0,
        field_of_view_mm: float = 120.0,
        noise: float = 0.0,
        seed: int = 0,
    ) -> list[sitk.Image]:
        """Slices after the motion, each averaged over its thickness; by default through where the gland was planned."""
        if unknown := set(orientations) - _SLICE_AXES_LPS.keys():
            raise InputError(f"An orientation is one of {', '.join(_SLICE_AXES_LPS)}; not {min(unknown)!r}.")
        centre_mm = self.centre_ras_mm if through_ras_mm is None else checked_point("through_ras_mm", through_ras_mm)
        extent_mm, rng, slices = [field_of_view_mm, field_of_view_mm, thickness_mm], np.random.default_rng(seed), []
        for name in orientations:
            thin, thick = (
                blank_grid(centre_mm, extent_mm, [pixel_mm, pixel_mm, thickness_mm / n], _SLICE_AXES_LPS[name])
                for n in (3, 1)
            )
            voxels = self._resampled(volume, thin).mean(axis=0, keepdims=True)
            slices.append(image_like(thick, self._noisy(voxels, volume, noise, rng)))
        return slices

    @cached_property
    def _current_points_mm(self) -> np.ndarray:
        return self.to_current(self.gland_points_ras_mm)

    def _resampled(self, volume: sitk.Image, grid: sitk.Image) -> np.ndarray:
        """Cubic, since linear interpolation would blur the image by an amount that depends on the motion."""
        return sitk.GetArrayFromImage(
            sitk.Resample(volume, grid, self.transform, sitk.sitkBSpline, 0, sitk.sitkFloat32)
        )

    def _noisy(self, voxels: np.ndarray, volume: sitk.Image, noise: float, rng: np.random.Generator) -> np.ndarray:
        if not noise:
            return voxels
        sigma = noise * sample(volume, self.gland_points_ras_mm).mean()
        real, imaginary = np.float32(sigma) * rng.standard_normal((2, *voxels.shape), np.float32)
        return np.hypot(voxels + real, imaginary)


def deform(
    gland: sitk.Image, load: Load, shift_ras_mm: ArrayLike = (0, 0, 0), rotation_deg: ArrayLike = (0, 0, 0)
) -> Motion:
    """Press a probe against the gland of a mask, then move the patient. Raises InputError if tissue would fold."""
    coverage, centre_mm = smooth_mask(gland)
    mesh = body_mesh(partial(_surface_distance_mm, coverage, centre_mm))
    field = _backward_field(mesh, press(mesh, load), centre_mm)
    lattice_mm = voxel_points(blank_grid(centre_mm, 2 * mesh.radius_mm, POINT_SPACING_MM)).reshape(-1, 3)
    still = Motion(field, centre_mm, lattice_mm[sample(coverage, lattice_mm) > 0.5], np.zeros(3), Rotation.identity())
    return still.moved(shift_ras_mm, rotation_deg)


def _surface_distance_mm(coverage: sitk.Image, centre_mm: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The length of each ray that lies in the gland, which also gives a dented gland a surface that can be meshed."""
    steps_mm = np.arange(0.5, max(coverage.GetSize()) / 2)
    lengths_mm = sample(coverage, centre_mm + directions[:, None] * steps_mm[:, None]).sum(axis=1)
    if lengths_mm.min() < 2:
        raise InputError("The gland's mask must be one compact piece, around its own centre.")
    return lengths_mm


def _backward_field(mesh: BodyMesh, moved_mm: np.ndarray, centre_mm: np.ndarray) -> sitk.Image:
    """Interpolating between the displaced nodes inverts the deformation."""
    nodes_mm, outer = mesh.nodes_mm, mesh.shell == 1
    beyond = np.linspace(0, 1, 7)[1:, None, None]
    nodes_mm = np.vstack([nodes_mm, *nodes_mm[outer] * (1 + beyond * _FADE_MM / mesh.radius_mm)])
    moved_mm = np.vstack([moved_mm, *moved_mm[outer] * np.cos(np.pi / 2 * beyond) ** 2])
    # Qhull is slow on points that share a sphere.
    jitter_mm = np.random.default_rng(0).uniform(-0.01, 0.01, nodes_mm.shape)
    reach_mm = mesh.radius_mm + _FADE_MM
    grid = blank_grid(centre_mm, 2 * reach_mm + 4 * _FIELD_SPACING_MM, _FIELD_SPACING_MM)
    points_mm = voxel_points(grid) - centre_mm
    near, back_mm = np.linalg.norm(points_mm, axis=3) < reach_mm - 1, np.zeros_like(points_mm)
    back_mm[near] = LinearNDInterpolator(nodes_mm + moved_mm + jitter_mm, -moved_mm, 0)(points_mm[near])
    field = image_like(grid, ndimage.gaussian_filter(back_mm * FLIP, (0.6, 0.6, 0.6, 0)))
    if sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(field)).min() <= 0:
        raise InputError("This load is too large for linear elasticity: it folds the tissue.")
    return field
