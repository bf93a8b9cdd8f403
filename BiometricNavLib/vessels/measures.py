"""How good a vessel image is."""

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError


def cnr(vessel: ArrayLike, background: ArrayLike) -> float:
    """The contrast-to-noise ratio of two sets of pixel values (Lasso's equation 2-3)."""
    inside, outside = real_array("vessel", vessel).astype(float), real_array("background", background).astype(float)
    if min(inside.size, outside.size) < 2:
        raise InputError("A contrast-to-noise ratio needs at least two vessel pixels and two background pixels.")
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((inside.mean() - outside.mean()) / np.sqrt(inside.var() + outside.var()))


def full_width(profile: np.ndarray, step: float = 1.0) -> float:
    """The width at half height of a profile across one vessel, whose ends lie on the background."""
    margin = max(len(profile) // 8, 1)
    level = profile - np.mean([profile[:margin], profile[-margin:]])
    half = np.median(level[level > 0.85 * level.max()]) / 2
    above = np.flatnonzero(level > half)
    if not len(above) or above[0] == 0 or above[-1] == len(level) - 1:
        return np.nan
    first, last = above[0], above[-1]
    left = (level[first] - half) / (level[first] - level[first - 1])
    right = (level[last] - half) / (level[last] - level[last + 1])
    return float(step * (last - first + left + right))
