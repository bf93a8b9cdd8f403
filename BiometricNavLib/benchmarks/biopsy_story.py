"""Lasso's figure 4-11 on a virtual patient, with each needle judged against the simulation's truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from BiometricNavLib.biopsy.calibrate import calibrate
from BiometricNavLib.biopsy.case import Case
from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.plan import Plan, carry_plan
from BiometricNavLib.engine.biopsy_procedure import BiopsyProcedure
from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.keeper import Keeper
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.simulation.virtual_biopsy import VirtualBiopsy

ACCEPTABLE_MM = 1.0
"""The virtual operator inserts again if the needle passes this much further from the target than was planned."""
_MOST_TRIES = 3


@dataclass
class Story:
    errors_mm: dict[str, float] = field(default_factory=dict)
    """From each core to its lesion."""
    uncompensated_mm: dict[str, float] = field(default_factory=dict)
    """The same, had the first plan and the first calibration been kept."""
    unregistered_mm: dict[str, float] = field(default_factory=dict)
    """The same, with the first plan but the newest calibration."""
    shown_mm: dict[str, float] = field(default_factory=dict)
    """The errors that the operator was shown."""
    log: list[str] = field(default_factory=list)
    scenes: list[tuple[str, Any, Any]] = field(default_factory=list)
    """A title, with a calibration and its image, or with a confirmation and None."""


def by_hand(case: Case, target: str) -> Needle:
    return case.aim(target).needle


def run_story(
    suite: VirtualBiopsy,
    keeper: Keeper,
    place: Callable[[Case, str], Needle] = by_hand,
    progress: Progress = no_progress,
) -> Story:
    """The operator sees only what the product shows. `place` sets the device, and returns the expected needle."""
    story = Story()
    progress("Planning", 0)
    volume, gland, targets = suite.diagnosis()
    diagnostic = Plan(volume, tuple(targets), np.array([*targets.values()]), gland)
    plan, registration = carry_plan(diagnostic, suite.planning_volume())
    procedure = BiopsyProcedure.begin(keeper, suite.device, plan, (diagnostic, registration))
    story.log.append(f"Plan: {len(targets)} targets, carried from the diagnostic volume")
    _calibrate(suite, procedure, story)
    first = procedure.case
    for number, target in enumerate(plan.names):
        progress(f"Target {target}", (number + 1) / (len(targets) + 1))
        if number == 1:
            suite.n_moves += 1
            story.log.append("The patient moves, and pushes the device aside.")
        needle = _sample(suite, procedure, story, target, place)
        story.errors_mm[target] = _true_error_mm(suite, needle, target)
        story.shown_mm[target] = procedure.case.done[target].distance_mm
        for errors_mm, believed in (
            (story.uncompensated_mm, first.calibration),
            (story.unregistered_mm, procedure.case.calibration),
        ):
            assert believed is not None
            expected = suite.device.aim(believed, first.targets_ras_mm[target]).needle
            errors_mm[target] = _true_error_mm(suite, suite.true_needle(believed, expected), target)
    return story


def _calibrate(suite: VirtualBiopsy, procedure: BiopsyProcedure, story: Story) -> None:
    image = suite.calibration_volume()
    procedure.accept_calibration(calibration := calibrate(suite.device, image, rotation_deg=0), image)
    title = f"Calibration {procedure.case.calibration_number}"
    story.scenes.append((title, calibration, image))
    story.log.append(f"{title}: residual {calibration.residual_mm:.2f} mm")


def _sample(
    suite: VirtualBiopsy, procedure: BiopsyProcedure, story: Story, target: str, place: Callable[[Case, str], Needle]
) -> Needle:
    """Insert until the confirmation image shows the needle on its target. Returns where it really is."""
    for attempt in range(1, _MOST_TRIES + 1):
        case = procedure.case
        assert case.calibration is not None
        aim = case.aim(target)
        procedure.insert(target, expected := place(case, target))
        needle = suite.true_needle(case.calibration, expected)
        procedure.accept(confirmation := procedure.examine(suite.confirmation_volume(needle), target))
        story.scenes.append((f"{target}, needle {attempt}", confirmation, None))
        miss, doubt = procedure.case.miss, procedure.case.why_not_calibrated
        story.log.append(f"{target}: {aim}. Error shown: {miss or 'none'}. {doubt}".strip())
        planned = aim.needle.miss(case.targets_ras_mm[target])
        if miss and not doubt and (miss.across_mm < planned.across_mm + ACCEPTABLE_MM or attempt == _MOST_TRIES):
            procedure.mark_done()
            return needle
        procedure.retract()
        if doubt or miss is None:
            _calibrate(suite, procedure, story)
    raise InputError(f"No needle reached {target} in {_MOST_TRIES} tries.")


def _true_error_mm(suite: VirtualBiopsy, needle: Needle, target: str) -> float:
    return needle.miss(suite.targets_ras_mm[target], suite.device.overshoot_mm).distance_mm
