"""Marks stale nodes with one colour, and says so in words in the anatomical views.

What a mark replaces is kept in an attribute of the display node, so it is saved with the scene.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import slicer

from BiometricNavLib.scene.nodes import Colour, Node, Nodes
from BiometricNavLib.scene.views import is_anatomical

STALE_COLOUR = (1.0, 0.0, 1.0)
"""Magenta, which neither tissue nor heat is drawn in."""
_OWN_LOOK = "BiometricNav.OwnLook.1"
_STALE_RAMP = "vtkMRMLColorTableNodeMagenta"

_Setting = tuple[str, Any, Callable[[Any], None], Any]
"""A name, the present value, its setter and its value when stale."""


class StaleMarks:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    def mark_only(self, stale: list[Node]) -> None:
        """Mark these displayable nodes, and restore all others."""
        marked = {node.GetNthDisplayNode(n) for node in stale for n in range(node.GetNumberOfDisplayNodes())}
        for display in self._nodes.of_class("vtkMRMLDisplayNode"):
            if display in marked or display.GetAttribute(_OWN_LOOK):
                self._paint(display, display in marked)

    def show_banner(self, words: str, colour: Colour = STALE_COLOUR) -> None:
        """A colour legend's title is the one text that MRML can fix to the screen, in slice and 3D views alike."""
        holder = self._nodes.get("Banner", "vtkMRMLModelNode", "Tracking banner", part=True)
        labels = self._label_colours()
        legend = holder.GetNthDisplayNode(1)
        if legend is None:
            legend = self._nodes.scene.AddNewNodeByClass("vtkMRMLColorLegendDisplayNode")
            _style_banner(legend)
            holder.GetDisplayNode().SetVisibility2D(True)
            holder.GetDisplayNode().SetAndObserveColorNodeID(labels.GetID())
            legend.SetAndObservePrimaryDisplayNode(holder.GetDisplayNode())
            holder.AddAndObserveDisplayNodeID(legend.GetID())
        views = [view.GetID() for view in self._nodes.of_class("vtkMRMLAbstractViewNode") if is_anatomical(view)]
        with slicer.util.NodeModify(legend):
            if list(legend.GetViewNodeIDs()) != views:
                legend.SetViewNodeIDs(views)
            legend.SetTitleText(words)
            legend.GetTitleTextProperty().SetBackgroundColor(colour)
            legend.SetVisibility(bool(words))
        holder.GetDisplayNode().SetVisibility(True)

    def _paint(self, display: Node, stale: bool) -> None:
        own = json.loads(display.GetAttribute(_OWN_LOOK) or "{}")
        with slicer.util.NodeModify(display):
            for name, value, change, stale_value in self._settings(display):
                if value != stale_value or name not in own:
                    own[name] = value  # also a colour that the user chose while it was marked
                if (wanted := stale_value if stale else own[name]) != value:
                    change(wanted)
            if stale:
                display.SetAttribute(_OWN_LOOK, json.dumps(own))
            else:
                display.RemoveAttribute(_OWN_LOOK)

    def _settings(self, display: Node) -> Iterator[_Setting]:
        if display.IsA("vtkMRMLVolumeDisplayNode"):
            table = self._label_colours().GetID() if display.IsA("vtkMRMLLabelMapVolumeDisplayNode") else _STALE_RAMP
            yield "table", display.GetColorNodeID(), display.SetAndObserveColorNodeID, table
        elif display.IsA("vtkMRMLSegmentationDisplayNode"):
            # Overrides leave the segments' own colours, which go into the segmentation's file, as they are.
            for segment in display.GetDisplayableNode().GetSegmentation().GetSegmentIDs():
                override = [0.0] * 3
                display.GetSegmentOverrideColor(segment, override)
                yield segment, tuple(override), partial(display.SetSegmentOverrideColor, segment), STALE_COLOUR
        elif display.IsA("vtkMRMLModelDisplayNode") or display.IsA("vtkMRMLMarkupsDisplayNode"):
            yield "colour", display.GetColor(), display.SetColor, STALE_COLOUR
            yield "selected", display.GetSelectedColor(), display.SetSelectedColor, STALE_COLOUR
            yield "scalars", display.GetScalarVisibility(), display.SetScalarVisibility, 0

    def _label_colours(self) -> Node:
        def fill(table: Node) -> None:
            table.SetTypeToUser()
            table.SetNumberOfColors(2)
            table.SetColor(0, "Background", 0, 0, 0, 0)
            table.SetColor(1, "Stale", *STALE_COLOUR, 1)

        return self._nodes.get("StaleColours", "vtkMRMLColorTableNode", "Stale labels", fill, part=True)


def _style_banner(legend: Node) -> None:
    legend.SetOrientation(legend.Horizontal)
    legend.SetSize(0.12, 1.0)
    legend.SetPosition(0.5, 1.0)
    legend.SetNumberOfLabels(0)
    legend.SetMaxNumberOfColors(2)
    title = legend.GetTitleTextProperty()
    title.SetFontSize(18)
    title.SetBold(True)
    title.SetShadow(False)
    title.SetBackgroundOpacity(1)
