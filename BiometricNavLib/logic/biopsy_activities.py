"""A biopsy's work. Import this only once the packages are installed."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813
import slicer

from BiometricNavLib.biopsy.calibrate import calibrate
from BiometricNavLib.biopsy.case import Case
from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.needle_search import find_needle
from BiometricNavLib.devices.biopsy_profile import load_device
from BiometricNavLib.engine import biopsy_record as record
from BiometricNavLib.engine.jobs import biopsy as jobs
from BiometricNavLib.errors import BiometricNavError, InputError
from BiometricNavLib.files.transforms import read_transform
from BiometricNavLib.logic import registration_activities
from BiometricNavLib.logic import registration_inputs as inputs
from BiometricNavLib.logic.activity import Activity, Stage, in_worker, scratch_folder
from BiometricNavLib.logic.biopsy import Biopsy
from BiometricNavLib.logic.node_inputs import as_points
from BiometricNavLib.logic.registration_record import recorded_plan
from BiometricNavLib.logic.steps import BIOPSY
from BiometricNavLib.procedure.contents import Points
from BiometricNavLib.registration.images import check_frame_of_reference, frame_of_reference, ijk_to_ras_of

_BY_HAND = "Placed by hand."


def use_device(owner: Biopsy, profile: str) -> None:
    device = load_device(profile)
    owner.change_settings(device=profile)
    if owner.begun and (case := owner.case).device != device:
        owner.proposal = None
        owner.change(Case(device, case.targets_ras_mm, None, case.calibration_number, done=case.done), keep=True)


def plan(owner: Biopsy, planning: Any, targets: Any, region: Any, diagnostic: Any) -> Activity[None]:
    logic, device = owner.logic, load_device(owner.settings.device)
    if planning is None or targets is None or planning is diagnostic:
        raise InputError("A plan needs targets and a planning volume, which cannot also be the diagnostic one.")
    if diagnostic is None and targets is owner.node("diagnostic targets"):
        raise InputError("Those targets are on the diagnostic volume: choose it too, so that they are carried.")
    logic.change_settings(procedure=BIOPSY)
    if diagnostic is None:
        logic.registration.plan.choose(planning=planning, region=region, targets=targets)
    else:
        yield from _carry(owner, planning, targets, region, diagnostic)
    if logic.registration.attempt:
        registration_activities.reject(logic.registration)
    if not owner.begun:
        owner.views.choose("planning", planning)
        owner.change(Case(device))
    _keep_plan(owner)
    case = owner.case
    owner.change_settings(target=owner.target or next(iter(case.targets_ras_mm), ""))
    owner.change(case, keep=True)
    owner.show()


def propose(owner: Biopsy, volume: Any, rotation_deg: float | None, markers: Any) -> Activity[None]:
    if volume is None:
        volume, rotation_deg = (yield from scan_virtual(owner, "calibration"))[0], 0
    image = _take_volume(owner, "calibration", volume)
    markers_mm = None if markers is None else np.array(as_points(markers, 4, "Finding the markers"))
    owner.proposal = None
    try:
        owner.proposal = calibrate(owner.case.device, image, rotation_deg, markers_mm)
        owner.kept["calibration image"] = image
    finally:
        owner.change(owner.case)
        owner.logic.show_step("calibrate")
        owner.show()


def accept_calibration(owner: Biopsy) -> None:
    assert owner.proposal is not None
    case = owner.case.with_calibration(owner.proposal)
    record.keep_calibration(owner.logic.history.keeper, case, owner.kept["calibration image"])
    owner.proposal = None
    owner.change(case, keep=True)
    owner.logic.show_step("confirm" if case.insertion else "aim")


def keep_calibration(owner: Biopsy) -> None:
    case = owner.case.calibration_kept()
    record.keep_calibration(owner.logic.history.keeper, case, None)
    owner.change(case, keep=True)


def confirm(owner: Biopsy, volume: Any) -> Activity[None]:
    logic, case = owner.logic, owner.inserted()
    last = case.insertion
    assert last is not None
    if volume is None:
        volume = (yield from scan_virtual(owner, "confirmation", last.expected))[0]
    image = _take_volume(owner, "confirmation", volume)
    search = find_needle(image, last.expected)
    _keep_plan(owner)
    _keep_needle(owner)  # a correction of the last image's
    owner.insert(case)
    owner.needle_note = search.why_not
    owner.change(case.with_needle(search.needle))
    logic.show_step("confirm")
    owner.show()
    logic.registration.set_needle(last.expected.direction_ras)
    try:
        yield from registration_activities.register(logic.registration, image, None)
    except BiometricNavError:
        _keep_confirmation(owner, image)
        raise
    _keep_confirmation(owner, image)


def place_needle(owner: Biopsy, entry_ras_mm: Any, tip_ras_mm: Any) -> None:
    case = owner.case
    assert case.insertion is not None
    is_given = entry_ras_mm is not None or tip_ras_mm is not None
    needle = Needle.through(entry_ras_mm, tip_ras_mm) if is_given else Needle.at(case.insertion.expected.pose, 25)
    owner.change(case.with_needle(needle))
    owner.needle_note = _BY_HAND


def take_out(owner: Biopsy, *, sampled: bool) -> None:
    case, logic = owner.case, owner.logic
    assert case.insertion is not None
    _keep_needle(owner)
    if sampled and case.insertion.actual:
        _keep_plan(owner)
        record.keep_completed(logic.history.keeper, case)
        core_mm = logic.registration.plan.to_planning(case.insertion.actual.core_ras_mm(case.device.overshoot_mm)[None])
        owner.change_settings(cores_mm=owner.settings.cores_mm | {case.insertion.target: core_mm[0]})
    case = case.completed() if sampled else case.retracted()
    if sampled:
        owner.change_settings(target=next((name for name in case.targets_ras_mm if name not in case.done), ""))
    owner.needle_note = ""
    owner.change(case, keep=True)
    logic.show_step("calibrate" if case.why_not_calibrated else "aim")


def scan_virtual(owner: Biopsy, kind: str, expected: Needle | None = None) -> Activity[tuple[Any, ...]]:
    """The volume. For "planning", also the diagnostic volume, the gland, and the targets' names and places."""
    if owner.virtual is None:
        raise InputError(f"Choose the {kind} volume first.")
    case = record.case_to_dict(owner.case if owner.begun else Case(load_device(owner.settings.device)))
    with scratch_folder() as folder:
        scan = {"folder": folder, "kind": kind, "case": case, "expected": expected and expected.ends_ras_mm}
        found = yield from in_worker("biopsy.virtual_scan", **scan, **owner.virtual)
        paths = [Path(folder, name) for name in (jobs.VOLUME, jobs.DIAGNOSTIC, jobs.GLAND)]
        return *(sitk.ReadImage(path) for path in paths if path.exists()), found["names"], found["targets_ras_mm"]


