"""A record's objects at one cell of the two time axes. These nodes only show the record, so none is saved."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import slicer
from scipy.spatial.transform import Rotation

from BiometricNavLib.procedure.carrying import Passage, anchors
from BiometricNavLib.procedure.contents import Image, Surface
from BiometricNavLib.scene.framing import frame_slice
from BiometricNavLib.scene.nodes import ROLE, Node, Nodes
from BiometricNavLib.scene.organ import Organ
from BiometricNavLib.scene.passages import fill_passage
from BiometricNavLib.scene.stale import BANNER
from BiometricNavLib.scene.styles import style_model, style_points
from BiometricNavLib.scene.views import SCANNER_IMAGE, Views
from BiometricNavLib.scene.vtk_arrays import fill_model, fill_volume, mesh, tubes, vtk_points

LAYOUT, PREFIX, ASIDE = "review_images", "Review/", "ReviewAside"
ORIENTATIONS = ("Sagittal", "Coronal", "Axial")
"""By the RAS axis of their normals."""
_STAYING = (BANNER, "Target", "Focus")
_COLOURS = {
    "planned": (1.0, 0.85, 0.1),
    "actual": (0.2, 0.85, 1.0),
    "other": (0.8, 0.6, 1.0),
    "error": (1.0, 0.3, 0.25),
}
_GLYPHS = {"planned": "Circle2D", "actual": "Cross2D", "other": "Diamond2D"}
_WIDEST_MM = 140.0


class ReviewViews:
    def __init__(self, nodes: Nodes, views: Views, organ: Organ) -> None:
        self._nodes, self._views = nodes, views
        self._filled: dict[str, tuple[Node, Any]] = {}
        self._framed_views: dict[int, bool] = {}

    def prepare(self, surfaces: list[str], roles: set[str]) -> None:
        """Make the nodes now, since that takes longer than a slider may."""
        for role in roles:
            self.show_points(role, [], np.zeros((0, 3)))
        for role in (*roles, "error") if roles else ():
            self.show_lines(role, np.zeros((0, 2, 3)))
        for name in surfaces:
            self.show_surface(name, None, None)

    def show_points(self, role: str, labels: list[str], ras_mm: np.ndarray) -> None:
        markup = self._get(f"{role} points", "vtkMRMLMarkupsFiducialNode", partial(_style_points, role))
        if self._is_new(markup, (labels, ras_mm.tolist())):
            with slicer.util.NodeModify(markup):
                markup.SetLocked(True)
                markup.SetControlPointPositionsWorld(vtk_points(ras_mm))
                for number, label in enumerate(labels):
                    markup.SetNthControlPointLabel(number, label)

    def show_lines(self, role: str, ends_ras_mm: np.ndarray) -> None:
        """(lines, 2, 3)"""
        model = self._get(f"{role} lines", "vtkMRMLModelNode", partial(style_model, _COLOURS[role], 1))
        if self._is_new(model, ends_ras_mm.tolist()):
            fill_model(model, tubes(ends_ras_mm, 0.5 if role == "error" else 1.2))

    def show_surface(self, name: str, surface: Surface | None, passage: Passage | None) -> None:
        model = self._get(f"model {name}", "vtkMRMLModelNode", partial(style_model, (0.6, 0.8, 0.65), 0.3))
        if self._is_new(model, surface):
            fill_model(
                model, mesh(surface.vertices_ras_mm, surface.triangles) if surface else mesh(*np.zeros((2, 0, 3)))
            )
        self._move(model, passage, surface.vertices_ras_mm if surface else np.zeros((0, 3)))

    def show_images(
        self, shown: list[tuple[Image, Passage | None] | None], centre_ras_mm: np.ndarray | None, *, whole: bool
    ) -> None:
        """One for each of ORIENTATIONS. A volume is cut through the centre; a slice is shown in its own plane.

        Unless `whole`, a wide image is zoomed to the size of an organ.
        """
        for axis, (orientation, each) in enumerate(zip(ORIENTATIONS, shown, strict=True)):
            if not (layers := self._views.layers(f"Review{orientation}")):
                continue
            view, composite = layers
            if each is None:
                composite.SetBackgroundVolumeID(None)
                continue
            image, passage = each
            is_slice = len(image.pixels) == 1
            volume = self._volume(f"{orientation.lower()} slice" if is_slice else "volume", image)
            self._move(volume, passage, middle_mm := anchors(image))
            composite.SetBackgroundVolumeID(volume.GetID())
            pose = passage.pose_near(middle_mm[0]) if passage else np.eye(4)
            middle_mm = np.nan_to_num(pose[:3] @ [*middle_mm[0], 1])
            with slicer.util.NodeModify(view):
                if is_slice:
                    _turn_onto(view, orientation, np.nan_to_num(pose) @ image.ijk_to_ras)
                elif view.GetOrientation() != orientation:
                    view.SetOrientation(orientation)
                through_mm = middle_mm if centre_ras_mm is None or is_slice else centre_ras_mm
                width_mm = (np.linalg.norm(image.ijk_to_ras[:3, :3], axis=0) * image.pixels.shape[::-1]).max()
                self._cut(view, axis, through_mm, width_mm if whole else min(width_mm, _WIDEST_MM), whole=whole)

    def hold_scan_view(self, centre_ras_mm: np.ndarray) -> None:
        """The scanner's view follows its image. Slide it back within its plane, so that the image is seen to move."""
        if layers := self._views.layers(SCANNER_IMAGE):
            slice_to_ras = slicer.util.arrayFromVTKMatrix(layers[0].GetSliceToRAS())
            in_plane = slice_to_ras[:3, :2]
            slice_to_ras[:3, 3] += in_plane @ ((centre_ras_mm - slice_to_ras[:3, 3]) @ in_plane)
            slicer.util.updateVTKMatrixFromArray(layers[0].GetSliceToRAS(), slice_to_ras)
            layers[0].UpdateMatrices()

    def reframe(self) -> None:
        """Centre the views when next they show an image. Otherwise they keep still, so that motion shows."""
        self._framed_views.clear()

    def set_others_aside(self, *, redrawn_too: bool = True) -> None:
        """Hide the scene's own points and models, which show the present. The scene remembers which they were.

        Unless `redrawn_too`, what is redrawn from the record, such as the plane and the dose line, stays.
        """
        holder = self._nodes.get(ASIDE, "vtkMRMLScriptedModuleNode", "Hidden during review", part=True)
        for node in self._nodes.of_class("vtkMRMLDisplayableNode"):
            role, display = node.GetAttribute(ROLE) or "", node.GetDisplayNode()
            stays = role.startswith(PREFIX) or role in _STAYING or node.IsA("vtkMRMLVolumeNode")
            stays = stays or slicer.vtkMRMLSliceLogic.IsSliceModelNode(node)
            is_redrawn = bool(role) and not role.startswith(("Model/", "Limit/"))
            if display and display.GetVisibility() and not stays and (redrawn_too or not is_redrawn):
                holder.AddNodeReferenceID("hidden", display.GetID())
                display.SetVisibility(False)

    def bring_others_back(self) -> None:
        if holder := self._nodes.find(ASIDE):
            for number in range(holder.GetNumberOfNodeReferences("hidden")):
                if display := holder.GetNthNodeReference("hidden", number):
                    display.SetVisibility(True)
            self._nodes.remove(ASIDE)

    def clear(self) -> None:
        self.bring_others_back()
        self._nodes.remove_all(PREFIX)
        self._filled.clear()
        self.reframe()

    def _cut(self, view: Node, axis: int, through_mm: np.ndarray, width_mm: float, *, whole: bool) -> None:
        if self._framed_views.get(axis) == whole:
            view.JumpSliceByOffsetting(*through_mm)
            return
        self._framed_views[axis] = whole
        frame_slice(view, through_mm, width_mm)

    def _volume(self, name: str, image: Image) -> Node:
        volume = self._get(name, "vtkMRMLScalarVolumeNode", lambda display: display.SetAutoWindowLevel(False))
        if self._is_new(volume, image):
            pixels = np.abs(image.pixels) if image.pixels.dtype.kind == "c" else image.pixels
            is_small_integer = pixels.dtype.kind in "iu" and pixels.itemsize <= 2
            fill_volume(volume, pixels, image.ijk_to_ras, pixels.dtype.type if is_small_integer else np.float32)
            volume.GetDisplayNode().SetWindowLevelMinMax(*black_and_white(pixels))
        return volume

    def _move(self, node: Node, passage: Passage | None, own_mm: np.ndarray) -> None:
        if passage is None or not len(own_mm):
            node.SetAndObserveTransformNodeID(None)
            return
        transform = self._get(f"transform of {node.GetAttribute(ROLE).removeprefix(PREFIX)}", "vtkMRMLTransformNode")
        centre_mm = own_mm.mean(axis=0)
        if self._is_new(
            transform, (passage.route, *(each.tolist() for each in (passage.before, passage.after, centre_mm)))
        ):
            fill_passage(transform, passage, centre_mm)
        node.SetAndObserveTransformNodeID(transform.GetID())

    def _is_new(self, node: Node, content: Any) -> bool:
        was, self._filled[node.GetID()] = self._filled.get(node.GetID()), (node, content)
        return was != (node, content)

    def _get(self, name: str, class_name: str, style: Callable[[Node], None] | None = None) -> Node:
        return self._nodes.get(PREFIX + name, class_name, f"Review: {name}", style, part=True, saved=False)


