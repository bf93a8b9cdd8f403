"""The path of every echo: to a position, the scanner's plane, the gate and the record."""

import math
import time
from dataclasses import replace

import numpy as np

from BiometricNavLib.engine.live.live_loop import STALE, LiveLoop
from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.signals import Echo
from BiometricNavLib.tracking.estimate import Estimate


class EchoFeed:
    """The digitizer's sink."""

    def __init__(self, live: LiveLoop) -> None:
        self._live = live
        self._seen_s = -math.inf
        self._digitizer_failed = False

    def on_echo(self, echo: Echo) -> None:
        live = self._live
        age_s = live.lateness.age_s(echo)
        position = self._answer(echo, echo.arrival_time_s - age_s) if live.is_tracking else None
        if record := live.journal.record:
            record.add_echo(echo, position)
        live.telemetry.add_echo(echo, position, age_s)
        if self._digitizer_failed:
            self._digitizer_failed = False
            live.journal.set_alarm("digitizer", "")

    def _answer(self, echo: Echo, acquired_s: float) -> PositionRow:
        live, estimate = self._live, self._estimate_from(echo)
        now_s, sent_mm = time.perf_counter(), None
        if live.state == "tracking" and acquired_s - live.echo_time_s > live.profile.stale_after_s:
            live.enter(STALE, "no echoes")  # The loop itself stalled, so that no tick saw the silence.
        live.echo_time_s = acquired_s
        late = now_s - acquired_s > live.profile.stale_after_s
        if late or (estimate.valid and live.lateness.is_stuck(echo)):
            live.enter(STALE, "echoes arrive late" if late else "the same echo keeps coming")
            # Stored under its arrival time, its position would pass for the present one.
            estimate = replace(estimate, valid=False, position_mm=np.full_like(estimate.position_mm, np.nan))
        elif not estimate.valid:
            if not (
                live.state == "tracking" and acquired_s - self._seen_s < live.blind_s and live.is_sonicating(now_s)
            ):
                live.enter("lost", estimate.reason)
        else:
            if live.state != "tracking":
                live.enter("tracking")
            live.estimate, self._seen_s = estimate, acquired_s
            sent_mm = self._follow(echo, estimate, acquired_s, now_s)
        is_open = live.gate.armed and live.publish_gate(now_s)
        fields = estimate.position_mm, estimate.similarity, estimate.off_path_mm, estimate.axial_shift_mm
        return PositionRow(live.table_id, estimate.valid, *fields, sent_mm, is_open)

    def _estimate_from(self, echo: Echo) -> Estimate:
        live = self._live
        assert live.tracker is not None
        try:
            return live.tracker.update(echo.samples)
        except InputError as error:
            live.journal.set_alarm("table", str(error), passing=True)
            return Estimate.lost(live.tracker.table.positions_mm.shape[1], "mismatched")

    def _follow(self, echo: Echo, estimate: Estimate, acquired_s: float, now_s: float) -> np.ndarray | None:
        """Send the plane, then update the organ's pose. Returns the position that was sent."""
        live = self._live
        if live.axes is None or live.table is None:
            return None
        steering, sent_mm = live.steering, None
        if live.scanner and live.following:
            ahead_mm = estimate.position_mm
            if steering.prediction:
                ahead_mm = steering.prediction.step(ahead_mm, live.lateness.stamp_s(echo), echo.arrival_time_s)
            if steering.is_due(now_s) and live.scanner.connected:
                live.scanner.send_plane(
                    steering.plane(live.axes, ahead_mm - live.table.reference_mm, now_s), echo.source_time_s
                )
                sent_mm = ahead_mm
        live.organ_to_scanner = live.axes.organ_to_scanner(estimate.position_mm - live.table.reference_mm)
        live.gate.on_position(estimate, live.organ_to_scanner, acquired_s)
        return sent_mm

    def on_gap(self, count: int, cause: str) -> None:
        self._live.journal.gap("echoes", count, cause)

    def on_fault(self, text: str) -> None:
        live = self._live
        self._digitizer_failed = True
        live.lateness.forget_clock()
        live.journal.set_alarm("digitizer", text)
