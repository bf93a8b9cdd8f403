"""Any version of any object in a record, as valid at any time: Lasso's matrices (section 4.4.2).

A row is a version, at its original time. Only that one element is stored; the others come from the transforms that all
objects on an anatomy share.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from BiometricNavLib.errors import InputError, RecordError
from BiometricNavLib.procedure import contents
from BiometricNavLib.procedure.breathing import FRESH_S, Breath, Breathing
from BiometricNavLib.procedure.carrying import Passage, anchors, moved
from BiometricNavLib.procedure.catalogue import (
    CONTENT,
    DECISION,
    LINK,
    OBJECT,
    ORGAN,
    Link,
    ObjectVersion,
    settled,
    time_words,
)
from BiometricNavLib.procedure.contents import Points, Pose, Samples
from BiometricNavLib.procedure.engine_objects import NAMES, EngineObjects
from BiometricNavLib.procedure.motion import Motion
from BiometricNavLib.procedure.placed import Placed, consolidated
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.routes import States
from BiometricNavLib.procedure.rows import Version

__all__ = ["Element", "Placed", "TimeAxes", "checked_time"]


@dataclass(frozen=True, eq=False)
class Element:
    """A version as it was stored; of a stream, one sample."""

    version: ObjectVersion
    content: Any
    why_not: str = ""


class TimeAxes:
    """The objects and links in the record now, or as they were known at `known_s`. It changes nothing."""

    def __init__(self, record: Record, known_s: float = math.inf) -> None:
        if not isinstance(record, Record):
            raise InputError(f"TimeAxes takes what open_record returns, not {type(record).__name__}.")
        self.record, self.breathing = record, Breathing(record)
        self._engine = EngineObjects(record, self.breathing)
        self._known_s = known_s
        versions = [ObjectVersion.read(*each) for each in self._entries(OBJECT)]
        versions += [version for version in self._engine.versions() if version.kept_s <= known_s]
        self._rows: dict[str, list[ObjectVersion]] = {}
        for version in sorted(versions, key=lambda version: (version.original_s, version.id)):
            self._rows.setdefault(version.name, []).append(version)
        decisions = {entry["link"]: (stored.id, entry["state"]) for stored, entry in self._entries(DECISION)}
        self._links = settled([Link.read(*each) for each in self._entries(LINK)], decisions)
        given_s = [version.original_s + version.lasts_s for version in versions]
        given_s += [link.span_s[1] for link in self._links]
        self.end_s = max([min(record.duration_s, known_s), *given_s])
        self._images, self._others = lru_cache(2)(self._read), lru_cache(512)(self._read)
        self.motion = lru_cache(64)(lambda link: Motion.from_bytes(self._stored(link.digest)))
        self._states = lru_cache(None)(self._find_states)
        self._route = lru_cache(256)(lambda anatomy, start, end: self._states(anatomy).route(start, end))

    def names(self) -> list[str]:
        return list(self._rows)

    def versions(self, name: str) -> list[ObjectVersion]:
        """In order of original time."""
        if name not in self._rows:
            raise InputError(f"The record holds no {name!r}. Its objects are: {', '.join(self._rows) or 'none'}.")
        return list(self._rows[name])

    def version_at(self, name: str, original_s: float = math.inf) -> ObjectVersion | None:
        """The newest version by then."""
        versions = self.versions(name)
        count = bisect_right(versions, original_s, key=lambda version: version.original_s)
        return versions[count - 1] if count else None

    def newest(self, original_s: float = math.inf) -> list[ObjectVersion]:
        """Of each object that existed by then, in order of original time."""
        versions = filter(None, (self.version_at(name, original_s) for name in self._rows))
        return sorted(versions, key=lambda version: (version.original_s, version.id))

    def kept(self) -> list[ObjectVersion]:
        """All versions of all objects other than the engine's, in order of original time."""
        versions = (version for name, row in self._rows.items() if name not in NAMES for version in row)
        return sorted(versions, key=lambda version: (version.original_s, version.id))

    def content(self, version: ObjectVersion) -> Any:
        """As it was kept. Of a stream, its whole interval."""
        return (self._images if version.kind == "image" else self._others)(version)

    def links(self, anatomy: str | None = None) -> list[Link]:
        """All that were ever kept, used or not."""
        return [link for link in self._links if anatomy in (None, link.anatomy)]

    def place(
        self,
        what: str | ObjectVersion,
        valid_s: float | None = None,
        original_s: float | None = None,
        *,
        at_rest: bool = False,
    ) -> Placed:
        """An object's version at `original_s`, where it was at `valid_s`. Both default to the record's end.

        `at_rest` leaves out the breath at `valid_s`. An image that deforms is resampled.
        """
        valid_s = self.end_s if valid_s is None else checked_time("The valid time", valid_s)
        element = self.element(what, original_s)
        version, content = element.version, element.content
        if element.why_not:
            return Placed(version, valid_s, None, element.why_not)
        if version.anatomy is None or version.kind in ("dictionary", "table"):
            return Placed(version, valid_s, content, "", False, version.uncertainty_mm, 0.0)
        breath = Breath(None) if at_rest or version.anatomy != ORGAN else self.breathing.at(valid_s)
        passage = breath.why_unknown or self.passage(version, valid_s, breath.pose)
        if isinstance(passage, str):
            return Placed(version, valid_s, None, passage)
        carried = passage.carry(anchors(content))
        if not np.isfinite(carried.ras_mm).all():
            return Placed(version, valid_s, None, "A deformation folds or ends there")
        return Placed(
            version,
            valid_s,
            moved(content, passage, carried.ras_mm),
            breathing=breath.pose is not None,
            uncertainty_mm=math.hypot(
                version.uncertainty_mm, carried.uncertainty_mm.max(initial=0), breath.uncertainty_mm
            ),
            disagreement_mm=float(carried.disagreement_mm.max(initial=0)),
            conflict=bool(carried.conflict.any()),
            links=passage.route.links,
            doubt=self.doubt(version, valid_s),
        )

    def doubt(self, version: ObjectVersion, valid_s: float) -> str:
        """Why it may be misplaced: between the two times the anatomy was last seen in images that no link reaches."""
        first_s, last_s = sorted((version.frame_s, valid_s))
        links = self.links(version.anatomy) if version.anatomy else []
        seen_s = max((link.span_s[1] for link in links if first_s < link.span_s[1] <= last_s), default=None)
        there = [link for link in links if seen_s in link.span_s]
        if seen_s is None or any(link.state == "approved" for link in there):
            return ""
        state = there[-1].state if there[-1].digest else "not valid"
        return f"the registration at {time_words(seen_s)} is {state}, so its motion is left out"

    def element(self, what: str | ObjectVersion, original_s: float | None = None) -> Element:
        """What is stored for that original time, unmoved."""
        time_s = math.inf if original_s is None else checked_time("The original time", original_s)
        version = what if isinstance(what, ObjectVersion) else self.version_at(what, time_s)
        if version is None:
            return Element(self.versions(str(what))[0], None, "It did not exist yet")
        if version.kind == "stream":
            return Element(*self._engine.sample(version, min(time_s, self._known_s)))
        content = self.content(version)
        if not isinstance(content, Samples):
            return Element(version, content)
        row = content.row_at(time_s)
        sample_s, value = float(content.times_s[row]), content.values[row]
        version = replace(version, original_s=sample_s, frame_s=sample_s)
        if not np.isfinite(value).all() or (original_s is not None and abs(time_s - sample_s) > FRESH_S):
            return Element(version, None, "The sensor gave nothing then")
        return Element(version, Pose(value) if value.ndim == 2 else Points(value, (version.name,)))

    def state_at(self, anatomy: str | None, time_s: float) -> int:
        """A number that is the same for as long as the anatomy rests in one place."""
        return self._states(anatomy).at(time_s)

    def passage(self, version: ObjectVersion, valid_s: float, breath: np.ndarray | None = None) -> Passage | str:
        """From a version's coordinates to the anatomy at `valid_s`, at rest or with a breath's pose; or why not."""
        before, frame_s = np.eye(4), version.frame_s
        if version.anatomy == ORGAN and not version.at_rest:
            then = self.breathing.at(version.frame_s)
            if then.why_unknown:
                return f"{then.why_unknown} when it was acquired"
            before, frame_s = before if then.pose is None else np.linalg.inv(then.pose), self.breathing.rest_s(frame_s)
        if breath is not None:
            valid_s = self.breathing.rest_s(valid_s)
        states = self._states(version.anatomy)
        start, end = states.at(frame_s), states.at(valid_s)
        route, route_back = self._route(version.anatomy, start, end), self._route(version.anatomy, end, start)
        if route is None or route_back is None:
            return "No approved registration relates the two times"
        return Passage(before, route, route_back, np.eye(4) if breath is None else breath)

    def consolidate(
        self, sources: Sequence[str | ObjectVersion], valid_s: float | None = None, original_s: float | None = None
    ) -> Placed:
        """One answer from several objects that measure the same points, such as a tip by sensor and by image.

        They are weighted by their uncertainties. One that is an override stands alone, but is still compared.
        """
        return consolidated([self.place(source, valid_s, original_s) for source in sources])

    def _entries(self, kind: str) -> list[tuple[Version, dict[str, Any]]]:
        known = [version for version in self.record.versions(kind) if version.time_s <= self._known_s]
        return [(version, self.record.payload(version.id)) for version in known]

    def _read(self, version: ObjectVersion) -> Any:
        if not version.digest:
            return self._engine.content(version)
        return contents.from_bytes(version.kind, self._stored(version.digest))

    def _stored(self, digest: str) -> bytes:
        for version in self.record.versions(CONTENT, digest):
            return self.record.payload(version.id)
        raise RecordError(f"{self.record.path} has lost the content of a version.")

    def _find_states(self, anatomy: str) -> States:
        """Nothing is assumed across the start, or across a new zero that no registration led up to."""
        links = [link for link in self.links(anatomy) if link.state == "approved"]
        times_s = [version.frame_s for row in self._rows.values() for version in row if version.anatomy == anatomy]
        spans_s = [link.span_s for link in links]
        times_s += [time_s for ends in spans_s for time_s in ends]
        breaks_s = [0.0, *(time_s for time_s in times_s if time_s < 0)]
        zeros_s = self.breathing.new_zeros_s if anatomy == ORGAN else []
        for last_s, zero_s in zip([0.0, *zeros_s], zeros_s, strict=False):
            if not any(start_s >= 0 and last_s < end_s <= zero_s for start_s, end_s in spans_s):
                breaks_s.append(zero_s)
        return States(links, breaks_s, self.motion)


def checked_time(name: str, time_s: Any) -> float:
    try:
        if math.isfinite(time_s):
            return float(time_s)
    except TypeError:
        pass
    raise InputError(f"{name} must be a finite number of seconds, not {time_s!r}.")
