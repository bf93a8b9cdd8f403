"""A biopsy as plain values, and as the objects of Lasso's figure 4-10 in a record."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.case import Case, Insertion
from BiometricNavLib.biopsy.needle import Miss, Needle
from BiometricNavLib.devices.biopsy_profile import device_from_dict, device_to_dict
from BiometricNavLib.errors import FileError
from BiometricNavLib.procedure.catalogue import ObjectVersion
from BiometricNavLib.procedure.contents import Line, Points, Pose
from BiometricNavLib.procedure.keeper import BEFORE_START, Keeper
from BiometricNavLib.registration.result import RADIUS_PER_RMS

FORMAT_VERSION = 1
CASE, PLAN, COMPLETED = "biopsy", "plan", "completed targets"


def case_to_dict(case: Case) -> dict[str, Any]:
    """Ready for JSON."""
    values = asdict(case) | {"version": FORMAT_VERSION, "device": device_to_dict(case.device)}
    return json.loads(json.dumps(values, default=np.ndarray.tolist))


def case_from_dict(values: dict[str, Any]) -> Case:
    def needle(ends: dict[str, Any] | None) -> Any:
        return ends and Needle.through(**ends)

    if values.get("version") != FORMAT_VERSION:
        raise FileError("This biopsy was saved by a newer BiometricNav.")
    if found := values["calibration"]:
        arrays = {name: np.array(found[name]) for name in ("frame_to_ras", "seen_ras_mm", "fiducials_ras_mm")}
        rejected = {int(number): why for number, why in found["rejected"].items()}
        found = Calibration(**found | arrays | {"slices": tuple(found["slices"]), "rejected": rejected})
    if last := values["insertion"]:
        last = Insertion(**last | {"expected": needle(last["expected"]), "actual": needle(last["actual"])})
    return Case(
        device_from_dict(values["device"]),
        {name: np.array(point) for name, point in values["targets_ras_mm"].items()},
        found,
        values["calibration_number"],
        values["doubt"],
        last,
        {name: Miss(**miss) for name, miss in values["done"].items()},
    )


def read_case(keeper: Keeper) -> Case:
    with keeper.read() as axes:
        if CASE not in axes.names():
            raise FileError(f"{keeper.path} holds no biopsy.")
        return case_from_dict(axes.content(axes.versions(CASE)[-1]))


def keep_case(keeper: Keeper, case: Case) -> None:
    keeper.keep(CASE, case_to_dict(case), anatomy=None)


def keep_diagnosis(
    keeper: Keeper, volume: Any, targets: Points, planning: ObjectVersion, transform: Any, radii_mm: np.ndarray
) -> None:
    """The first version of the plan, and the registration that carried it."""
    diagnostic = keeper.keep("diagnostic volume", volume, original_s=BEFORE_START)
    keeper.keep(PLAN, targets, on=diagnostic, original_s=BEFORE_START, role="planned")
    keep_registration(keeper, diagnostic, planning, transform, radii_mm)


def keep_registration(
    keeper: Keeper, start: ObjectVersion, end: ObjectVersion, transform: Any | None, radii_mm: np.ndarray
) -> None:
    """Approved, unless there is no transform. `radii_mm` hold 95% of the errors at the targets."""
    uncertainty_mm = float(radii_mm.clip(max=100).max()) / RADIUS_PER_RMS
    keeper.keep_registration(start, end, transform, uncertainty_mm=uncertainty_mm, approved=True)


def keep_calibration(keeper: Keeper, case: Case, image: Any | None) -> None:
    """The case's calibration, as a new version. Without an image, the operator has vouched for the last one."""
    calibration = case.calibration
    assert calibration is not None
    if image is not None:
        keeper.keep("calibration volume", image, anatomy=None)
    details = dict(line.split(": ") for line in calibration.summary())
    pose, source = Pose(calibration.frame_to_ras), "by hand" if image is None else "image"
    keeper.keep("calibration", pose, anatomy=None, source=source, override=image is None, details=details)


def keep_insertion(keeper: Keeper, case: Case) -> None:
    """The needle as it was expected, with the settings that the device was to have."""
    last = case.insertion
    assert last is not None
    settings = case.aim(last.target).settings
    keeper.keep("expected needle", _line(last.expected, last.target), anatomy=None, details=settings)


def keep_needle(keeper: Keeper, case: Case, *, by_hand: bool) -> None:
    if (last := case.insertion) and last.actual:
        keeper.keep(
            "actual needle",
            _line(last.actual, last.target),
            role="actual",
            source="by hand" if by_hand else "image",
            override=by_hand,
            details={
                "from_expected_path_mm": last.mismatch_mm,
                "depth_uncertainty_mm": last.actual.depth_uncertainty_mm,
            },
        )


def keep_completed(keeper: Keeper, case: Case) -> None:
    """Add the core of the needle that is in to the earlier ones, as they lie now."""
    last = case.insertion
    assert last is not None
    assert last.actual is not None
    cores = {}
    with keeper.read() as axes:
        if COMPLETED in axes.names() and (before := axes.place(COMPLETED)).valid:
            cores = dict(zip(before.content.labels, before.content.ras_mm, strict=True))
    cores = {name: core for name, core in cores.items() if name in case.done}
    cores[last.target] = last.actual.core_ras_mm(case.device.overshoot_mm)
    points = Points(np.array(list(cores.values())), tuple(cores))
    keeper.keep(COMPLETED, points, role="actual", details={last.target: str(case.miss)})


def _line(needle: Needle, label: str) -> Line:
    return Line(needle.entry_ras_mm, needle.tip_ras_mm, label=label)
