"""Looks back through a record, or through the track of a recording. Browsing changes nothing."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import plane_of
from BiometricNavLib.logic.activity import Activity, Stage, in_worker
from BiometricNavLib.logic.browsing import NEWEST, TOGETHER
from BiometricNavLib.logic.review_objects import ReviewedObjects
from BiometricNavLib.procedure.breathing import Breath
from BiometricNavLib.procedure.catalogue import ORGAN, ObjectVersion
from BiometricNavLib.procedure.cine_result import CINE, CineResult
from BiometricNavLib.procedure.comparison import steering_errors
from BiometricNavLib.procedure.engine_objects import FOCUS, PLANE, SCANS, TABLE, TARGET
from BiometricNavLib.procedure.holdings import holdings
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.time_axes import TimeAxes, checked_time
from BiometricNavLib.pseudoposition.bins import nearest_bin
from BiometricNavLib.scene.procedure_scene import ProcedureScene
from BiometricNavLib.scene.review_views import LAYOUT, ReviewViews
from BiometricNavLib.signals import ScanImage
from BiometricNavLib.tracking.estimate import Track
from BiometricNavLib.tracking.table import MappingTable

_PIECES_PER_POLL = 8
_BINS = "cine bins"


class Review:
    """A track against time. `show` puts one moment of it into the scene."""

    def __init__(self, views: ProcedureScene) -> None:
        self.start_s = self.end_s = 0.0
        self.time_s = self.valid_s = 0.0
        """The original time, which chooses the versions; and the time at which they are placed."""
        self.way = TOGETHER
        self.description = ""
        """What held then."""
        self._views = views
        self._plot = np.zeros(0), np.zeros((0, 1)), np.zeros(0)

    @property
    def layout(self) -> str:
        """Its own, if the step's will not do."""
        return ""

    def show_all(self) -> None:
        self._views.show_track(*self._plot)
        self.show_cell(self.valid_s, self.time_s)

    def show(self, time_s: float) -> None:
        self.show_cell(time_s, time_s)
        self.way = TOGETHER

    def show_cell(self, valid_s: float, original_s: float) -> None:
        times_s = [checked_time("The time", time_s) for time_s in (valid_s, original_s)]
        self.valid_s, self.time_s = np.clip(times_s, self.start_s, self.end_s).tolist()
        self._views.show_time_cursor(self.valid_s)
        self.description = self._show_moment()

    def report(self, path: Path) -> Activity[dict[str, Any]]:
        raise NotImplementedError

    def hide(self) -> None:
        """Take out of the scene what only the review shows."""

    def close(self) -> None:
        """Release whatever file is open."""

    def _show_moment(self) -> str:
        raise NotImplementedError


class TrackReview(Review):
    def __init__(self, views: ProcedureScene, table: MappingTable, track: Track, times_s: np.ndarray | None) -> None:
        """Where the shots have no rising times, their numbers stand in."""
        super().__init__(views)
        self._table, self._track, self._times_s = table, track, times_s
        if times_s is None or not np.all(np.diff(times_s) > 0):
            times_s = np.arange(len(track), dtype=float)
        self._plot = times_s, track.position_mm, track.similarity
        self.start_s = self.time_s = self.valid_s = float(times_s[0])
        self.end_s = float(times_s[-1])

    def report(self, path: Path) -> Activity[dict[str, Any]]:
        tracked = {"table": self._table.to_bytes(), "track": vars(self._track), "times_s": self._times_s}
        return in_worker("report.track_report", path=str(path), **tracked)

    def _show_moment(self) -> str:
        (times_s, positions_mm, _), table = self._plot, self._table
        position_mm = positions_mm[np.searchsorted(times_s, self.valid_s, side="right") - 1]
        if not np.isfinite(position_mm).all():
            self._views.show_tracking("lost")
            return "Tracking was lost"
        pose = table.axes.organ_to_scanner(position_mm - table.reference_mm) if table.axes else None
        self._views.show_tracking("review", pose)
        return _position_words(position_mm, table)


