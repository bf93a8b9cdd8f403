"""The Register step's views: a row before, a row after, and a row with the deformation, each in three planes.

What an attempt shows is a preview: copies that nothing else depends on, and that are not saved with the scene.
"""

from collections.abc import Callable, Iterator

import numpy as np
import slicer

from BiometricNavLib.scene.framing import aim_slice, frame_slice
from BiometricNavLib.scene.nodes import Node, Nodes
from BiometricNavLib.scene.organ import Organ
from BiometricNavLib.scene.styles import style_points
from BiometricNavLib.scene.views import Views
from BiometricNavLib.scene.vtk_arrays import fill_volume, ijk_to_world
from BiometricNavLib.signals import ScanImage

_PREFIX = "Attempt/"
HAND, FOUND, PRESENT, TARGETS = (_PREFIX + name for name in ("Hand", "Found", "Present", "Targets"))
_ROWS = ("Before", "After", "Deformation")
_ORIENTATIONS = ("Axial", "Sagittal", "Coronal")
_VALID_COLOUR, _DOUBTFUL_COLOUR = (0.3, 1.0, 0.4), (1.0, 0.7, 0.1)


class RegistrationViews:
    def __init__(self, nodes: Nodes, views: Views, organ: Organ) -> None:
        self._nodes, self._views = nodes, views
        self.find = nodes.find
        self._held: list[Node] = []

    def add_planning(self, image: ScanImage) -> Node:
        volume = self._nodes.add_users("vtkMRMLScalarVolumeNode", "Planning volume")
        fill_volume(volume, image.pixels, image.ijk_to_ras, image.pixels.dtype.type)
        return volume

    def outline(self, region: Node | None) -> None:
        """A filled region would hide the tissue by which an attempt is judged."""
        display = region and region.GetDisplayNode()
        if isinstance(display, slicer.vtkMRMLMarkupsDisplayNode):
            display.SetFillVisibility(False)
            display.SetPropertiesLabelVisibility(False)
        elif isinstance(display, slicer.vtkMRMLSegmentationDisplayNode):
            display.SetVisibility2DFill(False)

    def show_plan(self, planning: Node | None, centre_ras_mm: np.ndarray, width_mm: float) -> None:
        for _, column, view, composite in self._cells():
            composite.SetBackgroundVolumeID(planning and planning.GetID())
            composite.SetForegroundVolumeID(None)
            view.SetOrientation(_ORIENTATIONS[column])
            frame_slice(view, centre_ras_mm, width_mm)

    def transform(self, role: str) -> Node:
        """HAND is the operator's rigid correction. FOUND hangs from it, and PRESENT is what was last approved."""
        node = self._get(role, "vtkMRMLLinearTransformNode" if role == HAND else "vtkMRMLTransformNode")
        if role == FOUND:
            node.SetAndObserveTransformNodeID(self.transform(HAND).GetID())
        return node

    def add_images(self, planning: ScanImage, images: list[ScanImage]) -> None:
        """The planning volume is cyan and new images are red, so that what is aligned looks grey."""
        for row, parent in (("Before", PRESENT), ("After", FOUND)):
            self._volume(row, planning, "Cyan").SetAndObserveTransformNodeID(self.transform(parent).GetID())
        for number, image in enumerate(images):
            self._volume(f"Red{number}", image, "Red")
            self._volume(f"Grey{number}", image, "Grey")

    @property
    def markup(self) -> Node:
        """The attempt's targets."""
        return self._get(TARGETS, "vtkMRMLMarkupsFiducialNode", _style_targets)

    def add_targets(self, labels: list[str], moved_ras_mm: np.ndarray, *, valid: bool) -> None:
        markup = self.markup
        markup.GetDisplayNode().SetSelectedColor(_VALID_COLOUR if valid else _DOUBTFUL_COLOUR)
        markup.SetAndObserveTransformNodeID(self.transform(HAND).GetID())
        for label, point_mm in zip(labels, moved_ras_mm.tolist(), strict=True):
            markup.AddControlPoint(point_mm, label)
        markup.SetFixedNumberOfControlPoints(True)
        markup.SetLocked(True)

    def show_attempt(self, columns: list[int], centre_ras_mm: np.ndarray, width_mm: float) -> None:
        """`columns` numbers the image of each column. A volume is cut through the centre; a slice is shown as it is."""
        for row, column, view, composite in self._cells():
            overlaid = row != "Deformation"
            if (image := self.find(f"{_PREFIX}{'Red' if overlaid else 'Grey'}{columns[column]}")) is None:
                continue
            planning = self.find(_PREFIX + row)
            composite.SetBackgroundVolumeID(image.GetID())
            composite.SetForegroundVolumeID(planning and planning.GetID())
            composite.SetCompositing(composite.Add)
            composite.SetForegroundOpacity(1)
            through_mm = centre_ras_mm
            if image.GetImageData().GetDimensions()[2] > 1:
                view.SetOrientation(_ORIENTATIONS[column])
            else:
                aim_slice(view, image)
                normal = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 2]
                through_mm = centre_ras_mm - normal * ((centre_ras_mm - ijk_to_world(image)[:3, 3]) @ normal)
            frame_slice(view, through_mm, width_mm)
        if (found := self.find(FOUND)) and (views := self._view_ids("Deformation")):
            arrows = self._display(found, views)
            arrows.SetVisibility(True)
            arrows.SetVisibility2D(True)
            arrows.SetVisibility3D(False)
            arrows.SetGlyphSpacingMm(width_mm / 12)
        if targets := self.find(TARGETS):
            targets.GetDisplayNode().SetViewNodeIDs(self._view_ids("After") + self._view_ids("Deformation"))

    def unlock(self, centre_ras_mm: np.ndarray) -> None:
        """Let the operator drag the targets, and move everything by handles in the After row."""
        # The plan's own targets and region lie under these, and must not take the drag.
        self._held += [node for node in self._nodes.of_class("vtkMRMLMarkupsNode") if not node.GetLocked()]
        for node in self._held:
            node.SetLocked(True)
        self.markup.SetLocked(False)
        (hand := self.transform(HAND)).SetCenterOfTransformation(*centre_ras_mm)
        handles = self._display(hand, self._view_ids("After"))
        handles.SetEditorVisibility(True)
        handles.SetEditorScalingEnabled(False)
        handles.SetEditorScalingSliceEnabled(False)

    @property
    def unlocked(self) -> bool:
        return bool((markup := self.find(TARGETS)) and not markup.GetLocked())

    def clear(self) -> None:
        while self._held:
            self._held.pop().SetLocked(False)
        self._nodes.remove_all(_PREFIX)

    def _cells(self) -> Iterator[tuple[str, int, Node, Node]]:
        for row in _ROWS:
            for column in range(3):
                if layers := self._views.layers(f"{row}{column + 1}"):
                    yield row, column, *layers

    def _view_ids(self, row: str) -> list[str]:
        return [view.GetID() for its_row, _, view, _ in self._cells() if its_row == row]

    def _get(self, role: str, class_name: str, style: Callable[[Node], None] | None = None) -> Node:
        node = self._nodes.get(role, class_name, role.replace("/", ": "), style, part=True, saved=False)
        node.SetHideFromEditors(True)
        return node

    def _display(self, transform: Node, view_ids: list[str]) -> Node:
        transform.CreateDefaultDisplayNodes()
        display = transform.GetDisplayNode()
        display.SetSaveWithScene(False)
        display.SetViewNodeIDs(view_ids)
        return display

    def _volume(self, name: str, image: ScanImage, colour: str) -> Node:
        volume = self._get(_PREFIX + name, "vtkMRMLScalarVolumeNode")
        fill_volume(volume, image.pixels, image.ijk_to_ras)
        display = volume.GetDisplayNode()
        display.SetAndObserveColorNodeID(f"vtkMRMLColorTableNode{colour}")
        # The same rule for every image, whatever its empty margins, so that the colours balance.
        values = image.pixels.ravel()[:: image.pixels.size // 100_000 + 1]
        tissue = values[values > 0]
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(0, 2.2 * float(tissue[tissue >= tissue.mean() / 2].mean()) if tissue.size else 1)
        return volume


def _style_targets(display: Node) -> None:
    style_points(_VALID_COLOUR, "Cross2D", None, display)
    display.SetGlyphScale(5)
    display.SetSliceProjection(True)
