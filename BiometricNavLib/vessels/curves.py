"""Dilution curves, as (curves, frames): a family that spans real boluses, and what is read off a curve."""

import numpy as np

_INJECTIONS = (0.04, 0.08, 0.14, 0.22, 0.33, 0.5, 0.75, 10.0)
_DISPERSIONS = (0.004, 0.015, 0.035, 0.07, 0.12)
_ONSETS = np.arange(-6, 46) / 48
"""All three are fractions of the run's length."""


def bolus_family(times_s: np.ndarray) -> np.ndarray:
    """Steady injections of any length and onset, dispersed by one or three mixing chambers. Each peaks at 1."""
    since = (times_s - times_s[0]) / np.ptp(times_s) - _ONSETS[:, None]
    injection, dispersion = np.reshape(_INJECTIONS, (-1, 1, 1, 1)), np.reshape(_DISPERSIONS, (-1, 1, 1))
    ages = np.maximum([since + 0 * injection, since - injection], 0) / dispersion
    begun, ended = np.stack([np.exp(-ages), np.exp(-ages) * (1 + ages + ages**2 / 2)], axis=1)
    curves = (ended - begun).reshape(-1, len(times_s))
    curves = curves[np.ptp(curves, axis=1) > 0.15]
    return (curves / curves.max(axis=1, keepdims=True)).astype(np.float32)


def centred(curves: np.ndarray) -> np.ndarray:
    """The matched filter's weights, which cancel still anatomy (Lasso's equation 2-12)."""
    return curves - curves.mean(axis=-1, keepdims=True)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20)


def cover(directions: np.ndarray, correlation: float, most: int, known: np.ndarray | None = None) -> list[int]:
    """The numbers of a few unit vectors, such that each of the others correlates with one of them or of `known`."""
    nearest = np.full(len(directions), -1.0) if known is None else (directions @ known.T).max(axis=1, initial=-1)
    chosen: list[int] = []
    while len(chosen) < most and nearest.min(initial=1) < correlation:
        chosen.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, directions @ directions[chosen[-1]])
    return chosen


def half_rise_s(curves: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """When each curve, whose baseline is zero, last rises through half of its peak before that peak."""
    frames, rows = np.arange(len(times_s)), np.arange(len(curves))
    half = curves.max(axis=1) / 2
    low = (curves < half[:, None]) & (frames < curves.argmax(axis=1)[:, None])
    before = (low * frames).max(axis=1)
    below, above = curves[rows, before], curves[rows, before + 1]
    fraction = np.where(low.any(axis=1), (half - below) / np.maximum(above - below, 1e-20), 0)
    return np.interp(before + fraction, frames, times_s)
