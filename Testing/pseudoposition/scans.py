"""A scan of Gaussian blobs, whose k-space is known in closed form at any pose."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from BiometricNavLib.simulation.speckle import Tissue

MATRIX, FIELD_MM, RATE_HZ = 32, 160.0, 50e6
# x, y, width in mm, and height
BLOBS = (0, 0, 17, 0.6), (28, 8, 6, 1.0), (-22, 20, 7, 0.8), (-6, -27, 6, 1.2)
PLANE_TO_RAS = np.array([[0, -0.6, 0.8, 10], [0, 0.8, 0.6, -20], [-1, 0, 0, 30], [0, 0, 0, 1]])


@cache
def tissue():
    return Tissue(sample_rate_hz=RATE_HZ, n_samples=1024, snr=10, along_mm=(-22, 22), axial_mm=(-2, 2))


def echoes_at(along_mm, **others):
    return tissue().echoes(along_mm, rng=np.random.default_rng(0), **others)


def swing(n_shots, period):
    """From 0 to 1 and back, dwelling at 0 as breathing does."""
    return np.abs(np.sin(np.pi * np.arange(n_shots) / period)) ** 3


def centres(poses):
    """(shots, blobs), as x + iy."""
    poses = np.atleast_2d(poses)
    at_rest = np.array([complex(x, y) for x, y, *_ in BLOBS])
    return at_rest * np.exp(1j * poses[:, 2:]) + poses[:, :1] + 1j * poses[:, 1:2]


def readouts_at(poses, lines, oversampling=1, through_mm=0.0):
    """Each blob is a ball, whose middle lies one width before or behind the slice, and moves `through_mm` across it."""
    kx = 2 * np.pi * (np.arange(MATRIX * oversampling) - MATRIX * oversampling // 2) / (FIELD_MM * oversampling)
    ky = 2 * np.pi * (np.asarray(lines)[:, None] - MATRIX // 2) / FIELD_MM
    total = 0
    for number, (centre, (*_, width, height)) in enumerate(zip(centres(poses).T[..., None], BLOBS, strict=True)):
        across = np.reshape(through_mm, (-1, 1)) / width
        height = height * np.exp((-1) ** number * across - across**2 / 2)
        exponent = -(kx**2 + ky**2) * width**2 / 2 - 1j * (kx * centre.real + ky * centre.imag)
        total = total + height * 2 * np.pi * width**2 * np.exp(exponent)
    return total / (FIELD_MM / MATRIX) ** 2 / (MATRIX * np.sqrt(oversampling))


def image_at(pose):
    y, x = (np.mgrid[:MATRIX, :MATRIX] - MATRIX // 2) * FIELD_MM / MATRIX
    blobs = zip(centres(np.array(pose, float))[0], BLOBS, strict=True)
    return sum(height * np.exp(-(np.abs(x + 1j * y - at) ** 2) / (2 * width**2)) for at, (*_, width, height) in blobs)


def as_matrix(pose):
    x, y, angle = pose
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.array([[cosine, -sine, 0, x], [sine, cosine, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def ijk_to_ras():
    matrix = PLANE_TO_RAS * [FIELD_MM / MATRIX, FIELD_MM / MATRIX, 4, 1]
    matrix[:, 3] = matrix @ [-MATRIX // 2, -MATRIX // 2, 0, 1]
    return matrix


@dataclass
class Scan:
    echoes: np.ndarray
    poses: np.ndarray
    lines: np.ndarray

    @classmethod
    def of(cls, furthest=(12, -7, 0.2), n_frames=24, period=109):
        share = swing(n_frames * MATRIX, period)
        return cls(echoes_at(10 * share), np.outer(share, furthest), np.arange(len(share)) % MATRIX)

    @property
    def readouts(self):
        return readouts_at(self.poses, self.lines)


@cache
def usual_scan():
    return Scan.of()
