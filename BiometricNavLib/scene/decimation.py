"""Thins a curve to what a plot can show, keeping every peak and every gap."""

import numpy as np


def decimate(
    x: np.ndarray, y: np.ndarray, bin_width: float, after_gap: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce rising `x` (n,) and `y` (curves, n) to the least and greatest value in each bin.

    A bin that holds a NaN, or a sample marked in `after_gap`, becomes an upright stroke with NaN on both sides. So
    no line crosses a gap, however short it is. Bins lie at multiples of their width, so a scrolling plot is steady.
    """
    if not len(x):
        return x, y
    bins = np.floor(x / bin_width)
    first = np.flatnonzero(np.concatenate([[True], bins[1:] != bins[:-1]]))
    last = np.append(first[1:], len(x)) - 1
    missing = np.isnan(y).any(axis=0)
    broken = np.logical_or.reduceat(missing if after_gap is None else missing | after_gap, first)
    low, high = np.fmin.reduceat(y, first, axis=1), np.fmax.reduceat(y, first, axis=1)
    rising, gap = y[:, first] <= y[:, last], np.full_like(low, np.nan)
    start, end = x[first], x[np.where(broken, first, last)]
    xs = np.stack([start, start, end, end], axis=-1)
    ys = np.stack([gap, np.where(rising, low, high), np.where(rising, high, low), gap], axis=-1)
    kept = np.flatnonzero(broken[:, None] | [False, True, True, False])
    return xs.ravel()[kept], ys.reshape(len(y), -1)[:, kept]
