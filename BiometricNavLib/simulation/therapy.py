"""A focused ultrasound device that heats the virtual patient, and obeys a gate."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_point
from BiometricNavLib.simulation.checks import number_within
from BiometricNavLib.simulation.heat import Heat
from BiometricNavLib.simulation.heat_truth import INTERVAL_S, MAX_MOMENTS, MOMENT
from BiometricNavLib.simulation.patient import Posture
from BiometricNavLib.simulation.suite_settings import SuiteSettings, check_choice

THERAPY_EVENTS = ("sonicate", "stop_sonication")
MODES = ("riding", "steered", "fixed")
_STEP_S = 0.025
_MAX_WAITING = 4096


class Output(NamedTuple):
    """What the device does from `time_s` on."""

    time_s: float
    power_w: float
    active: bool
    """A sonication is under way, even if the gate or a pause holds its power at 0."""


@dataclass(frozen=True)
class _Sonication:
    start_s: float = 0.0
    end_s: float = 0.0
    power_w: float = 0.0
    mode: str = "riding"
    focus_mm: np.ndarray | None = None


class Therapy:
    """What arrives waits until `advance` reaches its time, so a suite that runs late still switches on time."""

    def __init__(self, settings: SuiteSettings, posture: Callable[[float], Posture], landmark_mm: np.ndarray) -> None:
        self.heat = Heat(settings)
        self.output = Output(0.0, 0.0, False)
        self.changes: deque[Output] = deque(maxlen=_MAX_WAITING)
        """Each new `output`, for the caller to take."""
        self._settings, self._posture, self._landmark_mm = settings, posture, landmark_mm
        self._time_s = self._energy_j = 0.0
        self._sonication = _Sonication()
        self._target_ras_mm: np.ndarray | None = None
        self._open_until_s = math.inf
        self._has_gate = False
        self._waiting: deque[tuple[float, _Sonication | np.ndarray | float]] = deque(maxlen=_MAX_WAITING)
        self._history: deque[tuple[float, float, np.ndarray]] = deque(maxlen=MAX_MOMENTS)
        self._next_moment_s = math.inf

    def sonicate(
        self, time_s: float, power_w: float, seconds: float, mode: str = "riding", focus_ras_mm: ArrayLike | None = None
    ) -> None:
        """Replace any sonication under way. Time at a closed gate, or in a pause, counts towards `seconds`."""
        check_choice("mode", mode, MODES)
        if mode != "riding" and not self._has_gate:
            raise InputError(f"A {mode} focus fires only through a gate, and the therapy device has none.")
        focus_mm = self._landmark_mm if focus_ras_mm is None else checked_point("focus_ras_mm", focus_ras_mm)
        end_s = time_s + number_within("seconds", seconds, 0, 3600)
        power_w = number_within("power_w", power_w, 0.01, 1000)
        self._waiting.append((time_s, _Sonication(time_s, end_s, power_w, mode, focus_mm)))

    def stop_sonication(self, time_s: float) -> None:
        self._waiting.append((time_s, _Sonication()))

    def receive_gate(self, time_s: float, is_open: bool, age_s: float) -> None:
        """From the first of these on, silence means closed."""
        self._has_gate = True
        self._waiting.append((time_s, self._settings.gate_fresh_s - age_s if is_open else 0.0))

    def receive_target(self, time_s: float, target_ras_mm: ArrayLike) -> None:
        self._waiting.append((time_s, checked_point("A target", target_ras_mm)))

    def advance(self, end_s: float) -> None:
        while True:
            self._obey()
            lasts_until_s = self._switch()
            if self._time_s >= self._next_moment_s:
                self.heat.merge()
                self._history.append(self._moment())
                is_warm = self.output.active or len(self.heat.clouds)
                self._next_moment_s = self._time_s + INTERVAL_S if is_warm else math.inf
            if self._time_s >= end_s:
                return
            arrival_s = self._waiting[0][0] if self._waiting else math.inf
            self._flow(min(end_s, lasts_until_s, arrival_s, self._next_moment_s))

    def truth_rows(self, first_time_s: float) -> list[np.ndarray]:
        """The arguments of `HeatTruth.from_rows`."""
        moments = [moment for moment in self._history if first_time_s <= moment[0] < self._time_s] + [self._moment()]
        rows = np.array([(time_s, energy_j, len(clouds)) for time_s, energy_j, clouds in moments], MOMENT)
        return [rows, np.concatenate([clouds for _, _, clouds in moments])]

    def _moment(self) -> tuple[float, float, np.ndarray]:
        return self._time_s, self._energy_j, self.heat.clouds.copy()

    def _obey(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._time_s:
            time_s, message = self._waiting.popleft()
            if isinstance(message, _Sonication):
                self._sonication = message
                self._next_moment_s = time_s
            elif isinstance(message, np.ndarray):
                self._target_ras_mm = message
            elif message > 0:  # The gate is open for this much longer.
                self._open_until_s = time_s + message + self._settings.shutoff_delay_s
            else:
                delay_s = self._settings.shutoff_delay_s if self.output.power_w else 0
                self._open_until_s = min(self._open_until_s, time_s + delay_s)

    def _switch(self) -> float:
        """Bring `output` up to date, and return the time up to which it holds if nothing arrives."""
        now_s, sonication, settings = self._time_s, self._sonication, self._settings
        active = now_s < sonication.end_s
        aimed = sonication.mode != "steered" or self._target_ras_mm is not None
        fires = active and aimed and now_s < self._open_until_s
        edges_s = [sonication.end_s, self._open_until_s]
        if active and settings.pause_s:
            cycle = math.floor((now_s - sonication.start_s) / settings.pause_every_s + 1e-6)
            resume_s = sonication.start_s + (cycle + 1) * settings.pause_every_s
            edges_s += [resume_s - settings.pause_s, resume_s]
            fires &= now_s < resume_s - settings.pause_s
        output = Output(now_s, sonication.power_w * fires, active)
        if output[1:] != self.output[1:]:
            self.output = output
            self.changes.append(output)
        return min([edge_s for edge_s in edges_s if edge_s > now_s] + [now_s + _STEP_S if fires else math.inf])

    def _flow(self, end_s: float) -> None:
        """The step's heat goes in at its middle."""
        half_s, mode = (end_s - self._time_s) / 2, self._sonication.mode
        self._time_s = end_s
        if energy_j := 2 * half_s * self.output.power_w:
            focus_mm = self._target_ras_mm if mode == "steered" else self._sonication.focus_mm
            assert focus_mm is not None
            if mode != "riding":
                focus_mm = focus_mm - self._posture(end_s - half_s).displacement_ras_mm
            self.heat.age(half_s)
            self.heat.deposit(energy_j, focus_mm)
            self.heat.age(half_s)
            self._energy_j += energy_j
        elif len(self.heat.clouds):
            self.heat.age(2 * half_s)
