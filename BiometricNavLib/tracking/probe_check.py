"""Judges a probe's placing from its echoes alone, before there is a table. Needs only numpy and scipy."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import fft

_N_SEGMENTS = 16
_N_DEPTHS = 256
_MEMORY = 90  # comparisons; at the display's rate, about a breath
_GOOD, _WEAK = 0.6, 0.4
_MOST_CLIPPED = 0.03


@dataclass(frozen=True)
class ProbeSignal:
    grade: str = "no echoes"
    """no echoes, no tissue, weak, clipped or good."""
    repeatability: float = math.nan
    """The correlation of successive echoes at a typical depth, when the tissue moves least."""
    advice: str = "Start the pulses."


class ProbeCheck:
    def __init__(self) -> None:
        self.signal = ProbeSignal()
        self._previous = np.zeros(0)
        self._correlations: deque[float] = deque(maxlen=_MEMORY)

    def add(self, echo: np.ndarray) -> np.ndarray:
        """Take the next echo, and return its envelope in dB at a few hundred depths."""
        samples = np.nan_to_num(echo.astype(np.float32), posinf=0, neginf=0)
        spectrum = fft.rfft(samples)
        spectrum[: len(spectrum) // 100 + 1] = 0  # the offset and the wandering baseline
        analytic = fft.ifft(spectrum, len(samples))
        if len(samples) >= _N_SEGMENTS:
            segments = analytic[: len(samples) // _N_SEGMENTS * _N_SEGMENTS].reshape(_N_SEGMENTS, -1)
            segments = segments / (np.linalg.norm(segments, axis=1, keepdims=True) + 1e-20)
            if segments.shape == self._previous.shape:
                # The median passes over ring-down, which repeats even when the probe is in the air.
                self._correlations.append(float(np.median(np.abs(np.vecdot(segments, self._previous)))))
                clipped = max(np.mean(samples == samples.max()), np.mean(samples == samples.min()))
                self.signal = self._judge(float(clipped) if samples.any() else 0)
            self._previous = segments
        starts = np.unique(np.linspace(0, len(samples), _N_DEPTHS, endpoint=False).astype(int))
        return 20 * np.log10(np.maximum.reduceat(np.abs(analytic), starts) + 1e-9)

    def _judge(self, clipped: float) -> ProbeSignal:
        recent = list(self._correlations)
        # A lifted probe must show at once, and not only after the memory has run out.
        best = max(recent[-15:]) if max(recent[-15:]) < _WEAK else float(np.quantile(recent, 0.8))
        if clipped > _MOST_CLIPPED:
            return ProbeSignal("clipped", best, "Lower the receiver's gain.")
        if best < _WEAK:
            return ProbeSignal("no tissue", best, "Check the gel, and that the probe touches the skin.")
        if best < _GOOD:
            return ProbeSignal("weak", best, "Raise the gain, or aim between the ribs.")
        return ProbeSignal("good", best, "")
