"""Takes continuous waves, such as a therapy transducer's harmonics, out of echoes."""

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, median_filter

_PADDING = 4
_PROMINENCE = 12.0  # over the median power nearby, which speckle reaches in one bin in 4,000
_FLOOR = 1e-8  # of the strongest wave: the window's own side lobes lie below this
_PRESENT = 0.3
_MOST_TONES = 12
_BLACKMAN_HARRIS = (0.35875, -0.48829, 0.14128, -0.01168)


class ToneCanceller:
    """Remembers the frequencies, since finding them takes far longer than removing them at a new phase."""

    def __init__(self, depth_gain: np.ndarray) -> None:
        self.present = False
        """Whether the known waves were a good part of the last echo."""
        self._gain = depth_gain
        self._basis = np.zeros((0, len(depth_gain)), np.float32)

    def learn(self, raw: np.ndarray) -> None:
        """Find the waves in the depth range of one echo, as it was recorded."""
        n_samples = len(raw)
        share = np.linspace(0, 1, n_samples)
        window = np.cos(2 * np.pi * np.outer(share, range(4))) @ _BLACKMAN_HARRIS
        n_fft = _PADDING * fft.next_fast_len(n_samples, real=True)
        power = np.abs(fft.rfft((raw - raw.mean(dtype=float)) * window, n_fft)) ** 2 + 1e-300
        usual = np.repeat(median_filter(power[::_PADDING], 31), _PADDING)[: len(power)]
        stands_out = (power == maximum_filter1d(power, 6 * _PADDING)) & (
            power > _PROMINENCE * usual + _FLOOR * power.max()
        )
        peaks = np.flatnonzero(stands_out[1:-1]) + 1
        peaks = peaks[np.argsort(power[peaks])[-_MOST_TONES:]]
        before, at, after = np.log(power[peaks + np.array([[-1], [0], [1]])])
        cycles = (peaks + (after - before) / (4 * at - 2 * before - 2 * after + 1e-12)) / n_fft
        waves = np.exp(2j * np.pi * np.outer(cycles, np.arange(n_samples))) * self._gain
        waves = np.vstack([waves, waves * (share - 0.5)])  # A ramped copy takes up a small error of frequency.
        self._basis = np.linalg.qr(np.vstack([waves.real, waves.imag]).T)[0].T.astype(np.float32, order="C")

    def cancel(self, samples: np.ndarray) -> None:
        """In place, on the depth range after its gain."""
        amplitudes = self._basis.dot(samples)
        self.present = bool(amplitudes.dot(amplitudes) > _PRESENT * samples.dot(samples))
        samples -= amplitudes.dot(self._basis)
