"""Keeps thermometry in step with the rest of the engine: its tasks, the table, the plane and the therapy device."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from BiometricNavLib.engine.commands.controls import Controls
from BiometricNavLib.engine.commands.tasks import OBEYED_S, Task, Tasks, checked_seconds
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.engine.thermal.monitor import Monitor
from BiometricNavLib.errors import InputError
from BiometricNavLib.link.loop import Loop

BASELINES, CHECK = "baselines", "check_sonication"
_TRAINING = ("train", "train_on_images", "extend")
_NEEDS_NO_POWER = (*_TRAINING, BASELINES)
_WARM_C = 1.5
_ENOUGH_C = 6.0
"""A change of this size, warm or cold, ends a test sonication."""
_BEAM_CLEARANCE_MM = 10.0
_SAME_PLANE = 1e-3


class Supervisor:
    def __init__(self, live: LiveLoop, controls: Controls, tasks: Tasks, loop: Loop, python: str, now_s: float) -> None:
        self.live, self.monitor = live, Monitor(live, loop, python, self._on_result)
        self.beam_ras_mm: np.ndarray | None = None
        self._controls, self._tasks, self._now_s = controls, tasks, now_s
        self._table, self._plane = live.table, live.prescribed
        self._extending = self._fired = False
        self._step_id = 0
        self._clearance: tuple[object, float] = None, math.inf

    def before(self, command: str, now_s: float) -> None:
        """Refuse what must not be done during heating."""
        self.tick(now_s)
        if command in (*_TRAINING, "record_baselines") and self.live.is_sonicating(now_s):
            raise InputError("Wait until the sonication has ended.")
        newest = self.monitor.newest if self.monitor.is_fresh(now_s) else None
        if command in _TRAINING and newest and (warm_c := newest["near_target_c"]) > _ENOUGH_C:
            raise InputError(f"The tissue is {warm_c:.0f} C warm, which changes its echoes: let it cool first.")

    def begin_baselines(self, seconds: float, settings: dict[str, Any]) -> None:
        live, seconds = self.live, checked_seconds(seconds)
        live.connected_scanner()
        self._tasks.require_free()
        assert live.journal.record is not None
        assert live.profile.scanner is not None
        if not self.monitor.alive:
            self.monitor.start()
        live.latch("baselines began")
        live.run_sequence("imaging")
        start_s = self._now_s + OBEYED_S[live.profile.scanner.follows]
        self._step(
            "baselines",
            settings=settings,
            start_s=start_s + live.journal.record.offset_s,
            plane=live.prescribed,
            target=live.gate.target_organ_mm,
            axes=live.axes and asdict(live.axes),
            stale_after_s=live.profile.stale_after_s,
        )
        self.monitor.recording_baselines, self.monitor.body_c = True, settings["body_c"]
        self.monitor.instruct_gate()
        self._tasks.begin(Task(BASELINES, {}, None, start_s, start_s + seconds, on_end=self._end_baselines))

    def _end_baselines(self, outcome: dict[str, Any]) -> None:
        monitor = self.monitor
        monitor.recording_baselines = False
        if "result" in outcome:
            monitor.void = ""
        else:
            self._step("cancel")
        self.live.latch("baselines ended")
        self.live.journal.note("task", task=BASELINES, **outcome)

    def begin_check(self, seconds: float) -> None:
        live, monitor = self.live, self.monitor
        self._tasks.require_free()
        if not monitor.is_fresh(self._now_s) or not monitor.newest:
            raise InputError("A test sonication needs live temperature: record baselines first.")
        if monitor.newest["near_target_c"] > _WARM_C:
            raise InputError("Let the tissue cool first: a test sonication must start from body temperature.")
        monitor.request["check"], monitor.testing, live.gate.testing, self._fired = "begin", True, True, False
        monitor.instruct_gate()
        self._tasks.begin(Task(CHECK, {}, None, self._now_s, self._now_s + seconds, on_end=self._end_check))

    def _end_check(self, outcome: dict[str, Any]) -> None:
        live, result = self.live, outcome.get("result", {})
        self._stop_firing()
        self.monitor.request["check"], self.monitor.testing = "drop", False
        if result and live.therapy and live.therapy.reports and not self._fired:
            summary = ["Phase sign: not confirmed. The therapy device did not fire."]
            result |= {"passed": False, "phase_sign": None, "focus_organ_mm": None, "summary": summary}
        if result.get("phase_sign"):
            self._controls.confirm_phase_sign(result["phase_sign"])
        live.journal.note("task", task=CHECK, **outcome)

    def _stop_firing(self) -> None:
        self.live.gate.testing = False
        self.live.latch("the test sonication ended")

    def stop(self) -> None:
        if self.monitor.running:
            self.live.latch("thermometry stopped")
            self.invalidate("Thermometry was stopped.", step="stop")
            self.monitor.stop()
            self.monitor.instruct_gate()

    def invalidate(self, cause: str, step: str = "invalidate") -> None:
        if self.monitor.running:
            self._cancel_own(cause)
            self.monitor.void = f"{cause} Record new baselines."
            self._step(step, reason=self.monitor.void)

    def move(self, old_to_new: np.ndarray) -> None:
        self.invalidate("The anatomy has moved.")
        self._step("move", old_to_new=old_to_new)

    def _cancel_own(self, cause: str) -> None:
        if self._tasks.current and self._tasks.current.on_end:
            self._tasks.cancel(cause)

    def _step(self, step: str, **details: Any) -> None:
        assert self.live.journal.record is not None
        self.live.journal.note("thermometry", step=step, **details)
        self._step_id = self.live.journal.record.last_ids["events"]

    def tick(self, now_s: float) -> None:
        live, self._now_s = self.live, now_s
        if live.table is not self._table and not self._extending:
            self.invalidate("The table changed, and the patient may have shifted.")
        plane, before = live.prescribed, self._plane
        if plane is not before and before is not None and np.abs(plane - before).max() > _SAME_PLANE:
            self.invalidate("The plane changed.")
        task = self._tasks.current
        self._table, self._plane, self._extending = live.table, live.prescribed, bool(task and task.kind == "extend")
        if task:
            self._tend(task, now_s)
        self.monitor.tick(now_s)
        if self.monitor.running and not self.monitor.alive:
            self._cancel_own(self.monitor.void)

    def _tend(self, task: Task, now_s: float) -> None:
        therapy = self.live.therapy
        self._fired |= bool(therapy and therapy.power_w)
        if task.kind in _NEEDS_NO_POWER and not task.last_ids and self.live.is_sonicating(now_s):
            self._tasks.cancel("Cancelled, since a sonication began.")
        elif task.kind == CHECK and self.monitor.phase_sign != (self.live.gate.phase_sign or 1):
            self._tasks.cancel("Cancelled, since the phase sign was changed.")
        elif task.on_end and task.last_ids and not task.submitted:
            task.submitted = True
            if task.kind == BASELINES:
                self._step("measure")
            else:
                self._stop_firing()
                self.monitor.request["check"] = "judge"

    def _on_result(self, result: dict[str, Any]) -> None:
        task, baselines = self._tasks.current, result["baselines"]
        if task and task.kind == BASELINES and baselines and baselines.pop("step_id") == self._step_id:
            self._tasks.conclude(baselines)
        elif task and task.kind == CHECK and task.submitted and result["check"]:
            self._tasks.conclude({"result": result["check"]})
        elif task and task.kind == CHECK and any(frame["near_target_c"] > _ENOUGH_C for frame in result["frames"]):
            # The verdict needs the spot in more than one frame, so it is watched on with the power off.
            task.end_s = min(task.end_s, self._now_s + 3 * result["frames"][-1]["interval_s"])
            self._stop_firing()

    def warnings(self) -> list[str]:
        return self.monitor.warnings() + self._beam_warnings()

    def _beam_warnings(self) -> list[str]:
        """The heated tissue passes through the beam if the target does, anywhere along its trained path."""
        live, target_mm = self.live, self.live.gate.target_organ_mm
        if self.beam_ras_mm is None or target_mm is None:
            return []
        key = self.beam_ras_mm.tobytes(), target_mm.tobytes(), live.table
        if key != self._clearance[0]:
            poses = [np.eye(4)]
            if live.table and live.axes:
                poses += map(live.axes.organ_to_scanner, live.table.positions_mm[::4] - live.table.reference_mm)
            origin_mm, along_mm = self.beam_ras_mm[0], self.beam_ras_mm[1] - self.beam_ras_mm[0]
            offsets_mm = (np.array(poses) @ [*target_mm, 1])[:, :3] - origin_mm
            shares = np.clip(offsets_mm @ along_mm / (along_mm @ along_mm), 0, 1)
            self._clearance = key, float(np.linalg.norm(offsets_mm - shares[:, None] * along_mm, axis=1).min())
        text = f"The tracking beam passes {self._clearance[1]:.0f} mm from the focus, where heat changes its echoes."
        return [text] if self._clearance[1] < _BEAM_CLEARANCE_MM else []
