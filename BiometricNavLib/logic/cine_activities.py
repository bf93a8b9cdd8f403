"""The cine's long work. Import this only once the packages are installed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from BiometricNavLib.arrays import numeric_array, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.logic import activities
from BiometricNavLib.logic.activity import Activity, in_worker, scratch_folder
from BiometricNavLib.logic.node_inputs import as_file
from BiometricNavLib.logic.region_masks import region_mask
from BiometricNavLib.logic.steps import CINE, PROCEDURES, RECORDED
from BiometricNavLib.procedure.cine_result import CineResult, key_of
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.tracking.table import MappingTable

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic

_ARRAYS = {"line_numbers", "n_lines", "ijk_to_ras", "planes_to_ras"}


def acquire(logic: "ProcedureLogic", region: Any, options: dict[str, Any]) -> Activity[None]:
    assert logic.session is not None
    record_path = logic.session.record_path
    regions = [{"mask": mask, "ijk_to_organ": ijk_to_organ} for mask, ijk_to_organ in _regions(logic, region)]
    logic.views.show_step("track")
    result = yield from activities.train(logic, "train_on_images", regions=regions, **options)
    with open_record(record_path) as record:  # It was stored before the table.
        _show(logic, CineResult.from_bytes(record.payload(result["cine_id"])), result["summary"])


def build(logic: "ProcedureLogic", source: Any, echoes: Any, region: Any, options: dict[str, Any]) -> Activity[None]:
    regions = _regions(logic, region)
    with scratch_folder() as folder:
        scratch = Path(folder)
        if not isinstance(source, str | os.PathLike):
            if "line_numbers" not in options:
                raise InputError("Readouts in an array need their line_numbers.")
            arrays: dict[str, Any] = {name: real_array(name, options.pop(name)) for name in _ARRAYS & options.keys()}
            np.savez(scratch / "scan.npz", readouts=numeric_array("readouts", source), **arrays)
            source = scratch / "scan.npz"
        result = yield from in_worker(
            "cine.cine_from_files",
            path=str(Path(source).absolute()),
            echoes=None if echoes is None else as_file(echoes, "echoes", scratch),
            regions=regions,
            options=options,
            out=str(scratch / "cine"),
        )
        cine = CineResult.from_bytes((scratch / "cine").read_bytes())
    _show(logic, cine, result["summary"])
    if table := result["table"] and MappingTable.from_bytes(result["table"]):
        activities.use_table(logic, table, table.summary())
    by_distance = np.linalg.norm(cine.fitted, axis=1).argsort()
    kept: dict[str, tuple[Any, dict[str, Any]]] = {
        f"cine {name}": (cine.bins[number], {"read mm, phase mm, degrees": cine.fitted[number].round(2).tolist()})
        for name, number in (("furthest from rest", by_distance[-1]), ("at rest", by_distance[0]))
    }
    kept["cine at rest"][1].update(options, result="; ".join(result["summary"]))
    where = logic.history.keep_images(kept, cine.ijk_to_ras, placed=bool(table and table.axes))
    logic.keep_result("cine", [*result["summary"], where])


def engines_table_key(logic: "ProcedureLogic") -> tuple[int | None, str]:
    """The id and key of the table that the engine tracks with, once that is in the record."""
    assert logic.session is not None
    table_id = logic.status.table_id
    with open_record(logic.session.record_path) as record:
        if table_id is None or all(version.id != table_id for version in record.versions("table")):
            return None, ""
        return table_id, key_of(MappingTable.from_bytes(record.payload(table_id)))


def _regions(logic: "ProcedureLogic", node: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    return [] if node is None else [region_mask(node, None, logic.views.organ_transform)]


def _show(logic: "ProcedureLogic", cine: CineResult, summary: list[str]) -> None:
    logic.cine.set_live(False)
    logic.cine.views.show(cine)
    logic.keep_result("cine", summary)
    if "cine" not in PROCEDURES[logic.settings.procedure]:
        logic.change_settings(procedure=CINE if logic.session else RECORDED)
    logic.show_step("cine")
