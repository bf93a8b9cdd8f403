"""The view of the bin that belongs to the present position. Its words always say that it is not a new image."""

import numpy as np

from BiometricNavLib.scene.nodes import Node, Nodes
from BiometricNavLib.scene.organ import Organ
from BiometricNavLib.scene.stale import legend_of, style_banner, style_holder
from BiometricNavLib.scene.views import Views
from BiometricNavLib.scene.vtk_arrays import fill_volume

LAYOUT, IMAGE, CAPTION = "live_cine", "LiveCine", "LiveCine/Caption"
RECORDED_EARLIER = "CINE: recorded earlier, not acquired now"
_AMBER = (0.62, 0.36, 0.0)


class LiveCineView:
    def __init__(self, nodes: Nodes, views: Views, _: Organ) -> None:
        self._nodes, self._views = nodes, views

    def show(self, pixels: np.ndarray, ijk_to_ras: np.ndarray, white: float) -> None:
        def style(display: Node) -> None:
            display.SetAutoWindowLevel(False)
            display.SetWindowLevelMinMax(0, white)
            _leave_unsaved(display)

        self._say(RECORDED_EARLIER)
        volume = self._nodes.get(IMAGE, "vtkMRMLScalarVolumeNode", "Live cine (not acquired now)", style)
        _leave_unsaved(volume)
        fill_volume(volume, pixels, ijk_to_ras)
        self._views.show_volume(IMAGE)

    def show_nothing(self, why: str) -> None:
        self._nodes.remove(IMAGE)
        self._say(f"No cine: {why}")

    def remove(self) -> None:
        self._nodes.remove(IMAGE)
        self._nodes.remove(CAPTION)

    def _say(self, words: str) -> None:
        if (layers := self._views.layers(IMAGE)) is None:
            return
        holder = self._nodes.get(CAPTION, "vtkMRMLModelNode", "Live cine caption", style_holder, part=True)
        if (legend := legend_of(holder)) is None:
            legend = self._nodes.scene.AddNewNodeByClass("vtkMRMLColorLegendDisplayNode")
            style_banner(legend)
            legend.SetSize(0.0, 0.06)  # At the foot, since the top is for the state of tracking.
            legend.SetPosition(0.5, 0.0)
            legend.GetTitleTextProperty().SetBackgroundColor(_AMBER)
            legend.SetViewNodeIDs([layers[0].GetID()])
            holder.AddAndObserveDisplayNodeID(legend.GetID())
            legend.SetAndObservePrimaryDisplayNode(holder.GetDisplayNode())
            legend.SetVisibility(True)
            _leave_unsaved(holder, holder.GetDisplayNode(), legend)
        legend.SetTitleText(words)


def _leave_unsaved(*nodes: Node) -> None:
    """In a scene that is opened later, nothing is live."""
    for node in nodes:
        node.SetSaveWithScene(False)
