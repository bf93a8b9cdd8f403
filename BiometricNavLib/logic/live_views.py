"""Draws the engine's reports into the scene."""

import numpy as np

from BiometricNavLib.engine.status import Status
from BiometricNavLib.logic.viewer_link import LiveImage
from BiometricNavLib.scene.procedure_scene import ProcedureScene
from BiometricNavLib.signals import DEPTH_MM_PER_S, ScanImage
from BiometricNavLib.tracking.probe_check import ProbeCheck

_PLANE_MM = 300.0


class LiveViews:
    """Only the present step's views are drawn. The organ's transform always is, since anything may ride on it."""

    def __init__(self, views: ProcedureScene) -> None:
        self.probe = ProbeCheck()
        self.image_spoiled = False
        """Whether tracking failed during the image on show."""
        self._views = views
        self._plane_mm = np.full(2, _PLANE_MM)
        self._coverage: np.ndarray | None = None

    def show_pose(self, status: Status, pose: np.ndarray | None) -> None:
        state = status.state if status.state in ("idle", "training", "tracking", "lost") else "stale"
        if state == "tracking" and pose is None and status.organ_to_scanner is not None:
            state = "stale"  # The report says tracking, but the pose's own message does not.
        self._views.show_tracking(state, pose)  # type: ignore[arg-type]
        self._views.show_target(status.target_organ_mm, status.focus_ras_mm)
        if status.plane_to_organ is not None and state in ("idle", "training", "tracking"):
            following = pose is not None and status.correcting and not status.why_not_steering
            self._views.show_plane(pose @ status.plane_to_organ if following else status.plane_to_organ, self._plane_mm)

    def show_image(self, live: LiveImage) -> None:
        image = live.image
        self.image_spoiled = not live.valid
        self._plane_mm = np.linalg.norm(image.ijk_to_ras[:3, :2], axis=0) * image.pixels.shape[:0:-1]
        show_scan(self._views, image, corrected=live.in_organ_frame)

    def show_reports(self, reports: list[Status], step: str, depth_window_mm: list[float] | None) -> None:
        views, newest = self._views, reports[-1]
        echoes = [report.echo for report in reports if report.echo is not None][-8:]
        if echoes and newest.sample_rate_hz and step == "setup":
            columns = [self.probe.add(echo) for echo in echoes if len(echo) == len(echoes[-1])]
            views.append_m_mode(columns, (0, len(echoes[-1]) * DEPTH_MM_PER_S / newest.sample_rate_hz), depth_window_mm)
            views.show_echo(echoes[-1], newest.sample_rate_hz, depth_window_mm)
        if step in ("train", "verify") and (navigators := [report.navigator for report in reports if report.navigator]):
            for each in navigators[-8:]:
                if each["field_of_view_mm"] > 0:
                    views.append_navigator(each["profiles"], each["field_of_view_mm"], each["edge_mm"])  # type: ignore[arg-type]
        if newest.coverage and not np.array_equal(newest.coverage["counts"], self._coverage):  # type: ignore[arg-type]
            self._coverage = newest.coverage["counts"]
            views.show_coverage(newest.coverage["edges_mm"], self._coverage)
        batches = [report.points for report in reports if report.points is not None]
        if batches:
            points = np.concatenate([batch for batch in batches if batch.shape[1] == batches[-1].shape[1]])
            views.append_track(np.maximum.accumulate(points[:, 0]), points[:, 2:], points[:, 1])


def show_scan(views: ProcedureScene, image: ScanImage, *, corrected: bool) -> None:
    """A corrected image is in the organ frame, so it rides on the organ as it is. Any other stays in the scanner."""
    views.show_image(image, np.eye(4) if corrected else None)
