"""Starts a biopsy of the virtual patient. Import this only once the packages are installed."""

from typing import Any

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.logic import biopsy_activities as work
from BiometricNavLib.logic.activities import start_engine
from BiometricNavLib.logic.activity import Activity
from BiometricNavLib.logic.biopsy import Biopsy
from BiometricNavLib.logic.steps import BIOPSY


def start(owner: Biopsy, automatic: bool, record_path: Any, seed: int) -> Activity[None]:
    logic = owner.logic
    logic.change_settings(procedure=BIOPSY)
    logic.robot.withdraw()
    owner.change_settings(case=None, target="", cores_mm={})
    owner.reset()
    owner.views.clear()
    yield from start_engine(logic, Profile.load("virtual-biopsy"), logic._new_record(record_path, "virtual"))
    owner.virtual = {"seed": seed, "n_moves": 0}
    planning, diagnostic, gland, names, targets_mm = yield from work.scan_virtual(owner, "planning")
    logic.show_step("plan")
    yield from work.plan(
        owner,
        work.add_volume(owner, "Planning volume", planning),
        owner.views.add_targets("Diagnostic targets", names, targets_mm),
        work.add_volume(owner, "Diagnostic gland", gland, is_mask=True),
        work.add_volume(owner, "Diagnostic volume", diagnostic),
    )
    if automatic:
        yield from work.propose(owner, None, None, None)
        work.accept_calibration(owner)
        logic.show_step("aim")
