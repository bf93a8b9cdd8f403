"""Keeps the plan, and each attempt with its images and its fate, in the procedure's record."""

import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.engine.biopsy_record import PLAN
from BiometricNavLib.logic.registration_attempt import Attempt
from BiometricNavLib.logic.registration_inputs import planning_image
from BiometricNavLib.procedure.catalogue import Link, ObjectVersion
from BiometricNavLib.procedure.contents import Points
from BiometricNavLib.procedure.keeper import BEFORE_START
from BiometricNavLib.registration.images import ijk_to_ras_of
from BiometricNavLib.registration.result import RADIUS_PER_RMS
from BiometricNavLib.scene.itk_transforms import transform_of

if TYPE_CHECKING:
    from BiometricNavLib.logic.registration import Registration

_PLANNING = "planning volume"
_UNMEASURED_MM = 1.0
"""The uncertainty of a transform that comes with none."""


@dataclass(eq=False)
class RecordedPlan:
    owner: "Registration"
    planning: ObjectVersion
    _attempt: Attempt | None = None
    _images: list[ObjectVersion] = field(default_factory=list)
    _link: Link | None = None

    def keep(self, attempt: Attempt) -> Link:
        if attempt is self._attempt and self._link:
            return self._link
        keeper, last = self.owner.logic.history.keeper, self._attempt
        if attempt.labels and not (last and np.array_equal(last.planned_ras_mm, attempt.planned_ras_mm)):
            targets = Points(attempt.planned_ras_mm, tuple(attempt.labels))
            with keeper.read() as axes:
                role = "" if PLAN in axes.names() else "planned"  # A biopsy lists them in the report itself.
            keeper.keep("registered targets", targets, on=self.planning, role=role)
        if not (last and last.images is attempt.images):  # A retry is of the same moment.
            numbered = enumerate(attempt.images, 1)
            self._images = [keeper.keep(f"registration image {number}", image) for number, image in numbered]
        known_mm = attempt.uncertainty_mm[np.isfinite(attempt.uncertainty_mm)]
        self._link = keeper.keep_registration(
            self.planning,
            self._images,
            attempt.transform if attempt.valid else None,
            uncertainty_mm=known_mm.max(initial=0) / RADIUS_PER_RMS or _UNMEASURED_MM,
            details={
                "attempt": attempt.number,
                "method": attempt.method,
                "valid": attempt.valid,
                "reason": attempt.reason,
            },
        )
        self._attempt = attempt
        return self._link

    def approve(self, attempt: Attempt, transform: sitk.Transform) -> None:
        """A correction by hand is kept beside the result that it replaces."""
        keeper, link = self.owner.logic.history.keeper, self.keep(attempt)
        if not attempt.by_hand:
            keeper.approve(link)
            return
        self.reject(attempt)
        options = {"uncertainty_mm": _UNMEASURED_MM, "approved": True, "override": True}
        keeper.keep_registration(
            self.planning, self._images, transform, "by hand", details={"attempt": attempt.number}, **options
        )

    def reject(self, attempt: Attempt) -> None:
        if attempt is self._attempt and attempt.valid and self._link:  # One that is not valid was kept as rejected.
            keeper = self.owner.logic.history.keeper
            if keeper.has(self._link):
                keeper.reject(self._link)


def recorded_plan(owner: "Registration") -> RecordedPlan:
    """Keep the planning volume, unless this record has it already, perhaps from before the scene was reopened."""
    keeper, image = owner.logic.history.keeper, planning_image(owner)
    geometry = np.rint(100 * ijk_to_ras_of(image)).astype(np.int64)
    details = {"checksum": f"{zlib.crc32(sitk.GetArrayViewFromImage(image).data, zlib.crc32(geometry.data)):08x}"}
    with keeper.read() as axes:
        kept = axes.versions(_PLANNING) if _PLANNING in axes.names() else []
    if (version := next((each for each in kept if each.details == details), None)) is None:
        version = keeper.keep(_PLANNING, image, original_s=BEFORE_START if owner.approved else None, details=details)
        if owner.approved:  # in another record
            earlier = transform_of(owner.approved)
            keeper.keep_registration(version, keeper.now_s(), earlier, uncertainty_mm=_UNMEASURED_MM, approved=True)
    last = owner.recorded
    if last is None or (last.planning.id, last.planning.kept_s) != (version.id, version.kept_s):
        last = owner.recorded = RecordedPlan(owner, version)
    return last
