"""One procedure's temperature and dose, through all its baselines, planes and settings."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from BiometricNavLib.engine.thermal.carry import WARM_C, carried
from BiometricNavLib.engine.thermal.grid import Grid
from BiometricNavLib.engine.thermal.regions import fat_on
from BiometricNavLib.engine.thermal.scans import SLOW_S, Scan, coil_images
from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.source import DamagedError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.thermometry.frame import HEATING, Frame
from BiometricNavLib.thermometry.line_baselines import LineBaselines
from BiometricNavLib.thermometry.settings import REFERENCELESS_METHODS, ThermometrySettings
from BiometricNavLib.thermometry.thermometer import Thermometer

_FAINT_C = 0.1
_COOLING_S = 60.0
"""Heat that cannot be carried over is taken to fall by a factor of e in this time, and is waited for down to 1 C."""
_LONGEST_WAIT_S = 600.0
"""More than that, where the model of the tissue foresees slower cooling."""


class Meter:
    """Call `take_baselines` first. A new plane or new settings take a new thermometer, with the old heat and dose."""

    def __init__(self, phase_sign: int) -> None:
        self.grid = Grid((0, 0, 0), np.eye(4))
        self.void = ""
        """Why the baselines no longer hold."""
        self.unpowered_since_s = math.inf
        """As in `Thermometer`, for the scans that come next."""
        self._phase_sign = phase_sign
        self._given: dict[str, Any] = {}
        self._shape: tuple[int, ...] = ()
        self._thermometer: Thermometer | None = None
        self._lines: LineBaselines | None = None
        self._tracked = False
        self._last: Frame | None = None
        self._retired: list[tuple[Grid, np.ndarray]] = []
        self._earlier_cem43: np.ndarray | float = 0.0
        self._time_s = self._cool_at_s = -math.inf
        self._running_peak_c = math.nan

    @property
    def settings(self) -> ThermometrySettings:
        assert self._thermometer is not None
        return self._thermometer.settings

    def take_baselines(
        self, scans: list[Scan], given: dict[str, Any], target_mm: np.ndarray | None, progress: Progress = no_progress
    ) -> list[Scan]:
        """`given` are the settings of `record_baselines`. Returns the frames that were used; on an error, none is."""
        newest = scans[-1]
        grid, tracked = Grid.of(newest), newest.path is not None
        used: list[Scan] = []
        for scan in scans:
            alike = scan.shape == newest.shape and grid.matches(Grid.of(scan)) and (scan.path is not None) == tracked
            if alike and scan.time_s > (used[-1].time_s if used else self._time_s):
                used.append(scan)
        if not used:
            raise InputError("The frames' times do not rise.")
        by_line = newest.is_kspace and newest.duration_s > SLOW_S and any(scan.moved for scan in used)
        if self._thermometer:
            self._thermometer.unpowered_since_s = self.unpowered_since_s
        if not (self._thermometer and given == self._given and newest.shape == self._shape and grid.matches(self.grid)):
            self._start_afresh(used[0], given, target_mm)
        assert self._thermometer is not None
        self._thermometer.rebaseline()
        self.void, self._lines, self._tracked, self._time_s = "The baselines failed.", None, tracked, used[-1].time_s
        if by_line and given["method"] not in (*REFERENCELESS_METHODS, "subtraction"):
            self._lines = LineBaselines(self.settings, coil_images)
        for done, scan in enumerate(used.copy()):
            progress("Baselines", done / len(used))
            if self._lines and scan.path:
                for line, samples in enumerate(scan.load().swapaxes(0, 1)):
                    self._lines.add(line, samples, scan.time_s, scan.path.displacements_mm[line])
                self._thermometer.note_baseline(scan.time_s)
            elif not self._thermometer.add_baseline(scan.image(), scan.time_s, *self._place(scan)):
                used.remove(scan)
        if not used:
            raise InputError("The baselines are blank, or do not match each other.")
        self.void = ""
        return used

    def _start_afresh(self, scan: Scan, given: dict[str, Any], target_mm: np.ndarray | None) -> None:
        grid, warmth = Grid.of(scan), None
        doses = _doses(self._last) if self._last else None
        settings = ThermometrySettings(
            **{name: value for name, value in given.items() if name not in ("fat", "phase_scale")},
            fat_mask=fat_on(grid, given["fat"]) if given.get("fat") else None,
            pixel_mm=(grid.spacing_mm[1], grid.spacing_mm[2]),
            focus=grid.pixel_of(target_mm),
            phase_sign=self._phase_sign,
            axes=("slices", "coils"),
        )
        wait_s = self._cool_at_s - scan.time_s
        if self._thermometer and self.settings.method == "default":
            remaining, doses = self._thermometer.foreseen(scan.time_s)
            wait_s = min(_COOLING_S * math.log(max(remaining.change_c.max() / WARM_C, 1)), wait_s + _LONGEST_WAIT_S)
            warmth = carried(remaining, self.grid, grid) if settings.method == "default" else None
        if wait_s > 0 and not warmth:
            raise InputError(
                "The tissue is still warm, and its heat cannot be carried to another slice or another method: "
                f"let it cool for about {math.ceil(wait_s)} s."
            )
        if doses is not None:
            self._retired.append((self.grid, np.nan_to_num(doses)))
        self._earlier_cem43 = sum((grid.resampled(doses, old) for old, doses in self._retired), 0.0)
        warm = warmth and np.max(warmth.change_c + np.sqrt(warmth.variance_c2)) > _FAINT_C
        self._thermometer = Thermometer(settings, warmth if warm else None)
        self._last = None
        self.grid, self._given, self._shape = grid, given, scan.shape

    def move(self, old_to_new: np.ndarray) -> None:
        """The anatomy has moved within the organ frame, and takes its heat and dose along."""
        self.grid = self.grid.moved(old_to_new)
        self._retired = [(grid.moved(old_to_new), doses) for grid, doses in self._retired]

    def measure(self, scan: Scan) -> Frame | None:
        """None for a frame that is no later than the last."""
        assert self._thermometer is not None
        if not scan.time_s > self._time_s:
            return None
        self._time_s, fault, reference = scan.time_s, self.void or scan.fault or self._mismatch(scan), None
        self._thermometer.unpowered_since_s = self.unpowered_since_s
        if not fault and self._lines and scan.path:
            reference = self._lines.reference(scan.path.displacements_mm)
        try:
            image = None if fault else scan.image()
        except DamagedError:
            image, fault = None, "The frame is damaged in the record."
        if image is None:
            frame = self._thermometer.update(np.zeros(self._shape, np.complex64), scan.time_s, valid=False)
        else:
            frame = self._thermometer.update(image, scan.time_s, *self._place(scan), reference=reference)
        self._last, self._running_peak_c = frame, float(np.fmax(self._running_peak_c, frame.peak_c))
        if frame.valid:
            warm_c = max(frame.peak_c, 1) if frame.state == HEATING else 1
            self._cool_at_s = scan.time_s + _COOLING_S * math.log(warm_c)
        dose, lower, upper = _doses(frame) + self._earlier_cem43
        return replace(
            frame,
            reason=fault or frame.reason,
            running_peak_c=self._running_peak_c,
            dose_cem43=dose,
            dose_lower_cem43=lower,
            dose_upper_cem43=upper,
        )

    def _mismatch(self, scan: Scan) -> str:
        if scan.shape != self._shape or not self.grid.matches(Grid.of(scan)):
            return "The frame's plane or size is not that of the baselines."
        if self._tracked and scan.path is None:
            return "The baselines were tracked, but this frame was not."
        return "The organ moves, but the baselines were not tracked." if scan.moved and not self._tracked else ""

    def _place(self, scan: Scan) -> tuple[np.ndarray | None, float | None]:
        """The position and the direction at the centre of k-space."""
        if not self._tracked or scan.path is None:
            return None, None
        centre = len(scan.path.directions) // 2
        return scan.path.displacements_mm[centre], scan.path.directions[centre] if scan.moved else None


def _doses(frame: Frame) -> np.ndarray:
    return np.stack([frame.dose_cem43, frame.dose_lower_cem43, frame.dose_upper_cem43])
