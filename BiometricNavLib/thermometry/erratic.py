"""Finds pixels whose phase has turned to noise though they are bright, as when blood starts to flow."""

import numpy as np
from scipy import ndimage

from BiometricNavLib.thermometry.alarms import CERTAIN_SIGMAS

_LEAST_C = 5.0
_REMEMBERED_FRAMES = 12
_LONE_SHARE, _REPEATED = 0.4, (0.7, 2.3)
"""No neighbour has this share of a lone rise; in the next frame, heat is from one to two times as high."""
_LEAP_RAD, _LEAP_SIGMAS = np.pi / 2, 4.0


def lone_leaps(leap_rad: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Pixels at the tissue's border that leap while no neighbour does: a moving edge rings, and reverses their sign."""
    measured = weight > 0
    sizes_rad = np.abs(leap_rad) * measured
    leaping = sizes_rad**2 * np.minimum(weight / _LEAP_SIGMAS**2, _LEAP_RAD**-2) > 1
    if not leaping.any():
        return leaping
    company = ndimage.convolve((sizes_rad > _LEAP_RAD / 2).view(np.uint8), np.ones((3, 3), np.uint8))
    return leaping & (company == 1) & ~ndimage.minimum_filter(measured, 3)


def _certain(change_c: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return change_c**2 * np.minimum(weight / CERTAIN_SIGMAS**2, _LEAST_C**-2) > 1


class ErraticPixels:
    """Heat has one sign. Where certain heat and certain cold lie side by side, or follow each other, both are noise."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._frame = _REMEMBERED_FRAMES
        self._last_hot, self._last_cold = np.zeros((2, *shape), np.int32)
        self._rise_c = np.zeros(shape, np.float32)
        self.mask, self.withheld_c = np.zeros(shape, bool), 0.0
        """Of the last frame: its erratic pixels, and its highest rise that was unconfirmed."""

    def unconfirmed(self, rise_c: np.ndarray, weight: np.ndarray, cool: np.ndarray) -> np.ndarray:
        """Single `cool` pixels that jump up, until the next frame agrees: flow does that far more often than heat."""
        before_c, self._rise_c = self._rise_c, rise_c
        lone = cool & (rise_c > 0) & _certain(rise_c, weight)
        if lone.any():
            around_c = ndimage.maximum_filter(rise_c * (weight > 0), footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]])
            repeated = (rise_c > _REPEATED[0] * before_c) & (rise_c < _REPEATED[1] * before_c)
            lone &= (around_c < _LONE_SHARE * rise_c) & (around_c**2 * weight < _LEAP_SIGMAS**2) & ~repeated
        self.withheld_c = float(rise_c[lone].max(initial=0))
        return lone

    def find(self, measured_c: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """A mask. `weight` is one over the variance."""
        self._frame += 1
        since = self._frame - _REMEMBERED_FRAMES
        certain = _certain(measured_c, weight)
        self._last_hot[certain & (measured_c > 0)] = self._frame
        self._last_cold[certain & (measured_c < 0)] = self._frame
        if self._last_cold.max() <= since:
            self.mask[:] = False
        else:
            hot, cold = (ndimage.maximum_filter(last > since, 3) for last in (self._last_hot, self._last_cold))
            self.mask = ndimage.maximum_filter(hot & cold, 3)
        return self.mask
