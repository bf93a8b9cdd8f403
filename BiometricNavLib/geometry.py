"""Frames and poses. A pose is a 4 x 4 matrix in RAS millimetres."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Its own inverse."""

_IDENTITY = np.eye(4)
_DIRECTIONS = {"R": (1, 0, 0), "L": (-1, 0, 0), "A": (0, 1, 0), "P": (0, -1, 0), "S": (0, 0, 1), "I": (0, 0, -1)}


def direction_ras(direction: str | ArrayLike) -> np.ndarray:
    """A unit vector from one of the letters R, L, A, P, S and I, or from three RAS numbers."""
    vector = _DIRECTIONS.get(direction.upper(), ()) if isinstance(direction, str) else direction
    vector = real_array("A direction", vector).astype(float)
    if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < math.inf:
        raise InputError(f"A direction is one of R, L, A, P, S and I, or three RAS numbers; not {direction!r}.")
    return vector / np.linalg.norm(vector)


def checked_pose(name: str, pose: ArrayLike) -> np.ndarray:
    """Return `pose` as a float64 4 x 4 matrix whose axes are perpendicular unit vectors."""
    matrix = real_array(name, pose).astype(float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise InputError(f"{name} must be a 4 x 4 matrix of finite numbers.")
    if not (
        np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=1e-3) and np.allclose(matrix[3], _IDENTITY[3])
    ):
        raise InputError(f"{name} must be a rotation and a translation, without scaling or shear.")
    return matrix


def checked_point(name: str, point: ArrayLike) -> np.ndarray:
    vector = real_array(name, point).astype(float)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise InputError(f"{name} must be three finite numbers, in RAS millimetres.")
    return vector


def posed(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (..., 3) through a 4 x 4 matrix."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def plane_of(ijk_to_ras: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pose of an image of (slices, rows, columns): its unit axes, and its centre."""
    plane = ijk_to_ras / [*np.linalg.norm(ijk_to_ras[:3, :3], axis=0), 1]
    plane[:, 3] = ijk_to_ras @ [*((np.array(shape[::-1]) - 1) / 2), 1]
    return plane


@dataclass(frozen=True, eq=False)
class MotionAxes:
    """What a position's components mean in the scanner frame."""

    translation_ras: np.ndarray
    """(components, 3): the organ's translation for each unit of a component."""
    rotation_ras: np.ndarray
    """(components, 3): its right-handed rotation vector, in radians, for each unit of a component."""
    centre_ras_mm: np.ndarray
    """The point of the organ frame that rotations turn about."""

    @classmethod
    def along(cls, *directions: str | ArrayLike) -> "MotionAxes":
        """Pure translation: each component is in millimetres along one direction."""
        translation = np.array([direction_ras(direction) for direction in directions])
        return cls(translation, np.zeros_like(translation), np.zeros(3))

    def organ_to_scanner(self, displacement: np.ndarray) -> np.ndarray:
        """The organ's pose, for a position less the reference position (components,)."""
        pose = _IDENTITY.copy()
        pose[:3, 3] = displacement.dot(self.translation_ras)
        x, y, z = displacement.dot(self.rotation_ras).tolist()
        if angle := math.hypot(x, y, z):
            # Rodrigues' formula; SciPy's Rotation would cost the live loop more than the search does.
            cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) / angle
            turn = math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
            pose[:3, :3] += turn
            pose[:3, 3] -= turn @ self.centre_ras_mm
        return pose
