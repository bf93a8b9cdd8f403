"""The demo's record as a Slicer scene, and its views as pictures. This needs the `scene` extra."""

from pathlib import Path

import numpy as np

from BiometricNavLib.errors import DeviceError
from BiometricNavLib.logic.procedure_logic import ProcedureLogic
from BiometricNavLib.logic.virtual_patient import show_virtual_patient
from BiometricNavLib.procedure.navigator_setup import NavigatorSetup, navigator_report
from BiometricNavLib.procedure.record import Record, open_record
from BiometricNavLib.procedure.replay import newest_table
from BiometricNavLib.scene.montage import render_step
from BiometricNavLib.scene.render import write_png
from BiometricNavLib.scene.standalone import StandaloneSlicer

_N_NAVIGATORS = 1200


def write_scene(record_path: Path, folder: Path) -> list[str]:
    """Return a line for each file."""
    lines = [f"Slicer scene: {folder / 'scene.mrb'}"]
    with StandaloneSlicer() as standalone, ProcedureLogic(standalone.scene) as logic:
        with open_record(record_path) as record:
            _show_training(logic, record)
            moment_s = _telling_moment_s(record)
        show_virtual_patient(logic.views, "liver")
        logic.open_record(record_path)
        logic.wait()
        logic.scrub(moment_s)
        standalone.save(folder / "scene.mrb")
        try:
            for step in ("review", "train"):
                write_png(folder / f"view-{step}.png", render_step(standalone, step))
                lines.append(f"Slicer's views: {folder / f'view-{step}.png'}")
        except DeviceError as error:
            lines.append(f"Slicer's views were not drawn. {error}")
    return lines


def _show_training(logic: ProcedureLogic, record: Record) -> None:
    table = newest_table(record)
    logic.keep_table(table)
    logic.keep_result("table", table.summary())
    before = record.readouts.during(0, record.versions("table")[-1].time_s)
    rows = np.flatnonzero(before.headers().line < 0)[-_N_NAVIGATORS:]
    if report := navigator_report((before.item(row).readout for row in rows.tolist()), NavigatorSetup.of(table)):
        logic.views.append_navigator(report["profiles"], report["field_of_view_mm"], report["edge_mm"])


def _telling_moment_s(record: Record) -> float:
    """When the last sound, corrected image arrived."""
    images = record.images.headers()
    sound = np.flatnonzero(images.corrected & ~images.lost)
    return float(images.time_s[sound[-1]]) if len(sound) else record.duration_s
