"""Takes one image in each of several planes, all as the organ lies at its reference position.

The planes follow the breath. If the echoes are not recognised, as after a patient shift, a provisional table is learnt
from the navigator to steer them. It has the old table's zero, as a retrained one will: so the slices show only that
part of a shift which tracking will not follow, and nothing is counted twice.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import real_array
from BiometricNavLib.engine.commands.checks import checked_plane
from BiometricNavLib.engine.commands.controls import Controls
from BiometricNavLib.engine.commands.tasks import OBEYED_S, Task, Tasks
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.errors import InputError

SLICES = "slices"
MAX_PLANES = 256
_PATIENCE_S = 1.5  # Of lost tracking in one slice; a cough takes less.
_LONGEST_SLICE_S = 40.0
_STILL_MM = 2.0  # A scanner that takes one plane for each image cannot follow what moves during it.


class Slices:
    """`relearn` begins a training, whose outcome must be given to `go_on`. It is None if the organ is still."""

    def __init__(
        self,
        live: LiveLoop,
        controls: Controls,
        tasks: Tasks,
        planes_to_organ: ArrayLike,
        relearn: Callable[[], None] | None,
    ) -> None:
        planes = real_array("planes_to_organ", planes_to_organ)
        if planes.ndim != 3 or not 1 <= len(planes) <= MAX_PLANES:
            raise InputError(f"Give a list of 1 to {MAX_PLANES} planes, each a 4 x 4 matrix.")
        self._planes = [checked_plane(plane) for plane in planes]
        if relearn and live.table is None:
            raise InputError("Train a table first: it says where the reference position is.")
        if (relearn or not live.steerable) and (
            why_not := live.why_not_steering() or live.journal.alarms.get("verification")
        ):
            raise InputError(why_not)
        self._live, self._controls, self._tasks, self._relearn = live, controls, tasks, relearn
        self._table, self._before = live.table, (live.prescribed, live.correcting, live.sequence, live.is_tracking)
        self._image_ids: list[int] = []
        self._relearning = False
        self._lost_s = self._ticked_s = self._sent_s = 0.0
        self._centres_mm: list[np.ndarray] = []

    def begin(self) -> None:
        live = self._live
        task = Task(SLICES, {}, None, time.perf_counter(), math.inf, on_tick=self._tick, last_ids={"images": 0})
        self._tasks.begin(task)
        live.latch("slices were taken")
        live.correcting, live.on_stored_image = bool(self._relearn), self._on_image
        if self._relearn:
            self._controls.start_tracking()
        self._next_plane(task)
        live.run_sequence("imaging")

    def go_on(self, task: Task, outcome: dict[str, Any]) -> dict[str, Any] | None:
        """Take the end of a task. Returns the outcome of the whole, once everything is as it was before."""
        live = self._live
        if task.kind != SLICES and "error" not in outcome:
            self.begin()
            return None
        live.provisional, live.on_stored_image = False, None
        live.prescribed, live.correcting, sequence, was_tracking = self._before
        if self._table and live.table is not self._table:
            self._controls.load_table(self._table.to_bytes(), same_reference=True)
        if not was_tracking:
            live.enter("idle")
        live.apply_plane()
        if live.scanner and live.scanner.connected:
            live.run_sequence(sequence)
        return outcome

    def _next_plane(self, task: Task) -> None:
        done, self._ticked_s = len(self._image_ids), time.perf_counter()
        task.stage, task.fraction = f"Slice {done + 1} of {len(self._planes)}", done / len(self._planes)
        self._lost_s, self._sent_s = 0.0, self._ticked_s
        self._live.prescribed = self._planes[done]
        self._live.apply_plane()

    def _tick(self, now_s: float) -> None:
        live = self._live
        self._lost_s += (now_s - self._ticked_s) * (live.state == "lost")
        self._ticked_s = now_s
        self._centres_mm.append(live.organ_to_scanner @ self._planes[len(self._image_ids)][:, 3])
        if now_s > self._sent_s + _LONGEST_SLICE_S:
            self._tasks.cancel(
                f"No steady, corrected image came in {_LONGEST_SLICE_S:g} s. Check that the probe is on the skin and "
                "that the scanner follows, or ask the patient to hold their breath."
            )
        elif self._relearn and self._lost_s > _PATIENCE_S and not self._relearning:
            self._relearning, live.provisional, live.on_stored_image = True, True, None
            task, self._tasks.current = self._tasks.current, None
            try:
                self._relearn()
            except InputError as error:
                self._tasks.current = task
                self._tasks.cancel(f"Tracking is lost, and the navigator cannot stand in. {error}")

    def _on_image(self, image_id: int, began_s: float, sound: bool) -> None:
        live, task, centres_mm, self._centres_mm = self._live, self._tasks.current, self._centres_mm, []
        assert task is not None
        assert live.profile.scanner is not None
        if self._relearn is None:
            sound = began_s > self._sent_s + OBEYED_S[live.profile.scanner.follows]
        elif live.profile.scanner.follows == "image":
            sound &= bool(centres_mm) and math.hypot(*np.ptp(centres_mm, axis=0)) < _STILL_MM
        if not sound:
            return
        self._image_ids.append(image_id)
        if len(self._image_ids) < len(self._planes):
            self._next_plane(task)
            return
        summary = [f"Slices: {len(self._planes)}, " + ("at the reference position" if self._relearn else "uncorrected")]
        summary += ["Tracking was lost, so a provisional table steered them."] * self._relearning
        self._tasks.conclude(
            {"result": {"image_ids": self._image_ids, "relearned": self._relearning, "summary": summary}}
        )
