"""What the engine records by itself, seen as objects on the two time axes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from BiometricNavLib.procedure.breathing import Breathing
from BiometricNavLib.procedure.catalogue import ORGAN, ObjectVersion
from BiometricNavLib.procedure.contents import Image, Points, Pose
from BiometricNavLib.procedure.record import Record

TARGET, FOCUS, PLANE = "gate target", "therapy focus", "prescribed plane"
TABLE, TRACK, SCANS = "mapping table", "tracked position", "scanner images"
_BY_VERSION: dict[tuple[str, str], list[tuple[str, str, str | None]]] = {
    ("command", "set_target"): [(TARGET, "points", ORGAN), (FOCUS, "points", None)],
    ("command", "set_plane"): [(PLANE, "pose", ORGAN)],
    ("table", TABLE): [(TABLE, "table", None), (TRACK, "track", None)],
}
NAMES = (TARGET, FOCUS, PLANE, TABLE, TRACK, SCANS)


class EngineObjects:
    """The tracked position is a stream with one row for each table; the scanner's images are a stream of one row."""

    def __init__(self, record: Record, breathing: Breathing) -> None:
        self._record, self._breathing = record, breathing

    def versions(self) -> list[ObjectVersion]:
        versions = [
            ObjectVersion(each.id, name, each.time_s, each.time_s, kind, anatomy, each.time_s, source="engine")
            for key, objects in _BY_VERSION.items()
            for each in self._record.versions(*key)
            for name, kind, anatomy in objects
        ]
        for first in self._record.images.pieces(1):
            time_s = float(first.times().time_s[0])
            return [*versions, ObjectVersion(0, SCANS, time_s, time_s, "scan", ORGAN, time_s, source="scanner")]
        return versions

    def content(self, version: ObjectVersion) -> Any:
        """A stream's is its interval of the record's echoes or images."""
        if version.name == SCANS:
            return self._record.images
        if version.name == TRACK:
            later_s = [each.time_s for each in self._record.versions("table", TABLE) if each.id > version.id]
            return self._record.echoes.during(version.original_s, min(later_s, default=math.inf))
        if version.name == TABLE:
            return self._breathing.table(version.id)
        command = self._record.payload(version.id)
        if version.name == PLANE:
            return Pose(np.array(command["plane_to_organ"]))
        point = command.get("target_organ_mm" if version.name == TARGET else "focus_ras_mm")
        return Points(np.zeros((0, 3))) if point is None else Points(point, (version.name,))

    def sample(self, version: ObjectVersion, time_s: float) -> tuple[ObjectVersion, Any, str]:
        """A stream's newest item by then: its version with the item's own times, its content, or why it has none."""
        if version.name == TRACK:
            time_s = min(time_s, self._record.duration_s)
            breath, version = self._breathing.at(time_s), replace(version, original_s=time_s, frame_s=time_s)
            if breath.pose is None:
                return version, None, breath.why_unknown or "Nothing was tracked then"
            return replace(version, uncertainty_mm=breath.uncertainty_mm), Pose(breath.pose), ""
        if (stored := self._record.images.at(time_s)) is None:
            return version, None, "It did not exist yet"
        version = replace(version, id=stored.id, original_s=stored.time_s, frame_s=stored.time_s)
        if stored.lost:
            return version, None, "Tracking was lost when it was acquired"
        return replace(version, at_rest=stored.corrected), Image(stored.image.pixels, stored.image.ijk_to_ras), ""
