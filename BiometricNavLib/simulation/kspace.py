"""Lines of k-space from a phantom, for any plane and any pose of the organ."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import fft

from BiometricNavLib.simulation.chirp_z import phasor
from BiometricNavLib.simulation.heat import Balls
from BiometricNavLib.simulation.prf import PPM_PER_C
from BiometricNavLib.simulation.solids import Boundaries, Phantom

# Rays form a Fibonacci lattice across each pixel and through the slice.
_RAYS_PER_PIXEL, _LATTICE_STRIDE = 5, 2
_STEPS_PER_PIXEL = 15
_ROLL_OFF_PX = 3

_COIL_CENTRE_RAS_MM = np.array([30.0, 30.0, 0.0])
_COIL_CURVATURE_PER_MM2 = -0.5 / 230**2 + 4e-5j
_FIELD_RAD_PER_MM = np.array([0.003, -0.002, 0.005])

FieldPpm = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""A smooth change of field, (first, second), from a plane and millimetres along its first two axes."""


def bore_weight(points_ras_mm: np.ndarray) -> np.ndarray:
    """The coil's complex sensitivity times the field's phase, at (..., 3) points of the scanner frame."""
    offsets_mm = points_ras_mm - _COIL_CENTRE_RAS_MM
    return np.exp(_COIL_CURVATURE_PER_MM2 * (offsets_mm**2).sum(axis=-1) + 1j * offsets_mm @ _FIELD_RAD_PER_MM)


