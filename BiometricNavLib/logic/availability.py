"""What each action still needs. The logic refuses with these words, and a disabled button shows them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from BiometricNavLib.logic.base import LogicBase

_Need = Callable[["LogicBase"], str]


def idle(logic: "LogicBase") -> str:
    return f"Wait for {logic.activity}, or cancel it." if logic.activity else ""


def stopped(logic: "LogicBase") -> str:
    return "Stop the engine first." if logic.session else ""


def running(logic: "LogicBase") -> str:
    return "" if logic.session and logic.session.ready else "Start the engine first, in Set up."


def scanner_connected(logic: "LogicBase") -> str:
    connected = logic.status.connections.get("scanner")
    return "" if connected else "The profile has no scanner." if connected is None else "The scanner is not connected."


def _table(logic: "LogicBase") -> str:
    return "" if logic.has_table else "Train or open a table first."


def _engines_table(logic: "LogicBase") -> str:
    return "" if logic.status.has_table else "Train a table first."


def _retrained(logic: "LogicBase") -> str:
    return "Retrain first: the table is from before the patient shifted." if logic.table_is_outdated else ""


def not_training(logic: "LogicBase") -> str:
    return "Finish or cancel the training first." if logic.status.state == "training" else ""


def _verifiable(logic: "LogicBase") -> str:
    follows = logic.session and logic.session.profile.scanner and logic.session.profile.scanner.follows != "record"
    return logic.status.why_not_steering if follows else ""


def _scan_known(logic: "LogicBase") -> str:
    scan = logic.thermometry.scan
    return "" if scan["echo_time_s"] and scan["field_t"] else "Give the echo time and the field first."


def _measuring(logic: "LogicBase") -> str:
    return "" if logic.status.temperature else "Record baselines first."


def _virtual_therapy(logic: "LogicBase") -> str:
    has_device = logic.suite and logic.session and logic.session.profile.gate.address
    return "" if has_device else "Only the virtual suite of a thermal therapy can be told to sonicate."


NEEDS: dict[str, tuple[_Need, ...]] = {
    "start": (idle, stopped),
    "start_virtual_suite": (idle, stopped),
    "restart": (idle, stopped, lambda logic: "" if logic.interrupted else "No engine has been interrupted."),
    "stop": (lambda logic: "" if logic.session or logic.suite or logic.interrupted else "Nothing is running.",),
    "set_trigger": (running, not_training),
    "test_wiring": (idle, running, scanner_connected),
    "train": (idle, running, scanner_connected),
    "extend": (idle, running, scanner_connected, _engines_table, _retrained),
    "verify": (idle, running, scanner_connected, _engines_table, _retrained, _verifiable),
    "finish": (lambda logic: "" if logic.status.collecting else "Nothing is collecting data.",),
    "cancel": (lambda logic: "" if logic.activity else "Nothing is under way.",),
    "train_from": (idle,),
    "track_recording": (idle, _table),
    "open_table": (idle,),
    "save_table": (_table,),
    "start_tracking": (running, _table, not_training, _retrained),
    "stop_tracking": (running, not_training),
    "set_correction": (running, not_training),
    "set_sequence": (running, scanner_connected, not_training),
    "set_plane": (running, not_training),
    "set_target": (running,),
    "confirm_phase_sign": (running,),
    "arm": (running, lambda logic: logic.status.why_not_armable),
    "disarm": (running,),
    "patient": (lambda logic: "" if logic.suite else "Only the virtual patient takes orders.",),
    "describe_scan": (lambda logic: "The virtual scanner states its own." if logic.suite else "",),
    "record_baselines": (idle, running, scanner_connected, _retrained, _scan_known),
    "stop_thermometry": (idle, running, _measuring),
    "check_sonication": (idle, running, _measuring),
    "set_limits": (running,),
    "sonicate": (_virtual_therapy, _measuring, lambda logic: "" if logic.status.gate_armed else "Arm the gate first."),
    "measure": (idle, stopped),
    "show_frame": (lambda logic: "" if logic.thermometry.browser else "Measure a series first.",),
    "open_record": (idle,),
    "scrub": (lambda logic: "" if logic.review else "Open a record first.",),
}
