"""The similarity of two lines under axial shift and stretch.

Tissue stretches, so one shift cannot align a whole line. Each depth segment is correlated on its own, and a *warp*
(shift, stretch), both in lags, says which lag each segment takes. The *score* is the weighted mean of the segments'
squared correlation coefficients: 1 for equal lines, and a small *chance* level for unrelated ones.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

from BiometricNavLib.tracking.frontend import LAGS_PER_SAMPLE, FrontEnd

_TINY = np.float32(1e-30)
_COHERENT_SEGMENTS = 3
_TEMPLATES_PER_BLOCK = 96  # keeps the correlations in cache

_thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def one_thread() -> Iterator[None]:
    """The products here are small: more BLAS threads gain little, and on a busy machine they double the time."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


def rarity(front: FrontEnd, shift: Any, stretch: Any) -> Any:
    """From 0 for no warp to 1 for the largest. There are many large warps for chance to pick from, and few small."""
    most = (1 + front.max_shift_lags / 2) * (1 + front.max_stretch_lags)
    return np.log((1 + abs(shift) / 2) * (1 + abs(stretch))) / math.log(most)


class Warps:
    """The geometry of shifting and stretching the lines of one front end."""

    def __init__(self, front: FrontEnd) -> None:
        self.front = front
        n_segments = len(front.segment_weights)
        self._from_middle = np.linspace(-1, 1, n_segments)
        samples = np.arange(n_segments * front.segment_length).reshape(n_segments, -1)
        self.sample_index = front.margin_lags + LAGS_PER_SAMPLE * samples
        self._ones = np.ones(2 * front.segment_length, np.float32)

    def lags(self, shift: Any, stretch: Any) -> np.ndarray:
        """Each segment's lag, (..., segments), for warps of shape (...)."""
        return np.asarray(shift)[..., None] + np.floor(np.multiply.outer(stretch, self._from_middle) + 0.5).astype(int)

    def templates(self, lines: np.ndarray) -> np.ndarray:
        """Prepare (n, line_length) to be compared with: (n, segments, segment_length), weighted and conjugated."""
        segments = np.ascontiguousarray(self.front.segments(lines)[..., ::LAGS_PER_SAMPLE]).conj()
        segments *= np.sqrt(self.front.segment_weights / (np.vecdot(segments, segments).real + _TINY))[..., None]
        return segments

    def correlate(self, windows: np.ndarray, templates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Correlate a line's windows (segments, lags, segment_length) with templates (segments, segment_length, n).

        Returns the weighted squared coefficients (rows, n) and the windows' energies, a row for each segment and lag.
        """
        correlations = (windows @ templates).reshape(-1, templates.shape[2])
        energy = np.square(windows.view(np.float32)).reshape(len(correlations), -1).dot(self._ones)
        energy += _TINY
        power = np.abs(correlations)
        power *= power
        power /= energy[:, None]
        return power, energy


class Coherence:
    """A second look at one match, which uses the phases that the score ignores.

    In real tissue the phase of the segments' correlations moves smoothly with depth; in a chance match it does not.
    The *evidence* is the correlations' power spectrum over depth, smoothed, at its peak: 1 for equal lines.
    """

    def __init__(self, front: FrontEnd) -> None:
        n_segments = len(front.segment_weights)
        apart = np.arange(1 - n_segments, n_segments)
        kernel = np.exp(-np.abs(apart) / _COHERENT_SEGMENTS)
        ideal = np.sqrt(front.segment_weights)
        kernel /= kernel @ np.correlate(ideal, ideal, "full")
        self._spectrum = (kernel * np.exp(2j * np.pi * np.outer(np.arange(48) / 48, apart))).astype(np.complex64)
        # A stretch turns the phase across each segment too, which is undone first.
        strain_per_lag = 2 / ((n_segments - 1) * front.segment_lags)
        cycles = front.centre_bin / front.n_lags * LAGS_PER_SAMPLE * np.arange(front.segment_length)
        self._unwinding = {
            stretch: np.exp(2j * np.pi * stretch * strain_per_lag * cycles).astype(np.complex64)
            for stretch in range(-front.max_stretch_lags, front.max_stretch_lags + 1)
        }

    def __call__(
        self, windows: np.ndarray, energy: np.ndarray, template: np.ndarray, stretch: int
    ) -> tuple[float, float]:
        """The score and evidence of `windows` (segments, segment_length), taken along a warp, against a template."""
        correlations = (windows * template).dot(self._unwinding[stretch]) / np.sqrt(energy)
        by_distance = np.correlate(correlations, correlations, "full")
        spectrum = self._spectrum.dot(by_distance).real
        return by_distance.item(len(correlations) - 1).real, spectrum.item(spectrum.argmax())


def summing_matrix(rows: np.ndarray, n_rows: int) -> sparse.csr_array:
    """The matrix that adds up, for each warp, its `rows` (warps, segments) of the correlations."""
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    return sparse.csr_array((np.ones(rows.size, np.float32), rows.ravel(), starts), shape=(len(rows), n_rows))


class Scan:
    """Compares a line with templates over the whole range of warps, on a fine or a coarse grid.

    The scores of rare warps are divided by up to 1 + `caution`.
    """

    def __init__(self, warps: Warps, *, coarse: bool = False, stretching: bool = True, caution: float = 0) -> None:
        self.warps = warps
        step, stretch_step = (2, 4) if coarse else (1, 2)
        self.shifts, self.stretches = (
            grid.ravel()
            for grid in np.meshgrid(
                _both_ways(warps.front.max_shift_lags, step),
                _both_ways(warps.front.max_stretch_lags * stretching, stretch_step),
            )
        )
        steps = warps.lags(self.shifts // step, self.stretches / step)
        reach = np.abs(steps).max()
        lags = step * np.arange(-reach, reach + 1)
        self._index = warps.sample_index[:, None, :] + lags[:, None]
        self._rows = steps + reach + len(lags) * np.arange(steps.shape[1])
        self._sum = summing_matrix(self._rows, len(lags) * steps.shape[1])
        self._sum.data /= np.repeat(1 + caution * rarity(warps.front, self.shifts, self.stretches), steps.shape[1])

    def scores(self, line: np.ndarray, templates: np.ndarray) -> np.ndarray:
        """(warps, n) for templates (n, segments, segment_length)."""
        return self._sum @ self._power(line, templates)

    def best(self, line: np.ndarray, templates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each template's highest score, and the number of the warp that gave it."""
        top, warp = np.empty(len(templates), np.float32), np.empty(len(templates), int)
        for first in range(0, len(templates), _TEMPLATES_PER_BLOCK):
            block = slice(first, first + _TEMPLATES_PER_BLOCK)
            scores = self.scores(line, templates[block])
            warp[block] = scores.argmax(axis=0)
            top[block] = scores[warp[block], np.arange(scores.shape[1])]
        return top, warp

    def segment_scores(self, line: np.ndarray, template: np.ndarray) -> np.ndarray:
        """Each segment's share (segments,) of the highest score against one template."""
        power = self._power(line, template[None])[:, 0]
        return power[self._rows[(self._sum @ power).argmax()]]

    def _power(self, line: np.ndarray, templates: np.ndarray) -> np.ndarray:
        return self.warps.correlate(line.take(self._index), templates.transpose(1, 2, 0))[0]


def unrelated(lines: np.ndarray, front: FrontEnd) -> np.ndarray:
    """Lines with the spectrum and texture of `lines` that match none of them: the same, upside down.

    Each line also starts at another depth, so that copies of one line give different results.
    """
    turned = np.zeros_like(lines)
    front.segments(turned)[:] = front.segments(lines)[:, ::-1, ::-1].conj()
    inside = turned[:, front.margin_lags : -front.margin_lags]
    for line, start in zip(inside, np.random.default_rng(0).integers(inside.shape[1], size=len(lines)), strict=True):
        line[:] = np.roll(line, start)
    return turned


def _both_ways(limit: int, step: int) -> np.ndarray:
    return step * np.arange(-(limit // step), limit // step + 1)
