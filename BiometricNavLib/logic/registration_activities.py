"""The Register step's work. Import this only once the packages are installed."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.engine.jobs.registration import FOUND, PLANNING, REGION, START
from BiometricNavLib.errors import InputError
from BiometricNavLib.files.transforms import read_transform, write_transform
from BiometricNavLib.geometry import posed
from BiometricNavLib.logic import activities
from BiometricNavLib.logic import registration_inputs as inputs
from BiometricNavLib.logic.activity import Activity, in_worker, scratch_folder
from BiometricNavLib.logic.node_inputs import as_plane
from BiometricNavLib.logic.registration import Registration
from BiometricNavLib.logic.registration_attempt import Attempt, OrganFrame, organ_frame
from BiometricNavLib.logic.registration_record import recorded_plan
from BiometricNavLib.logic.steps import PROCEDURES
from BiometricNavLib.registration.images import image_of
from BiometricNavLib.registration.points import fit_pose, to_current
from BiometricNavLib.scene import registration_views
from BiometricNavLib.scene.itk_transforms import fill_transform, transform_of
from BiometricNavLib.scene.plan_nodes import CUBE_MM


def read_planning(owner: Registration, path: str | os.PathLike[str], series: Any) -> Activity[None]:
    with scratch_folder() as folder:
        yield from in_worker(
            "registration.read_planning", folder=folder, path=str(Path(path).absolute()), series=series
        )
        image = sitk.ReadImage(Path(folder, PLANNING))
    _use_planning(owner, inputs.as_scan(image))
    inputs.with_frame_of(image, owner.planning)


def acquire_planning(owner: Registration) -> Activity[None]:
    settings, status = owner.settings, owner.logic.status
    if status.plane_to_organ is None:
        raise InputError("Prescribe a plane first: the planning volume is a stack about it.")
    stack = status.plane_to_organ, settings.planning_slices, settings.planning_spacing_mm
    _use_planning(owner, (yield from activities.volume_at_reference(owner.logic, *stack, still=owner.is_still)))
    recorded_plan(owner)


def register(owner: Registration, images: Any, series: Any) -> Activity[None]:
    sources = list(images) if isinstance(images, list | tuple) else [images]
    if not sources:
        raise InputError("Give at least one new image.")
    given = [each if isinstance(each, str | os.PathLike) else inputs.new_image(owner, each) for each in sources]
    yield from _attempt(owner, given, series)


def register_live(owner: Registration, still: bool) -> Activity[None]:
    inputs.region_image(owner)  # A region that cannot be used is refused before the patient is scanned.
    through_mm = owner.to_current(owner.extent()[0])[0]
    planes = np.array([as_plane(name, through_mm, None) for name in ("axial", "sagittal", "coronal")])
    scans = yield from activities.slices_at_reference(owner.logic, planes, still=still)
    images = [image_of(scan.pixels, scan.ijk_to_ras) for scan in scans]
    yield from _attempt(owner, images, frame=None if still else organ_frame(owner))


def retry(owner: Registration) -> Activity[None]:
    last = owner.pending
    yield from _attempt(
        owner, last.images, frame=last.frame, start=last.corrected_transform() if last.by_hand else None
    )


def approve(owner: Registration) -> None:
    logic, attempt = owner.logic, owner.pending
    transform, status = attempt.corrected_transform(), logic.status
    aimed_mm = status.target_organ_mm
    _moved(transform, owner.planned_targets_ras_mm)
    pivot_mm = owner.extent()[0] if aimed_mm is None else owner.plan.to_planning(aimed_mm[None])[0]
    old_to_new = _rigid_move(owner, transform, pivot_mm)
    recorded_plan(owner).approve(attempt, transform)
    if (session := logic.session) and session.ready:
        if status.has_table:
            # If the patient slid back, the old table would track again, and misplace the moved target.
            session.command("stop_tracking")
            owner.retraining = "same" if attempt.frame else "new"
        if aimed_mm is not None:
            logic.set_target(posed(old_to_new, aimed_mm), status.focus_ras_mm, status.reach_mm)
        if status.plane_to_organ is not None:
            session.command("set_plane", plane_to_organ=old_to_new @ status.plane_to_organ)
        logic.thermometry.move_anatomy(old_to_new)
        logic.views.hide_image()
    fill_transform(owner.plan.gather(), transform)
    owner.plan.shift_riders(old_to_new)
    heading, *rows = attempt.summary()
    _conclude(owner, [f"Approved. {heading}", *rows])
    for callback in owner.on_approved:
        callback()


def reject(owner: Registration) -> None:
    if owner.recorded:
        owner.recorded.reject(owner.pending)
    _conclude(owner, [f"Attempt {owner.pending.number} was rejected, and moved nothing."])


def _attempt(
    owner: Registration,
    sources: list[Any],
    series: Any = None,
    frame: OrganFrame | None = None,
    start: sitk.Transform | None = None,
) -> Activity[None]:
    """`sources` are images or paths. The search starts from the last approved transform, but maps from the plan."""
    planning, region, method = inputs.planning_image(owner), inputs.region_image(owner), owner.settings.method
    labels, planned_mm = inputs.labelled_targets(owner)
    present = transform_of(owner.approved) if owner.approved else sitk.Transform()
    centre_mm, width_mm = owner.extent()
    with scratch_folder() as folder:
        paths = [_as_file(source, Path(folder, f"given-{number}.mha")) for number, source in enumerate(sources)]
        sitk.WriteImage(planning, Path(folder, PLANNING))
        if region is not None:
            sitk.WriteImage(region, Path(folder, REGION))
        if start or owner.approved:
            write_transform(Path(folder, START), start or present)
        result = yield from in_worker(
            "registration.register_files",
            folder=folder,
            paths=paths,
            series=series,
            targets_ras_mm=planned_mm,
            method=method,
        )
        transform = read_transform(Path(folder, FOUND))
        images = [sitk.ReadImage(Path(folder, name)) for name in result.pop("images")]
    if owner.attempt and sources is owner.attempt.images:
        images = sources
    if owner.planning is None:
        raise InputError("The planning volume was deleted meanwhile.")
    if owner.attempt:
        reject(owner)
    owner.change_settings(n_attempts=owner.settings.n_attempts + 1)
    attempt = Attempt(
        owner,
        owner.settings.n_attempts,
        method,
        transform=transform,
        images=images,
        frame=frame,
        labels=labels,
        planned_ras_mm=planned_mm,
        found_ras_mm=_moved(transform, planned_mm),
        centre_ras_mm=_moved(transform, centre_mm)[0],
        width_mm=width_mm,
        **result,
    )
    _preview(attempt, planning, present)
    recorded_plan(owner).keep(attempt)


def _preview(attempt: Attempt, planning: sitk.Image, present: sitk.Transform) -> None:
    owner, views = attempt.owner, attempt.owner.views
    fill_transform(views.transform(registration_views.PRESENT), present)
    fill_transform(views.transform(registration_views.FOUND), attempt.transform)
    views.add_images(inputs.as_scan(planning), [inputs.as_scan(image) for image in attempt.images[:3]])
    views.add_targets(attempt.labels, attempt.found_ras_mm, valid=attempt.valid)
    owner.attempt = attempt
    if "register" in PROCEDURES[owner.logic.settings.procedure]:
        owner.logic.show_step("register")
    owner.show()


def _conclude(owner: Registration, summary: list[str]) -> None:
    owner.logic.keep_result("register", summary)
    owner.discard()
    owner.show()


def _use_planning(owner: Registration, scan: Any) -> None:
    if owner.attempt:
        reject(owner)
    owner.plan.choose(planning=owner.views.add_planning(scan))
    owner.show()


def _as_file(source: Any, scratch: Path) -> str:
    if not isinstance(source, sitk.Image):
        return str(Path(source).absolute())
    sitk.WriteImage(source, scratch)
    return str(scratch)


def _rigid_move(owner: Registration, transform: sitk.Transform, pivot_mm: np.ndarray) -> np.ndarray:
    """From the last approval to this one. It is exact at a planning point, so the heat stays on its target."""
    around_mm = np.vstack([pivot_mm, pivot_mm + CUBE_MM])
    old_mm, new_mm = owner.to_current(around_mm), _moved(transform, around_mm)
    pose = fit_pose(old_mm, new_mm)
    pose[:3, 3] += new_mm[0] - posed(pose, old_mm[0])
    return pose


def _moved(transform: sitk.Transform, planned_mm: np.ndarray) -> np.ndarray:
    moved_mm = to_current(transform, planned_mm)
    if not np.isfinite(moved_mm).all():
        raise InputError("The transform gives no place for a target. Put the region around the targets, and retry.")
    return moved_mm
