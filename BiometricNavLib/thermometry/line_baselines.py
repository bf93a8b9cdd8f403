"""References for slow frames, each line of which was acquired at a different position."""

from collections import defaultdict
from collections.abc import Callable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from BiometricNavLib.arrays import numeric_array, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.thermometry.baselines import Coverage, PositionBins, Reference, checked_position, noise_share
from BiometricNavLib.thermometry.settings import MAX_SIDE, ThermometrySettings

_TOLERATED_C = 1.0
"""How wrong the lines outside their coverage may make a reference, as a root mean square over the image."""


def centred_image(kspace: np.ndarray) -> np.ndarray:
    """(..., lines, samples) to (..., rows, columns), both centred on index size // 2."""
    return fft.fftshift(fft.ifft2(fft.ifftshift(kspace, axes=(-2, -1)), norm="ortho"), axes=(-2, -1))


class LineBaselines:
    """Baseline lines of k-space, indexed by line, position and direction.

    A reference assembled at a frame's own positions has the frame's own ghosts, so they cancel. `reconstruct` must be
    what makes the frames' images. Start a new bank whenever the thermometer starts new baselines.
    """

    def __init__(
        self, settings: ThermometrySettings, reconstruct: Callable[[np.ndarray], np.ndarray] = centred_image
    ) -> None:
        self._reconstruct, self._rad_per_c = reconstruct, settings.rad_per_c
        self._limits_mm = settings.coverage_margin_mm, settings.coverage_gap_mm
        self._lines: defaultdict[int, PositionBins] = defaultdict(lambda: PositionBins(*self._limits_mm))
        self._shape: tuple[int, ...] = ()
        self._count, self._mean_time_s = 0, 0.0

    def add(
        self, line: int, samples: ArrayLike, time_s: float, position_mm: ArrayLike, direction: float | None = None
    ) -> None:
        """`samples` is (..., samples), with the settings' axes in front. Lines count from 0."""
        readout = numeric_array("samples", samples).astype(np.complex64)
        if not isinstance(line, Integral) or not 0 <= line < MAX_SIDE:
            raise InputError(f"A line's number must be from 0 to {MAX_SIDE - 1}, not {line!r}.")
        if not readout.ndim or readout.shape != (self._shape or readout.shape) or not np.isfinite(readout).all():
            raise InputError(
                f"Every baseline line must be finite and of one shape, {self._shape}; not {readout.shape}."
            )
        self._lines[int(line)].add(readout, checked_position(position_mm), direction)
        self._shape, self._count = readout.shape, self._count + 1
        self._mean_time_s += (time_s - self._mean_time_s) / self._count

    def coverage(self, line: int) -> Coverage:
        return self._lines.get(line, PositionBins(*self._limits_mm)).coverage

    def reference(self, positions_mm: ArrayLike, directions: ArrayLike | None = None) -> Reference:
        """For `Thermometer.update`. Positions are (lines,) or (lines, components), in order of line number.

        Some of many lines always fall outside their own baselines' coverage. They take their nearest baseline, and the
        reference is refused if they could spoil it: each is supposed wrong by a tenth of itself per millimetre.
        """
        positions = np.atleast_1d(real_array("positions_mm", positions_mm))
        senses = np.zeros(len(positions)) if directions is None else real_array("directions", directions)
        if senses.shape != (len(positions),) or max(self._lines, default=0) >= len(positions):
            raise InputError("positions_mm and directions must have one entry for each line of the baselines.")
        if not np.isfinite(positions).all():
            return Reference(np.zeros(0), reason="The position of a line is unknown.")
        if missing := [line for line in range(len(positions)) if not self._lines.get(line)]:
            return Reference(np.zeros(0), reason=f"Line {missing[0]} has no baseline.")
        rows, shares, doubts = [], [], []
        for line, position in enumerate(map(checked_position, positions)):
            weighted, beyond_mm = self._lines[line].around(position, senses[line]), 0.0
            if not weighted:
                nearest = self._lines[line].nearest(position)
                weighted, beyond_mm = [(nearest, 1.0)], float(np.linalg.norm(nearest.position_mm - position))
            rows.append(sum(weight * one.samples for one, weight in weighted))
            shares.append(noise_share(weighted))
            doubts.append(beyond_mm / 10)
        kspace = np.stack(rows, axis=-2)
        energies = np.sum(np.abs(np.reshape(rows, (len(rows), -1))) ** 2, axis=1, dtype=float)
        if energies @ np.square(doubts) > energies.sum() * (_TOLERATED_C * self._rad_per_c) ** 2:
            return Reference(np.zeros(0), reason="Lines that carry the image are outside the baselines' coverage.")
        return Reference(self._reconstruct(kspace), float(np.mean(shares)), self._mean_time_s)
