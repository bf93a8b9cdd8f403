"""Gathers what has happened since the last status report, in bounded memory."""

import math
import time
from collections import deque
from typing import Any

import numpy as np

from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.signals import Echo, Readout

_MOST_POINTS = 64


class Telemetry:
    def __init__(self) -> None:
        self.n_echoes = self.n_readouts = self.n_images = 0
        self.navigators: deque[Readout] = deque(maxlen=16)
        self._echo: Echo | None = None
        self._age_s = 0.0
        self._points: list[tuple[float, PositionRow]] = []
        self._latencies_s: deque[float] = deque(maxlen=1000)
        self._latency_ms = [math.nan, math.nan]
        self._counted = (time.perf_counter(), 0)
        self._rate_hz = 0.0

    def add_echo(self, echo: Echo, position: PositionRow | None, age_s: float) -> None:
        self.n_echoes += 1
        self._echo, self._age_s = echo, age_s
        if position:
            self._latencies_s.append(time.perf_counter() - echo.arrival_time_s)
            # Past the limit a loss still displaces a position, so that it is never hidden.
            if len(self._points) < _MOST_POINTS:
                self._points.append((echo.arrival_time_s, position))
            elif not position.valid:
                self._points[-1] = (echo.arrival_time_s, position)

    def add_readout(self, readout: Readout) -> None:
        self.n_readouts += 1
        if readout.line is None:
            self.navigators.append(readout)

    def report(self, now_s: float, offset_s: float) -> dict[str, Any]:
        """`offset_s` leads from the engine's clock to the record's."""
        since_s, n_before = self._counted
        if now_s - since_s >= 0.5:
            self._counted, self._rate_hz = (now_s, self.n_echoes), (self.n_echoes - n_before) / (now_s - since_s)
            ranked = sorted(self._latencies_s) or [math.nan]
            self._latency_ms = [1000 * ranked[int(share * len(ranked))] for share in (0.5, 0.99)]
            self._latencies_s.clear()
        n_components = len(self._points[-1][1].position_mm) if self._points else 0
        points = [
            (time_s + offset_s, row.similarity, *row.position_mm.tolist())
            for time_s, row in self._points
            if len(row.position_mm) == n_components
        ]
        echo, self._echo, self._points = self._echo, None, []
        return {
            "n_echoes": self.n_echoes,
            "n_readouts": self.n_readouts,
            "n_images": self.n_images,
            "echo_rate_hz": self._rate_hz,
            "latency_ms": self._latency_ms[0],
            "worst_latency_ms": self._latency_ms[1],
            "echo_age_s": self._age_s,
            "echo": echo.samples if echo else None,
            "points": np.array(points) if points else None,
        }
