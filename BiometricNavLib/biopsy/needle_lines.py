"""The darkest straight lines near an expected needle, to within a millimetre or two."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.scan import Scan
from BiometricNavLib.geometry import posed

ACROSS_MM, ALONG_MM = 12.0, 20.0
"""How far from the expected tip the search goes."""
_BEHIND_MM, _STEP_MM, _RING_MM = 50.0, 0.75, 4.0
_SLOPES = np.array(list(itertools.product(np.linspace(-0.18, 0.18, 13), repeat=2)))
_LEAST_DARKNESS = 0.15
_N_LINES = 5


def dark_lines(scan: Scan, expected: Needle) -> Iterator[Needle]:
    """Those with the most darkness behind their tips. There are none if the image does not cover the place."""
    along = np.arange(-_BEHIND_MM, ALONG_MM + 1)
    reach, middle = round(ACROSS_MM / _STEP_MM), round((ACROSS_MM + 2 * _RING_MM) / _STEP_MM)
    across = _STEP_MM * np.arange(-middle, middle + 1)
    points = posed(expected.pose, np.stack(np.meshgrid(along, across, across, indexing="ij")[::-1], axis=-1))
    if not (inside := scan.holds(points)).any():
        return
    padded = np.pad(_darkness(scan.at(points), inside), ((0, 0), (reach, reach), (reach, reach)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * reach + 1,) * 2, axis=(1, 2))
    is_tip = along >= -ALONG_MM

    def sums(slope: np.ndarray) -> np.ndarray:
        u, v = middle + np.rint(np.outer(slope, along) / _STEP_MM).astype(int)
        return windows[np.arange(len(along)), v, u].cumsum(axis=0)[is_tip]

    totals = np.array([sums(slope).max(axis=0) for slope in _SLOPES])
    best = totals.max(axis=0)
    peaks = np.argwhere(best == ndimage.maximum_filter(best, 5))
    for row, column in peaks[np.argsort(-best[*peaks.T])[:_N_LINES]]:
        slope = _SLOPES[totals[:, row, column].argmax()]
        z = along[is_tip][sums(slope)[:, row, column].argmax()] - np.array([_BEHIND_MM, 0])
        yield Needle(*posed(expected.pose, np.c_[np.outer(z, slope) + _STEP_MM * (np.array([column, row]) - reach), z]))


def _darkness(sections: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """How much darker each point is than all sides of it, less the least that counts. Edges and sheets give little."""
    smooth = ndimage.gaussian_filter(sections, 0.5 / _STEP_MM, axes=(1, 2))
    angles = np.arange(8) * np.pi / 4
    steps = np.rint(_RING_MM / _STEP_MM * np.c_[np.cos(angles), np.sin(angles)]).astype(int)
    sides = np.sort([np.roll(smooth, step, axis=(1, 2)) for step in steps], axis=0)[1]
    scale = np.maximum(sides, 0.4 * np.percentile(smooth[inside], 60)) + 1e-30
    # Where the sides are dark too, as in the probe or in air, nothing speaks for or against a needle.
    return ((((sides - smooth) / scale).clip(-0.2, 1) - _LEAST_DARKNESS * sides / scale) * inside).astype(np.float32)
