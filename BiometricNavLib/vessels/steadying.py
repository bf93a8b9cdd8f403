"""Take real movement of the anatomy out of a run, as a radiographer's pixel shift does, but smoothly over the image."""

from dataclasses import replace

import cv2
import numpy as np

from BiometricNavLib.vessels.flow import aligned, find_flows, pyramid, warped
from BiometricNavLib.vessels.images import blurred, robust_sd
from BiometricNavLib.vessels.run import Run

_SIDES = (48, 96, 144)
_LEAST_GAIN = 0.25
"""Noise alone gives up to 0.15."""
_MASK_FRAMES = 16


def steadied(run: Run) -> Run:
    """The run with its anatomy where the first frame shows it. Without movement, it is the same run."""
    if not (sides := [side for side in _SIDES if side <= min(run.shape)]):
        return run
    levels = pyramid(run.frames, sides)
    flows = find_flows(levels)
    share, gain = _moving_share(levels[-1], flows)
    if gain < _LEAST_GAIN:
        return run
    courses, sizes, _ = np.linalg.svd(flows.reshape(len(flows), -1), full_matrices=False)
    flows -= flows[0]
    mask, share, frames = _mask(run.frames, flows), cv2.resize(share, run.shape[::-1]), np.empty_like(run.frames)
    for frame, acquired, flow in zip(frames, run.frames, flows, strict=True):
        # The mask is moved, not the frame, so that each vessel stays where it was acquired and keeps its own noise.
        np.subtract(acquired, share * (warped(mask, -flow, cv2.INTER_CUBIC) - mask), out=frame)
    return replace(run, frames=frames, movement=courses.T[sizes > 0.3 * sizes[0]])


def _moving_share(images: np.ndarray, flows: np.ndarray) -> tuple[np.ndarray, float]:
    """How much of what each pixel shows follows the flow, since the layers of a projection can move apart; and the
    mean logarithm of the factor by which taking that out lowers the pixels' variance.
    """
    reference = aligned(images, flows).mean(axis=0)
    moved = np.array([warped(reference, -flow) for flow in flows])
    moved, changes = moved - moved.mean(axis=0), images - images.mean(axis=0)
    shared, expected, seen = (
        blurred(np.einsum("t...,t...->...", *pair), 2)
        for pair in ((changes, moved), (moved, moved), (changes, changes))
    )
    floor = np.median(seen) / len(images) + 1e-3 * seen.mean() + 1e-20
    share = np.clip(1.2 * shared / (expected + floor / 2), 0, 1)
    left = seen - 2 * share * shared + share**2 * expected
    # Where much else happens, as on a vessel, the estimate is poor, and it is likeliest that everything follows.
    doubt = 2 * np.maximum(left, 0) + floor / 2
    gain = float(np.log((seen + floor) / (left + floor)).mean())
    return np.clip((1.2 * shared + doubt) / (expected + doubt), 0, 1), gain


def _mask(frames: np.ndarray, flows: np.ndarray) -> np.ndarray:
    """The first frame with less noise: the mean of several, leaving out whatever the first does not show."""
    some = np.unique((np.linspace(0, 1, _MASK_FRAMES) ** 2 * (len(frames) - 1)).round().astype(int))
    total, weights, limit = frames[0].copy(), np.ones_like(frames[0]), None
    for number in some[1:]:
        image = warped(frames[number], flows[number])
        image -= np.median(image[::8, ::8] - frames[0, ::8, ::8])
        apart = blurred(image - frames[0], 1.5)
        limit = limit or 2.5 * float(robust_sd(apart[::4, ::4])) + 1e-4 * float(np.abs(apart).max()) + 1e-20
        weight = 1 / (1 + np.square(np.square(np.clip(apart, -1e3 * limit, 1e3 * limit) / limit)))
        total += weight * image
        weights += weight
    return total / weights
