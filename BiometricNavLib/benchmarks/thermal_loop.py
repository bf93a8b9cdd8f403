"""A thermal procedure in simulated time. The tracker steers the plane, unpredicted, and a focus that is steered."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from BiometricNavLib.benchmarks.rehearsal import Rehearsal
from BiometricNavLib.geometry import MotionAxes, plane_of
from BiometricNavLib.procedure.record import Record, open_record
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.simulation.suite_settings import SuiteSettings
from BiometricNavLib.simulation.virtual_suite import VirtualSuite
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import Tracker


def trained_table(settings: SuiteSettings, seconds: float, depth: float) -> bytes:
    """From navigators, over breaths `depth` times as deep as usual."""
    suite = VirtualSuite(replace(settings, sequence="navigator"))
    suite.send("depth", scale=depth)
    shots = list(suite.run(seconds))
    with TemporaryDirectory(prefix="biometricnav-") as folder:
        rehearsal = Rehearsal(Path(folder), len(shots))
        with RecordWriter.create(rehearsal.record_path) as writer:
            for shot in shots:
                if shot.echo and shot.readout:
                    writer.add_echo(shot.echo)
                    writer.add_readout(shot.readout, corrected=False)
        return rehearsal.table()


@contextmanager
def recorded(
    settings: SuiteSettings,
    table: bytes | None,
    baselines_s: float,
    seconds: float,
    depth: float = 1.0,
    sonication: dict[str, Any] | None = None,
) -> Iterator[Record]:
    """A record of baselines at this `depth` of breath, and of the frames that follow them."""
    with TemporaryDirectory(prefix="biometricnav-") as folder:
        with RecordWriter.create(path := Path(folder, "heating.bnav")) as writer:
            loop = _ClosedLoop(replace(settings, sequence="imaging"), writer, table)
            scan = {"echo_time_s": settings.echo_time_s, "field_t": settings.field_t, "method": "default"}
            loop.note("baselines", settings=scan, start_s=loop.now_s + writer.offset_s + 1, **loop.geometry)
            loop.run(baselines_s, depth)
            loop.note("measure")
            if sonication:
                loop.suite.send("sonicate", **sonication)
            loop.run(seconds, 1.0)
        with open_record(path) as record:
            yield record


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

    def run(self, seconds: float, depth: float) -> None:
        suite, writer, tracked = self.suite, self._writer, self._tracker is not None
        suite.send("depth", scale=depth)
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
            if image := shot.image:
                ijk_to_organ = (
                    self._plane @ np.linalg.inv(plane_of(image.ijk_to_ras, image.pixels.shape)) @ image.ijk_to_ras
                )
                writer.add_image(replace(image, ijk_to_ras=ijk_to_organ, arrival_time_s=self.now_s), corrected=tracked)
