"""Watches for slow change since training. Nothing here alters a position."""

import math
from collections import deque

import numpy as np

from BiometricNavLib.tracking.estimate import Estimate
from BiometricNavLib.tracking.table import MappingTable

_MEMORY_S = 5.0
_BREATH_S = 15


class Drift:
    def __init__(self, table: MappingTable) -> None:
        self.off_path_mm = self.axial_mm = 0.0
        """Averages over the last seconds."""
        self._reference_mm = table.reference_mm
        inward = table.positions_mm.mean(axis=0) - table.reference_mm
        self._inward = inward / (np.linalg.norm(inward) or 1)
        self._lowest_by_second: deque[list[float]] = deque(maxlen=_BREATH_S)
        self._last_s = math.nan

    @property
    def size_mm(self) -> float:
        return math.hypot(self.off_path_mm, self.axial_mm)

    @property
    def resting_mm(self) -> float:
        """How far end expiration has moved along the path, towards inspiration. Tracking follows this."""
        seconds = self._lowest_by_second
        return min(lowest for _, lowest in seconds) if len(seconds) == _BREATH_S else math.nan

    def add(self, estimate: Estimate, now_s: float) -> None:
        """Take a valid estimate; a few a second are enough."""
        share = min(now_s - self._last_s, 0.5) / _MEMORY_S if now_s > self._last_s else 0.0
        self._last_s = now_s
        if math.isfinite(estimate.off_path_mm):
            self.off_path_mm += share * (estimate.off_path_mm - self.off_path_mm)
        self.axial_mm += share * (estimate.axial_shift_mm - self.axial_mm)
        along_mm, seconds = float((estimate.position_mm - self._reference_mm).dot(self._inward)), self._lowest_by_second
        if seconds and seconds[-1][0] == now_s // 1:
            seconds[-1][1] = min(seconds[-1][1], along_mm)
        else:
            seconds.append([now_s // 1, along_mm])
