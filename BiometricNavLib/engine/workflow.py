"""The commands that take time: training, extending, verifying and the wiring test.

Each returns at once. Its end is a "task" event, with the worker's result or with `error`.
"""

import time
from dataclasses import asdict
from typing import Any

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.devices.base import Digitizer
from BiometricNavLib.engine.controls import Controls
from BiometricNavLib.engine.live_loop import LiveLoop
from BiometricNavLib.engine.navigator_setup import NavigatorSetup
from BiometricNavLib.engine.tasks import MAX_SECONDS, Task, Tasks
from BiometricNavLib.errors import InputError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.parent import attempt
from BiometricNavLib.tracking.prediction import METHODS
from BiometricNavLib.tracking.settings import TrainingSettings

_OBEYED_S = {"excitation": 0.3, "image": 2.0, "record": 0.3}
"""By then a scanner has taken up a new sequence and plane."""


class Workflow:
    def __init__(self, live: LiveLoop, controls: Controls, digitizer: Digitizer, loop: Loop, python: str) -> None:
        self.tasks = Tasks(loop, live.journal.record, python, self._conclude)
        self.coverage: dict[str, np.ndarray] | None = None
        self._live, self._controls, self._digitizer = live, controls, digitizer
        self._preview: NavigatorSetup | None = None
        self._was_tracking = False

    @property
    def navigator(self) -> NavigatorSetup | None:
        return self._preview if self._live.state == "training" else self._live.navigator

    def train(self, seconds: float = 30.0, new_reference: bool = False, **settings: Any) -> None:
        """Freeze the plane, gather echoes and navigators for `seconds` or until `finish`, then track with the table.

        The organ frame's zero is kept from the present table, unless `new_reference` is set. `settings` are those of
        `TrainingSettings`.
        """
        self._begin_training("train", seconds, asdict(TrainingSettings(**settings)), keep=not new_reference)

    def extend(self, seconds: float = 15.0) -> None:
        """As `train`, but add only what the present table lacks, such as deeper breaths."""
        if self._live.table is None:
            raise InputError("There is no table to extend.")
        self._begin_training("extend", seconds, {}, keep=True)

    def verify(self, seconds: float = 15.0, method: str = "auto") -> None:
        """Correct the navigator itself, unpredicted. Measure what motion is left and the delay, and fit the filter.

        If correction does not reduce the motion, it is switched off. `method` is that of `fit_cross_filter`.
        """
        live = self._live
        if live.table is None:
            raise InputError("Train a table first.")
        if method not in METHODS:
            raise InputError(f"The method must be {' or '.join(METHODS)}, not {method!r}.")
        NavigatorSetup.of(live.table)
        if live.steerable and live.why_not_steering():
            raise InputError(live.why_not_steering())
        self._check(seconds)
        self._controls.set_sequence("navigator")
        self._controls.set_prediction(None)
        self._controls.set_correction(True)
        self._controls.start_tracking()
        self._begin("verify", seconds, {"method": method}, live.table_id)

    def test_wiring(self, seconds: float = 3.0) -> None:
        """Run the navigator, and count triggers against readouts."""
        self._check(seconds)
        self._controls.set_trigger("scanner")
        self._controls.set_sequence("navigator")
        self._begin("wiring", seconds, {}, None)

    def finish(self) -> None:
        """Stop gathering now, and go on with what there is."""
        self.tasks.finish()

    def cancel(self) -> None:
        self.tasks.cancel()

    def _check(self, seconds: float) -> None:
        if positive_number("seconds", seconds) > MAX_SECONDS:
            raise InputError(f"A task gathers data for at most {MAX_SECONDS:g} s.")
        if why_not := self.tasks.why_not():
            raise InputError(why_not)

    def _begin_training(self, kind: str, seconds: float, settings: dict[str, Any], *, keep: bool) -> None:
        live = self._live
        self._check(seconds)
        if self._digitizer.acquisition is None:
            raise InputError("Training needs the sample rate: set digitizer.sample_rate_hz in the profile.")
        if (scanner := live.profile.scanner) and scanner.directions and len(scanner.directions) > 1:
            raise InputError("A navigator gives one component, but the profile has several scanner.directions.")
        self._preview = NavigatorSetup.of(live.table) if keep and live.table else None
        self._controls.set_sequence("navigator")
        self._was_tracking, self.coverage = live.is_tracking, None
        live.enter("training")
        live.apply_plane(new_navigator=not keep)
        self._begin(kind, seconds, settings, live.table_id if keep else None).on_preview = self._on_preview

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
            "plane": live.steering.plane_to_organ,
        }
        start_s = time.perf_counter() + _OBEYED_S[scanner.follows]
        task = Task(kind, setup, table_id, start_s, start_s + seconds)
        self.tasks.begin(task)
        return task

    def _on_preview(self, result: dict[str, Any]) -> None:
        self._preview, self.coverage = NavigatorSetup.from_arrays(result["navigator"]), result["coverage"]

    def _install(self, table: bytes, summary: list[str]) -> dict[str, Any]:
        self._controls.load_table(table)
        return {"table_id": self._live.table_id, "summary": summary}

    def _conclude(self, task: Task, outcome: dict[str, Any]) -> None:
        live, controls, result = self._live, self._controls, outcome.get("result", {})
        if live.state == "training":
            self.coverage = None
            live.enter("idle")
            if "table" in result:
                outcome = attempt(lambda: self._install(**result))
            if "error" not in outcome or self._was_tracking:
                controls.start_tracking()
            live.apply_plane()
        elif task.kind == "verify" and result:
            controls.set_prediction(result.pop("prediction", None))
            if not result["passed"]:
                controls.set_correction(False)
            live.journal.set_alarm("verification", "" if result["passed"] else result["summary"][0])
        live.journal.note("task", task=task.kind, **outcome)
