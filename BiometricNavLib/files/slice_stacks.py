"""Single slices that together make a volume. Each is given by its ijk_to_ras."""

from collections.abc import Sequence

import numpy as np

_PARALLEL, _SAME_MM = 0.999, 0.5


def same_slice(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two images lie in one plane, wherever they are within it."""
    normal, other_normal = (each[:3, 2] / np.linalg.norm(each[:3, 2]) for each in (one, other))
    apart_mm = abs(normal @ (other - one)[:3, 3])
    return bool(abs(normal @ other_normal) > _PARALLEL and apart_mm < np.linalg.norm(one[:3, 2]) / 2)


def stack_of(slices: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """The order of two or more slices, and their volume's ijk_to_ras; None unless they are parallel and even."""
    matrices = np.array(slices)
    order = np.argsort(matrices[:, :3, 3] @ matrices[0, :3, 2])
    volume = matrices[order[0]].copy()
    volume[:, 2] = (matrices[order[-1], :, 3] - volume[:, 3]) / (len(order) - 1)
    origins = volume[:, 3] + np.arange(len(order))[:, None] * volume[:, 2]
    even = np.allclose(matrices[order, :, 3], origins, atol=_SAME_MM) and abs(np.linalg.det(volume)) > 1e-6
    return (order, volume) if even and np.allclose(matrices[:, :, :2], volume[:, :2], atol=1e-3) else None
