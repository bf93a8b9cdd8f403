"""A block of random point scatterers, and their sum across the beam."""

import numpy as np
from scipy import fft

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.transducer import Transducer

MAX_SCATTERERS = 30_000_000
_PITCH_IN_SIGMAS = 0.85  # the speckle's power then ripples by under 1e-5 between lattice lines
_REACH = 5  # lattice lines on each side of the beam's axis; the beam has fallen to 1e-4 there
_TAPS = np.arange(1 - _REACH, _REACH + 1)


class Scatterers:
    """Point scatterers on a lattice finer than the beam, each with a random complex Gaussian strength.

    A point stands for the many true scatterers in its cell, so the speckle is fully developed (Schwartz 2012,
    section 2.3). `strengths` is (along, sideways, depth), at `along_mm`, `sideways_mm` and `depths_mm`.
    """

    def __init__(
        self,
        transducer: Transducer,
        along_mm: tuple[float, float],
        sideways_mm: tuple[float, float],
        depths_mm: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._pitch_mm = _PITCH_IN_SIGMAS * transducer.beam_sigma_mm
        self._corner_mm = np.array([along_mm[0], sideways_mm[0]])
        lines = np.ceil((np.array([along_mm[1], sideways_mm[1]]) - self._corner_mm) / self._pitch_mm) + 2 * _REACH
        if max(lines) > MAX_SCATTERERS or lines.prod() * len(depths_mm) > MAX_SCATTERERS:
            raise InputError(f"The tissue needs over {MAX_SCATTERERS:,} scatterers: reduce its extent or n_samples.")
        self.along_mm, self.sideways_mm = (
            corner + (np.arange(count) + _TAPS[0]) * self._pitch_mm
            for corner, count in zip(self._corner_mm, lines, strict=True)
        )
        self.depths_mm = depths_mm
        shape = (len(self.along_mm), len(self.sideways_mm), len(depths_mm))
        self.strengths = complex_normal(rng, shape)

        # The beam at any depth is the focal beam convolved with a chirp. Applying the chirp to the scatterers once
        # leaves each shot with real weights that are the same at every depth.
        spectrum = fft.fft2(self.strengths, axes=(0, 1))
        along, sideways = (
            np.exp(-0.5j * np.outer(wavenumber**2, transducer.defocus(depths_mm))).astype(np.complex64)
            for wavenumber in (2 * np.pi * fft.fftfreq(count, _PITCH_IN_SIGMAS) for count in shape[:2])
        )
        spectrum *= along[:, None]
        spectrum *= sideways
        self._defocused = fft.ifft2(spectrum, axes=(0, 1), overwrite_x=True).view(np.float32)

    def in_beam(self, axes_mm: np.ndarray) -> np.ndarray:
        """Sum each depth's scatterers under beams at (shots, 2) along and sideways: complex64 (shots, depths).

        The sums have unit expected power; the change in sensitivity with depth is left to the caller.
        """
        fractions, cells = np.modf((axes_mm - self._corner_mm) / self._pitch_mm)
        weights = np.exp(-0.5 * _PITCH_IN_SIGMAS**2 * (fractions[..., None] - _TAPS) ** 2)
        weights = (weights * (_PITCH_IN_SIGMAS**2 / np.pi) ** 0.25).astype(np.float32)
        sums = np.empty((len(axes_mm), self._defocused.shape[2]), np.float32)
        for shot, (row, column) in enumerate(cells.astype(int).tolist()):
            block = self._defocused[row : row + len(_TAPS), column : column + len(_TAPS)]
            sums[shot] = weights[shot, 0] @ (weights[shot, 1] @ block)
        return sums.view(np.complex64)


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Independent complex64 Gaussian values of unit power."""
    parts = rng.standard_normal((*shape, 2), np.float32)
    parts *= 0.5**0.5
    return parts.view(np.complex64)[..., 0]
