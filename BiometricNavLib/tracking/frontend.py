"""From a raw echo to the short complex line that the matcher compares."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pyfftw

from BiometricNavLib.signals import DEPTH_MM_PER_S
from BiometricNavLib.tracking.tones import ToneCanceller

LAGS_PER_SAMPLE = 3
"""A line is oversampled by this much, so that it can be shifted by a fraction of its resolution."""

_LEARNING_INTERVAL = 16  # echoes; what only looks like a wave must not slow every one
_LEVEL_RANGE = 1e9  # float32 holds the squares of echoes this much stronger or weaker than in training


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """The depth range, band and static echo that a table was trained with.

    A line is the depth range at complex baseband, cut into segments, with zeros on both sides to shift into.
    """

    sample_rate_hz: float
    n_samples: int
    first_sample: int
    depth_gain: np.ndarray
    """float32 (samples in the depth range,): evens out attenuation and ring-down."""
    first_bin: int
    centre_bin: int
    band_gain: np.ndarray
    """float32 (bins in the band,): partly whitens the transducer's band."""
    segment_length: int
    segment_weights: np.ndarray
    """float32 (segments,), summing to 1: how well each depth tells positions apart."""
    static: np.ndarray
    """complex64 (line_length,): what all echoes share (ring-down, skin and wall), to be projected out; or empty."""
    static_likeness: float
    """How much of its likeness to an entry the static echo can pass on to a line that shows other tissue, or none."""
    max_shift_lags: int
    max_stretch_lags: int
    """How far the greatest stretch moves the end segments."""
    clipped_samples: int
    """An echo with more samples than this at one extreme is clipped."""
    most_peaked: float = math.inf
    """An echo with more than this share of its band in one bin holds a continuous wave."""
    jitter: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.complex64))
    """Orthonormal (n, line_length): how a jittering trigger changes a strong static echo, to be projected out too."""

    @property
    def n_fft(self) -> int:
        return pyfftw.next_fast_len(len(self.depth_gain))

    @property
    def n_lags(self) -> int:
        return LAGS_PER_SAMPLE * pyfftw.next_fast_len(len(self.band_gain))

    @property
    def segment_lags(self) -> int:
        return LAGS_PER_SAMPLE * self.segment_length

    @property
    def margin_lags(self) -> int:
        return 2 * (self.max_shift_lags + self.max_stretch_lags) + 8

    @property
    def line_length(self) -> int:
        return max(self.n_lags, len(self.segment_weights) * self.segment_lags) + 2 * self.margin_lags

    @property
    def lag_mm(self) -> float:
        return DEPTH_MM_PER_S / self.sample_rate_hz * self.n_fft / self.n_lags

    @property
    def band_hz(self) -> tuple[float, float]:
        bin_hz = self.sample_rate_hz / self.n_fft
        return self.first_bin * bin_hz, (self.first_bin + len(self.band_gain)) * bin_hz

    @property
    def depth_mm(self) -> tuple[float, float]:
        """Counted from the first sample."""
        sample_mm = DEPTH_MM_PER_S / self.sample_rate_hz
        return self.first_sample * sample_mm, (self.first_sample + len(self.depth_gain)) * sample_mm

    def rigid(self) -> "FrontEnd":
        """The same for tissue that keeps its depth. With two long segments and few warps, chance matches are weaker."""
        half = len(self.segment_weights) * self.segment_length // 2
        rigid = replace(
            self, segment_length=half, segment_weights=np.full(2, 0.5, np.float32), max_shift_lags=2, max_stretch_lags=0
        )
        kept = slice(first := self.margin_lags - rigid.margin_lags, first + rigid.line_length)
        return replace(rigid, static=self.static[kept], jitter=self.jitter[:, kept])

    def segments(self, lines: np.ndarray) -> np.ndarray:
        """View (..., line_length) as (..., segments, lags in a segment)."""
        inside = lines[..., self.margin_lags : self.margin_lags + len(self.segment_weights) * self.segment_lags]
        return inside.reshape(*lines.shape[:-1], len(self.segment_weights), self.segment_lags)


def _piled_up(samples: np.ndarray, extreme: float) -> bool:
    """A faint echo spans few of the digitizer's levels, so many samples sit at its extreme, but more at the next."""
    counts = np.unique(samples, return_counts=True)[1]
    return bool(counts[-1] > counts[-2] if extreme == samples.max() else counts[0] > counts[1])


