"""The smooth movement of the anatomy in a run.

Flows are (frames, nodes, nodes, 2): where each node's anatomy has gone, across and down, as fractions of the sides.
"""

import cv2
import numpy as np

from BiometricNavLib.vessels.images import blurred, box_mean, each

_NODES = 12
_BROAD = 9
_NEIGHBOURS_SDS, _FLOW_SD = (0.0001, 0.0006, 0.002), 0.1
"""How far neighbouring nodes' flows may differ, from a rigid shift to a supple one; and how large a flow may be."""
_PIXELS_A_DRAW = 8
"""Smoothed pixels that make one independent draw of the noise."""


def pyramid(frames: np.ndarray, sides: list[int]) -> list[np.ndarray]:
    """The frames as squares of rising sides, without the finest noise, and without flicker and haze."""

    def resized(images: np.ndarray, side: int) -> np.ndarray:
        return each(lambda image: cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA), images)

    finest = resized(frames, sides[-1])
    return [each(lambda image: blurred(image, 0.8) - box_mean(image, _BROAD), resized(finest, side)) for side in sides]


def find_flows(levels: list[np.ndarray]) -> np.ndarray:
    """About the mean position, from the coarsest level of a pyramid to the finest."""
    steps, same = np.diff(np.eye(_NODES), axis=0), np.eye(_NODES)
    membrane = np.kron(steps.T @ steps, same) + np.kron(same, steps.T @ steps)
    priors = np.array([membrane / sd**2 + np.eye(_NODES**2) / _FLOW_SD**2 for sd in _NEIGHBOURS_SDS])
    flows = np.zeros((len(levels[0]), _NODES, _NODES, 2), np.float32)
    for level, n_steps in zip(levels, (3, 2, 1), strict=False):
        for left in range(n_steps, 0, -1):
            normal, wanted = _equations(level, flows)
            is_last = left == 1 and level is levels[-1]
            flows = _likeliest(normal, wanted, priors if is_last else priors[-1:]).reshape(flows.shape)
    return flows


def warped(image: np.ndarray, flow: np.ndarray, order: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Each pixel takes the value from where the flow points."""
    sides = image.shape[::-1]
    steps = cv2.resize(flow * np.array(sides, np.float32), sides)
    return cv2.remap(image, steps, None, order | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def aligned(images: np.ndarray, flows: np.ndarray) -> np.ndarray:
    return np.array([warped(image, flow) for image, flow in zip(images, flows, strict=True)])


def _equations(images: np.ndarray, flows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of one Gauss-Newton step: the normal matrix that all frames share, and each frame's right-hand side."""
    side, rest = images.shape[1], aligned(images, flows)
    rest -= (reference := rest.mean(axis=0))
    slopes = np.stack(np.gradient(reference)[::-1]) * side
    weighted = _weights(rest) * slopes
    tents = cv2.resize(np.eye(_NODES, dtype=np.float32), (side, _NODES))
    pairs = (tents[:, None] * tents).reshape(-1, side)
    normal = (pairs @ (weighted[:, None] * slopes) @ pairs.T).reshape(2, 2, *[_NODES] * 4)
    normal = normal.transpose(2, 4, 0, 3, 5, 1).reshape(2 * _NODES**2, -1)
    pull = np.stack([tents @ (rest * part) @ tents.T for part in weighted], axis=-1)
    return normal, flows.reshape(len(flows), -1) @ normal - pull.reshape(len(flows), -1)


def _likeliest(normal: np.ndarray, wanted: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """The solution under the prior with the most evidence, so that a rigid shift is not bent by vessels or noise."""
    posteriors = normal + np.kron(priors, np.eye(2))
    solutions, best = np.linalg.solve(posteriors, wanted.T), 0
    if len(priors) > 1:
        costs = np.linalg.slogdet(posteriors)[1] - 2 * np.linalg.slogdet(priors)[1]
        best = int(((solutions * wanted.T).sum(axis=(1, 2)) - len(wanted) * costs).argmax())
    return (solutions[best].T - solutions[best].mean(axis=1)).astype(np.float32)


def _weights(rest: np.ndarray) -> np.ndarray:
    """Pixels that still change slowly once aligned, as vessels do, hardly count. Nor do the borders."""
    n_frames = len(rest)
    slow = np.cos(np.pi * np.outer(np.arange(1, min(n_frames, 6)), np.arange(n_frames) + 0.5) / n_frames)
    energy = (np.tensordot(slow.astype(np.float32), rest, 1) ** 2).mean(axis=0) * (2 / n_frames)
    usual = np.median(energy) + 1e-3 * energy.mean() + 1e-20
    weights = 1 / (1 + (blurred(energy, 1.5) / (2 * usual)) ** 1.5) / usual / _PIXELS_A_DRAW
    return np.pad(weights[2:-2, 2:-2], 2)
