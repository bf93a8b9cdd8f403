"""Images from lines of k-space that were each scanned at another pose of the object.

An object at the pose (R, t) gives S(k) = exp(-i k . t) F(R' k), where F is its transform at rest. So a phase roll
undoes a translation (Schwartz 2012, section 4.2), and a rotation leaves samples off the grid (section 5.2). Where the
thesis regrids them by DING, they are fitted here by regularised least squares.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, ndimage

from BiometricNavLib.mri.scan import KspaceScan

_NEGLIGIBLE_PIXELS = 0.05  # that a rotation moves the image's edge
_REGULARISATION = 0.003
_ITERATIONS, _SETTLED = 8, 0.003
_FAINTEST = 0.15  # of the bright tissue


class Compensator:
    """Makes complex (coils, rows, columns) images from any of a scan's shots. The transform is orthonormal.

    `seam` is the row, counted from the image's edge, at which the object is taken to end: what lies between has folded
    over from the other side, and turns with that side.
    """

    def __init__(self, scan: KspaceScan, seam: int = 0) -> None:
        self._scan, self._seam = scan, seam
        self._grid = scan.shape[0], scan.readouts.shape[2]
        self._pixel_mm = scan.spacing_mm[1::-1]
        self._rad_per_mm = [
            2 * np.pi * (np.arange(size) - size // 2) / (size * pixel_mm)
            for size, pixel_mm in zip(self._grid, self._pixel_mm, strict=True)
        ]
        first = self._grid[1] // 2 - scan.shape[1] // 2
        self._shown = slice(first, first + scan.shape[1])

    def __call__(self, shots: np.ndarray, poses: np.ndarray | None = None) -> np.ndarray:
        """`poses` (len(shots), 3) are the object's in each readout's own plane. The image shows it at the pose zero."""
        lines, samples = self._scan.line_numbers[shots], self._scan.readouts[shots].transpose(1, 0, 2)
        if poses is None or not poses.any():
            return self._on_grid(lines, samples)
        k_phase, k_read = self._rad_per_mm[0][lines, None], self._rad_per_mm[1]
        roll = k_read * poses[:, :1] + k_phase * poses[:, 1:2]
        if np.abs(poses[:, 2]).max() * max(self._scan.shape) / 2 < _NEGLIGIBLE_PIXELS:
            return self._on_grid(lines, samples * _phasor(roll))
        cosine, sine = np.cos(poses[:, 2:]), np.sin(poses[:, 2:])
        per_row = (cosine * k_phase - sine * k_read) * self._pixel_mm[0]
        per_column = (cosine * k_read + sine * k_phase) * self._pixel_mm[1]
        inside = np.maximum(np.abs(per_row), np.abs(per_column)) <= np.pi * (1 + 1 / max(self._grid))
        samples = samples * _phasor(roll + per_row * self._seam)
        images = self._off_grid(per_row[inside], per_column[inside], np.ascontiguousarray(samples[:, inside]))
        return np.roll(images[..., self._shown], self._seam, axis=1)

    def _on_grid(self, lines: np.ndarray, samples: np.ndarray) -> np.ndarray:
        kspace = np.zeros((len(samples), *self._grid), np.complex64)
        counts = np.bincount(lines, minlength=self._grid[0])
        if counts.max() > 1:
            np.add.at(kspace.swapaxes(0, 1), lines, (samples / counts[lines, None]).swapaxes(0, 1))
        else:
            kspace[:, lines] = samples
        images = fft.ifft2(fft.ifftshift(kspace, axes=(1, 2)), norm="ortho", overwrite_x=True)
        return fft.fftshift(images, axes=(1, 2))[..., self._shown]

    @cached_property
    def _plans(self) -> list[Any]:
        """From samples to images, and back."""
        import finufft

        options: dict[str, Any] = {"eps": 1e-3, "dtype": "complex64", "nthreads": 1, "upsampfac": 1.25}
        n_coils = self._scan.readouts.shape[1]
        return [finufft.Plan(kind, self._grid, n_coils, isign=sign, **options) for kind, sign in ((1, 1), (2, -1))]

    def _off_grid(self, per_row: np.ndarray, per_column: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Conjugate gradients on |A x - y|^2 + lambda |x / w|^2, where w is a blurred first estimate of |x|.

        Rotation opens gaps between lines. The weights fill them from this image alone, by keeping the air dark.
        """
        (to_images, to_samples), size = self._plans, np.float32(np.prod(self._grid))
        for plan in self._plans:
            plan.setpts(per_row.astype(np.float32), per_column.astype(np.float32))
        gridded = to_images.execute(samples).reshape(-1, *self._grid) / np.sqrt(size)
        scale = np.abs(gridded).max() + np.float32(1e-30)
        blurred = ndimage.uniform_filter(combined_magnitude(gridded / scale), 5, mode="wrap")
        weights = (blurred / (0.5 * np.quantile(blurred[::4, ::4], 0.98) + 1e-30)).clip(_FAINTEST, 1)

        def normal(images: np.ndarray) -> np.ndarray:
            back = to_images.execute(to_samples.execute(weights * images)).reshape(images.shape)
            return weights / size * back + np.float32(_REGULARISATION) * images

        residual = weights * gridded / scale
        solution, direction, square = np.zeros_like(residual), residual.copy(), np.vdot(residual, residual).real
        enough = _SETTLED**2 * square
        for _ in range(_ITERATIONS):
            if square <= enough:
                break
            image = normal(direction)
            step = square / (np.vdot(direction, image).real + np.float32(1e-30))
            solution += step * direction
            residual -= step * image
            square, before = np.vdot(residual, residual).real, square
            direction = residual + square / (before + np.float32(1e-30)) * direction
        return solution * (weights * scale)


def combined_magnitude(coils: np.ndarray) -> np.ndarray:
    """The root sum of squares of (coils, rows, columns)."""
    return np.abs(coils[0]) if len(coils) == 1 else np.linalg.norm(coils, axis=0)


def find_seam(magnitude: np.ndarray) -> int:
    """The `seam` of an image: its darkest row near the edge, if that is much darker than the edge."""
    offsets = np.arange(-(len(magnitude) // 4), len(magnitude) // 4)
    profile = ndimage.uniform_filter1d(np.mean(np.square(magnitude, dtype=float), axis=1), 3, mode="wrap")
    darkest = int(offsets[profile[offsets].argmin()])
    return darkest if profile[darkest] < 0.5 * profile[0] and profile[0] > 0.02 * profile.max() else 0


def _phasor(angle: np.ndarray) -> np.ndarray:
    angle = angle.astype(np.float32)
    return np.cos(angle) + np.complex64(1j) * np.sin(angle)