def black_and_white(pixels: np.ndarray) -> np.ndarray:
    sample = np.nan_to_num(pixels.ravel()[:: pixels.size // 20_000 | 1].astype(float), posinf=0, neginf=0)
    return np.quantile(sample, [0.001, 0.999])


def _turn_onto(view: Node, orientation: str, ijk_to_ras: np.ndarray) -> None:
    """By the least turn from the usual view. Unlike `aim_slice`, this holds under a deformation."""
    view.SetOrientation(orientation)
    slice_to_ras = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
    normal = np.cross(ijk_to_ras[:3, 0], ijk_to_ras[:3, 1])
    if along := normal @ slice_to_ras[:3, 2]:
        turn = Rotation.align_vectors(np.sign(along) * normal, slice_to_ras[:3, 2])[0]
        slice_to_ras[:3, :3] = turn.as_matrix() @ slice_to_ras[:3, :3]
        slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), slice_to_ras)
        view.UpdateMatrices()


def _style_points(role: str, display: Node) -> None:
    style_points(_COLOURS[role], _GLYPHS[role], 8 if role == "actual" else 2.5, display)
    display.SetPointLabelsVisibility(role != "actual")  # They lie on the planned ones, whose labels they share.
    display.SetTextScale(3.5)
    display.SetOccludedVisibility(True)
