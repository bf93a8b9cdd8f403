"""Shows the objects that were kept in a record, planned beside actual, at one cell of the two time axes."""

from collections import defaultdict
from functools import lru_cache, partial
from typing import Any

import numpy as np

from BiometricNavLib.geometry import posed
from BiometricNavLib.logic.browsing import NEWEST
from BiometricNavLib.procedure import engine_objects
from BiometricNavLib.procedure.carrying import Passage, anchors
from BiometricNavLib.procedure.catalogue import ORGAN, Link, ObjectVersion, rivals, time_words
from BiometricNavLib.procedure.comparison import labelled, outcomes
from BiometricNavLib.procedure.contents import Line, Pose
from BiometricNavLib.procedure.time_axes import Placed, TimeAxes
from BiometricNavLib.scene.review_views import ReviewViews, black_and_white

_POSE_AXES_MM = np.array([10.0, 10, 30])
_MOST_LINES = 8


class ReviewedObjects:
    def __init__(self, axes: TimeAxes, views: ReviewViews) -> None:
        self.lines: list[str] = []
        self.conflict = ""
        self.sources: list[Link] = []
        """The links that compete in a conflict."""
        self._axes, self._views = axes, views
        self._outcomes = lru_cache(None)(partial(outcomes, axes))
        self._at_rest: dict[tuple[ObjectVersion, int], Placed] = {}
        names = [name for name in axes.names() if name not in engine_objects.NAMES or name == engine_objects.ROBOT]
        self._names, self.versions = set(names), [version for name in names for version in axes.versions(name)]
        self.image_names = self._names_of("image")
        self._marks = [each for each in self.versions if each.kind not in ("image", "surface", "dictionary")]
        self._roles = {version.role or "other" for version in self._marks}
        points = (each for each in self._marks if each.kind in ("points", "line"))
        self.labels = list(dict.fromkeys(label for each in points for label in labelled(axes.content(each)) if label))

    def prepare(self) -> None:
        self._views.prepare(self._names_of("surface"), self._roles)
        for version in self._marks:
            if version.role == "actual":
                self._outcomes(version)

    def shows_projection(self, image: str) -> bool:
        """A projection has no place among slices, so NEWEST means one only in a record that has no other image."""
        roles = {each.role for each in self.versions if each.kind == "image" and image in (NEWEST, each.name)}
        return roles == {"projection"}

    def show(self, valid_s: float, original_s: float, image: str | None, centre: str) -> None:
        """`image` is NEWEST or a name, or None while the slice views are not on show. So is `centre`, for a label."""
        self.lines, self.conflict, self.sources = [], "", []
        newest = [version for version in self._axes.newest(original_s) if version.name in self._names]
        breath = self._axes.breathing.at(valid_s).pose
        marks = [version for version in newest if version.kind not in ("image", "surface", "dictionary")]
        placed = [self._place(version, valid_s, original_s) for version in marks]
        points = self._show_marks([each for each in placed if each.valid], breath)
        surfaces = {version.name: version for version in newest if version.kind == "surface"}
        for name in self._names_of("surface"):
            self._views.show_surface(name, *self._under_way(surfaces.get(name), valid_s, breath) or (None, None))
        if image:
            through_mm = (points["other"] | points["actual"] | points["planned"]).get(centre)
            self._show_images(newest, image, valid_s, through_mm, self._usual_centre(newest, points))
        if self._axes.state_at(ORGAN, valid_s) != self._axes.state_at(ORGAN, original_s) and (
            fixed := [each.version.name for each in placed if each.valid and each.version.anatomy is None]
        ):
            self.lines.append(f"Left where they were in the scanner: {', '.join(fixed)}")
        doubts = dict.fromkeys(self._axes.doubt(version, valid_s) for version in newest if version.kind != "dictionary")
        self.lines += [f"In doubt: {doubt}" for doubt in doubts if doubt]
        self._describe(placed, newest)

    def _show_images(
        self,
        newest: list[ObjectVersion],
        name: str,
        valid_s: float,
        chosen_mm: np.ndarray | None,
        usual_mm: np.ndarray | None,
    ) -> None:
        images = [each for each in newest if each.kind == "image" and each.name == name]
        if name == NEWEST:
            is_flat = self.shows_projection(name)
            images = [each for each in newest if each.is_acquired_image and (each.role == "projection") == is_flat]
        chosen = [next((each for each in images[::-1] if each.slice_axis in (None, n)), None) for n in range(3)]
        breath = self._axes.breathing.at(valid_s).pose
        shown = {each: self._under_way(each, valid_s, breath) for each in dict.fromkeys(chosen) if each}
        whole = any(each.anatomy is None for each in shown)  # An image of a device need not cover the anatomy.
        through_mm = chosen_mm if chosen_mm is not None or whole else usual_mm
        self._views.show_images([shown[each] if each else None for each in chosen], through_mm, whole=whole)
        for each in filter(shown.get, shown):
            unknown = "; a projection, of unknown orientation" * (each.role == "projection")
            self.lines.append(f"Image: {each.name}, {time_words(each.original_s)}{unknown}")
            if unit := each.details.get("unit"):
                black, white = black_and_white(self._axes.content(each).pixels)
                self.lines.append(f"Black is {black:z,.1f} {unit} or no value; white is {white:,.1f} {unit} or more")

    def _usual_centre(self, newest: list[ObjectVersion], points: dict[str, dict[str, np.ndarray]]) -> np.ndarray | None:
        """The latest result, or else the first planned point, or else any."""
        actual = [each for each in newest if each.role == "actual" and each.kind in ("points", "line")]
        latest = [points["actual"].get(label) for each in actual[-1:] for label in labelled(self._axes.content(each))]
        offered = *latest[::-1], *points["planned"].values(), *points["other"].values()
        return next((point for point in offered if point is not None), None)

    def _names_of(self, kind: str) -> list[str]:
        return list(dict.fromkeys(version.name for version in self.versions if version.kind == kind))

    def _place(self, version: ObjectVersion, valid_s: float, original_s: float) -> Placed:
        """At rest, where it stays from one registration to the next."""
        if version.anatomy == ORGAN:
            valid_s = self._axes.breathing.rest_s(valid_s)
        if version.kind in ("samples", "stream"):
            return self._axes.place(version, valid_s, original_s, at_rest=True)
        key = version, self._axes.state_at(version.anatomy, valid_s)
        if key not in self._at_rest:
            self._at_rest[key] = self._axes.place(version, valid_s, at_rest=True)
        return self._at_rest[key]

    def _under_way(
        self, version: ObjectVersion | None, valid_s: float, breath: np.ndarray | None
    ) -> tuple[Any, Passage | None] | None:
        """Its content and how to move that, or None if it cannot be placed."""
        if version is None:
            return None
        if version.anatomy is None:
            return self._axes.content(version), None
        passage = self._axes.passage(version, valid_s, breath if version.anatomy == ORGAN else None)
        if isinstance(passage, str):
            self.lines.append(f"Not shown: {version.name}. {passage}")
            return None
        content = self._axes.content(version)
        if passage.route.has_loops and len(own_mm := anchors(content)):
            carried = passage.carry(own_mm.mean(axis=0, keepdims=True))
            if carried.conflict[0]:
                self._note_conflict(version, carried.disagreement_mm[0], passage.route.links)
        return content, passage

    def _show_marks(self, placed: list[Placed], breath: np.ndarray | None) -> dict[str, dict[str, np.ndarray]]:
        """Returns the newest point of each label, by role."""
        points: dict[str, list[tuple[str, np.ndarray]]] = defaultdict(list)
        lines: dict[str, list[Any]] = defaultdict(list)
        for each in placed:
            role, content = each.version.role or "other", each.content
            pose = breath if breath is not None and each.version.anatomy == ORGAN else np.eye(4)
            if role != "other" or not isinstance(content, Line):  # Its label would pass for the target's.
                points[role] += [(label, posed(pose, point)) for label, point in labelled(content).items()]
            if isinstance(content, Line):
                lines[role].append(posed(pose, anchors(content)))
            elif isinstance(content, Pose):
                *axes, origin = (pose @ content.to_ras)[:3].T
                lines[role] += [(origin, origin + axis) for axis in _POSE_AXES_MM[:, None] * axes]
        planned = dict(points["planned"])
        lines["error"] = [(planned[label], point) for label, point in points["actual"] if label in planned]
        for role in self._roles:
            labels = [label for label, _ in points[role]]
            self._views.show_points(role, labels, np.reshape([point for _, point in points[role]], (-1, 3)))
        for role in (*self._roles, "error") if self._roles else ():
            self._views.show_lines(role, np.reshape(lines[role], (-1, 2, 3)))
        return {role: dict(points[role]) for role in ("planned", "actual", "other")}

    def _describe(self, placed: list[Placed], newest: list[ObjectVersion]) -> None:
        for each in placed:
            if each.conflict:
                self._note_conflict(each.version, each.disagreement_mm, each.links)
            elif not each.valid and each.version.kind not in ("samples", "stream"):
                self.lines.append(f"Not shown: {each.version.name}. {each.why_not}")
        if moved := [each for each in placed if each.links and each.version.role != "actual"]:
            worst = max(moved, key=lambda each: each.uncertainty_mm)
            apart = f"; its sources differ by {worst.disagreement_mm:.1f} mm" * (worst.disagreement_mm > 0)
            self.lines.append(f"Carried: {worst.version.name}, to within {worst.uncertainty_mm:.1f} mm{apart}")
        found = [each.words() for version in newest if version.role == "actual" for each in self._outcomes(version)]
        self.lines += found[-_MOST_LINES:]
        if len(found) > _MOST_LINES:
            self.lines.append(f"The report has {len(found) - _MOST_LINES} earlier results too")

    def _note_conflict(self, version: ObjectVersion, disagreement_mm: float, links: list[Link]) -> None:
        self.conflict = f"Sources disagree by {disagreement_mm:.1f} mm on where {version.name} is."
        self.sources = [link for link in links if rivals(link, links)]
