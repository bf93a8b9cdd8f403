"""One registration that awaits the operator's decision, with any correction by hand."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk  # noqa: N813
import slicer

from BiometricNavLib.geometry import checked_pose, posed
from BiometricNavLib.registration.by_hand import corrected
from BiometricNavLib.registration.motion import target_motion
from BiometricNavLib.scene.registration_views import HAND

if TYPE_CHECKING:
    from BiometricNavLib.logic.registration import Registration

OrganFrame = tuple[Any, int | None]
"""The record and the table that an engine had when it took slices at the reference position."""


@dataclass(frozen=True, eq=False)
class Attempt:
    owner: "Registration"
    number: int
    method: str
    valid: bool
    reason: str
    transform: sitk.Transform
    """From current to planning points, in LPS. Unless valid, it is only where the search began."""
    images: list[sitk.Image]
    frame: OrganFrame | None
    """None for images that were taken in the scanner's frame."""
    labels: list[str]
    planned_ras_mm: np.ndarray
    found_ras_mm: np.ndarray
    uncertainty_mm: np.ndarray
    centre_ras_mm: np.ndarray
    width_mm: float

    @property
    def targets_ras_mm(self) -> np.ndarray:
        """(n, 3): where approval would put the targets."""
        dragged_mm, pose = self._corrections()
        return posed(pose, dragged_mm)

    @property
    def by_hand(self) -> bool:
        dragged_mm, pose = self._corrections()
        return not (np.array_equal(dragged_mm, self.found_ras_mm) and np.array_equal(pose, np.eye(4)))

    def corrected_transform(self) -> sitk.Transform:
        dragged_mm, pose = self._corrections()
        if not self.by_hand:
            return self.transform
        return corrected(self.transform, self.found_ras_mm, dragged_mm, checked_pose("The correction by hand", pose))

    def why_not_approvable(self) -> str:
        logic = self.owner.logic
        if logic.interrupted:
            return "Restart the engine first, so that its target moves too."
        if self.frame and self.frame != organ_frame(self.owner):
            return "The engine or its table has changed since these slices were taken. Take new ones."
        if not (self.valid or self.by_hand):
            return "This attempt is not valid. Retry, or correct it by hand."
        return ""

    def summary(self) -> list[str]:
        verdict = "corrected by hand" if self.by_hand else "valid" if self.valid else "NOT VALID"
        heading = f"Attempt {self.number}: {verdict}. {'The registration said: ' * self.by_hand}{self.reason}"
        return [heading, *(f"{label}: {text}" for label, text in self.displacements())]

    def displacements(self) -> list[tuple[str, str]]:
        """Each target's label, and in words how far it is from its place in the plan."""
        if not (self.valid or self.by_hand):
            return []
        motion = target_motion(self.planned_ras_mm, self.targets_ras_mm, self.owner.settings.needle_ras)
        rows = []
        for row, label in enumerate(self.labels):
            parts = ", ".join(f"{axis} {mm:+z.1f}" for axis, mm in zip("RAS", motion.ras_mm[row], strict=True))
            text = f"{motion.distance_mm[row]:.1f} mm ({parts})"
            if np.isfinite(self.uncertainty_mm[row]) and not self.by_hand:
                text += f", within {self.uncertainty_mm[row]:.1f} mm"
            if np.isfinite(motion.along_mm[row]):
                text += f"; {motion.along_mm[row]:+z.1f} along the needle, {motion.across_mm[row]:.1f} across"
            rows.append((label, text))
        return rows

    def show(self) -> None:
        columns = [column % len(self.images) for column in range(3)]
        self.owner.views.show_attempt(columns, self.centre_ras_mm, self.width_mm)

    def _corrections(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the targets were dragged, and the pose that then moves everything."""
        views = self.owner.views
        dragged_mm = slicer.util.arrayFromMarkupsControlPoints(views.markup).reshape(-1, 3)
        if dragged_mm.shape != self.found_ras_mm.shape:  # The preview was deleted.
            dragged_mm = self.found_ras_mm
        return dragged_mm, slicer.util.arrayFromTransformMatrix(views.transform(HAND))


def organ_frame(owner: "Registration") -> OrganFrame:
    session = owner.logic.session
    return session and session.record_path, owner.logic.status.table_id
