"""A smooth displacement field in a box about the region: a sum of cosine waves, with a prior that favours long ones."""

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.registration.images import image_of
from BiometricNavLib.registration.points import FLIP
from BiometricNavLib.registration.volume import Volume, along_axes

_USUAL_MM, _LENGTH_MM, _SMOOTHNESS = 2.0, 65.0, 3
_ROUGH_MM = 6.0


class Waves:
    """The longest waves that fit a box. Amplitudes are (3, waves), in RAS millimetres."""

    def __init__(self, box_to_ras: np.ndarray, n_waves: int) -> None:
        """`box_to_ras` takes the unit cube to a box with right angles."""
        self._box_to_ras, self._size_mm = box_to_ras, np.linalg.norm(box_to_ras[:3, :3], axis=0)
        orders = np.indices((32, 32, 32)).reshape(3, -1)
        squared_wavenumbers = np.square(np.pi * orders.T / self._size_mm).sum(axis=1)
        longest = np.argsort(squared_wavenumbers, kind="stable")[:n_waves]
        self.orders, self._squared_wavenumbers = orders[:, longest], squared_wavenumbers[longest]
        self.counts = self.orders.max(axis=1) + 1
        nodes = list(enumerate(np.linspace(0, 1, 2 * count + 1) for count in self.counts))
        self._nodes_to_ras = box_to_ras / [*2 * self.counts, 1]
        self._values = [self.cosines(axis, places) for axis, places in nodes]
        self._slopes = [(self.cosines(a, at + 1e-3) - self.cosines(a, at - 1e-3)) / 2e-3 for a, at in nodes]

    def variances(self) -> np.ndarray:
        """A Matérn spectrum, for the deformations that soft organs usually have."""
        spectrum = (1 + self._squared_wavenumbers * (_LENGTH_MM / np.pi) ** 2) ** -_SMOOTHNESS
        return (spectrum * _USUAL_MM**2 / spectrum.sum()).astype(np.float32)

    def places(self, points_ras_mm: np.ndarray) -> np.ndarray:
        """Of points (3, n), from 0 to 1 within the box."""
        ras_to_box = np.linalg.inv(self._box_to_ras).astype(np.float32)
        return ras_to_box[:3, :3] @ points_ras_mm + ras_to_box[:3, 3:]

    def grid(self, step_mm: float) -> Volume:
        """Of blank nodes from corner to corner, about a step apart."""
        n_steps = np.ceil(self._size_mm / step_mm).astype(int)
        return Volume(np.zeros(n_steps + 1), self._box_to_ras / [*n_steps, 1])

    def at(self, points_ras_mm: np.ndarray, n_waves: int) -> np.ndarray:
        """The values (points, waves) of the longest."""
        places = self.places(points_ras_mm.T)
        x, y, z = (self.cosines(axis, places[axis]).take(self.orders[axis, :n_waves], axis=1) for axis in range(3))
        return x * y * z

    def roughness_mm(self, amplitudes: np.ndarray, grid: Volume) -> np.ndarray:
        """On a `grid`, how far the field lies from a blurred copy of itself."""
        fine = self.cube(amplitudes * -np.expm1(-self._squared_wavenumbers * _ROUGH_MM**2 / 2))
        matrices = [self.cosines(axis, np.linspace(0, 1, n)) for axis, n in enumerate(grid.values.shape)]
        squares = Volume(np.square(along_axes(fine, matrices)).sum(axis=0), grid.kji_to_ras)
        return np.sqrt(squares.smoothed(_ROUGH_MM).values)

    def volume_changes(self, amplitudes: np.ndarray) -> Volume:
        """The Jacobian determinant: 1 where volume is kept, and 0 at a fold."""
        cube = self.cube(np.linalg.solve(self._box_to_ras[:3, :3], amplitudes))
        (a, b, c), (d, e, f), (g, h, i) = (
            along_axes(cube, [*self._values[:axis], slope, *self._values[axis + 1 :]])
            for axis, slope in enumerate(self._slopes)
        )
        a, e, i = a + 1, e + 1, i + 1
        return Volume(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g), self._nodes_to_ras)

    def transform(self, amplitudes: np.ndarray) -> sitk.Transform:
        """The field as a B-spline, in LPS, which fades to nothing outside the box."""
        cube = self.cube(amplitudes * FLIP[:, None])
        fade_mm = max(24.0, 5 * float(np.abs(along_axes(cube, self._values)).max()))
        n_outside = np.ceil(fade_mm * 2 * self.counts / self._size_mm).astype(int) + 2
        matrices = []
        for axis, count in enumerate(self.counts):
            places = np.arange(-n_outside[axis], 2 * count + n_outside[axis] + 1) / (2 * count)
            beyond = np.minimum(np.abs(places - np.clip(places, 0, 1)) * self._size_mm[axis] / fade_mm, 1)
            # A cubic B-spline weakens a wave of w radians a node by (2 + cos w) / 3.
            gains = (2 + np.cos(np.pi * np.arange(count) / (2 * count))) / 3
            matrices.append(self.cosines(axis, places) / gains * (1 + np.cos(np.pi * beyond))[:, None] / 2)
        ijk_to_ras = self._nodes_to_ras.copy()
        ijk_to_ras[:3, 3] -= ijk_to_ras[:3, :3] @ n_outside
        return sitk.BSplineTransform(
            [image_of(part.T.astype(float), ijk_to_ras) for part in along_axes(cube, matrices)]
        )

    def cosines(self, axis: int, places: np.ndarray) -> np.ndarray:
        orders = np.arange(self.counts[axis])
        return (np.cos(np.pi * np.outer(places, orders)) * np.where(orders, np.sqrt(2), 1)).astype(np.float32)

    def cube(self, amplitudes: np.ndarray) -> np.ndarray:
        """(..., waves) to (..., *counts), by their orders."""
        cube = np.zeros((*amplitudes.shape[:-1], *self.counts), np.float32)
        cube[..., *self.orders] = amplitudes
        return cube
