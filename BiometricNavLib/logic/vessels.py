"""`logic.vessels`: a roadmap from a contrast run, shown beside the subtraction and kept in the record."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import slicer

from BiometricNavLib.errors import InputError
from BiometricNavLib.logic.activity import Activity, in_worker, scratch_folder
from BiometricNavLib.logic.availability import idle
from BiometricNavLib.logic.feature import Feature
from BiometricNavLib.logic.node_inputs import as_file, placed_points
from BiometricNavLib.logic.steps import PROCEDURES, VESSELS
from BiometricNavLib.scene.vessel_views import VesselViews
from BiometricNavLib.scene.vtk_arrays import ijk_to_parent
from BiometricNavLib.vessels.settings import POLARITIES

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic


_SAMPLES = ("add", "remove")
_OF_SOURCE = ("frame_rate_hz", "pixel_mm", "linear")
"""The options that the run in the scene already holds."""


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
        """Make the last run's roadmap again, with its options and the samples that the user has placed."""
        self._begin("update", self.views.run, options)

    def place_sample(self, is_vessel: bool = True) -> None:
        """Let the user's next click mark a vessel, or something that is not one. `update` applies it."""
        self.logic.require("vessels.place_sample")
        self.logic.views.start_placing(self.views.points("add" if is_vessel else "remove"))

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
        finding = f": arrival at {arrival_s:.1f} s" if np.isfinite(arrival_s) else ""
        self.views.show_curve(times_s, curve, arrival_s, f"Row {row}, column {column}{finding}")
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
        self.logic.prepare(f"vessels.{action}")
        self.logic.begin("the roadmap", self._work(source, options))

    def _work(self, source: Any, options: dict[str, Any]) -> Activity[None]:
        logic, is_same_run = self.logic, source is not None and source is self.views.run
        name = self.views.facts["name"] if is_same_run else _name_of(source)
        if is_same_run:
            options = self._options_again(options)
        if "times_s" in options:
            raise InputError("The times come from the run, or from frame_rate_hz.")
        with scratch_folder() as scratch:
            frames, stated = self._frames_of(source)
            path = "" if source is None else as_file(frames, "frames", Path(scratch))
            result = yield from in_worker("vessels.enhance", path=path, stated=stated, options=options, out=scratch)
            with np.load(Path(scratch, "images.npz")) as stored:
                images = dict(stored)
        self.reset()
        chosen = {key: value for key, value in options.items() if key not in (*_SAMPLES, *_OF_SOURCE)}
        result["facts"] |= {"name": name, "options": chosen}
        self.views.show(images, result)
        samples = {kind: np.reshape(options.get(kind, ()), (-1, 2)) for kind in _SAMPLES}
        for kind, pixels in samples.items():
            slicer.util.updateMarkupsControlPointsFromArray(self.views.points(kind), self.views.to_ras(pixels))
        summary = [f"Run: {name}, {np.ptp(result['facts']['times_s']):.1f} s", *result["summary"]]
        logic.keep_result("vessels", summary)
        if "vessels" not in PROCEDURES[logic.settings.procedure] and not logic.session:
            logic.change_settings(procedure=VESSELS)
        if "vessels" in PROCEDURES[logic.settings.procedure]:
            logic.show_step("vessels")
        self.views.show_overlay()
        self.curve_at(*np.unravel_index(images["image"].argmax(), images["image"].shape))
        if result["facts"]["contrast"] != "none" and not result["is_example"]:
            logic.keep_result("vessels", [*summary, self._keep(images, result["facts"], samples)])

    def _options_again(self, changes: dict[str, Any]) -> dict[str, Any]:
        if any(changes.get(name) is not None for name in _OF_SOURCE[1:]):
            raise InputError("To change pixel_mm or linear, make the roadmap from its source again.")
        placed = {}
        for kind in _SAMPLES:
            points_mm = np.reshape(list(placed_points(self.views.points(kind)).values()), (-1, 3))
            placed[kind] = self.views.to_pixels(points_mm)
            if len(placed[kind]) < len(points_mm):
                raise InputError("A sample lies outside the image: drag it in, or clear the samples.")
        return self.views.facts["options"] | placed | changes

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

    def _keep(self, images: dict[str, np.ndarray], facts: dict[str, Any], samples: dict[str, np.ndarray]) -> str:
        """With the frame that it overlays, and all that the user chose."""
        details = facts["options"] | {"method": facts["method"], "contrast": facts["contrast"]}
        details |= {kind: pixels.tolist() for kind, pixels in samples.items() if len(pixels)}
        kept = {
            "frame before contrast": (images["frames"][0], {}),
            "contrast arrival time": (images["arrival_s"], {"unit": "s"}),
            "vessel roadmap": (images["image"], details),
        }
        return self.logic.history.keep_images(kept, ijk_to_parent(self.views.run), placed=False)


def _name_of(source: Any) -> str:
    """For the panel alone: a name may identify the patient, so it stays out of the record."""
    if isinstance(source, slicer.vtkMRMLNode):
        return source.GetName()
    return Path(source).name if isinstance(source, str | os.PathLike) else "simulated" if source is None else "an array"
