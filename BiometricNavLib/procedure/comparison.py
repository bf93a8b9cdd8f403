"""Planned beside actual."""

import math
from dataclasses import dataclass

import numpy as np

from BiometricNavLib.procedure.carrying import anchors
from BiometricNavLib.procedure.catalogue import ObjectVersion
from BiometricNavLib.procedure.contents import Line, Points
from BiometricNavLib.procedure.engine_objects import APPLIED, FOCUS, PLANE, TARGET
from BiometricNavLib.procedure.time_axes import TimeAxes

_SAME_MM = 0.05


@dataclass(frozen=True, eq=False)
class Outcome:
    """Both places are as the anatomy lay when the actual one was seen."""

    label: str
    actual: ObjectVersion
    actual_ras_mm: np.ndarray
    planned_ras_mm: np.ndarray
    """NaN if the plan could not be carried to that time."""
    across_mm: float
    """From the planned point to a line's axis; NaN for a point."""
    doubt: str = ""
    """Why the planned place may be wrong."""

    @property
    def error_mm(self) -> float:
        return math.dist(self.actual_ras_mm, self.planned_ras_mm)

    def words(self) -> str:
        if math.isnan(self.error_mm):
            return f"{self.label}, {self.actual.name}: cannot be related to the plan"
        across = f", {self.across_mm:.1f} mm across" * math.isfinite(self.across_mm)
        doubt = self.doubt and f" ({self.doubt})"
        return f"{self.label}, {self.actual.name}: {self.error_mm:.1f} mm from the plan{across}{doubt}"


def labelled(content: object) -> dict[str, np.ndarray]:
    """Points by their labels; of a line, the tip."""
    if isinstance(content, Line):
        return {content.label: content.tip_ras_mm}
    return dict(zip(content.labels, content.ras_mm, strict=True)) if isinstance(content, Points) else {}


def outcomes(axes: TimeAxes, actual: ObjectVersion) -> list[Outcome]:
    """Each of a version's labelled points, beside the one of that label in the plan that was then the newest."""
    if actual.kind not in ("points", "line"):
        return []
    plans = [
        plan for plan in axes.newest(actual.original_s) if plan.role == "planned" and plan.kind in ("points", "line")
    ]
    plan_of = {label: plan for plan in plans for label in labelled(axes.content(plan))}
    content, found = axes.content(actual), []
    placed = {
        plan: axes.place(plan, actual.frame_s, at_rest=actual.at_rest and actual.anatomy is not None)
        for plan in {plan_of[label] for label in labelled(content) if label in plan_of}
    }
    planned_mm = {plan: labelled(each.content) for plan, each in placed.items()}
    for label, point in labelled(content).items():
        if plan := plan_of.get(label):
            planned, across_mm = planned_mm[plan].get(label, np.full(3, np.nan)), math.nan
            if isinstance(content, Line):
                axis = content.tip_ras_mm - content.entry_ras_mm
                across_mm = float(np.linalg.norm(np.cross(planned - point, axis)) / np.linalg.norm(axis))
            conflict = f"sources disagree by {placed[plan].disagreement_mm:.1f} mm" * placed[plan].conflict
            found.append(Outcome(label, actual, point, planned, across_mm, placed[plan].doubt or conflict))
    return found


def all_outcomes(axes: TimeAxes) -> list[Outcome]:
    """In order of time. A point that a later version only repeats counts once, when it first came."""
    found: list[Outcome] = []
    for name in axes.names():
        versions = [each for each in axes.versions(name) if each.role == "actual" and each.kind in ("points", "line")]
        for before, version in zip([None, *versions], versions, strict=False):
            old = labelled(axes.place(before, version.frame_s, at_rest=True).content) if before else {}
            found += [
                each
                for each in outcomes(axes, version)
                if not np.allclose(old.get(each.label, np.nan), each.actual_ras_mm, atol=_SAME_MM)
            ]
    return sorted(found, key=lambda each: each.actual.original_s)


def steering_errors(axes: TimeAxes, time_s: float) -> list[str]:
    """How far the therapy's focus was from its target, and the scanner's plane from the one prescribed."""
    lines = []
    for planned, actual in ((TARGET, FOCUS), (PLANE, APPLIED)):
        if {planned, actual} <= set(axes.names()):
            # The engine aims at its own coordinates, whatever has been registered since it was given them.
            wanted, got = (axes.element(name, time_s).content for name in (planned, actual))
            pose = axes.breathing.at(time_s).pose
            if wanted and got and pose is not None and len(anchors(wanted)) and len(anchors(got)):
                error_mm = math.dist(pose[:3] @ [*anchors(wanted)[0], 1], anchors(got)[0])
                lines.append(f"{actual} {error_mm:.1f} mm from {planned}")
    return lines
