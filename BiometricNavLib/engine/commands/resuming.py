"""Takes up a record's newest settings after a restart."""

import math

from BiometricNavLib.engine.commands.controls import REFUSALS, Controls
from BiometricNavLib.engine.live.aim import TARGET_IN_DOUBT, VERIFIED
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.procedure.breathing import ORGAN_FRAME
from BiometricNavLib.procedure.record import Record


def resume_settings(live: LiveLoop, controls: Controls, record: Record, n_earlier: int, *, has_table: bool) -> None:
    """From the first `n_earlier` versions, except what belonged to another table or scanner."""
    live.gate.latch("the engine was restarted")
    live.journal.note("gate latched", cause=live.gate.latch_cause)
    live.journal.note("gate", open=False, why_closed=live.gate.why_closed)
    saved = {(each.kind, each.name): each.id for each in record.versions() if each.id <= n_earlier}
    if has_table:
        saved.pop(("command", "set_target"), None)
        controls.set_target(None)
    elif table_ids := _lasting_tables(record):
        controls.load_table(record.payload(table_ids[-1]))
    was = record.payload(saved["settings", "profile"]) if ("settings", "profile") in saved else {}
    scanner = live.profile.to_dict().get("scanner")
    if has_table or was.get("scanner") != scanner:
        saved.pop(("command", "set_prediction"), None)
        controls.set_prediction(None)
    for (kind, name), version_id in saved.items():
        if kind == "command" and name in Controls.SAVED:
            try:
                getattr(controls, name)(**record.payload(version_id))
            except REFUSALS as error:
                live.journal.set_alarm(name, f"The saved {name} cannot be used: {error}")
        elif (kind, name) == ("settings", "verification"):
            live.journal.set_alarm("verification", record.payload(version_id)["failure"])
        elif (kind, name) == VERIFIED:
            live.aim.set_verified(not has_table and record.payload(version_id)["scanner"] == scanner)
    live.aim.is_new = False
    if saved.get(TARGET_IN_DOUBT, 0) > saved.get(("command", "set_target"), math.inf):
        live.aim.doubt()


def _lasting_tables(record: Record) -> list[int]:
    frames = (record.payload(version.id) for version in record.versions(*ORGAN_FRAME))
    provisional = {frame["table_id"] for frame in frames if frame.get("provisional")}
    return [version.id for version in record.versions("table", "mapping table") if version.id not in provisional]
