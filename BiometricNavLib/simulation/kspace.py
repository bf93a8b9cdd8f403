"""Lines of k-space from a phantom, for any plane and any pose of the organ."""

import numpy as np
from scipy import fft

from BiometricNavLib.simulation.solids import Phantom

# Rays form a Fibonacci lattice across each pixel and through the slice.
_RAYS_PER_PIXEL, _LATTICE_STRIDE = 5, 2
_STEPS_PER_PIXEL = 15
_ROLL_OFF_PX = 3

_COIL_CENTRE_RAS_MM = np.array([30.0, 30.0, 0.0])
_COIL_CURVATURE_PER_MM2 = -0.5 / 230**2 + 4e-5j
_FIELD_RAD_PER_MM = np.array([0.003, -0.002, 0.005])


def bore_weight(points_ras_mm: np.ndarray) -> np.ndarray:
    """The coil's complex sensitivity times the field's phase, at (..., 3) points of the scanner frame."""
    offsets_mm = points_ras_mm - _COIL_CENTRE_RAS_MM
    return np.exp(_COIL_CURVATURE_PER_MM2 * (offsets_mm**2).sum(axis=-1) + 1j * offsets_mm @ _FIELD_RAD_PER_MM)


class SliceEncoder:
    """Fourier encoding of a square slice. An orthonormal inverse FFT of all its lines gives signal x `bore_weight`.

    Rays run along the phase axis. The signal is constant between tissue boundaries, and the bore's weight is a round
    Gaussian, which separates along any three axes; so each ray's integral is a sum of look-ups in one running sum.
    """

    def __init__(self, phantom: Phantom, matrix: int, field_of_view_mm: float, slice_mm: float) -> None:
        self._phantom, self._matrix, self._pixel_mm = phantom, matrix, field_of_view_mm / matrix
        self._half_mm, self._step_mm = field_of_view_mm / 2, self._pixel_mm / _STEPS_PER_PIXEL
        ray = np.arange(matrix * _RAYS_PER_PIXEL)
        read_mm = ray * self._pixel_mm / _RAYS_PER_PIXEL - self._half_mm
        depth_mm = ((ray * _LATTICE_STRIDE % _RAYS_PER_PIXEL + 0.5) / _RAYS_PER_PIXEL - 0.5) * slice_mm
        self._rays = np.array([read_mm, depth_mm, np.ones(len(ray))])
        self._phase_mm = (np.arange(matrix * _STEPS_PER_PIXEL) + 0.5) * self._step_mm - self._half_mm
        self._cycles = np.arange(matrix) - matrix // 2
        self._rad_per_mm = 2 * np.pi * self._cycles / field_of_view_mm

    def line(self, plane_to_ras: np.ndarray, organ_to_ras: np.ndarray, line: int) -> np.ndarray:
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
        terms = -found.change * np.concatenate([[0], along.cumsum()]).take(found.step)
        n_rays = self._rays.shape[1]
        profile = np.bincount(found.ray, terms.real, n_rays) + 1j * np.bincount(found.ray, terms.imag, n_rays)
        read_mm, depth_mm = self._rays[0] + offset_mm[0], self._rays[1]
        profile *= self._weights(read_mm, slopes[0]) * _gaussian(depth_mm, slopes[2])
        scale = bore_weight(centre_ras_mm) / (_RAYS_PER_PIXEL * _STEPS_PER_PIXEL * self._matrix)
        return fft.fft(profile)[self._cycles] * np.exp(-1j * self._rad_per_mm * read_mm[0]) * scale

    def _weights(self, along_mm: np.ndarray, slope: complex) -> np.ndarray:
        """The signal fades out at the edge of the field of view, so nothing folds over."""
        inside_px = (self._half_mm - np.abs(along_mm)) / self._pixel_mm - 0.5
        return _gaussian(along_mm, slope) * np.clip(inside_px / _ROLL_OFF_PX, 0, 1)


def _gaussian(along_mm: np.ndarray, slope: complex) -> np.ndarray:
    exponent = ((_COIL_CURVATURE_PER_MM2 * along_mm + slope) * along_mm).astype(np.complex64)
    size, angle = np.exp(exponent.real.copy()), exponent.imag.copy()  # Many times faster than a complex exp.
    return size * (np.cos(angle) + 1j * np.sin(angle))
