"""A task gathers echoes and readouts into the record for a while, then has the worker make something of them."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.engine.side_process import SideProcess
from BiometricNavLib.errors import InputError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.procedure.writer import RecordWriter

MAX_SECONDS = 900.0
OBEYED_S = {"excitation": 0.3, "image": 2.0, "record": 0.3}
"""By then a scanner has taken up a new sequence and plane."""
_PREVIEW_INTERVAL_S = 1.0
_STORED_WITHIN_S = 5.0
_STREAMS = ("echoes", "readouts")


def checked_seconds(seconds: float) -> float:
    if (seconds := positive_number("seconds", seconds)) > MAX_SECONDS:
        raise InputError(f"A task gathers data for at most {MAX_SECONDS:g} s.")
    return seconds


@dataclass
class Task:
    kind: str
    setup: dict[str, Any]
    table_id: int | None
    start_s: float
    """Data count from here, once the scanner has obeyed."""
    end_s: float
    job: str = ""
    """The worker's, if it is not named like the kind."""
    on_preview: Callable[[dict[str, Any]], None] | None = None
    """Given the coverage so far, again and again."""
    on_end: Callable[[dict[str, Any]], None] | None = None
    """Given the outcome of a task that is not the worker's. Whoever began it must `conclude` it."""
    on_tick: Callable[[float], None] | None = None
    """Given the time, for a task that runs itself. It too must `conclude`."""
    first_ids: dict[str, int] | None = None
    last_ids: dict[str, int] | None = None
    stage: str = "Collecting"
    fraction: float = 0.0
    submitted: bool = False


class Tasks:
    """Runs one task at a time. `on_outcome` gets the task and what `parent.attempt` made of its job."""

    def __init__(
        self, loop: Loop, record: RecordWriter | None, python: str, on_outcome: Callable[[Task, dict[str, Any]], None]
    ) -> None:
        self.current: Task | None = None
        self.worker = SideProcess("worker", "BiometricNavLib.engine.jobs.worker", self._on_message, loop, python)
        self._record, self._on_outcome = record, on_outcome
        self._preview_due_s = 0.0

    def require_free(self) -> None:
        if self._record is None:
            raise InputError("This needs a record, from which the worker reads its data.")
        if self.current:
            raise InputError(f"Finish or cancel the {self.current.kind} task first.")

    def prepare(self) -> None:
        """Raise if no task can begin. Started now, the worker has its libraries loaded when the data are in."""
        self.require_free()
        if self.worker.child is None:
            self.worker.start(n_threads=max((os.cpu_count() or 2) - 1, 1))

    def begin(self, task: Task) -> None:
        self.current, self._preview_due_s = task, task.start_s + _PREVIEW_INTERVAL_S

    def finish(self) -> None:
        if self.current is None or self.current.last_ids:
            raise InputError("Nothing is collecting data.")
        self.current.end_s = min(self.current.end_s, time.perf_counter())

    def cancel(self, cause: str = "Cancelled.") -> None:
        if self.worker.busy:
            self.worker.end()
        self.conclude({"error": cause, "error_class": "TrainingError"})

    def tick(self, now_s: float) -> None:
        failure = self.worker.failure(now_s)
        task, record = self.current, self._record
        if task is None or record is None:
            return
        if task.on_tick:
            task.on_tick(now_s)
            return
        if failure and not task.on_end:
            self.cancel(failure)
            return
        if task.first_ids is None and now_s >= min(task.start_s, task.end_s):
            task.first_ids = {stream: last_id + 1 for stream, last_id in record.last_ids.items()}
        if task.last_ids is None:
            task.fraction = min(max(now_s - task.start_s, 0) / max(task.end_s - task.start_s, 1e-9), 1)
            if now_s >= task.end_s:
                task.last_ids, task.stage, task.fraction = record.last_ids, "Analysing", 0.0
        if self.worker.ready and not task.on_end:
            self._submit_next(task, record, now_s)

    def _submit_next(self, task: Task, record: RecordWriter, now_s: float) -> None:
        if task.last_ids:
            if all(record.status.committed_id[name] >= last_id for name, last_id in task.last_ids.items()):
                task.submitted = True
                self._submit(task.job or task.kind, task, task.last_ids)
            elif record.alarm and now_s > task.end_s + _STORED_WITHIN_S:
                self.cancel(f"The data did not reach the record. {record.alarm}")
        elif task.on_preview and task.first_ids and now_s >= self._preview_due_s:
            self._preview_due_s = math.inf
            self._submit("coverage", task, record.status.committed_id)

    def _submit(self, job: str, task: Task, last_ids: dict[str, int]) -> None:
        assert self._record is not None
        echo_ids, readout_ids = ([(task.first_ids or last_ids)[stream], last_ids[stream]] for stream in _STREAMS)
        stretch = {
            "path": str(self._record.path),
            "echo_ids": echo_ids,
            "readout_ids": readout_ids,
            "table_id": task.table_id,
        }
        self.worker.ask(job=job, stretch=stretch, setup=task.setup)

    def _on_message(self, message: dict[str, Any]) -> None:
        task = self.current
        if task and "stage" in message:
            task.stage, task.fraction = message["stage"], message["fraction"]
        elif task:
            self._preview_due_s = time.perf_counter() + _PREVIEW_INTERVAL_S
            if task.submitted:
                self.conclude(message)
            elif task.on_preview and "result" in message:  # An early preview fails for want of motion.
                task.on_preview(message["result"])

    def conclude(self, outcome: dict[str, Any]) -> None:
        task, self.current = self.current, None
        if task and task.on_end:
            task.on_end(outcome)
        elif task:
            self._on_outcome(task, outcome)
