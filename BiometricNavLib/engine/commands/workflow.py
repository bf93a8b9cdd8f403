"""The commands that take time: training, extending, verifying, taking slices and the wiring test.

Each returns at once. Its end is a "task" event, with the worker's result or with `error`.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.devices.base import Digitizer
from BiometricNavLib.engine.commands.checks import flag
from BiometricNavLib.engine.commands.controls import Controls
from BiometricNavLib.engine.commands.slices import SLICES, Slices
from BiometricNavLib.engine.commands.tasks import OBEYED_S, Task, Tasks, checked_seconds
from BiometricNavLib.engine.commands.verification import Verification
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.engine.thermal.regions import cropped_mask
from BiometricNavLib.errors import InputError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.parent import attempt
from BiometricNavLib.procedure.cine_result import CINE
from BiometricNavLib.procedure.navigator_setup import NavigatorSetup
from BiometricNavLib.pseudoposition.bins import MAX_BINS, MIN_BINS, N_BINS
from BiometricNavLib.tracking.settings import TrainingSettings

_UPSET_VERIFICATION = ("set_correction", "set_prediction", "set_sequence", "set_trigger", "stop_tracking")
_UPSET_SLICES = (*_UPSET_VERIFICATION, "set_plane", "load_table", "arm")
_UNVERIFIED = "Verify this table first: images alone cannot show that the scanner's directions have the usual signs."


class Workflow:
    def __init__(self, live: LiveLoop, controls: Controls, digitizer: Digitizer, loop: Loop, python: str) -> None:
        self.tasks = Tasks(loop, live.journal.record, python, self._conclude)
        self.coverage: dict[str, np.ndarray] | None = None
        self._live, self._controls, self._digitizer = live, controls, digitizer
        self._preview: NavigatorSetup | None = None
        self._was_tracking = False
        self._verification = Verification(live, controls)
        self._slices: Slices | None = None

    @property
    def navigator(self) -> NavigatorSetup | None:
        return self._preview if self._live.state == "training" else self._live.navigator

    def train(self, seconds: float = 30.0, new_reference: bool = False, **settings: Any) -> None:
        """Freeze the plane, gather echoes and navigators for `seconds` or until `finish`, then track with the table.

        The organ frame's zero is kept from the present table, unless `new_reference` is set. `settings` are those of
        `TrainingSettings`.
        """
        self._begin_training("train", seconds, asdict(TrainingSettings(**settings)), keep=not new_reference)

    def train_on_images(
        self,
        seconds: float = 60.0,
        new_reference: bool = False,
        regions: Sequence[dict[str, Any]] = (),
        n_bins: int = N_BINS,
        phase_field_of_view_mm: float | None = None,
        method: str = "default",
        **settings: Any,
    ) -> None:
        """As `train`, but from the k-space of ordinary images, for translation and rotation in their plane.

        Each of `regions` has a mask (slices, rows, columns) and its ijk_to_organ; together they are what to follow.
        """
        live = self._live
        TrainingSettings(method=method, **settings)
        if n_bins not in range(MIN_BINS, MAX_BINS + 1):
            raise InputError(f"n_bins must be a whole number from {MIN_BINS} to {MAX_BINS}, not {n_bins!r}.")
        options = {
            "regions": [cropped_mask("region", each["mask"], each["ijk_to_organ"]) for each in regions],
            "n_bins": n_bins,
            "phase_field_of_view_mm": phase_field_of_view_mm
            and positive_number("The field of view", phase_field_of_view_mm),
            "method": method,
            "training": settings,
        }
        table_id = None if flag("new_reference", new_reference) else live.table_id
        seconds = self._enter_training(seconds, None)
        live.run_sequence("imaging")
        self._begin("train", seconds, options, table_id).job = "cine.train_on_images"

    def extend(self, seconds: float = 15.0) -> None:
        """As `train`, but add only what the present table lacks, such as deeper breaths."""
        if self._live.table is None:
            raise InputError("There is no table to extend.")
        self._begin_training("extend", seconds, {}, keep=True)

    def verify(self, seconds: float = 15.0, method: str = "auto") -> None:
        """Correct the navigator itself, unpredicted. Measure what motion is left and the delay, and fit the filter.

        If correction does not reduce the motion, it is switched off. `method` is that of `fit_cross_filter`.
        A table that was trained on images is verified on images, in the same plane.
        """
        self._verification.check(method)
        seconds = self._prepare(seconds)
        job = self._verification.begin()
        self._begin("verify", seconds, {"method": method}, self._live.table_id).job = job

    def test_wiring(self, seconds: float = 3.0) -> None:
        """Run the navigator, and count triggers against readouts."""
        seconds = self._prepare(seconds)
        self._controls.set_trigger("scanner")
        self._controls.set_sequence("navigator")
        self._begin("wiring", seconds, {}, None)

    def acquire_slices(self, planes_to_organ: ArrayLike, relearn_s: float = 10.0, still: bool = False) -> None:
        """Store one image in each plane, as at the reference position, then restore the plane and the sequence.

        If tracking is lost, a provisional table is learnt from the navigator for `relearn_s`, and dropped afterwards.
        Set `still` for an organ that breathing does not move: its slices need no table, and are not corrected.
        """
        relearn = None if flag("still", still) else lambda: self.train(relearn_s)
        slices = Slices(self._live, self._controls, self.tasks, planes_to_organ, relearn)
        self._prepare(relearn_s)
        self._slices = slices
        slices.begin()

    def finish(self) -> None:
        """Stop gathering now, and go on with what there is."""
        self.tasks.finish()

    def cancel(self) -> None:
        self.tasks.cancel()

    def _prepare(self, seconds: float) -> float:
        """Do all that can fail before a task changes anything."""
        seconds = checked_seconds(seconds)
        self._live.connected_scanner()
        self.tasks.prepare()
        return seconds

    def _begin_training(self, kind: str, seconds: float, settings: dict[str, Any], *, keep: bool) -> None:
        live = self._live
        if (scanner := live.profile.scanner) and scanner.directions and len(scanner.directions) > 1:
            raise InputError("A navigator gives one component, but the profile has several scanner.directions.")
        kept = NavigatorSetup.of(live.table) if keep and live.table else None
        if kept and np.isnan(kept.plane_to_ras).any() and live.steerable and live.prescribed is not None:
            raise InputError("The table's navigator lay in an unknown plane. Train again, with a new reference.")
        seconds = self._enter_training(seconds, kept)
        live.new_navigator = not keep
        live.run_sequence("navigator")
        self._begin(kind, seconds, settings, live.table_id if keep else None).on_preview = self._on_preview

    def _enter_training(self, seconds: float, kept: NavigatorSetup | None) -> float:
        if self._digitizer.acquisition is None:
            raise InputError("Training needs the sample rate: set digitizer.sample_rate_hz in the profile.")
        seconds = self._prepare(seconds)
        self._preview, self._was_tracking, self.coverage = kept, self._live.is_tracking, None
        self._live.enter("training")
        return seconds

    def _begin(self, kind: str, seconds: float, settings: dict[str, Any], table_id: int | None) -> Task:
        live, scanner, acquisition = self._live, self._live.profile.scanner, self._digitizer.acquisition
        assert scanner is not None
        setup = {
            "settings": settings,
            "extend": kind == "extend",
            "acquisition": asdict(acquisition) if acquisition else None,
            "direction": scanner.directions[0] if scanner.directions else None,
            "region_mm": scanner.navigator_region_mm,
            "horizon_s": scanner.horizon_s,
            "simulated": live.simulated,
            "following": live.following,
            "plane": live.steering.plane_to_organ if live.steerable else None,
        }
        start_s = time.perf_counter() + OBEYED_S[scanner.follows]
        task = Task(kind, setup, table_id, start_s, start_s + seconds)
        self.tasks.begin(task)
        return task

    def _on_preview(self, result: dict[str, Any]) -> None:
        self._preview, self.coverage = NavigatorSetup.from_arrays(result["navigator"]), result["coverage"]

    def _install(
        self, table: bytes, summary: list[str], same_reference: bool, cine: bytes = b"", shifted: bool = False
    ) -> dict[str, Any]:
        live = self._live
        stored = {"cine_id": live.journal.keep(*CINE, cine)} if cine else {}
        self._controls.load_table(table, same_reference)
        if shifted and not (live.provisional or live.aim.is_new):
            live.aim.doubt()
        if cine and live.steerable and not live.simulated:
            self._verification.set_failure(_UNVERIFIED)
        return stored | {"table_id": live.table_id, "summary": summary}

    def _conclude(self, task: Task, outcome: dict[str, Any]) -> None:
        live, controls, result = self._live, self._controls, outcome.get("result", {})
        if live.state == "training":
            self.coverage, live.new_navigator = None, False
            live.enter("idle")
            if "table" in result:
                outcome = attempt(lambda: self._install(**result))
            if "error" not in outcome or self._was_tracking:
                controls.start_tracking()
            live.apply_plane()
        elif task.kind == "verify":
            self._verification.conclude(result)
        if self._slices is None:
            live.journal.note("task", task=task.kind, **outcome)
        elif ended := self._slices.go_on(task, outcome):
            self._slices = None
            live.journal.note("task", task=SLICES, **ended)


def upsets(command: str, task: Task) -> bool:
    """Whether the task's result would no longer describe what it set out to measure."""
    if task.kind == SLICES:
        return command in _UPSET_SLICES
    collecting = task.last_ids is None
    if task.kind == "verify" and task.job and collecting and command == "set_plane":
        return True
    return task.kind == "verify" and (command == "load_table" or (collecting and command in _UPSET_VERIFICATION))
