"""`logic.thermometry`: baselines, temperature, probes and limits. Docs/temperature-in-slicer.md shows it in use."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import slicer

from BiometricNavLib.arrays import positive_number, real_array
from BiometricNavLib.engine.thermal.regions import moved_regions
from BiometricNavLib.errors import BiometricNavError, InputError
from BiometricNavLib.logic.dependencies import ensure_packages
from BiometricNavLib.logic.heat_display import HeatDisplay
from BiometricNavLib.logic.heat_probes import MOST_PROBES
from BiometricNavLib.logic.heat_sources import Reading, live_reading
from BiometricNavLib.logic.node_inputs import as_points
from BiometricNavLib.logic.region_masks import region_mask
from BiometricNavLib.logic.steps import RECORDED
from BiometricNavLib.scene.organ import with_parents

if TYPE_CHECKING:
    from BiometricNavLib.logic.base import LogicBase

_SCAN = ("echo_time_s", "field_t", "fat_suppressed", "phase_scale")


class Thermometry:
    def __init__(self, logic: "LogicBase") -> None:
        self.display = HeatDisplay(logic)
        self.limits: list[dict[str, Any]] = []
        """The regions that the engine was last given."""
        self._logic, self._heat = logic, logic.views.heat
        self._beam: dict[str, np.ndarray] = {}
        self._coverage: np.ndarray | None = None

    @property
    def live(self) -> Reading:
        """The present peak, or why there is none, whatever the views show."""
        return live_reading(self._logic.status)

    @property
    def scan(self) -> dict[str, Any]:
        """What the operator has said of the sequence. The virtual scanner's is never saved, lest a real one get it."""
        if suite := self._logic.suite:
            return {name: getattr(suite.settings, name) for name in _SCAN[:2]} | {"fat_suppressed": True}
        return {name: getattr(self._logic.settings, name) for name in _SCAN}

    def record_baselines(self, seconds: float | None = None, fat: Any = None, segment: str | None = None) -> None:
        """Image the unheated organ through several breaths, then measure every frame. It replaces earlier baselines.

        `fat` is a region, as at end expiration, to leave unmeasured. Without one, set `fat_suppressed`.
        """
        self._prepare("record_baselines")
        from BiometricNavLib.logic.activities import record_baselines

        self._send_beam()  # It may have been drawn before the engine started.
        seconds = self._logic.settings.baselines_s if seconds is None else seconds
        left_out = None
        if fat is not None:
            mask, ijk_to_organ = region_mask(fat, segment, self._logic.views.organ_transform)
            left_out = {"mask": mask, "ijk_to_organ": ijk_to_organ}
        self._logic.begin("the baselines", record_baselines(self._logic, seconds, left_out))

    def stop(self) -> None:
        self._command("stop_thermometry")

    def check_sonication(self, seconds: float = 15.0) -> None:
        """Watch a low-power sonication, to confirm the phase sign and the focus. The virtual suite fires its own."""
        work = self._prepare("check_sonication").check_sonication(self._logic, seconds)
        self._logic.begin("the test sonication", work)

    def sonicate(self, power_w: float = 18.0, seconds: float = 40.0) -> None:
        """Heat the virtual patient's target. The device fires only while the gate is open."""
        self._logic.require("sonicate")
        assert self._logic.suite is not None
        self._logic.suite.send("sonicate", power_w=power_w, seconds=seconds, mode="steered")

    def set_beam(self, origin_ras_mm: np.ndarray, end_ras_mm: np.ndarray) -> None:
        """Show the tracking beam. The engine warns if it crosses the focus."""
        along_mm = end_ras_mm - origin_ras_mm
        self._logic.views.show_beam(origin_ras_mm, along_mm, float(np.linalg.norm(along_mm)))
        self._beam = {"origin_ras_mm": origin_ras_mm, "end_ras_mm": end_ras_mm}
        self._send_beam()

    def set_limit(
        self,
        region: Any,
        max_change_c: float | None = None,
        max_dose_cem43: float | None = None,
        *,
        frame: str = "organ",
        segment: str | None = None,
    ) -> None:
        """Alarm and close the gate when a closed curve, ROI or segment passes a limit. It replaces one of its name.

        In the "organ" frame the region is as at end expiration, and is carried. In the "scanner" frame it stays still.
        """
        self._logic.require("set_limits")
        views = self._logic.views
        given = {"max_change_c": max_change_c, "max_dose_cem43": max_dose_cem43}
        if not (limits := {name: positive_number(name, value) for name, value in given.items() if value is not None}):
            raise InputError("Give a limit on the rise, the dose or both.")
        if frame not in ("organ", "scanner"):
            raise InputError(f"The frame is 'organ' or 'scanner', not {frame!r}.")
        mask, ijk_to_organ = region_mask(region, segment, views.organ_transform)
        if frame == "scanner" and views.organ_transform in with_parents(region):
            raise InputError(f"{region.GetName()!r} moves with the organ: release it, or draw it in the scanner frame.")
        name = f"{region.GetName()}: {segment}" if segment else region.GetName()
        new = {"name": name, "mask": mask, "ijk_to_organ": ijk_to_organ, "frame": frame} | limits
        self._send_limits([*(each for each in self.limits if each["name"] != name), new])
        if frame == "organ":
            views.carry(region)

    def remove_limit(self, name: str) -> None:
        if all(each["name"] != name for each in self.limits):
            raise InputError(f"There is no limit named {name!r}.")
        self._send_limits([each for each in self.limits if each["name"] != name])

    def move_anatomy(self, old_to_new: np.ndarray) -> None:
        """Take heat, dose and the organ's limits along with a patient who has shifted within the organ frame."""
        if session := self._logic.session:
            session.command("move_anatomy", old_to_new=old_to_new)
            self.limits = moved_regions(self.limits, old_to_new)
            self._heat.show_limits(self.limits)

    def forget_limits(self) -> None:
        """Limits end with their engine."""
        self.limits = []
        self._heat.show_limits([])

    def draw_region(self, frame: str = "organ") -> Any:
        """Start a closed curve for the user to place. In the organ frame it can be drawn on the moving image."""
        curve = self._heat.new_markup("Region")
        if frame == "organ":
            self._logic.views.carry(curve)
        self._heat.start_placing(curve)
        return curve

    def set_probes(self, points: Any) -> None:
        """A point list, rows of RAS millimetres as at end expiration, or None. The first six are read."""
        if not isinstance(points, slicer.vtkMRMLMarkupsFiducialNode | None):
            rows = as_points(points, len(np.atleast_2d(real_array("The probes", points))), "A probe")
            if len(rows) > MOST_PROBES:
                raise InputError(f"There can be {MOST_PROBES} probes, not {len(rows)}.")
            points = self._heat.new_markup("Probes")
            for row in rows:
                points.AddControlPoint(*row)
        if points is not None and self._logic.settings.procedure != RECORDED:
            self._logic.views.carry(points)
        self._heat.use_probe_points(points)
        self.display.refresh()

    def add_probe(self) -> None:
        """Let the user's next click place a probe."""
        if self._heat.probe_points is None:
            self.set_probes(self._heat.new_markup("Probes"))
        self._heat.start_placing(self._heat.probe_points)

    def read_probes(self) -> dict[str, tuple[float, float]]:
        """Each probe's rise and its standard deviation in the frame on show; NaN where there is no temperature."""
        heat, probes = self.display.heat_map, self.display.probes
        values = heat.sample(probes.points_mm) if heat else np.full((len(probes.names), 2), np.nan)
        return {name: (change_c, sd_c) for name, (change_c, sd_c) in zip(probes.names, values.tolist(), strict=True)}

    def measure(self, source: Any, baselines: int, **options: Any) -> None:
        """Measure a file, a folder, or a volume or sequence of phase, whose first `baselines` frames are unheated.

        `options` are those of `read_phase` and `temperature`, `slice_number`, and a region of `fat` with its
        `segment`. With a node, `magnitude` is a node too; or `source` is the real part, and `imaginary` the other.
        """
        work = self._prepare("measure").measure(self._logic, source, options | {"baselines": baselines})
        self._logic.begin("the temperature", work)

    @property
    def browser(self) -> Any:
        """The sequence browser of the measured series, if there is one."""
        return self._heat.series.browser

    def show_frame(self, frame: int) -> None:
        """Show one frame of the measured series, from 0."""
        self._logic.require("show_frame")
        if frame not in range(count := self.browser.GetNumberOfItems()):
            raise InputError(f"The frames are numbered from 0 to {count - 1}; not {frame!r}.")
        self.browser.SetSelectedItemNumber(int(frame))
        self.display.refresh()

    def layout(self, step: str) -> str:
        """The layout of a step depends on what there is to show."""
        self.display.refresh()
        if step == "temperature" and self._logic.settings.procedure == RECORDED:
            return "series"
        return "temperature" if step == "review" and self.display.reading.words else step

    def poll(self) -> None:
        if self._logic.scene.IsBatchProcessing():
            return
        try:
            self.display.refresh()
        except BiometricNavError as error:  # It must not stop the polling, nor leave an old map on show.
            self.display.close()
            self._logic.failure = error
        if not (self._logic.session or self._logic.interrupted) and self._logic.views.find("Limit/1"):
            self.forget_limits()
        coverage = (self._logic.status.temperature or {}).get("coverage")
        if coverage and not np.array_equal(coverage["counts"], self._coverage):  # type: ignore[arg-type]
            self._coverage = coverage["counts"]
            self._heat.show_coverage(coverage["edges_mm"], coverage["counts"])

    def _send_beam(self) -> None:
        if self._beam and (session := self._logic.session) and session.ready:
            session.command("set_beam", **self._beam)

    def _send_limits(self, regions: list[dict[str, Any]]) -> None:
        self._command("set_limits", regions=regions)
        self.limits = regions
        self._heat.show_limits(regions)

    def _command(self, name: str, **arguments: Any) -> None:
        self._logic.require(name)
        assert self._logic.session is not None
        self._logic.session.command(name, **arguments)

    def _prepare(self, action: str) -> ModuleType:
        self._logic.require(action)
        ensure_packages()
        from BiometricNavLib.logic import heat_activities

        return heat_activities
