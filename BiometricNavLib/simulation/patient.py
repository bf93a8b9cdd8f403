"""A patient who breathes for as long as asked, with a probe on the skin, and what can happen to the two."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.simulation.breathing import Breathing, irregular_breathing, motor_phantom, recorded_breathing
from BiometricNavLib.simulation.checks import number_within, start_event
from BiometricNavLib.simulation.pivot import Pivot
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.simulation.suite_settings import SuiteSettings, check_choice

EVENTS = ("cough", "lift", "replace", "shift", "drift", "depth", "hold")
ALONG_MM, SIDEWAYS_MM = (-30, 110), (-20, 20)
"""How far the organ can go. They are fixed, so that one seed is one tissue whatever the breathing."""
COUNTS_PER_SPECKLE_RMS = 1000

_AXIAL_PER_ALONG = 0.1  # The probe leans about 6 degrees into the motion.
_IRREGULAR_S = 12 * 3600
_COUGH_S, _COUGH_ALONG_MM, _COUGH_SIDEWAYS_MM = 1.0, 12.0, 5.0
_SHIFT_S, _DEPTH_S, _HOLD_ONSET_S = 0.5, 2.0, 0.3


class Posture(NamedTuple):
    along_mm: float
    """Of the tissue in the beam: along the breathing path, from end expiration."""
    sideways_mm: float
    organ_to_ras: np.ndarray

    @property
    def displacement_ras_mm(self) -> np.ndarray:
        """Of the organ frame's origin."""
        return self.organ_to_ras[:3, 3]


@dataclass(frozen=True)
class _Ramp:
    """A smooth change from one value to another."""

    before: float
    after: float
    start_s: float = 0.0
    duration_s: float = 1.0

    def __call__(self, time_s: float) -> float:
        done = _clip((time_s - self.start_s) / self.duration_s, 0, 1)
        return self.before + (self.after - self.before) * done * done * (3 - 2 * done)


