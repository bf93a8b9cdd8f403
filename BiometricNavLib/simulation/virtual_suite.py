"""A patient, a digitizer, a scanner and a therapy device in simulated time: no sockets, and repeatable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.signals import Echo, Readout, ScanImage
from BiometricNavLib.simulation.checks import number_within, start_event
from BiometricNavLib.simulation.disturbances import with_heated_speckle, with_hifu, with_rf_spikes
from BiometricNavLib.simulation.heat_truth import HeatTruth
from BiometricNavLib.simulation.patient import COUNTS_PER_SPECKLE_RMS, EVENTS, Patient, Posture, digitized
from BiometricNavLib.simulation.scanner import Scanner
from BiometricNavLib.simulation.suite_settings import CLOCK_START_S, TRIGGERS, SuiteSettings, check_choice
from BiometricNavLib.simulation.therapy import THERAPY_EVENTS, Therapy
from BiometricNavLib.simulation.truth import HISTORY, TRUTH_ROW, Truth

_BEAM_POINTS, _FELT_C = 96, 0.01


@dataclass(frozen=True, slots=True, eq=False)
class Shot:
    """What one excitation or one free-running pulse produced. Arrival times are simulated, and equal `time_s`."""

    time_s: float
    displacement_ras_mm: np.ndarray
    echo: Echo | None
    readout: Readout | None = None
    image: ScanImage | None = None


class VirtualSuite:
    """Iterate over `run`, and answer each shot as it comes. What is sent arrives at `time_s`."""

    def __init__(self, settings: SuiteSettings) -> None:
        self.settings = settings
        scanner_rng, self._miss_rng, self._noise_rng = np.random.default_rng([settings.seed, 1]).spawn(3)
        self.patient, self.scanner = Patient(settings), Scanner(settings, scanner_rng)
        self.therapy = Therapy(settings, self.patient.posture, self.scanner.phantom.target_ras_mm)
        self._beam_mm = np.linspace(0, self.patient.tissue.depths_mm[-1], _BEAM_POINTS)
        self._beam_ras_mm = settings.probe_ras_mm + np.outer(self._beam_mm, direction_ras(settings.probe_direction))
        self.time_s = 0.0
        """The present. A caller may move it on, to let a message arrive later than the shot that it answers."""
        self._repetitions = self._echo_count = 0
        self._next_free_s = math.inf
        self._history = np.zeros(HISTORY, TRUTH_ROW)
        self.set_trigger(settings.trigger)

    def send_plane(self, plane_to_ras: ArrayLike) -> None:
        """The columns are read, phase, normal and centre."""
        self.scanner.receive_plane(self.time_s, plane_to_ras)

    def set_sequence(self, sequence: str) -> None:
        """Ask for "stopped", "navigator" or "imaging". It takes as long to act as a plane does."""
        self.scanner.receive_sequence(self.time_s, sequence)

    def set_trigger(self, trigger: str) -> None:
        """Pulse at each excitation ("scanner"), or at the digitizer's own rate ("free")."""
        check_choice("The trigger", trigger, TRIGGERS)
        if trigger == "scanner":
            self._next_free_s = math.inf
        elif math.isinf(self._next_free_s):
            self._next_free_s = self.time_s

    def send(self, event: str, /, **arguments: Any) -> None:
        """Start one of the patient's events, or the therapy device's."""
        check_choice("An event", event, EVENTS + THERAPY_EVENTS)
        self.settle()
        if event in EVENTS:
            self.patient.apply(event, self.time_s, **arguments)
        elif self.settings.pivot_ras_mm:
            raise InputError("An organ that swings about a pivot cannot be heated.")
        else:
            start_event(self.therapy, event, self.time_s, arguments)

    def send_gate(self, is_open: bool, age_s: float = 0.0) -> None:
        """Once the therapy device has heard from a gate, it fires only while it keeps hearing that it is open."""
        self.therapy.receive_gate(self.time_s, is_open, number_within("age_s", age_s, 0, math.inf))

    def send_target(self, target_ras_mm: ArrayLike) -> None:
        """Where a steered focus goes, in the scanner frame."""
        self.therapy.receive_target(self.time_s, target_ras_mm)

    def settle(self) -> None:
        """Bring the therapy device up to the present, but not past a shot that is still due."""
        self.therapy.advance(min(self.time_s, self.next_time_s))

    @property
    def next_time_s(self) -> float:
        return min(self._repetitions * self.settings.repetition_time_s, self._next_free_s)

    def pause_until(self, time_s: float) -> None:
        """Leave out the pulses and excitations before `time_s`."""
        self._repetitions = max(self._repetitions, math.ceil(time_s / self.settings.repetition_time_s))
        self._next_free_s = max(self._next_free_s, time_s)

    def run(self, duration_s: float) -> Iterator[Shot]:
        end_s = self.time_s + duration_s
        while self.next_time_s < end_s:
            if shot := self.step():
                yield shot
        self.time_s = max(self.time_s, end_s)

    def step(self) -> Shot | None:
        """Go to `next_time_s`. There is no shot if it is the turn of a scanner that is stopped."""
        time_s = self.next_time_s
        self.time_s = max(self.time_s, time_s)
        self.therapy.advance(time_s)
        if time_s == self._next_free_s:
            self._next_free_s += 1 / self.settings.free_rate_hz
            posture = self.patient.posture(time_s)
            return Shot(time_s, posture.displacement_ras_mm, self._echo(time_s, posture, None))
        self._repetitions += 1
        self.scanner.obey(time_s)
        return None if self.scanner.sequence == "stopped" else self._excite(time_s)

    def truth(self, first_trigger: int = 0) -> Truth:
        return Truth.from_rows(self.truth_rows(first_trigger))

    def heat_truth(self, first_time_s: float = 0.0) -> HeatTruth:
        self.settle()
        return HeatTruth.from_rows(self.settings, *self.therapy.truth_rows(first_time_s))

    def truth_rows(self, first_trigger: int) -> np.ndarray:
        end = self.scanner.excitations
        return self._history[np.arange(min(max(first_trigger, end - HISTORY, 0), end), end) % HISTORY]

    def _excite(self, time_s: float) -> Shot:
        scanner, posture = self.scanner, self.patient.posture(time_s)
        echo, echo_trigger, trigger = None, -1, scanner.excitations
        if math.isinf(self._next_free_s) and self._miss_rng.random() >= self.settings.missed_trigger_rate:
            echo_trigger = self._echo_count
            self._echo_count += 1
            echo = self._echo(time_s, posture, echo_trigger if self.settings.counts else None)
        organ, heat = posture.organ_to_ras, self.therapy.heat
        readout, image = scanner.excite(time_s, organ, heat.shape.balls(heat.clouds) if len(heat.clouds) else None)
        poses = organ[:3, 3], organ[:3, :3], scanner.plane_to_ras[:3, 3], scanner.plane_to_ras[:3, :3]
        self._history[trigger % HISTORY] = trigger, echo_trigger, time_s, *poses, scanner.sequence
        return Shot(time_s, posture.displacement_ras_mm, echo, readout, image)

    def _echo(self, time_s: float, posture: Posture, trigger: int | None) -> Echo:
        settings = self.settings
        stamp_s = CLOCK_START_S + settings.clock_offset_s + time_s * (1 + settings.clock_drift_ppm * 1e-6)
        return Echo(self._samples(posture), time_s, stamp_s if settings.stamps else math.nan, trigger)

    def _samples(self, posture: Posture) -> np.ndarray:
        settings, heat, rng = self.settings, self.therapy.heat, self._noise_rng
        samples, rate_hz = self.patient.echo(posture), settings.sample_rate_hz
        if not self.patient.lifted and len(heat.clouds):
            rise_c = heat.shape.rise_c(heat.clouds, self._beam_ras_mm - posture.displacement_ras_mm)
            if rise_c.max() > _FELT_C:
                start_mm = self.patient.tissue.start_depth_mm
                samples = with_heated_speckle(samples, rate_hz, self._beam_mm, rise_c, start_mm)
        if not self.patient.lifted and settings.hifu_level and self.therapy.output.power_w:
            level = settings.hifu_level * COUNTS_PER_SPECKLE_RMS
            samples = with_hifu(samples, rate_hz, level, rng, settings.therapy_hz)
        if settings.spike_rate and self.scanner.sequence != "stopped":
            level = settings.spike_level * COUNTS_PER_SPECKLE_RMS
            samples = with_rf_spikes(samples, rate_hz, level, rng, settings.spike_rate)
        return samples if samples.dtype == np.int16 else digitized(samples)
