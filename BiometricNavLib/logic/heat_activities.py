"""Thermometry's long work. Import this only once the packages are installed."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from BiometricNavLib.engine.thermal.regions import packed_fat
from BiometricNavLib.errors import InputError
from BiometricNavLib.files.phase_images import UNPLACED
from BiometricNavLib.logic.activities import breathing_deeply, task
from BiometricNavLib.logic.activity import Activity, Stage, in_worker, scratch_folder
from BiometricNavLib.logic.phase_nodes import write_phase_nodes
from BiometricNavLib.logic.region_masks import region_mask
from BiometricNavLib.logic.steps import RECORDED
from BiometricNavLib.scene.heat_maps import PeakCurve

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic

_VIRTUAL_TEST_W = 5.0
_NAMED = ("method", "phase_scale")


def record_baselines(
    logic: "ProcedureLogic", seconds: float, fat: dict[str, np.ndarray] | None = None
) -> Activity[None]:
    given = {"method": logic.settings.thermometry_method, "body_c": logic.settings.body_c} | logic.thermometry.scan
    with breathing_deeply(logic):
        yield from task(logic, "record_baselines", seconds=seconds, fat=fat, **given)


def check_sonication(logic: "ProcedureLogic", seconds: float) -> Activity[None]:
    """With a real device, it is the operator who arms the gate and fires, once this has begun."""
    with closing(task(logic, "check_sonication", seconds=seconds)) as watching, ExitStack() as ending:
        stage = next(watching)
        if suite := logic.thermometry.virtual_device:
            logic.arm()
            suite.send("sonicate", power_w=_VIRTUAL_TEST_W, seconds=seconds, mode="steered")
            ending.callback(suite.tell, event="stop_sonication", arguments={})
        yield stage
        yield from watching


def measure(logic: "ProcedureLogic", source: Any, options: dict[str, Any]) -> Activity[None]:
    settings = logic.settings
    options = dict(options)
    fat, segment = options.pop("fat", None), options.pop("segment", None)
    options = {"method": settings.thermometry_method, "body_c": settings.body_c} | options
    if fat is not None:
        mask, ijk_to_ras = region_mask(fat, segment, None)
        fat = packed_fat({"mask": mask, "ijk_to_organ": ijk_to_ras})
    with scratch_folder() as scratch:
        if isinstance(source, str | os.PathLike):
            if isinstance(magnitude := options.get("magnitude"), str | os.PathLike):
                options["magnitude"] = str(Path(magnitude).absolute())
            elif magnitude is not None:
                raise InputError("With a file as the phase, the magnitude must be a file too.")
            arguments = {"path": str(Path(source).absolute()), "options": options}
        else:
            arguments = write_phase_nodes(source, options, Path(scratch))
        result = yield from in_worker("measure_temperature", out=scratch, fat=fat, **arguments)
        with np.load(Path(scratch, "maps.npz")) as stored:
            maps = dict(stored)
    curve = PeakCurve(*result["curve"])
    for fraction in logic.views.heat.series.load(maps, result["ijk_to_ras"], curve, result["reasons"]):
        yield Stage("Making the sequences", fraction)
    logic.keep_result("series", result["summary"])
    logic.change_settings(procedure=RECORDED)
    logic.show_step("temperature")
    hottest, summary = np.nanargmax(curve.peak_c), result["summary"]
    # Other text, such as a file's name or a series's UID, may identify the patient.
    chosen = {name: value for name, value in options.items() if isinstance(value, int | float) or name in _NAMED}
    kept: dict[str, tuple[Any, dict[str, Any]]] = {
        "series magnitude": (maps["magnitude"][hottest], {}),
        "thermal dose": (maps["dose_cem43"], {"unit": "CEM43"}),
        "rise at the peak": (maps["change_c"][hottest], {"unit": "°C", "result": "; ".join(summary)} | chosen),
    }
    is_placed = not any(UNPLACED in line for line in summary)
    logic.keep_result("series", [*summary, logic.history.keep_images(kept, result["ijk_to_ras"], placed=is_placed)])