class SliceEncoder:
    """Fourier encoding of a square slice. An orthonormal inverse FFT of all its lines gives signal x `bore_weight`.

    Rays run along the phase axis. The signal is constant between tissue boundaries, and the bore's weight is a round
    Gaussian, which separates along any three axes; so each ray's integral is a sum of look-ups in one running sum.
    A change of field multiplies it by a factor that is constant within each pixel. Heat adds a term for the rays and
    the stretch that it reaches, in finer cells.
    """

    def __init__(
        self, phantom: Phantom, matrix: int, field_of_view_mm: float, slice_mm: float, rad_per_ppm: float = 0.0
    ) -> None:
        self._slice_mm, self._rad_per_ppm = slice_mm, rad_per_ppm
        self._phantom, self._matrix, self._pixel_mm = phantom, matrix, field_of_view_mm / matrix
        self._half_mm, self._step_mm = field_of_view_mm / 2, self._pixel_mm / _STEPS_PER_PIXEL
        ray = np.arange(matrix * _RAYS_PER_PIXEL)
        read_mm = ray * self._pixel_mm / _RAYS_PER_PIXEL - self._half_mm
        depth_mm = ((ray * _LATTICE_STRIDE % _RAYS_PER_PIXEL + 0.5) / _RAYS_PER_PIXEL - 0.5) * slice_mm
        self._rays = np.array([read_mm, depth_mm, np.ones(len(ray))])
        self._phase_mm = (np.arange(matrix * _STEPS_PER_PIXEL) + 0.5) * self._step_mm - self._half_mm
        self._cycles = np.arange(matrix) - matrix // 2
        self._rad_per_mm = 2 * np.pi * self._cycles / field_of_view_mm

    def line(
        self,
        plane_to_ras: np.ndarray,
        organ_to_ras: np.ndarray,
        line: int,
        field: FieldPpm | None = None,
        heat: Balls | None = None,
    ) -> np.ndarray:
        """One noiseless line, complex (matrix,). The centre of k-space is line and sample `matrix // 2`."""
        axes, centre_ras_mm = plane_to_ras[:3, :3], plane_to_ras[:3, 3]
        # The rays keep their place on the organ, so that its motion in the plane is exact, however small.
        organ_mm = (organ_to_ras[:3, 3] - centre_ras_mm) @ axes[:, :2]
        offset_mm = organ_mm - self._pixel_mm * np.rint(organ_mm / self._pixel_mm)
        grid_to_ras = plane_to_ras * [1, self._step_mm, 1, 1]
        grid_to_ras[:3, 3] += axes[:, :2] @ (offset_mm - [0, self._half_mm])
        found = self._phantom.boundaries(grid_to_ras, organ_to_ras, self._rays, len(self._phase_mm))

        from_coil_mm = (centre_ras_mm - _COIL_CENTRE_RAS_MM) @ axes
        slopes = 2 * _COIL_CURVATURE_PER_MM2 * from_coil_mm + 1j * _FIELD_RAD_PER_MM @ axes
        along = self._weights(self._phase_mm + offset_mm[1], slopes[1] - 1j * self._rad_per_mm[line])
        running = np.concatenate([[0], along.cumsum()])
        frame_to_ras = np.column_stack([plane_to_ras[:, :3], grid_to_ras[:, 3]])
        field_ppm = partial(field, frame_to_ras) if field else None
        terms = found.change * (self._in_field(field_ppm, found, running) if field_ppm else running.take(found.step))
        if heat is not None:
            balls = heat.seen_from(np.linalg.solve(organ_to_ras, frame_to_ras), self._slice_mm)
            self._add_heat(terms, balls, field_ppm, found, running)
        n_rays = self._rays.shape[1]
        profile = -np.bincount(found.ray, terms.real, n_rays) - 1j * np.bincount(found.ray, terms.imag, n_rays)
        read_mm, depth_mm = self._rays[0] + offset_mm[0], self._rays[1]
        profile *= self._weights(read_mm, slopes[0]) * _gaussian(depth_mm, slopes[2])
        scale = bore_weight(centre_ras_mm) / (_RAYS_PER_PIXEL * _STEPS_PER_PIXEL * self._matrix)
        return fft.fft(profile)[self._cycles] * np.exp(-1j * self._rad_per_mm * read_mm[0]) * scale

    def _in_field(self, field_ppm: Callable[..., np.ndarray], found: Boundaries, running: np.ndarray) -> np.ndarray:
        read_mm = self._rays[0, _RAYS_PER_PIXEL // 2 :: _RAYS_PER_PIXEL]
        factor = phasor(self._rad_per_ppm * field_ppm(read_mm, (np.arange(self._matrix) + 0.5) * self._pixel_mm))
        edges = np.arange(self._matrix + 1) * _STEPS_PER_PIXEL
        return _running_sum(factor, edges, running, found.ray // _RAYS_PER_PIXEL, found.step)

    def _add_heat(
        self,
        terms: np.ndarray,
        balls: Balls,
        field_ppm: Callable[..., np.ndarray] | None,
        found: Boundaries,
        running: np.ndarray,
    ) -> None:
        """Add the water's signal times exp(i heat's phase) - 1."""
        if not len(balls.peak_c):
            return
        reach_mm = balls.reach_mm()[:, None]
        low_mm, high_mm = (balls.centre_mm - reach_mm).min(axis=0), (balls.centre_mm + reach_mm).max(axis=0)
        first_ray, end_ray = np.searchsorted(self._rays[0], [low_mm[0], high_mm[0]])
        cell = int(np.clip(np.sqrt(balls.variance_mm2.min()) / 2 / self._step_mm, 1, _STEPS_PER_PIXEL))
        first, end = np.clip(np.array([low_mm[1], high_mm[1]]) / self._step_mm, 0, len(self._phase_mm)).astype(int)
        edges = np.arange(first, end + 1, cell)
        if first_ray == end_ray or len(edges) < 2:
            return
        read_mm, depth_mm, _ = self._rays[:, first_ray:end_ray]
        phase_mm = (edges[:-1] + cell / 2) * self._step_mm
        peak_rad = (balls.peak_c * (self._rad_per_ppm * PPM_PER_C)).astype(np.float32)
        through = balls.along(2, depth_mm[:_RAYS_PER_PIXEL]) * peak_rad
        across = balls.along(0, read_mm) * through[np.arange(len(read_mm)) % _RAYS_PER_PIXEL]
        factor = phasor(across @ balls.along(1, phase_mm).T) - 1
        if field_ppm:
            factor *= phasor(self._rad_per_ppm * field_ppm(read_mm, phase_mm))
        factor[:, 1:-1] -= np.diff(factor, 2) * (1 / 24)  # Undoes the blur of holding each value across its cell.
        hit = slice(*np.searchsorted(found.ray, [first_ray, end_ray]))
        steps = found.step[hit].clip(edges[0], edges[-1])
        terms[hit] += found.water_change[hit] * _running_sum(factor, edges, running, found.ray[hit] - first_ray, steps)

    def _weights(self, along_mm: np.ndarray, slope: complex) -> np.ndarray:
        """The signal fades out at the edge of the field of view, so nothing folds over."""
        inside_px = (self._half_mm - np.abs(along_mm)) / self._pixel_mm - 0.5
        return _gaussian(along_mm, slope) * np.clip(inside_px / _ROLL_OFF_PX, 0, 1)


def _running_sum(
    factor: np.ndarray, edges: np.ndarray, running: np.ndarray, rows: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """A running sum at `steps`, its terms multiplied by `factor` (rows, cells) between evenly spaced `edges`."""
    at_ends = (factor * np.diff(running[edges]).astype(np.complex64)).cumsum(axis=1)
    cells = np.minimum((steps - edges[0]) // (edges[1] - edges[0]), len(edges) - 2)
    index = rows * factor.shape[1] + cells
    return at_ends.take(index) + factor.take(index) * (running.take(steps) - running[edges[1:]].take(cells))


def _gaussian(along_mm: np.ndarray, slope: complex) -> np.ndarray:
    exponent = ((_COIL_CURVATURE_PER_MM2 * along_mm + slope) * along_mm).astype(np.complex64)
    size, angle = np.exp(exponent.real.copy()), exponent.imag.copy()  # Many times faster than a complex exp.
    return size * (np.cos(angle) + 1j * np.sin(angle))
