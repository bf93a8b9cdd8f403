"""Where the tracked organ was at any time, under whichever table was then in force."""

from dataclasses import asdict
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.rows import PositionRow, RecordState

if TYPE_CHECKING:
    from BiometricNavLib.tracking.table import MappingTable

ORGAN_FRAME = "settings", "organ frame"
FRESH_S = 0.25
"""How long a position or a sample holds."""


def organ_frame(table_id: int | None, axes: MotionAxes | None, *, new_zero: bool) -> dict[str, Any]:
    """What the engine keeps beside a table: the axes that it used, which may be its profile's."""
    return {"table_id": table_id, "axes": axes and asdict(axes), "new_zero": new_zero}


class Breath(NamedTuple):
    pose: np.ndarray | None
    """From the organ at rest to the scanner; None unless it is known."""
    why_unknown: str = ""
    """Empty also while nothing was being tracked."""
    uncertainty_mm: float = 0.0
    position: PositionRow | None = None


class Breathing:
    def __init__(self, record: Record) -> None:
        self._record = record
        self.table, self.at = lru_cache(16)(self._read_table), lru_cache(8)(self._find)
        frames = [(version.time_s, record.payload(version.id)) for version in record.versions(*ORGAN_FRAME)]
        self._axes = {frame["table_id"]: frame["axes"] for _, frame in frames}
        self.new_zeros_s = [time_s for time_s, frame in frames if frame["new_zero"]]
        """When a table took another position for the organ's rest."""
        self._last_of_zero = {
            frame["table_id"]: time_s for (time_s, frame), (_, following) in pairwise(frames) if following["new_zero"]
        }

    def rest_s(self, time_s: float) -> float:
        """The time of the rest that the breath at `time_s` is measured from.

        A registration that leads up to a new zero may hold a shift that the old table was following too. So that
        table's positions stay with the rest that it began from.
        """
        breath = self.at(time_s)
        if breath.pose is None or breath.position is None:
            return time_s
        return self._last_of_zero.get(breath.position.table_id, time_s)

    def _find(self, time_s: float) -> Breath:
        stored = self._record.echoes.at(time_s)
        if stored is None or (position := stored.position) is None or position.table_id is None:
            return Breath(None)
        if time_s - stored.time_s > FRESH_S:
            return Breath(None, "No echoes came" if self._was_stale(time_s) else "")
        if not position.valid:
            return Breath(None, "Tracking was lost", position=position)
        table = self.table(position.table_id)
        if (axes := self.axes(position.table_id)) is None:
            return Breath(None, "The direction of the tracked motion is unknown", position=position)
        error_mm = float(np.nan_to_num(table.quality.cross_validated_error_mm))
        return Breath(axes.organ_to_scanner(position.position_mm - table.reference_mm), "", error_mm, position)

    def axes(self, table_id: int) -> MotionAxes | None:
        used = self._axes.get(table_id)
        return (
            MotionAxes(**{name: np.array(part) for name, part in used.items()}) if used else self.table(table_id).axes
        )

    def _read_table(self, table_id: int) -> "MappingTable":
        from BiometricNavLib.tracking.table import MappingTable

        return MappingTable.from_bytes(self._record.payload(table_id))

    def _was_stale(self, time_s: float) -> bool:
        """The engine was waiting for echoes, and had not ended."""
        event = self._record.event_at("state", time_s)
        if event is None or event.details["state"] not in ("tracking", "lost", "stale"):
            return False
        return bool(len(self._record.echoes.during(time_s, np.inf))) or self._record.state == RecordState.BEING_WRITTEN
