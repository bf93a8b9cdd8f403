"""Targets on the planning volume, carried there from the diagnostic volume of another day."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import plane_of, posed
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.registration.images import checked_image, ijk_to_ras_of
from BiometricNavLib.registration.motion import move_mask
from BiometricNavLib.registration.points import checked_points, rigid_transform
from BiometricNavLib.registration.register import register
from BiometricNavLib.registration.result import Registration


@dataclass(frozen=True, eq=False)
class Plan:
    volume: sitk.Image
    names: tuple[str, ...]
    targets_ras_mm: np.ndarray
    gland: sitk.Image | None = None
    """A mask, on any grid. Without it, registration attends to the tissue around the targets."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "targets_ras_mm", checked_points("The targets", self.targets_ras_mm))
        if not len(set(self.names)) == len(self.names) == len(self.targets_ras_mm) > 0:
            raise InputError("A plan needs one or more targets, each with a name of its own.")
        size = np.array(checked_image("The plan's volume", self.volume).GetSize())
        ijk = posed(np.linalg.inv(ijk_to_ras_of(self.volume)), self.targets_ras_mm)
        if (outside := np.flatnonzero((np.abs(ijk - (size - 1) / 2) > size / 2).any(axis=1))).size:
            raise InputError(f"The target {self.names[outside[0]]} is outside the volume that it is planned on.")

    def register(
        self, current: sitk.Image, start: sitk.Transform | None = None, progress: Progress = no_progress
    ) -> Registration:
        return register(
            self.volume, [current], self.gland, targets_ras_mm=self.targets_ras_mm, start=start, progress=progress
        )


def centres_aligned(diagnostic: sitk.Image, planning: sitk.Image) -> sitk.Transform:
    """From planning to diagnostic points. Two days share no coordinates, but both scans are centred near the gland."""
    first, second = (plane_of(ijk_to_ras_of(image), image.GetSize()[::-1])[:3, 3] for image in (diagnostic, planning))
    shift = np.eye(4)
    shift[:3, 3] = first - second
    return rigid_transform(shift)


def carry_plan(diagnostic: Plan, planning: sitk.Image, progress: Progress = no_progress) -> tuple[Plan, Registration]:
    """Raises InputError if the registration cannot be trusted."""
    checked_image("The planning volume", planning)
    for start in (centres_aligned(diagnostic.volume, planning), None):
        if (result := diagnostic.register(planning, start, progress)).valid:
            gland = None if diagnostic.gland is None else move_mask(diagnostic.gland, result.transform, planning)
            return Plan(planning, diagnostic.names, result.move(diagnostic.targets_ras_mm), gland), result
    raise InputError(f"The targets cannot be carried to the planning volume; plan on that instead. {result.reason}")
