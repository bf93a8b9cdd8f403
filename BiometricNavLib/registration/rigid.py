"""Find the region's rigid motion: try every shift at once by FFT, then refine the best few."""

from collections.abc import Callable

import numpy as np
from scipy import fft

from BiometricNavLib.geometry import MotionAxes, posed
from BiometricNavLib.registration.matching import Match, Matcher, Windows
from BiometricNavLib.registration.patches import Patches
from BiometricNavLib.registration.volume import Volume, along_axes, gaussian_rows

REACH_MM = 28.0
"""How far the search goes along each axis."""
_WINDOW_STEPS = 2.3
_LEVER_MM = np.repeat([1.0, 25.0], 3)
"""Turns radians into millimetres at a gland's edge."""


def turn(motion: np.ndarray, centre_ras_mm: np.ndarray) -> np.ndarray:
    """The pose for three millimetres of translation and three radians of rotation about a centre."""
    return MotionAxes(np.eye(6, 3), np.eye(6, 3, -3), centre_ras_mm).organ_to_scanner(motion)


def rigid_slopes(offsets_mm: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """How values with these gradients (3, n), this far from the centre, change with each of `turn`'s six numbers."""
    (x, y, z), (gx, gy, gz) = offsets_mm, gradients
    return np.stack([gx, gy, gz, y * gz - z * gy, z * gx - x * gz, x * gy - y * gx])


def refine(matcher: Matcher, pose: np.ndarray, centre_ras_mm: np.ndarray, n_steps: int) -> tuple[np.ndarray, Match]:
    """Gauss-Newton steps on the pose from current to planning points."""
    centre = centre_ras_mm.astype(np.float32)[:, None]
    previous = np.zeros(6)
    for _ in range(n_steps):
        moved = matcher.posed(pose)
        match = matcher.match(moved)
        slopes = rigid_slopes(moved - centre, match.gradients)
        hessian = (slopes * match.stiffness) @ slopes.T + np.diag(_LEVER_MM**2 / 25)
        step = np.linalg.solve(hessian, slopes @ match.pull) * _LEVER_MM
        # Far from the answer the steps are too short, which shows as one following another in the same direction.
        step += 0.7 * previous * (step @ previous > 0)
        previous = step * min(1, 2 * matcher.patches.pixel_mm / (np.linalg.norm(step) + 1e-9))
        pose = turn(previous / _LEVER_MM, centre_ras_mm) @ pose
        if np.linalg.norm(step) < 0.03 * matcher.patches.pixel_mm:
            break
    return pose, match


class ShiftSearch:
    """Correlates the patches with the planning volume at every shift, by brightness and by the strength of edges."""

    def __init__(self, planning: Volume, box_ras_mm: np.ndarray, step_mm: float, reach_mm: float = REACH_MM) -> None:
        self._step_mm, self._reach = step_mm, int(np.ceil(reach_mm / step_mm))
        self._origin_mm = box_ras_mm[0] - self._reach * step_mm
        sizes = np.ptp(box_ras_mm, axis=0) / step_mm + 2 * self._reach + 2
        self._shape = tuple(fft.next_fast_len(int(size), real=True) for size in sizes)
        points = np.indices(self._shape, np.float32).reshape(3, -1) * step_mm + self._origin_mm[:, None]
        values, gradients, inside = planning.sample(points.astype(np.float32))
        inside = inside.reshape(self._shape)
        blur = [gaussian_rows(n, np.arange(n), _WINDOW_STEPS) for n in self._shape]
        channels = np.stack([values, np.linalg.norm(gradients, axis=0)]).reshape(2, *self._shape)
        detail = _detail(channels, inside, lambda field: along_axes(field, blur))
        self._spectra = fft.rfftn(np.concatenate([detail, inside[None]]), axes=(1, 2, 3))

    def best(self, patches: Patches, weights: np.ndarray, pose: np.ndarray, count: int) -> list[np.ndarray]:
        """The poses, each `pose` and then a shift, at the highest peaks."""
        windows = Windows(patches.values.shape, max(_WINDOW_STEPS * self._step_mm / patches.pixel_mm, 1.5))
        edges = np.hypot(*np.gradient(patches.values, axis=(1, 2))) / patches.pixel_mm
        detail = _detail(np.stack([patches.values, edges]), patches.filled, lambda x: windows.spread(windows.pool(x)))
        cells = np.rint((patches.posed(pose) - self._origin_mm[:, None]) / self._step_mm).astype(int)
        flat = np.ravel_multi_index(tuple(cells), self._shape, mode="clip")
        splats = [np.bincount(flat, weights * x.ravel(), np.prod(self._shape)) for x in (*detail, patches.filled)]
        spectra = fft.rfftn(np.array(splats, np.float32).reshape(3, *self._shape), axes=(1, 2, 3))
        sums = fft.irfftn(self._spectra * spectra.conj(), self._shape, axes=(1, 2, 3))
        lags = np.arange(-self._reach, self._reach + 1)
        brightness, edge, overlap = sums[np.ix_(np.arange(3), lags, lags, lags)]
        score = (np.abs(brightness) + edge) / np.sqrt(np.maximum(overlap, 0.3 * overlap.max()) + 1e-9)
        poses = []
        for _ in range(count):
            peak = np.unravel_index(score.argmax(), score.shape)
            score[tuple(slice(max(at - 2, 0), at + 3) for at in peak)] = -np.inf
            poses.append(turn(np.array([*lags[list(peak)] * self._step_mm, 0, 0, 0]), np.zeros(3)) @ pose)
        return poses


def apart_mm(first: np.ndarray, second: np.ndarray, planning_ras_mm: np.ndarray) -> float:
    """The root-mean-square distance between where two poses put these planned points."""
    gaps = posed(np.linalg.inv(first) - np.linalg.inv(second), planning_ras_mm)
    return float(np.sqrt(np.square(gaps).sum(axis=1).mean()))


def _detail(channels: np.ndarray, inside: np.ndarray, blur: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Less the local mean, over the local spread."""
    mass = blur(inside) + 1e-6
    detail = (channels - blur(channels * inside) / mass) * inside
    return detail / np.sqrt(blur(detail**2) / mass + 1e-4)
