"""The logic's state, and the poll that moves it on. Nothing here starts hardware."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.status import Status
from BiometricNavLib.errors import BiometricNavError, DeviceError, InputError
from BiometricNavLib.logic.dependencies import ensure_packages
from BiometricNavLib.logic.feature import Feature
from BiometricNavLib.logic.runner import Runner
from BiometricNavLib.logic.settings import Settings, SettingsNode
from BiometricNavLib.logic.steps import PROCEDURES
from BiometricNavLib.scene.procedure_scene import ProcedureScene
from BiometricNavLib.simulation.suite_process import SuiteProcess

if TYPE_CHECKING:
    from BiometricNavLib.logic.live_views import LiveViews
    from BiometricNavLib.logic.review import Review
    from BiometricNavLib.logic.session import Session
    from BiometricNavLib.tracking.estimate import Track
    from BiometricNavLib.tracking.table import MappingTable

POLL_INTERVAL_S = 1 / 30


class LogicBase(Runner):
    def __init__(self, scene: Any) -> None:
        super().__init__()
        self.scene = scene
        self.views = ProcedureScene(scene)
        self.session: Session | None = None
        self.live_views: LiveViews | None = None
        self.suite: SuiteProcess | None = None
        self.review: Review | None = None
        self.track: Track | None = None
        """Of the last recording that was tracked."""
        self.interrupted: tuple[Profile, Path] | None = None
        """The profile and record of an engine that died."""
        self._settings = SettingsNode(scene, Settings)
        self.features: list[Feature] = []
        self._observers = [scene.AddObserver(scene.StartCloseEvent, lambda *_: self._on_scene_close())]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def settings(self) -> Settings:
        return self._settings.read()

    def change_settings(self, **changes: Any) -> None:
        self._settings.change(**changes)

    @property
    def status(self) -> Status:
        if self.session:
            return self.session.status
        return Status(state="stale", reason="the engine has stopped") if self.interrupted else Status()

    @property
    def has_table(self) -> bool:
        return self._settings.has_table()

    @property
    def table(self) -> "MappingTable | None":
        from BiometricNavLib.tracking.table import MappingTable

        return MappingTable.from_bytes(self._settings.read_table()) if self.has_table else None

    def keep_table(self, table: "MappingTable") -> None:
        self._settings.write_table(table.to_bytes())
        self.forget_result("verify")
        self.views.show_table(table)
        self.views.show_coverage(table.quality.coverage.edges_mm, table.quality.coverage.counts)

    def keep_result(self, task: str, summary: list[str]) -> None:
        self.change_settings(results=self.settings.results | {task: summary})

    def forget_result(self, task: str) -> None:
        self.change_settings(results={name: lines for name, lines in self.settings.results.items() if name != task})

    def show_step(self, step: str) -> None:
        """Switch the views to a step. In "review" they show what is under review, and in every other what is live."""
        if step not in (steps := PROCEDURES[self.settings.procedure]):
            raise InputError(f"The steps of this procedure are {', '.join(steps)}; not {step!r}.")
        was_reviewing = self.reviewing
        self.change_settings(step=step)
        if self.review and self.reviewing and not was_reviewing:
            self.review.show_all()
        elif self.review and was_reviewing and not self.reviewing:
            self._leave_review(self.review)
        self.views.show_step(next(filter(None, (feature.layout(step) for feature in self.features)), step))

    def why_not(self, action: str) -> str:
        """What the method of this name still needs; empty if it can be called."""
        feature, _, name = action.rpartition(".")
        needs = getattr(getattr(self, feature, None) if feature else self, "NEEDS", {})
        if name not in needs:
            raise InputError(f"No action {action!r} has needs; name one as 'verify' or 'thermometry.sonicate'.")
        return next(filter(None, (need(self) for need in needs[name])), "")

    def require(self, action: str) -> None:
        if missing := self.why_not(action):
            raise InputError(missing)

    def prepare(self, action: str) -> None:
        """Refuse what cannot be done now, and install what is missing. Only then may the activities be imported."""
        self.require(action)
        ensure_packages()

    def poll(self) -> None:
        """Take the engine's reports, update the scene and move any activity on. It never waits."""
        if session := self.session:
            try:
                self._draw(session.poll())
            except InputError as error:  # Something that cannot be drawn must not stop the polling.
                self.failure = error
            except DeviceError as error:
                if session.ready:
                    self.interrupted = session.profile, session.record_path
                self.cancel()
                self.end_session()
                self.failure = error
        for feature in self.features:
            try:
                feature.poll()
            except BiometricNavError as error:
                self.failure = error
        self._advance()

    def wait(
        self, seconds: float | None = None, until: Callable[[], object] | None = None, timeout_s: float = 1200
    ) -> None:
        """Keep polling: for `seconds`, or `until` a condition holds, or else until nothing is under way.

        Raises the error of an activity or an engine that fails meanwhile.
        """
        start_s = time.perf_counter()
        while True:
            self.poll()
            if failure := self.failure:
                self.failure = None
                raise failure
            waited_s = time.perf_counter() - start_s
            if until() if until else not self.activity if seconds is None else waited_s >= seconds:
                return
            if waited_s > timeout_s:
                raise BiometricNavError(f"Gave up waiting after {timeout_s:g} s. {self.status.line()}")
            self.idle()

    def idle(self) -> None:
        """Pass the time between two polls of `wait`."""
        time.sleep(POLL_INTERVAL_S)

    def end_session(self) -> None:
        session, self.session, self.live_views = self.session, None, None
        if session:
            self._release_record()
            was_running = session.ready
            if (cause := session.close()) and was_running:
                self.failure = DeviceError(cause)
            if self.views.tracking_state in ("tracking", "lost") and not self.reviewing:
                self.views.show_tracking("stale")

    def stop(self) -> None:
        """End the engine, which completes its record, and the virtual suite."""
        self.cancel()
        with ExitStack() as children:
            if self.suite:
                children.callback(self.suite.close)
            for feature in self.features:
                children.callback(feature.end_procedure)
            self.suite = self.interrupted = None
            self.end_session()

    def end_review(self) -> None:
        if self.review:
            self._release_record()
            if self.reviewing and not self.scene.IsClosing():
                self._leave_review(self.review)
            self.review.close()
        self.review = None

    def close(self) -> None:
        """Stop everything, and let go of the scene."""
        self._on_scene_close()
        self.views.close()
        while self._observers:
            self.scene.RemoveObserver(self._observers.pop())

    @property
    def reviewing(self) -> bool:
        return self.review is not None and self.settings.step == "review"

    def _leave_review(self, review: "Review") -> None:
        """Nothing of the past, or of another patient, may stay to be taken for the present."""
        review.hide()
        self.views.restart_scrolling()
        self.views.hide_image()
        self.views.show_target(None, None)
        self.views.show_plane(None)
        self.views.show_tracking("idle")

    def _release_record(self) -> None:
        for feature in self.features:
            feature.release_record()

    def _on_scene_close(self) -> None:
        self.track = self.failure = None
        self.stop()  # A record that could not be finished is still reported.
        self.end_review()
        for feature in self.features:
            feature.reset()

    def _draw(self, reports: list[Status]) -> None:
        session, live = self.session, self.live_views
        if session is None or live is None or not session.ready or self.reviewing:
            return
        live.show_pose(session.status, session.pose())
        if image := session.take_image():
            live.show_image(image)
        if reports:
            live.show_reports(reports, self.settings.step, self.settings.depth_mm)
