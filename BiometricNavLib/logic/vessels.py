"""`logic.vessels`: a roadmap from a contrast run, shown beside the subtraction and kept in the record."""

import os
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import slicer

from BiometricNavLib.errors import InputError
from BiometricNavLib.logic.activity import Activity, in_worker
from BiometricNavLib.logic.availability import idle
from BiometricNavLib.logic.dependencies import ensure_packages
from BiometricNavLib.logic.feature import Feature
from BiometricNavLib.logic.node_inputs import as_file
from BiometricNavLib.logic.steps import PROCEDURES, VESSELS
from BiometricNavLib.scene.heat_overlay import ijk_to_parent
from BiometricNavLib.scene.vessel_views import VesselViews
from BiometricNavLib.vessels.settings import POLARITIES

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic


def _has_run(logic: "ProcedureLogic") -> str:
    return "" if logic.vessels.views.run else "Make a roadmap first."


class Vessels(Feature):
    NEEDS: ClassVar = {
        "enhance": (idle,),
        "example": (idle,),
        "update": (idle, _has_run),
        "place_sample": (_has_run,),
        "clear_samples": (_has_run,),
        "show_frame": (_has_run,),
        "curve_at": (_has_run,),
    }
    frame = 0
    """The frame under the overlay."""
    _probed: tuple[int, ...] = ()

    @cached_property
    def views(self) -> VesselViews:
        return self.logic.views.add(VesselViews)

    @property
    def n_frames(self) -> int:
        return run.GetImageData().GetDimensions()[2] if (run := self.views.run) else 0

    def enhance(self, source: Any, **options: Any) -> None:
        """Make the roadmap of a file, a sequence, a volume whose slices are times, or an array.

        `options` are `frame_rate_hz`, `pixel_mm` and `linear`, where the source lacks them, and `vessel_roadmap`'s.
        """
        if source is None:
            raise InputError("Choose a file, a volume or a sequence.")
        self._begin("enhance", source, options)

    def example(self, **options: Any) -> None:
        """The same for a simulated run in which the patient moves."""
        self._begin("example", None, options)

    def update(self, **options: Any) -> None:
        """Make the last run's roadmap again, with the samples that the user has placed."""
        self.logic.require("vessels.update")
        placed = {
            kind: self.views.to_pixels(slicer.util.arrayFromMarkupsControlPoints(self.views.points(kind), world=True))
            for kind in ("add", "remove")
        }
        self._begin("update", self.views.run, placed | options)

    def place_sample(self, is_vessel: bool = True) -> None:
        """Let the user's next click mark a vessel, or something that is not one. `update` applies it."""
        self.logic.require("vessels.place_sample")
        self.logic.views.heat.start_placing(self.views.points("add" if is_vessel else "remove"))

    def clear_samples(self) -> None:
        self.views.clear_points()

    def show_frame(self, frame: int) -> None:
        self.logic.require("vessels.show_frame")
        if frame not in range(self.n_frames):
            raise InputError(f"The frames are numbered from 0 to {self.n_frames - 1}; not {frame!r}.")
        self.frame = int(frame)
        self.views.show_frame(self.frame)

    def curve_at(self, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Plot and return the times and the dilution curve of the 3 x 3 pixels around one."""
        self.logic.require("vessels.curve_at")
        frames, facts = slicer.util.arrayFromVolume(self.views.run), self.views.facts
        if row not in range(frames.shape[1]) or column not in range(frames.shape[2]):
            raise InputError(f"({row}, {column}) is no pixel of the {frames.shape[1]} x {frames.shape[2]} image.")
        row, column = int(row), int(column)
        values = frames[:, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].mean(axis=(1, 2))
        curve = POLARITIES.get(facts["contrast"], -1) * (values - values[: facts["mask_frames"]].mean())
        times_s, arrival_s = np.array(facts["times_s"]), self.views.arrival_s(row, column)
        finding = f"arrival at {arrival_s:.1f} s" if np.isfinite(arrival_s) else "no vessel"
        self.views.show_curve(times_s, curve, arrival_s, f"Row {row}, column {column}: {finding}")
        return times_s, curve

    def poll(self) -> None:
        scene = self.logic.scene
        if scene.IsBatchProcessing() or not self.views.run or self.logic.settings.step != "vessels":
            return
        self.views.show_overlay()
        cursor, ras_mm = scene.GetFirstNodeByClass("vtkMRMLCrosshairNode"), [0.0] * 3
        if cursor and cursor.GetCursorPositionRAS(ras_mm):
            for pixel in map(tuple, self.views.to_pixels(np.array([ras_mm])).tolist()):
                if pixel != self._probed:
                    self._probed = pixel
                    self.curve_at(*pixel)

    def reset(self) -> None:
        self.frame, self._probed = 0, ()

    def _begin(self, action: str, source: Any, options: dict[str, Any]) -> None:
        self.logic.require(f"vessels.{action}")
        ensure_packages()
        self.logic.begin("the roadmap", self._work(source, options))

    def _work(self, source: Any, options: dict[str, Any]) -> Activity[None]:
        logic, is_same_run = self.logic, source is not None and source is self.views.run
        with tempfile.TemporaryDirectory() as scratch:
            frames, stated = self._frames_of(source)
            path = "" if source is None else as_file(frames, "frames", Path(scratch))
            result = yield from in_worker("vessel_jobs.enhance", path=path, stated=stated, options=options, out=scratch)
            with np.load(Path(scratch, "images.npz")) as stored:
                images = dict(stored)
        if not is_same_run:
            self.views.clear_points()
        self.reset()
        self.views.show(images, result)
        logic.keep_result("vessels", result["summary"])
        if "vessels" not in PROCEDURES[logic.settings.procedure] and not logic.session:
            logic.change_settings(procedure=VESSELS)
        if "vessels" in PROCEDURES[logic.settings.procedure]:
            logic.show_step("vessels")
        self.views.show_overlay()
        self.curve_at(*np.unravel_index(images["image"].argmax(), images["image"].shape))
        if result["facts"]["contrast"] != "none" and not result["is_example"]:
            self._keep(images, result)

    def _frames_of(self, source: Any) -> tuple[Any, dict[str, Any]]:
        """A path or an array, and what is known of an array."""
        from BiometricNavLib.logic.phase_nodes import node_frames

        if source is None or isinstance(source, str | os.PathLike):
            return source, {}
        if not isinstance(source, slicer.vtkMRMLNode):
            return source, {"times_s": None}
        frames, ijk_to_ras, times_s = node_frames(source, None, True)
        stated = {"times_s": times_s, "pixel_mm": np.linalg.norm(ijk_to_ras[:3, 1::-1], axis=0).tolist()}
        if source is self.views.run:
            stated |= {name: self.views.facts[name] for name in ("times_s", "notes")}
        if frames.shape[1] > 1:
            raise InputError(f"{source.GetName()!r} has several slices in each frame; a contrast run has one.")
        return frames[:, 0], stated

    def _keep(self, images: dict[str, np.ndarray], result: dict[str, Any]) -> None:
        from BiometricNavLib.procedure.contents import Image

        keeper, ijk_to_ras = self.logic.history.keeper, ijk_to_parent(self.views.run)
        details = {name: result["facts"][name] for name in ("method", "contrast")} | {"kind": "X-ray projection"}
        for key, name in (("arrival_s", "contrast arrival time"), ("image", "vessel roadmap")):
            unit = {"unit": "s"} if key == "arrival_s" else {}
            image = Image(images[key][None], ijk_to_ras)
            keeper.keep(name, image, anatomy=None, role="projection", details=details | unit)
