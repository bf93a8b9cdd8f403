"""Looks back through a record, or through the track of a recording. Browsing changes nothing."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from BiometricNavLib.logic.activity import Activity, Stage
from BiometricNavLib.logic.live_views import show_scan
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.scene.procedure_scene import ProcedureScene
from BiometricNavLib.tracking.estimate import Track
from BiometricNavLib.tracking.table import MappingTable

_ROWS_PER_POLL = 20_000
_MOST_POINTS = 100_000
_FRESH_S = 0.5


class Review:
    """A track against time. `show` puts one moment of it into the scene."""

    def __init__(self, views: ProcedureScene) -> None:
        self.start_s = self.end_s = self.time_s = 0.0
        self.description = ""
        """What held at `time_s`."""
        self._views = views
        self._plot = np.zeros(0), np.zeros((0, 1)), np.zeros(0)

    def show_all(self) -> None:
        self._views.show_track(*self._plot)
        self.show(self.time_s)

    def show(self, time_s: float) -> None:
        self.time_s = min(max(float(time_s), self.start_s), self.end_s)
        self._views.show_time_cursor(self.time_s)
        self.description = self._show_moment(self.time_s)

    def close(self) -> None:
        """Release whatever file is open."""

    def _show_moment(self, time_s: float) -> str:
        raise NotImplementedError

    def _show_position(self, table: MappingTable, position_mm: np.ndarray) -> tuple[np.ndarray | None, str]:
        if not np.isfinite(position_mm).all():
            self._views.show_tracking("lost")
            return None, "Tracking was lost"
        pose = table.axes.organ_to_scanner(position_mm - table.reference_mm) if table.axes else None
        self._views.show_tracking("review", pose)
        return pose, f"Position {', '.join(f'{value:.2f}' for value in position_mm)} mm"


class TrackReview(Review):
    def __init__(self, views: ProcedureScene, table: MappingTable, track: Track, times_s: np.ndarray | None) -> None:
        """Where the shots have no rising times, their numbers stand in."""
        super().__init__(views)
        self._table = table
        if times_s is None or not np.all(np.diff(times_s) > 0):
            times_s = np.arange(len(track), dtype=float)
        self._plot = times_s, track.position_mm, track.similarity
        self.start_s = self.time_s = float(times_s[0])
        self.end_s = float(times_s[-1])

    def _show_moment(self, time_s: float) -> str:
        times_s, positions_mm, _ = self._plot
        return self._show_position(self._table, positions_mm[np.searchsorted(times_s, time_s, side="right") - 1])[1]


class RecordReview(Review):
    def __init__(self, views: ProcedureScene, path: Path) -> None:
        super().__init__(views)
        self.record = record = open_record(path)
        self.end_s = record.duration_s
        self._table = lru_cache(2)(lambda table_id: MappingTable.from_bytes(record.payload(table_id)))

    def load(self) -> Activity[None]:
        """Read the track a piece at a time, keeping every loss but only as many points as a plot can use."""
        echoes = self.record.echoes
        stride, pieces = len(echoes) // _MOST_POINTS + 1, []
        for done, piece in enumerate(echoes.pieces(_ROWS_PER_POLL)):
            yield Stage("Reading the record", done * _ROWS_PER_POLL / len(echoes))
            tracked = piece.positions()
            starts = np.arange(0, len(tracked.valid), stride)
            if len(starts):
                positions_mm = np.where(
                    np.logical_and.reduceat(tracked.valid, starts)[:, None], tracked.position_mm[starts], np.nan
                )
                pieces.append((tracked.time_s[starts], positions_mm, tracked.similarity[starts]))
        if pieces:
            times_s, positions, similarity = zip(*pieces, strict=True)
            n_components = min(each.shape[1] for each in positions)
            positions_mm = np.concatenate([each[:, :n_components] for each in positions])
            self._plot = np.maximum.accumulate(np.concatenate(times_s)), positions_mm, np.concatenate(similarity)
            self.time_s = float(self._plot[0][-1])

    def close(self) -> None:
        self.record.close()

    def _show_moment(self, time_s: float) -> str:
        moment, views = self.record.at(time_s), self._views
        commands = {
            name: self.record.payload(each.id)
            for (kind, name), each in moment.versions.items()
            if kind == "command" and name in ("set_plane", "set_target")
        }
        position, pose = moment.echo.position if moment.echo and time_s - moment.echo.time_s < _FRESH_S else None, None
        if position is None or position.table_id is None:
            views.show_tracking("review")
            text = "Not tracking"
        else:
            pose, text = self._show_position(self._table(position.table_id), position.position_mm)
            text += "; gate open" * position.gate_open
        aim = commands.get("set_target", {})
        views.show_target(aim.get("target_organ_mm"), aim.get("focus_ras_mm"))
        plane = np.array(commands["set_plane"]["plane_to_organ"]) if "set_plane" in commands else None
        steered = plane is not None and pose is not None and moment.readout is not None and moment.readout.corrected
        views.show_plane(pose @ plane if steered else plane)  # type: ignore[operator]
        if stored := moment.image:
            show_scan(views, stored.image, corrected=stored.corrected)
            kind = "spoiled by a loss" if stored.lost else "corrected" if stored.corrected else "not corrected"
            text += f"; image {time_s - stored.time_s:.1f} s old, {kind}"
        else:
            views.hide_image()
        return text
