"""A slice's temperature and heat source under the bio-heat equation, with a covariance of low rank."""

from functools import lru_cache

import numpy as np
from scipy import fft

from BiometricNavLib.thermometry.phase import combined

Box = tuple[slice, slice]

_RANKS, _RANKED_PIXELS = (6, 40), 100_000
"""The modes together span about this many pixels: broad heat is seen well, and needs few."""
_PRIOR = np.array([0.13, 0.005])
"""Diffusivity in mm^2/s, and the rate of loss to perfusion and other slices in 1/s."""
_PRIOR_SD = np.array([0.1, 0.015])
_WANDER_PER_ROOT_S = np.array([0.001, 0.0006])
_LIMITS = np.array([[0.0, -0.01], [2.0, 0.3]])
_SOFT_TISSUE, _SOFT_TISSUE_SD = np.array([0.13, 0.008]), np.array([0.025, 0.008])
"""The same, as they range from gel to liver."""
_NEGLIGIBLE_C = 0.04
_BOX_STEP = 4
_LONGEST_S = 600.0
"""A longer pause is predicted as this long, by when the heat has gone."""


class HeatState:
    """dT/dt = D laplacian(T) - w T + S, where the source S, D and w are estimated along with T.

    The covariance is the sum of the outer products of a few modes, each a joint error of (T, S) and (D, w). The
    modes span only the box that holds the heat, so an unheated slice costs nothing.
    """

    def __init__(self, shape: tuple[int, ...], spacing_mm: np.ndarray) -> None:
        self._spacing_mm = spacing_mm
        self.fields = np.zeros((2, *shape), np.float32)
        """T in C, and S in C/s."""
        self.tissue = _PRIOR.copy()
        self._forget()

    def _forget(self) -> None:
        self.fields[:] = 0
        self.box: Box = (slice(0, 0), slice(0, 0))
        self.modes = np.zeros((2, 2, 0, 0), np.float32)
        """(modes, 2, box rows, box columns)."""
        self.tissue_modes = np.diag(_PRIOR_SD)

    @property
    def heated(self) -> bool:
        return self.modes.size > 0

    @property
    def boxed(self) -> np.ndarray:
        return self.fields[:, *self.box]

    def variance_c2(self) -> np.ndarray:
        variance = np.zeros_like(self.fields[0])
        variance[self.box] = np.einsum("mij,mij->ij", self.modes[:, 0], self.modes[:, 0])
        return variance

    def advance(self, duration_s: float, steps: int) -> None:
        if not self.heated:
            return
        duration_s = min(duration_s, _LONGEST_S)
        step_s = duration_s / steps
        diffusivity, loss = self.tissue.tolist()
        self.new_modes(2)
        self.tissue_modes[-2:] = np.diag(_WANDER_PER_ROOT_S * duration_s**0.5)
        (down, down_curve), (across, across_curve) = (
            _diffusion(size, spacing, diffusivity * step_s)
            for size, spacing in zip(self.modes.shape[2:], self._spacing_mm, strict=True)
        )
        down *= np.float32(np.exp(min(-loss * step_s, 0.03)))
        fields = self.boxed
        for step in range(steps):
            spread = down @ fields[0] @ across
            sensitivity = step_s * np.stack([down_curve @ spread + spread @ across_curve, -spread])
            fields[0] = spread + step_s * fields[1]
            moved = combined(self.tissue_modes, sensitivity)
            known = self.modes[:-2] if step == 0 else self.modes  # The two just added are still zero.
            moved[: len(known)] += down @ known[:, 0] @ across
            moved[: len(known)] += step_s * known[:, 1]
            self.modes[:, 0] = moved

    def new_modes(self, count: int) -> np.ndarray:
        """Add modes that are zero, and return them to be filled in."""
        known = self.modes
        self.modes = np.empty((len(known) + count, *known.shape[1:]), np.float32)
        self.modes[:-count], self.modes[-count:] = known, 0
        self.tissue_modes = np.vstack([self.tissue_modes, np.zeros((count, 2))])
        return self.modes[-count:]

    def correct(self, amounts: np.ndarray, root: np.ndarray, horizon_s: float) -> None:
        """Move along the modes by `amounts`, whose covariance is root @ root.T, and keep the modes that matter most.

        A source matters by the heat that it would add in `horizon_s`.
        """
        flat = self.modes.reshape(len(self.modes), 2, -1)
        self.boxed[:] += combined(amounts, self.modes)
        self.tissue = np.clip(self.tissue + amounts @ self.tissue_modes, *_LIMITS)
        if len(root) > (rank := int(np.clip(_RANKED_PIXELS // flat.shape[2], *_RANKS))):
            tissue = self.tissue_modes / _PRIOR_SD * 30
            gram = flat[:, 0] @ flat[:, 0].T + horizon_s**2 * (flat[:, 1] @ flat[:, 1].T) + tissue @ tissue.T
            root = root @ np.linalg.eigh(root.T @ gram @ root)[1][:, -rank:]
        self.modes = combined(root.T, self.modes)
        self.tissue_modes = root.T @ self.tissue_modes

    def add_everywhere(self, change_c: np.ndarray) -> None:
        self.include((0, 0), max(change_c.shape))
        self.fields[0] += change_c

    def become(self, other: "HeatState") -> None:
        """In place, since the filter's parts all hold this state."""
        vars(self).update(vars(other))

    def switch_off(self) -> None:
        self.fields[1] = self.modes[:, 1] = 0

    def let_cool(self, doubt_c: np.ndarray, interval_s: float) -> None:
        """Begin a prediction that no frame will check, from heat whose level is off by about `doubt_c`.

        Under heating, a change in the source can pass for tissue that cools far too slowly or too fast. The usual
        values predict better, so they take over. The power may have stayed on for part of an interval.
        """
        self.tissue, self.tissue_modes[:] = _SOFT_TISSUE.copy(), 0
        self.new_modes(4)[:2, 0] = doubt_c[self.box], interval_s / 2 * self.boxed[1]
        self.tissue_modes[-2:] = np.diag(_SOFT_TISSUE_SD)
        self.switch_off()

    def cool(self, duration_s: float) -> None:
        """Go on with that prediction, in a box that is wide enough for it."""
        if self.heated:
            reach = 3 * np.sqrt(2 * self.tissue[0] * min(duration_s, _LONGEST_S)) / self._spacing_mm
            low, high = np.transpose([(span.start, span.stop) for span in self.box])
            self._move_box(low - reach, high + reach)
            self.advance(duration_s, 1)
            self.correct(np.zeros(len(self.modes)), np.eye(len(self.modes)), 0)
            self.fit_box(0)

    def fit_box(self, horizon_s: float) -> None:
        """Follow the heat as it spreads and fades."""
        size_c = np.abs(self.boxed[0]) + horizon_s * np.abs(self.boxed[1]) + np.sqrt(self.variance_c2()[self.box])
        rows, columns = (np.flatnonzero(size_c.max(axis=axis) > _NEGLIGIBLE_C) for axis in (1, 0))
        if not len(rows):
            self._forget()
            return
        corner = np.array([span.start for span in self.box])
        self._move_box(np.add(corner, (rows[0], columns[0])) - 1, np.add(corner, (rows[-1], columns[-1])) + 2)

    def include(self, centre: tuple[int, int], reach: float) -> None:
        low, high = np.subtract(centre, reach), np.add(centre, reach + 1)
        if self.heated:
            low = np.minimum(low, [span.start for span in self.box])
            high = np.maximum(high, [span.stop for span in self.box])
        self._move_box(low, high)

    def _move_box(self, low: np.ndarray, high: np.ndarray) -> None:
        low = np.maximum(np.floor(low / _BOX_STEP) * _BOX_STEP, 0).astype(int)
        high = np.minimum(np.ceil(high / _BOX_STEP) * _BOX_STEP, self.fields.shape[1:]).astype(int)
        box = (slice(int(low[0]), int(high[0])), slice(int(low[1]), int(high[1])))
        if box == self.box:
            return
        modes = np.zeros((len(self.modes), 2, *(high - low)), np.float32)
        if self.heated:
            shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, self.box, strict=True)]
            new, old = (
                [slice(start - span.start, stop - span.start) for (start, stop), span in zip(shared, one, strict=True)]
                for one in (box, self.box)
            )
            modes[:, :, *new] = self.modes[:, :, *old]
        fields = np.zeros_like(self.fields)
        fields[:, *box] = self.fields[:, *box]
        self.box, self.modes, self.fields = box, modes, fields


@lru_cache(maxsize=16)
def _cosines(size: int, spacing_mm: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The waves along one axis, the curvature of each, and the matrix of the second derivative."""
    cosines = fft.dct(np.eye(size, dtype=np.float32), norm="ortho", axis=0)
    curvatures = -((np.pi * np.arange(size, dtype=np.float32) / np.float32(size * spacing_mm)) ** 2)
    return cosines, curvatures, (cosines.T * curvatures) @ cosines


def _diffusion(size: int, spacing_mm: float, spread_mm2: float) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: the matrix that diffuses for D t = `spread_mm2`, and the second derivative."""
    cosines, curvatures, curve = _cosines(size, spacing_mm)
    return (cosines.T * np.exp(np.maximum(np.float32(spread_mm2) * curvatures, -30))) @ cosines, curve