def add_volume(owner: Biopsy, name: str, image: sitk.Image, *, is_mask: bool = False) -> Any:
    volume = owner.views.add_volume(name, sitk.GetArrayFromImage(image), ijk_to_ras_of(image), is_mask=is_mask)
    return inputs.with_frame_of(image, volume)


def _carry(owner: Biopsy, planning: Any, targets: Any, region: Any, diagnostic: Any) -> Activity[None]:
    registration = owner.logic.registration
    before = {part: registration.plan.node(part) for part in ("planning", "region", "targets")}
    try:  # The diagnostic volume is the plan only while it is read, so that nothing is ever aimed at it.
        registration.plan.choose(planning=planning)
        volume = inputs.planning_image(registration)
        if registration.approved:
            raise InputError("That planning volume has been registered since: add targets on it directly.")
        registration.plan.choose(planning=diagnostic, region=region, targets=targets)
        first, gland = inputs.planning_image(registration), inputs.region_image(registration)
        names, first_mm = owner.target_names(), registration.planned_targets_ras_mm
    finally:
        registration.plan.choose(**before)
    yield Stage("Reading the volumes")
    with scratch_folder() as folder:
        for name, image in ((jobs.DIAGNOSTIC, first), (jobs.VOLUME, volume), (jobs.GLAND, gland)):
            if image is not None:
                sitk.WriteImage(image, Path(folder, name))
        found = yield from in_worker("biopsy.carry", folder=folder, names=names, targets_ras_mm=first_mm)
        transform = read_transform(Path(folder, jobs.FOUND))
        if gland is not None:
            region = add_volume(owner, "Gland", sitk.ReadImage(Path(folder, jobs.CARRIED_GLAND)), is_mask=True)
    carried = owner.views.add_targets("Biopsy targets", names, found["targets_ras_mm"])
    registration.plan.choose(planning=planning, region=region, targets=carried)
    owner.views.choose("diagnostic", diagnostic)
    owner.views.choose("diagnostic targets", targets)
    diagnosis = first, Points(first_mm, tuple(names))
    version = recorded_plan(registration).planning
    record.keep_diagnosis(owner.logic.history.keeper, *diagnosis, version, transform, found["uncertainty_mm"])


def _take_volume(owner: Biopsy, part: str, volume: Any) -> sitk.Image:
    image = inputs.new_image(owner.logic.registration, volume)
    if owner.logic.registration.planning:
        check_frame_of_reference(frame_of_reference(inputs.planning_image(owner.logic.registration)), image)
    is_node = isinstance(volume, slicer.vtkMRMLVolumeNode)
    owner.views.choose(part, volume if is_node else add_volume(owner, f"{part.capitalize()} volume", image))
    return image


def _keep_plan(owner: Biopsy) -> None:
    """A new version, if the targets or the planning volume have changed."""
    registration, names = owner.logic.registration, tuple(owner.target_names())
    planning, planned_mm = recorded_plan(registration).planning, registration.planned_targets_ras_mm
    if owner.kept.get("plan") != (state := (id(planning), names, planned_mm.round(3).tolist())):
        owner.logic.history.keeper.keep(record.PLAN, Points(planned_mm, names), on=planning, role="planned")
        owner.kept["plan"] = state


def _keep_confirmation(owner: Biopsy, image: sitk.Image) -> None:
    """After the registration's own images, so that both are kept as the anatomy lay then."""
    owner.logic.history.keeper.keep("confirmation volume", image)
    _keep_needle(owner)
    owner.change(owner.case, keep=True)


def _keep_needle(owner: Biopsy) -> None:
    if (last := owner.case.insertion) and last.actual is not owner.kept.get("needle"):
        record.keep_needle(owner.logic.history.keeper, owner.case, by_hand=bool(owner.needle_note))
        owner.kept["needle"] = last.actual
