"""Decides what a biopsy's views show. Import this only once the packages are installed."""

from typing import TYPE_CHECKING

import numpy as np

from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.case import Case
from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.scene import biopsy_shapes as shapes
from BiometricNavLib.scene.biopsy_views import WIDTH_MM, BiopsyViews, centre_of

if TYPE_CHECKING:
    from BiometricNavLib.logic.biopsy_state import BiopsyState

_DIAMETERS_MM = {"Planned needle": 1.2, "Expected needle": 2.0}
_MOST_CENTRES = 300


def show_device(views: BiopsyViews, case: Case, proposal: Calibration | None) -> None:
    """Nothing that rests on a calibration is shown unless that is current."""
    current = None if case.why_not_calibrated or proposal else case.calibration
    views.show_model("Manipulator", current and shapes.manipulator(case.device, current))
    views.show_model("Reachable region", current and shapes.reach(case.device, current))
    views.show_model("Calibration overlay", proposal and shapes.fiducials(case.device, proposal))
    seen_mm = proposal.seen_ras_mm if proposal else np.empty((0, 3))
    views.show_points("Measured centres", seen_mm[:: len(seen_mm) // _MOST_CENTRES + 1])


def show_targets(views: BiopsyViews, case: Case, target: str, cores_ras_mm: np.ndarray) -> None:
    views.show_points("Current target", [case.targets_ras_mm[target]] if target else [])
    views.show_points("Completed targets", cores_ras_mm)
    aim = case.aim(target) if target and not (case.why_not_calibrated or case.insertion) else None
    planned = case.insertion.expected if case.insertion else aim.needle if aim and aim.reachable else None
    show_needle(views, "Planned needle", planned)


def show_needle(views: BiopsyViews, name: str, needle: Needle | None) -> None:
    views.show_model(name, needle and shapes.tubes(needle.ends_ras_mm[None], _DIAMETERS_MM[name]))


def show_step(owner: "BiopsyState", step: str) -> None:
    case, views, registration = owner.case, owner.views, owner.logic.registration
    volume, width_mm = registration.planning, WIDTH_MM
    centre_mm = case.targets_ras_mm[owner.target] if owner.target else centre_of(volume)
    if step == "plan":
        diagnostic, targets = owner.node("diagnostic"), owner.node("diagnostic targets")
        is_listed = targets and (index := targets.GetControlPointIndexByLabel(owner.target)) >= 0
        at_mm = np.array(targets.GetNthControlPointPositionWorld(index)) if is_listed else centre_of(diagnostic)
        views.show_volume("Diagnostic", diagnostic, at_mm, width_mm)
    elif step == "calibrate":
        volume, width_mm = owner.node("calibration"), 150.0
        shown = owner.proposal or case.calibration
        centre_mm = centre_of(volume)
        if shown and len(shown.seen_ras_mm):
            centre_mm = shown.seen_ras_mm.mean(axis=0)
    elif step == "confirm" and case.insertion:
        volume, width_mm = owner.node("confirmation") or volume, 60.0
        centre_mm = (case.insertion.actual or case.insertion.expected).tip_ras_mm
    views.show_volume("Biopsy", volume, centre_mm, width_mm)
    views.fit_3d(registration.targets)
