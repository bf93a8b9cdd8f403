"""What the worker can do. Each job takes and returns plain values."""

from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from typing import Any

from BiometricNavLib.engine.jobs.files import measure_temperature, track_file, train_from_files
from BiometricNavLib.engine.jobs.stretch import open_stretch
from BiometricNavLib.engine.jobs.training import make_table, measure_coverage
from BiometricNavLib.engine.jobs.verification import verify
from BiometricNavLib.procedure.pairing import check_wiring
from BiometricNavLib.progress import Progress


def _wiring(stretch: dict[str, Any], setup: dict[str, Any], progress: Progress) -> dict[str, Any]:
    with open_stretch(**stretch) as data:
        wiring = check_wiring(data.echoes.times(), data.readouts.times())
    return asdict(wiring) | {"passed": wiring.ok, "summary": [wiring.message]}


JOBS: dict[str, Callable[..., dict[str, Any]]] = {
    "coverage": measure_coverage,
    "train": make_table,
    "extend": make_table,
    "verify": verify,
    "wiring": _wiring,
    "train_from_files": train_from_files,
    "track_file": track_file,
    "measure_temperature": measure_temperature,
}


def find_job(name: str) -> Callable[..., dict[str, Any]]:
    """One of JOBS, which are loaded before the data are in; or "module.function" of this package, loaded when asked."""
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), function) if module else JOBS[name]