class RecordReview(Review):
    def __init__(self, views: ProcedureScene, path: Path, *, is_own: bool) -> None:
        """`is_own` if it is the record of the patient in the scene."""
        super().__init__(views)
        self._is_own = is_own
        self.record = open_record(path)
        self.image, self.centre = SCANS, NEWEST
        self._own_views = views.add(ReviewViews)
        self._cine = lru_cache(1)(
            lambda table_id: CineResult.of_table(self.record, self.axes.breathing.table(table_id))
        )

    def load(self) -> Activity[None]:
        """Read the catalogue, and the track's outline a piece at a time."""
        self.read_objects()
        pieces = []
        for number, piece in enumerate(self.record.echoes.outline()):
            if len(piece):
                pieces.append(piece)
                if not number % _PIECES_PER_POLL:
                    yield Stage("Reading the record", piece["time_s"][0] / max(self.end_s, 1))
        self.time_s = self.end_s
        if pieces:
            rows = np.concatenate(pieces)
            n_components = max(int(np.isfinite(rows["least"][:, 2:]).any(axis=0).sum()), 1)
            middles = (rows["least"] + rows["greatest"])[:, 2 : 2 + n_components] / 2
            # Where an earlier table had fewer components, the others must not pass for a loss.
            positions_mm = np.where((rows["n_valid"] == rows["n_tracked"])[:, None], np.nan_to_num(middles), np.nan)
            self._plot = np.maximum.accumulate(rows["time_s"]), positions_mm, rows["least"][:, 0]
            self.time_s = max([float(self._plot[0][-1]), *(version.original_s for version in self.objects.versions)])
        self.valid_s = self.time_s
        if self.objects.image_names and not (pieces and SCANS in self.images):
            self.image = NEWEST

    @property
    def layout(self) -> str:
        if self.image in (SCANS, _BINS):
            return ""
        return "review_projection" if self.objects.shows_projection(self.image) else LAYOUT

    def read_objects(self) -> None:
        self.axes = axes = TimeAxes(self.record)
        self.objects = ReviewedObjects(axes, self._own_views)
        versions = [version for name in axes.names() for version in axes.versions(name) if version.kind != "stream"]
        links_s = [time_s for link in axes.links() if link.state == "approved" for time_s in (link.start_s, link.end_s)]
        self.changes_s = sorted({*links_s, *(version.original_s for version in versions)})
        """When an object got a version, or an anatomy moved."""
        # Rounded outward, so that a slider's ends reach them.
        self.start_s = math.floor(100 * min([0.0, *self.changes_s])) / 100
        self.end_s = math.ceil(100 * max([axes.end_s, *self.changes_s])) / 100
        kept = [NEWEST, *self.objects.image_names] if self.objects.image_names else []
        self.images = [SCANS] * (SCANS in axes.names() or TABLE in axes.names() or not kept)
        self.images += [_BINS] * bool(self.record.versions(*CINE)) + kept

    def summary(self) -> list[str]:
        counts = self.record.summary()
        return [
            f"Record: {self.end_s:.0f} s, {counts['state']}",
            f"Holds: {holdings(self.axes)}",
            f"Gaps: {counts['gaps'] or 'none'}",
        ]

    def choose(self, image: str | None = None, centre: str | None = None) -> None:
        """Afterwards, show the step again."""
        for choice, offered in ((image, self.images), (centre, [NEWEST, *self.objects.labels])):
            if choice is not None and choice not in offered:
                raise InputError(f"Choose one of {', '.join(offered)}; not {choice!r}.")
        self.image, self.centre = image or self.image, centre or self.centre
        self.show_all()

    def show_all(self) -> None:
        self._own_views.bring_others_back()
        self._own_views.reframe()
        self.objects.prepare()
        if self.layout:
            self._views.show_step(self.layout)
        super().show_all()
        # The scene's own models and points lie as they do now, which is wrong before a shift or for another patient.
        if self.layout or not self._is_own or any(link.state == "approved" for link in self.axes.links()):
            self._own_views.set_others_aside(redrawn_too=bool(self.layout))

    def report(self, path: Path) -> Activity[dict[str, Any]]:
        return in_worker("report.report", record=str(self.record.path), path=str(path))

    def hide(self) -> None:
        if not self._views.scene.IsClosing():
            self._own_views.clear()

    def close(self) -> None:
        self.hide()
        self.record.close()

    def _show_moment(self) -> str:
        breath = self.axes.breathing.at(self.valid_s)
        words = [*self._show_organ(breath), *(self._show_bin(breath) if self.image == _BINS else self._show_scan())]
        if self.valid_s == self.time_s:
            words += steering_errors(self.axes, self.time_s)
        self.objects.show(self.valid_s, self.time_s, self.image if self.layout else None, self.centre)
        return "; ".join(words)

    def _show_organ(self, breath: Breath) -> list[str]:
        """The engine's target, plane, images and temperatures of the original time all ride on the organ's transform.

        So that also holds any registration between the two times, as the rigid motion nearest to it at the target.
        """
        views, axes, position = self._views, self.axes, breath.position
        target_mm, focus_mm = (self._stored(name) for name in (TARGET, FOCUS))
        then = ObjectVersion(0, "", self.time_s, self.time_s, "pose", ORGAN, axes.breathing.rest_s(self.time_s))
        passage = axes.passage(then, self.valid_s, breath.pose)
        pose = None if isinstance(passage, str) else passage.pose_near(np.zeros(3) if target_mm is None else target_mm)
        self._related = pose is not None and bool(np.isfinite(pose).all())
        views.show_tracking("review", pose if self._related else None)
        views.show_target(target_mm if self._related else None, focus_mm)
        plane = self._stored(PLANE) if self._related else None
        readout = self.record.readouts.at(self.time_s)
        steered = plane is not None and (self.valid_s != self.time_s or (readout is not None and readout.corrected))
        views.show_plane(pose @ plane if steered else plane)  # type: ignore[operator]
        if TABLE not in axes.names():
            return []
        if not self._related or (breath.why_unknown and not (position and position.valid)):
            views.show_tracking("lost")
            return [breath.why_unknown or "No approved registration relates the two times"]
        if position is None or position.table_id is None:
            return ["Not tracking"]
        words = _position_words(position.position_mm, axes.breathing.table(position.table_id))
        return [words, *["gate open"] * position.gate_open]

    def _show_bin(self, breath: Breath) -> list[str]:
        """Of the cine that came with the table then in force, the bin nearest to the position at the valid time."""
        position = breath.position
        cine = position and position.valid and self._cine(position.table_id)
        if not (position and cine) or (number := nearest_bin(cine.fitted, position.position_mm)) is None:
            self._views.hide_image()
            return ["no bin belongs to this moment"]
        self._views.show_image(ScanImage(cine.bins[number, None], cine.ijk_to_ras, 0), None)
        return [f"cine bin {number}, not acquired then"]

    def _show_scan(self) -> list[str]:
        """An image that was not corrected rides on the organ only once the times differ, and if its breath is known."""
        stored = None if self.layout else self.record.images.at(self.time_s)
        if stored is None:
            self._views.hide_image()
            return []
        pose = np.eye(4) if stored.corrected else None
        if self.valid_s != self.time_s:
            then = Breath(pose) if stored.corrected else self.axes.breathing.at(stored.time_s)
            moved_since = self.axes.state_at(ORGAN, stored.time_s) != self.axes.state_at(ORGAN, self.time_s)
            if then.why_unknown or stored.lost or moved_since or not self._related:
                self._views.hide_image()
                return ["the image cannot be placed at another time"]
            pose = np.eye(4) if then.pose is None else then.pose
        self._views.show_image(stored.image, pose)
        if self.valid_s != self.time_s:
            self._own_views.hold_scan_view(plane_of(stored.image.ijk_to_ras, stored.image.pixels.shape)[:3, 3])
        kind = "spoiled by a loss" if stored.lost else "corrected" if stored.corrected else "not corrected"
        age = f"{self.time_s - stored.time_s:.1f} s old" if self.valid_s == self.time_s else f"of {stored.time_s:.1f} s"
        return [f"image {age}, {kind}"]

    def _stored(self, name: str) -> np.ndarray | None:
        """One of the engine's points or poses at the original time."""
        content = self.axes.element(name, self.time_s).content if name in self.axes.names() else None
        return content and (content.to_ras if name == PLANE else next(iter(content.ras_mm), None))


def _position_words(position_mm: np.ndarray, table: MappingTable) -> str:
    if table.in_plane:
        return "Position {:.2f} mm along read, {:.2f} mm along phase, {:.2f}°".format(*position_mm)
    return f"Position {', '.join(f'{value:.2f}' for value in position_mm)} mm"