class Patient:
    """Time is simulated, and must not go back past the latest event."""

    def __init__(self, settings: SuiteSettings) -> None:
        self.direction_ras = direction_ras(settings.direction)
        across = np.eye(3)[np.abs(self.direction_ras).argmin()]
        self.sideways_ras = direction_ras(across - self.direction_ras * (across @ self.direction_ras))
        self._breathing = _breathing(settings)
        self._pivot = Pivot(settings) if settings.pivot_ras_mm else None
        in_body = settings.phantom == "liver"  # The gel lies square to the beam, in water.
        self._axial_per_along = _AXIAL_PER_ALONG * in_body
        self.tissue = Tissue(
            sample_rate_hz=settings.sample_rate_hz,
            n_samples=settings.n_samples,
            along_mm=ALONG_MM,
            sideways_mm=SIDEWAYS_MM,
            axial_mm=(ALONG_MM[0] * self._axial_per_along, ALONG_MM[1] * self._axial_per_along),
            snr=settings.echo_snr,
            clutter=10 * in_body,
            seed=settings.seed,
        )
        self.lifted = False
        self._depth, self._shift_mm, self._slip_mm = _Ramp(1, 1), _Ramp(0, 0), _Ramp(0, 0)
        self._cough_start_s = -math.inf
        self._drift_start_s, self._drifted_mm, self._drift_mm_per_s = 0.0, np.zeros(2), np.zeros(2)
        self._hold_start_s = self._hold_s = self._held_before_s = 0.0

    def posture(self, time_s: float) -> Posture:
        along_mm, sideways_mm = self._drift_mm(time_s).tolist()
        along_mm += self._depth(time_s) * self._breath_mm(time_s - self._held_s(time_s))
        along_mm += self._slip_mm(time_s)
        sideways_mm += self._shift_mm(time_s)
        if 0 < (done := (time_s - self._cough_start_s) / _COUGH_S) < 1:
            swell = math.sin(math.pi * done) ** 2
            along_mm += _COUGH_ALONG_MM * swell * math.sin(4 * math.pi * done)
            sideways_mm += _COUGH_SIDEWAYS_MM * swell
        along_mm, sideways_mm = _clip(along_mm, *ALONG_MM), _clip(sideways_mm, *SIDEWAYS_MM)
        if self._pivot is None:
            pose = np.eye(4)
            pose[:3, 3] = along_mm * self.direction_ras + sideways_mm * self.sideways_ras
            return Posture(along_mm, sideways_mm, pose)
        pose = self._pivot.organ_to_ras(along_mm)
        pose[:3, 3] += sideways_mm * self.sideways_ras
        along_mm, sideways_mm = self._pivot.past_beam_mm(pose).tolist()
        return Posture(_clip(along_mm, *ALONG_MM), _clip(sideways_mm, *SIDEWAYS_MM), pose)

    def echo(self, posture: Posture) -> np.ndarray:
        """One int16 echo, with fresh noise."""
        if self.lifted:
            lines = self.tissue.lifted_echoes(gain=COUNTS_PER_SPECKLE_RMS)
        else:
            axial_mm = self._axial_per_along * posture.along_mm
            lines = self.tissue.echoes(posture.along_mm, posture.sideways_mm, axial_mm, gain=COUNTS_PER_SPECKLE_RMS)
        return digitized(lines[0])

    def apply(self, event: str, time_s: float, /, **arguments: float) -> None:
        """Call one of the methods below by name."""
        check_choice("An event", event, EVENTS)
        start_event(self, event, time_s, arguments)

    def cough(self, time_s: float) -> None:
        """Jolt the organ along its path and off it, for a second. A cough that is under way goes on."""
        if time_s >= self._cough_start_s + _COUGH_S:
            self._cough_start_s = time_s

    def lift(self, time_s: float) -> None:
        self.lifted = True

    def replace(self, time_s: float) -> None:
        """Put the probe back exactly where it was."""
        self.lifted = False

    def shift(self, time_s: float, mm: float, along_mm: float = 0.0) -> None:
        """Slide the organ a further `mm` sideways, and `along_mm` towards inspiration, to stay."""
        slipped_mm = self._slip_mm.after + number_within("along_mm", along_mm, -30, 30)
        low_mm, high_mm = (end_mm - self._shift_mm.after for end_mm in SIDEWAYS_MM)
        total_mm = self._shift_mm.after + number_within("mm", mm, low_mm, high_mm)
        self._shift_mm = _Ramp(self._shift_mm(time_s), total_mm, time_s, _SHIFT_S)
        self._slip_mm = _Ramp(self._slip_mm(time_s), slipped_mm, time_s, _SHIFT_S)

    def drift(self, time_s: float, mm_per_min: float = 0.0, sideways_mm_per_min: float = 0.0) -> None:
        """Set how fast the organ creeps along its path, and sideways. What has built up stays."""
        rates = [number_within("A drift in mm a minute", rate, -600, 600) for rate in (mm_per_min, sideways_mm_per_min)]
        self._drifted_mm = self._drift_mm(time_s)
        self._drift_start_s, self._drift_mm_per_s = time_s, np.array(rates) / 60

    def depth(self, time_s: float, scale: float) -> None:
        """Breathe `scale` times as deeply as the settings say."""
        self._depth = _Ramp(self._depth(time_s), number_within("scale", scale, 0, 5), time_s, _DEPTH_S)

    def hold(self, time_s: float, seconds: float = 15.0) -> None:
        """Stop breathing at the present point of the breath, then go on from it. 0 ends a hold."""
        seconds = number_within("seconds", seconds, 0, math.inf)
        self._held_before_s = self._held_s(time_s)
        self._hold_start_s, self._hold_s = time_s, seconds

    def _drift_mm(self, time_s: float) -> np.ndarray:
        return self._drifted_mm + self._drift_mm_per_s * (time_s - self._drift_start_s)

    def _held_s(self, time_s: float) -> float:
        since_s = time_s - self._hold_start_s
        return self._held_before_s + _eased_s(since_s) - _eased_s(since_s - self._hold_s)

    def _breath_mm(self, clock_s: float) -> float:
        """A trace that runs out is played backwards, then forwards again, so that it never jumps."""
        trace = self._breathing
        if math.isfinite(span_s := trace.end_s - trace.start_s):
            clock_s = max(trace.end_s - abs(clock_s % (2 * span_s) - span_s), trace.start_s)
        return float(trace(clock_s))


def digitized(counts: np.ndarray) -> np.ndarray:
    return np.rint(counts).clip(-32_768, 32_767).astype(np.int16)


def _breathing(settings: SuiteSettings) -> Breathing:
    if settings.trace:
        times_s, positions_mm = np.transpose(settings.trace)
        trace = recorded_breathing(times_s, positions_mm)
        for extreme_mm in (positions_mm.min(), positions_mm.max()):
            number_within("A position of the trace, in mm from end expiration,", float(extreme_mm), *ALONG_MM)
        return trace
    given = {name: value for name in ("amplitude_mm", "period_s") if (value := getattr(settings, name))}
    if settings.breathing == "motor" or (settings.breathing is None and settings.phantom != "liver"):
        return motor_phantom(**given)
    return irregular_breathing(_IRREGULAR_S, seed=settings.seed, **given)


def _eased_s(time_s: float) -> float:
    """The reading of a clock that starts at time 0, and takes a moment to reach full speed."""
    onset_s = _clip(time_s, 0, _HOLD_ONSET_S)
    return onset_s**2 / (2 * _HOLD_ONSET_S) + max(time_s - _HOLD_ONSET_S, 0)


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
