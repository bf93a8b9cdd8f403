"""The state of one biopsy, and the rules on when a needle may be aimed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.needle import Aim, Miss, Needle
from BiometricNavLib.biopsy.template import Template
from BiometricNavLib.biopsy.transrectal import Transrectal
from BiometricNavLib.errors import InputError
from BiometricNavLib.registration.points import checked_points

MOST_TARGETS = 200

Device = Transrectal | Template
_SURE_DEPTH_MM = 5.0
_CHECK_TIP = "Its depth is unsure: look for the tip in the image, and correct it by hand."


@dataclass(frozen=True, eq=False)
class Insertion:
    """A needle that is in the patient, or may be: a robot has been locked for it."""

    target: str
    calibration_number: int
    expected: Needle
    actual: Needle | None = None
    """None until it has been found, or placed by hand."""

    @property
    def mismatch_mm(self) -> float:
        """From the actual tip to the expected path. Depth is left out, since it is set by hand."""
        return self.expected.miss(self.actual.tip_ras_mm).across_mm if self.actual else 0.0


@dataclass(frozen=True, eq=False)
class Case:
    """Each change gives a new one."""

    device: Device
    targets_ras_mm: dict[str, np.ndarray] = field(default_factory=dict)
    """Where each target is now, by the last approved registration."""
    calibration: Calibration | None = None
    calibration_number: int = 0
    doubt: str = ""
    """Why the calibration may no longer hold."""
    insertion: Insertion | None = None
    done: dict[str, Miss] = field(default_factory=dict)

    @property
    def why_not_calibrated(self) -> str:
        """Empty while the calibration is current."""
        if self.calibration is None:
            return "Calibrate the device first."
        last = self.insertion
        is_judge = last and last.calibration_number == self.calibration_number
        if last and is_judge and last.mismatch_mm > self.device.max_mismatch_mm:
            return f"The needle was {last.mismatch_mm:.1f} mm from its expected path: calibrate again."
        return self.doubt

    @property
    def why_not_free(self) -> str:
        """Empty while no needle is in, so that the device may be moved."""
        return f"The needle is in: mark {self.insertion.target} done, or retract it." if self.insertion else ""

    @property
    def miss(self) -> Miss | None:
        """Of the needle that is in, from its target as that is now."""
        last = self.insertion
        if last is None or last.actual is None or last.target not in self.targets_ras_mm:
            return None
        return last.actual.miss(self.targets_ras_mm[last.target], self.device.overshoot_mm)

    def target_ras_mm(self, target: str) -> np.ndarray:
        if target not in (names := self.targets_ras_mm):
            raise InputError(f"There is no target {target!r}. The plan has: {', '.join(names) or 'none'}.")
        return self.targets_ras_mm[target]

    def aim(self, target: str) -> Aim:
        """Raises InputError without a current calibration."""
        target_mm = self.target_ras_mm(target)
        if self.calibration is None or self.why_not_calibrated:
            raise InputError(self.why_not_calibrated)
        return self.device.aim(self.calibration, target_mm)

    def robot_aim(self, target: str) -> dict[str, np.ndarray]:
        """Raises InputError unless the target can be reached under a current calibration, with no needle in.

        A robot has no holes, so its needle goes through the target itself, parallel to a template's.
        """
        if self.insertion:
            raise InputError(self.why_not_free)
        if not (aim := self.aim(target)).reachable:
            raise InputError(f"{target} is {aim}.")
        assert self.calibration is not None
        pose = aim.needle.pose
        pose[:3, 3] = self.targets_ras_mm[target] + self.device.overshoot_mm * pose[:3, 2]
        return {"frame_to_ras": self.calibration.frame_to_ras, "target_to_ras": pose}

    def robot_needle(self, target: str, needle_to_ras: np.ndarray) -> Needle:
        """What to expect of a robot that reports this pose, which may be from before the needle is pushed in."""
        return Needle.at(needle_to_ras).level_with(self.target_ras_mm(target), self.device.overshoot_mm)

    def with_targets(self, names: Sequence[str], ras_mm: ArrayLike) -> "Case":
        points_mm = checked_points("The targets", ras_mm)
        if not len(set(names)) == len(names) == len(points_mm) <= MOST_TARGETS:
            raise InputError(f"A plan has up to {MOST_TARGETS} targets, each with a name of its own.")
        return replace(self, targets_ras_mm=dict(zip(names, points_mm, strict=True)))

    def with_calibration(self, calibration: Calibration) -> "Case":
        return replace(self, calibration=calibration, calibration_number=self.calibration_number + 1, doubt="")

    def device_moved(self) -> "Case":
        return replace(self, doubt="The device has been moved: calibrate again.")

    def calibration_kept(self) -> "Case":
        """The operator vouches for a calibration that is in doubt."""
        if self.calibration is None or not self.why_not_calibrated:
            raise InputError("No calibration is in doubt.")
        return self.with_calibration(self.calibration)

    def inserted(self, target: str, expected: Needle | None = None) -> "Case":
        """By default the needle is expected where the target's settings put it. One that is in is looked for afresh."""
        if last := self.insertion:
            if last.target != target:
                raise InputError(self.why_not_free)
            return replace(self, insertion=replace(last, expected=expected or last.expected, actual=None))
        aim = self.aim(target)
        if not (expected or aim.reachable):
            raise InputError(f"{target} is {aim}.")
        return replace(self, insertion=Insertion(target, self.calibration_number, expected or aim.needle))

    def with_needle(self, actual: Needle | None) -> "Case":
        if self.insertion is None:
            raise InputError("No needle is in: give a confirmation image first.")
        if actual and actual.direction_ras @ self.insertion.expected.direction_ras <= 0:
            raise InputError("That needle points out of the patient: give a point of the shaft first, then the tip.")
        return replace(self, insertion=replace(self.insertion, actual=actual))

    def retracted(self) -> "Case":
        """The needle is out. A doubt that it raised stays."""
        if self.insertion is None:
            raise InputError("No needle is in.")
        return replace(self, doubt=self.why_not_calibrated, insertion=None)

    def completed(self) -> "Case":
        """The sample is taken, and the needle is out."""
        if self.insertion is None or (miss := self.miss) is None:
            raise InputError("Find the needle in a confirmation image first, or place it by hand.")
        return replace(self.retracted(), done=self.done | {self.insertion.target: miss})

    def describe(self, target: str) -> str:
        settings = "no current calibration" if self.why_not_calibrated else str(self.aim(target))
        if self.insertion and self.insertion.target == target:
            return f"needle in; error {self.miss}" if self.miss else f"needle in; {settings}"
        return f"done; error {self.done[target]}" if target in self.done else settings

    def summary(self) -> list[str]:
        state = self.why_not_calibrated or f"Calibration {self.calibration_number} is current."
        return [state, *(f"{name}: {self.describe(name)}" for name in self.targets_ras_mm)]

    def needle_summary(self) -> list[str]:
        if (last := self.insertion) is None or last.actual is None:
            return []
        r, a, s = last.actual.tip_ras_mm
        return [
            f"Needle's tip: R {r:.1f}, A {a:.1f}, S {s:.1f} mm",
            *[_CHECK_TIP] * (last.actual.depth_uncertainty_mm > _SURE_DEPTH_MM),
            f"From its expected path: {last.mismatch_mm:.1f} mm",
            f"Error at {last.target}: {self.miss or 'it has left the plan'}",
        ]
