"""Echoes from random point scatterers, made without the product's simulator."""

import copy

import numpy as np

DEPTH_MM_PER_S = 1540e3 / 2


class Medium:
    """Scatterers under a Gaussian beam and pulse. The speckle's RMS is 1, and `noise` and `clutter` are RMS too.

    `beam_mm` and `bandwidth` (a share of the centre frequency) are full widths at half the amplitude.
    """

    def __init__(
        self, *, rate_hz=25e6, n_samples=1024, centre_hz=4e6, bandwidth=0.6, beam_mm=1.5, noise=0.3, clutter=0.0,
        along_mm=(-6, 26), sideways_mm=(-4, 4), density=3.0, seed=0,
    ):  # fmt: skip
        self.rate_hz, self.noise, self.rng = rate_hz, noise, np.random.default_rng(seed)
        self.depths_mm = np.arange(n_samples) * DEPTH_MM_PER_S / rate_hz
        self._beam_sigma_mm = beam_mm / 2.355
        self._cycle_mm = DEPTH_MM_PER_S / centre_hz
        self._pulse_sigma_mm = self._cycle_mm * 2.355 / (2 * np.pi * bandwidth)
        low = np.array([along_mm[0] - beam_mm, sideways_mm[0] - beam_mm, -5])
        high = np.array([along_mm[1] + beam_mm, sideways_mm[1] + beam_mm, self.depths_mm[-1] + 5])
        count = int(density * np.prod(high - low) / (beam_mm**2 * 2.355 * self._pulse_sigma_mm))
        self._points_mm = self.rng.uniform(low, high, (count, 3))
        self._points_mm = self._points_mm[self._points_mm[:, 0].argsort()]
        self._strengths = self.rng.normal(size=count)
        self._scale = 1 / np.std([self._speckle(along, 0, 0, 0) for along in np.linspace(*along_mm, 8)])
        static = self._line(self.rng.uniform(0, self.depths_mm[-1], n_samples), self.rng.normal(size=n_samples))
        self.static = clutter * static / static.std()

    def echoes(self, along_mm, sideways_mm=0.0, axial_mm=0.0, stretch=0.0):
        """(shots, samples). Positive `axial_mm` is deeper, and `stretch` is about the middle depth."""
        motion = np.broadcast(np.atleast_1d(along_mm), sideways_mm, axial_mm, stretch)
        speckle = np.array([self._speckle(*shot) for shot in motion])
        return self._scale * speckle + self.lifted(len(speckle))

    def afresh(self, seed):
        """The same tissue with noise of its own, so that no test depends on those before it."""
        twin = copy.copy(self)
        twin.rng = np.random.default_rng(seed)
        return twin

    def lifted(self, n_shots):
        return self.static + self.noise * self.rng.normal(size=(n_shots, len(self.static)))

    def _speckle(self, along_mm, sideways_mm, axial_mm, stretch):
        reach_mm = 3.5 * self._beam_sigma_mm
        near = slice(*np.searchsorted(self._points_mm[:, 0], [along_mm - reach_mm, along_mm + reach_mm]))
        x, y, z = self._points_mm[near].T
        squares = (x - along_mm) ** 2 + (y - sideways_mm) ** 2
        seen = squares < reach_mm**2
        strengths = self._strengths[near][seen] * np.exp(-squares[seen] / (2 * self._beam_sigma_mm**2))
        return self._line(z[seen] + axial_mm + stretch * (z[seen] - self.depths_mm.mean()), strengths)

    def _line(self, depths_mm, strengths):
        sample_mm, n_samples = self.depths_mm[1], len(self.depths_mm)
        reach = int(3.5 * self._pulse_sigma_mm / sample_mm) + 1
        samples = np.round(depths_mm / sample_mm).astype(int)[:, None] + np.arange(-reach, reach + 1)
        off_mm = (samples * sample_mm - depths_mm[:, None]).astype(np.float32)
        pulses = np.exp(-((off_mm / self._pulse_sigma_mm) ** 2) / 2) * np.cos(2 * np.pi / self._cycle_mm * off_mm)
        bins = samples.clip(-1, n_samples).ravel() + 1
        return np.bincount(bins, (strengths[:, None] * pulses).ravel(), n_samples + 2)[1:-1]


def breathing_mm(shots, period=173.0):
    """From 0 to 20 mm, dwelling at 0."""
    return 20 * np.sin(np.pi * np.asarray(shots) / period) ** 4
