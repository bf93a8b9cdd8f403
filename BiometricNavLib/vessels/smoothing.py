"""Noise reduction that keeps edges."""

import numpy as np

from BiometricNavLib.vessels.cells import blurred, robust_sd

_REACH = 3


def measured_noise(image: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Each pixel's standard deviation, given `pattern`, which is proportional to it."""
    steps = ((image[2:] - image[:-2]) / pattern[1:-1])[:: 1 + len(image) // 128]
    scale = robust_sd(steps[steps != 0]) / np.sqrt(2) if steps.any() else 0
    return pattern * np.float32(np.clip(scale, 1e-3, 20))


def non_local_means(image: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Average each pixel with those nearby whose surroundings differ from its own by no more than noise.

    So averaging runs along a vessel and over the background, but not across a wall or into a narrowing.
    """
    n_rows, n_columns = image.shape
    total, weights, variance = image.copy(), np.ones_like(image), noise**2
    for down in range(min(_REACH, n_rows - 1) + 1):
        for across in range(-_REACH if down else 1, _REACH + 1):
            here = np.s_[: n_rows - down, max(-across, 0) : n_columns - max(across, 0)]
            there = np.s_[down:, max(across, 0) : n_columns - max(-across, 0)]
            distance = blurred((image[here] - image[there]) ** 2 / (variance[here] + variance[there]))
            weight = np.exp(np.clip(1.5 * (1 - distance), -30, 0))
            total[here] += weight * image[there]
            total[there] += weight * image[here]
            weights[here] += weight
            weights[there] += weight
    return total / weights
