"""Temperature in a moving phantom against a stationary one (Schwartz 2012, section 3.6), in simulated time.

The loop is closed: the tracker steers the plane, unpredicted, and the focus if that is steered. The record is then
measured by the code of the live thermometry process.
"""

from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.rehearsal import Rehearsal
from BiometricNavLib.engine.thermal.follower import Follower
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.link.child import unwrap
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_3_6, SuiteSettings
from BiometricNavLib.simulation.virtual_suite import VirtualSuite
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import Tracker

_POWER_W, _HEATING_S, _COOLING_S = 8.3, 60.0, 60.0
_BASELINES_S = 200.0
"""Six frames last nearly one stroke, so it takes this long for each line to be seen all along it."""
_MOVING = replace(EXPERIMENT_3_6, sequence="imaging")
_STILL = replace(_MOVING, amplitude_mm=0.1, seed=1)
"""With noise of its own."""


def measure(_: Path | None) -> list[Figure]:
    with TemporaryDirectory(prefix="biometricnav-") as name:
        folder = Path(name)
        table = _train(folder)
        still_c = _peaks_c(_STILL, folder / "still.bnav", None, "riding")
        moving_c = {mode: _peaks_c(_MOVING, folder / f"{mode}.bnav", table, mode) for mode in ("riding", "steered")}
    figures = []
    for mode, peaks_c in moving_c.items():
        valid = np.isfinite(peaks_c + still_c)
        slope = float(np.polyfit(still_c[valid], peaks_c[valid], 1)[0])
        r_squared = float(np.corrcoef(still_c[valid], peaks_c[valid])[0, 1] ** 2)
        name = f"Peak temperature, moving against stationary, {mode} focus, in simulated time"
        figures += [
            Figure(f"{name}: slope", slope, None, "", "0.98 to 1.02", 0.98 <= slope <= 1.02),
            Figure(f"{name}: R squared", r_squared, None, "", "at least 0.99", r_squared >= 0.99),
            Figure(f"{name}: valid frames", 100 * valid.mean(), None, "%"),
        ]
    return figures


def _train(folder: Path) -> bytes:
    """From navigators that see the whole phantom, over a longer stroke."""
    suite = VirtualSuite(replace(_MOVING, sequence="navigator", field_of_view_mm=256, amplitude_mm=75))
    shots = list(suite.run(40))
    rehearsal = Rehearsal(folder, len(shots))
    with RecordWriter.create(rehearsal.record_path) as writer:
        for shot in shots:
            if shot.echo and shot.readout:
                writer.add_echo(shot.echo)
                writer.add_readout(shot.readout, corrected=False)
    return rehearsal.table()


def _peaks_c(settings: SuiteSettings, path: Path, table: bytes | None, mode: str) -> np.ndarray:
    """The peak in each frame after the baselines; NaN in an invalid one."""
    with RecordWriter.create(path) as writer:
        loop = _ClosedLoop(settings, writer, table)
        scan = {"echo_time_s": settings.echo_time_s, "field_t": settings.field_t, "method": "default"}
        loop.note("baselines", settings=scan, start_s=loop.now_s + writer.offset_s + 1, **loop.geometry)
        loop.run(_BASELINES_S)
        loop.note("measure")
        loop.suite.send("sonicate", power_w=_POWER_W, seconds=_HEATING_S, mode=mode)
        loop.run(_HEATING_S + _COOLING_S)
    peaks_c: list[float] = []
    result: dict[str, Any] = {"behind": True}
    with open_record(path) as record:
        follower = Follower(record, settings.phase_sign)
        while result["behind"]:
            result = follower.advance()
            if result["baselines"]:
                unwrap(result["baselines"])
            peaks_c += [frame["status"]["peak_c"] for frame in result["frames"]]
    return np.array(peaks_c)


class _ClosedLoop:
    """What the engine does with each shot, on the suite's clock."""

    def __init__(self, settings: SuiteSettings, writer: RecordWriter, table: bytes | None) -> None:
        self.suite, self._writer = VirtualSuite(settings), writer
        self._tracker = Tracker(MappingTable.from_bytes(table)) if table else None
        self._table_id = writer.add_version("table", "mapping table", table, self.now_s) if table else None
        self._axes, self._plane = MotionAxes.along("S"), np.array(settings.plane_to_ras, float)
        self._target_mm = self.suite.scanner.phantom.target_ras_mm
        self.geometry = {"plane": self._plane, "target": self._target_mm, "axes": asdict(self._axes)}

    @property
    def now_s(self) -> float:
        return self.suite.time_s - self._writer.offset_s

    def note(self, step: str, **details: object) -> None:
        self._writer.add_event("thermometry", {"step": step, **details}, self.now_s)

    def run(self, seconds: float) -> None:
        suite, writer, tracked = self.suite, self._writer, self._tracker is not None
        for shot in suite.run(seconds):
            assert shot.echo is not None
            assert shot.readout is not None
            position = None
            if self._tracker:
                found = self._tracker.update(shot.echo.samples)
                if found.valid:
                    pose = self._axes.organ_to_scanner(found.position_mm - self._tracker.table.reference_mm)
                    suite.send_plane(pose @ self._plane)
                    suite.send_target(self._target_mm + pose[:3, 3])
                suite.send_gate(found.valid)
                quality = found.similarity, found.off_path_mm, found.axial_shift_mm
                position = PositionRow(self._table_id, found.valid, found.position_mm, *quality, None, found.valid)
            writer.add_echo(replace(shot.echo, arrival_time_s=self.now_s), position)
            writer.add_readout(replace(shot.readout, arrival_time_s=self.now_s), corrected=tracked)
            if shot.image and not tracked:
                writer.add_image(replace(shot.image, arrival_time_s=self.now_s), corrected=False)