class Demodulator:
    """Applies a front end with planned transforms. Each result is left in `line`, and replaces the one before."""

    def __init__(self, front: FrontEnd) -> None:
        self.line = pyfftw.zeros_aligned(front.line_length, np.complex64)
        samples = pyfftw.zeros_aligned(front.n_fft, np.float32)
        spectrum = pyfftw.zeros_aligned(front.n_fft // 2 + 1, np.complex64)
        band = pyfftw.zeros_aligned(front.n_lags, np.complex64)
        # Measured plans differ from run to run in their rounding, and a replay must repeat the live positions exactly.
        # Even an estimate takes up what FFTW has measured for other callers, so that is set aside.
        flags, wisdom = ["FFTW_ESTIMATE"], pyfftw.export_wisdom()
        pyfftw.forget_wisdom()
        self._forward = pyfftw.FFTW(samples, spectrum, flags=flags).execute
        inside = self.line[front.margin_lags : front.margin_lags + front.n_lags]
        self._backward = pyfftw.FFTW(band, inside, direction="FFTW_BACKWARD", flags=flags).execute
        pyfftw.import_wisdom(wisdom)

        self._range = slice(front.first_sample, front.first_sample + len(front.depth_gain))
        self._depth_gain = front.depth_gain
        self._samples = samples[: len(front.depth_gain)]
        n_below = front.centre_bin - front.first_bin
        gain = front.band_gain.astype(np.complex64)
        source = spectrum[front.first_bin : front.first_bin + len(gain)]
        self._below = source[:n_below], gain[:n_below], band[len(band) - n_below :]
        self._above = source[n_below:], gain[n_below:], band[: len(gain) - n_below]
        self._static = front.static if front.static.any() else None
        self._jitter = list(front.jitter)
        self._band, self._most_peaked, self.peakedness = band, front.most_peaked, 0.0
        self._tones, self._since_learning = ToneCanceller(front.depth_gain), _LEARNING_INTERVAL
        self._clipped_samples = front.clipped_samples
        level = 1 / float(front.depth_gain.max())
        self._faintest, self._strongest = level / _LEVEL_RANGE, level * _LEVEL_RANGE

    def __call__(self, echo: np.ndarray) -> str:
        """Demodulate (samples,). Return "" or, for an unusable echo, what is wrong with it."""
        raw = echo[self._range]
        top, bottom = raw.item(raw.argmax()), raw.item(raw.argmin())
        if not (self._faintest < top - bottom and -self._strongest < bottom and top < self._strongest):
            return "blank" if math.isfinite(top - bottom) and top - bottom <= self._faintest else "not finite"
        limit = self._clipped_samples
        for extreme in (top, bottom):
            if np.count_nonzero(raw == extreme) > limit and _piled_up(raw, extreme):
                return "clipped"
        if raw.dtype != np.float32:
            self._samples[:] = raw  # quicker than a mixed multiplication
            raw = self._samples
        np.multiply(raw, self._depth_gain, self._samples)
        if self._filter() > self._most_peaked or self._tones.present:
            self._remove_tones(echo[self._range])
        self._backward()
        for change in self._jitter:
            self.line -= change * np.vdot(change, self.line)
        if self._static is not None:
            # Projecting, unlike subtracting, works at any gain.
            self.line -= self._static * np.vdot(self._static, self.line)
        return ""

    def _filter(self) -> float:
        """Fill the band from the samples, and return the share of its energy that is in its strongest bin."""
        self._forward()
        np.multiply(*self._below)
        np.multiply(*self._above)
        magnitudes = np.abs(self._band)
        self.peakedness = magnitudes.item(magnitudes.argmax()) ** 2 / (magnitudes.dot(magnitudes).item() + 1e-30)
        return self.peakedness

    def _remove_tones(self, raw: np.ndarray) -> None:
        self._tones.cancel(self._samples)
        self._since_learning += 1
        if self._filter() > self._most_peaked and self._since_learning >= _LEARNING_INTERVAL:
            self._since_learning = 0
            self._tones.learn(raw)
            np.multiply(raw, self._depth_gain, self._samples, casting="unsafe")
            self._tones.cancel(self._samples)
            self._filter()

    def lines(self, echoes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Demodulate (shots, samples) to (shots, line_length), zero where unusable, and each shot's fault."""
        lines = np.zeros((len(echoes), len(self.line)), np.complex64)
        faults = []
        for echo, line in zip(echoes, lines, strict=True):
            faults.append(self(echo))
            if not faults[-1]:
                line[:] = self.line
        return lines, np.array(faults, "U10")
