"""Temperature and dose, one frame at a time."""

import math
from collections import deque
from copy import deepcopy
from statistics import median_low

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.thermometry.baselines import Coverage, Reference, checked_position
from BiometricNavLib.thermometry.dose import DoseMeter
from BiometricNavLib.thermometry.frame import Frame, Warmth
from BiometricNavLib.thermometry.heat_filter import HeatFilter
from BiometricNavLib.thermometry.image_baselines import ImageBaselines, compared
from BiometricNavLib.thermometry.phase import PhaseMap, missing_magnitude, phase_map
from BiometricNavLib.thermometry.referenceless import Referenceless
from BiometricNavLib.thermometry.settings import REFERENCELESS_METHODS, ThermometrySettings
from BiometricNavLib.thermometry.subtraction import Subtraction
from BiometricNavLib.thermometry.summary import HIDDEN_SIGMAS, Summary

_CARRY_ERROR = 0.1
"""The share of carried heat by which the model of cooling may be wrong, beyond its own stated error."""


class Thermometer:
    """Feed it baselines, then frames, in order of time. The same calls always give the same results.

    Images are complex, in the organ frame, with the axes that the settings name. Times and positions are those of the
    centre of k-space. A direction is the sign of the position's rate of change.
    """

    def __init__(self, settings: ThermometrySettings, warmth: Warmth | None = None) -> None:
        """`warmth` is the heat already in the tissue, on these images' pixels; it needs the default method."""
        self.settings, self._warmth = settings, warmth
        self.unpowered_since_s = math.inf
        """Set this while the power is known to be off: the dose's upper bound then supposes no heating in a gap."""
        self._n_carried = 0
        self._shape: tuple[int, ...] = ()
        self._time_s = -math.inf
        self._intervals_s: deque[float] = deque(maxlen=9)
        self._summary = Summary(settings)
        self._dose: DoseMeter | None = None
        self._estimators: list[HeatFilter | Referenceless | Subtraction] = []
        self._carried_variance: np.ndarray = np.zeros(0)
        self.invalidate_baselines("There are no baselines.")

    @property
    def coverage(self) -> Coverage:
        return self._baselines.bins.coverage

    @property
    def largest_drift_c(self) -> float:
        """Of the mean over a slice, with its sign: heat that is the same everywhere would be removed with it."""
        return max((each.broad.largest_drift_c for each in self._filters), key=abs, default=0.0)

    @property
    def _filters(self) -> list[HeatFilter]:
        """One for each slice under the default method, and otherwise none."""
        return [each for each in self._estimators if isinstance(each, HeatFilter)]

    def rebaseline(self) -> None:
        """Start new baselines, with the power off. The heat that remains carries over; dose and peak persist."""
        self.invalidate_baselines("There are no new baselines yet.")

    def invalidate_baselines(self, reason: str) -> None:
        """Drop the baselines: frames are invalid, for this reason, until there are new ones. Heat carries over."""
        self._baselines = ImageBaselines(self.settings, reason)
        self._reference_heat_c: np.ndarray | None = None
        self._noted_baselines = 0
        self._magnitude: np.ndarray | np.float32 | None = None
        for each in self._filters:
            each.broad.forget_trend()

    def add_baseline(
        self, image: ArrayLike, time_s: float, position_mm: ArrayLike | None = None, direction: float | None = None
    ) -> bool:
        """Add an image taken with the power off. Returns False for one left out as blank, or as unlike the others."""
        stack, position = self._accept(image, time_s), self._position(position_mm)
        self._baselines.bins.check(position)
        self._tick(float(time_s))
        if self.settings.method in REFERENCELESS_METHODS:
            return True
        steps_rad = self._baselines.add(self._cooled(stack, self._rest()), position, direction, self._fat)
        for each, step_rad in zip(self._filters, steps_rad or [], strict=False):
            each.broad.note_baseline(self._time_s, step_rad)
            if len(self._baselines.bins) > 1:  # Each position has the drift of its own time.
                each.broad.forget_trend()
        return steps_rad is not None

    def note_baseline(self, time_s: float) -> None:
        """Count the time of a baseline that is kept elsewhere, as in `LineBaselines`, as cooling and not as lost."""
        self._tick(self._checked_time(time_s))
        if self._dose is not None:
            self._noted_baselines += 1
            mean_c = 0.0 if self._reference_heat_c is None else self._reference_heat_c
            self._reference_heat_c = mean_c + (self._rest() - mean_c) / self._noted_baselines

    def foreseen(self, time_s: float) -> tuple[Warmth, np.ndarray]:
        """The heat at a later time with the power off, and the dose and its bounds by then. For the default method."""
        later = deepcopy(self)
        later._tick(time_s)
        change_c = later._rest()
        doses = later._dose.read(time_s) if later._dose else np.zeros((3, *change_c.shape))
        return Warmth(time_s, change_c, later._carried_variance + (later._hidden_c / HIDDEN_SIGMAS) ** 2), doses

    def update(
        self,
        image: ArrayLike,
        time_s: float,
        position_mm: ArrayLike | None = None,
        direction: float | None = None,
        valid: bool = True,
        *,
        reference: Reference | None = None,
    ) -> Frame:
        """Measure a frame. `reference`, as from `LineBaselines`, takes the place of the baselines kept here."""
        stack, position = self._accept(image, time_s), self._position(position_mm)
        phases = self._phases(stack, position, direction, reference) if valid else "The frame was marked invalid."
        time_s = float(time_s)
        previous_s = self._tick(time_s)
        if self._dose is None:
            start_s = previous_s if math.isfinite(previous_s) else time_s
            self._dose = DoseMeter(self._fat.shape, self.settings.body_c, start_s)
        self._dose.unpowered_since_s = self.unpowered_since_s
        maps = phases if isinstance(phases, str) else self._estimate(phases)
        reason = ""
        if isinstance(maps, str):
            reason, maps = maps, np.full((4, *self._fat.shape), np.nan, np.float32)
        self._dose.add(maps[0], maps[1], time_s, self._interval_s, maps[2])
        if self._filters:
            self._dose.doubt(np.stack([each.erratic.mask for each in self._filters]))
        return self._summary.frame(time_s, maps, self._dose.read(time_s), reason, self._unfound_c)

    def _unfound_c(self, index: int, peak_c: float, found: bool) -> float:
        return self._filters[index].unfound_c(peak_c, found, self._time_s) if self._filters else 0.0

    @property
    def _hidden_c(self) -> np.ndarray:
        maps = [each.broad.hidden.map_c for each in self._filters]
        return np.stack(maps) if maps else np.zeros(self._fat.shape, np.float32)

    def _estimate(self, phases: list[PhaseMap]) -> np.ndarray | str:
        """The maps that `Summary.frame` takes, or the reason why there are none."""
        if all(phase.spoilt for phase in phases):
            return "Most of the tissue is unmeasured: it has moved, or its signal is lost or too weak."
        maps, self._n_carried = np.full((4, *self._fat.shape), np.nan, np.float32), 0
        for index, (estimator, phase) in enumerate(zip(self._estimators, phases, strict=True)):
            if phase.weight.any():
                if (found := estimator.estimate(phase, self._time_s, self._interval_s)) is None:
                    return "The phase no longer matches the baselines: motion, or an artifact."
                uncertainty_c = np.sqrt(found[1] + self._carried_variance[index])
                measured = (phase.weight > 0) & np.isfinite(uncertainty_c)
                maps[:2, index] = np.where(measured, (found[0], uncertainty_c), np.nan)
                np.copyto(self._latest_c[index], found[0], where=measured | np.isfinite(self._latest_c[index]))
        np.copyto(maps[3], self._latest_c, where=np.isnan(maps[0]))
        np.copyto(maps[2], self._hidden_c, where=np.isfinite(maps[0]))
        return maps

    def _phases(
        self, stack: np.ndarray, position_mm: np.ndarray, direction: float | None, given: Reference | None
    ) -> list[PhaseMap] | str:
        """Each slice against its reference, or the reason why there is none."""
        if self.settings.method in REFERENCELESS_METHODS:
            return [phase_map(image, None, 0, fat) for image, fat in zip(stack, self._fat, strict=True)]
        reference = self._baselines.reference(position_mm, direction) if given is None else self._taken(given)
        if isinstance(reference, str):
            return reference
        return compared(stack, reference, self._fat | self._baselines.steadiness.erratic)

    def _taken(self, given: Reference) -> Reference | str:
        """A reference made elsewhere, less the heat that was in its baselines."""
        if given.reason:
            return given.reason
        image = self.settings.stacked(given.image)
        if image.shape != self._shape:
            raise InputError(f"The reference's shape, {np.shape(given.image)}, is not the frame's.")
        if self._reference_heat_c is None:
            self._reference_heat_c = self._carry(self._time_s if given.time_s is None else given.time_s)
        return Reference(self._cooled(image, self._reference_heat_c), given.noise_share)

    def _rest(self) -> np.ndarray:
        """Count the dose up to a baseline taken now, and return the heat in it."""
        heat_c = self._carry(self._time_s)
        if self._dose is not None:
            self._dose.unpowered_since_s = self.unpowered_since_s
            unmeasured = np.isnan(self._dose.read(self._time_s)[0])
            carried_c = np.where(unmeasured, np.nan, heat_c)
            self._dose.add(carried_c, np.sqrt(self._carried_variance), self._time_s, self._interval_s, self._hidden_c)
        return heat_c

    def _carry(self, time_s: float) -> np.ndarray:
        """The heat in a baseline taken at this time."""
        if self._dose is None:
            return np.zeros(self._fat.shape, np.float32)
        if not self._n_carried:
            # The error in the heat that was last carried over is now part of the heat, and fades with it.
            for each, variance in zip(self._filters, self._carried_variance, strict=False):
                each.state.let_cool(np.sqrt(variance), self._interval_s)
        heat_c, variance = np.stack([one.coast(time_s) for one in self._estimators], axis=1)
        self._n_carried += 1
        self._carried_variance += (variance + (_CARRY_ERROR * heat_c) ** 2 - self._carried_variance) / self._n_carried
        return heat_c

    def _cooled(self, stack: np.ndarray, heat_c: np.ndarray) -> np.ndarray:
        return stack * np.exp(-1j * self.settings.rad_per_c * heat_c[:, None]) if heat_c.any() else stack

    def _position(self, position_mm: ArrayLike | None) -> np.ndarray:
        return checked_position(None if self.settings.method == "subtraction" else position_mm)

    @property
    def _interval_s(self) -> float:
        return self.settings.frame_interval_s or (median_low(self._intervals_s) if self._intervals_s else 1.0)

    def _tick(self, time_s: float) -> float:
        previous_s, self._time_s = self._time_s, time_s
        if math.isfinite(previous_s):
            self._intervals_s.append(time_s - previous_s)
        return previous_s

    def _checked_time(self, time_s: float) -> float:
        time = real_array("time_s", time_s)
        if time.shape or not self._time_s < time < math.inf:
            raise InputError(f"Frame times must be finite and rise, but {time_s} s follows {self._time_s} s.")
        return float(time)

    def _accept(self, image: ArrayLike, time_s: float) -> np.ndarray:
        stack = self.settings.stacked(image)
        self._checked_time(time_s)
        if not self._shape:
            self._prepare(*stack.shape)
        if stack.shape != self._shape:
            raise InputError(f"The (slices, coils, rows, columns) changed from {self._shape} to {stack.shape}.")
        if self._magnitude is None and stack.any():
            self._magnitude = missing_magnitude(stack)
        return stack if self._magnitude is None else stack * self._magnitude

    def _prepare(self, slices: int, coils: int, *plane: int) -> None:
        settings, shape = self.settings, (slices, *plane)
        settings.check_images(shape, coils)
        self._fat = settings.fat_on(shape)
        self._estimators = [self._estimator(fat) for fat in self._fat]
        self._carried_variance = np.zeros(shape, np.float32)
        self._latest_c = np.full(shape, np.nan, np.float32)
        self._shape = (slices, coils, *plane)
        if warmth := self._warmth:
            for each, change_c in zip(self._filters, warmth.change_c, strict=True):
                each.start_warm(change_c, warmth.time_s)
            self._carried_variance = warmth.variance_c2.astype(np.float32)
            self._dose = DoseMeter(shape, settings.body_c, warmth.time_s)
            warm_c = np.where((warmth.change_c > 1) & ~self._fat, warmth.change_c, np.nan)
            self._dose.add(warm_c, np.sqrt(self._carried_variance), warmth.time_s, math.inf)

    def _estimator(self, fat: np.ndarray) -> HeatFilter | Referenceless | Subtraction:
        settings = self.settings
        focus = None if settings.focus is None else settings.focus[-2:]
        if settings.method == "default":
            return HeatFilter(fat, settings, focus)
        if settings.method in REFERENCELESS_METHODS:
            return Referenceless(fat.shape, settings, focus)
        return Subtraction(fat.shape, settings.rad_per_c)
