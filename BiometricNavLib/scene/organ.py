"""The live transform, what it carries, and whether that can be trusted."""

from typing import Literal

import numpy as np
import slicer
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_pose
from BiometricNavLib.scene.nodes import Node, Nodes
from BiometricNavLib.scene.stale import StaleMarks
from BiometricNavLib.scene.views import SCANNER_IMAGE

TrackingState = Literal["idle", "training", "tracking", "lost", "stale"]

ORGAN = "OrganToScanner"
_STATE = "BiometricNav.Tracking"
_WARNINGS = {"lost": "TRACKING LOST: positions are stale", "stale": "STALE: positions are not live"}
_AT_REST, _AT_REST_COLOUR = "Not tracked: reference position", (0.25, 0.28, 0.33)


class Organ:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes, self._marks = nodes, StaleMarks(nodes)
        self._saved_while: str | None = None

    @property
    def transform(self) -> Node:
        def start(node: Node) -> None:
            node.SetAttribute(_STATE, "idle")

        return self._nodes.get(ORGAN, "vtkMRMLLinearTransformNode", "Organ to scanner", start)

    @property
    def state(self) -> str:
        transform = self._nodes.find(ORGAN)
        return "idle" if transform is None else transform.GetAttribute(_STATE)

    def show_tracking(self, state: TrackingState, organ_to_scanner: ArrayLike | None = None) -> None:
        """Move the organ to a 4 x 4 pose while "tracking".

        "lost" and "stale" hold the last pose and mark what follows it. "idle", "training" and tracking with no pose
        put the organ at its reference position, and say so.
        """
        if state not in ("idle", "training", "tracking", *_WARNINGS):
            raise InputError(f"The state must be idle, training, tracking, lost or stale; not {state!r}.")
        if state not in _WARNINGS:
            pose = np.eye(4)
            if state == "tracking" and organ_to_scanner is not None:
                try:
                    pose = checked_pose("The organ's pose", organ_to_scanner)
                except InputError:
                    self.expire()
                    raise
            elif state == "tracking":
                state = "idle"
            self.transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(pose))
        if state != "tracking" or self.state != "tracking":
            self._set_state(state)

    def carry(self, node: Node) -> None:
        """Make a node follow the organ. One that has transforms keeps them: the outermost is carried."""
        self._check(node)
        chain = _with_parents(node)
        if self.transform not in chain:
            if self._nodes.find(SCANNER_IMAGE) in chain:
                raise InputError("The scanner's image is already in the scanner frame, and would be moved twice.")
            chain[-1].SetAndObserveTransformNodeID(self.transform.GetID())
        self.refresh()

    def release(self, node: Node) -> None:
        """Undo `carry`: the node returns to its reference position and its own colours."""
        self._check(node)
        for link in _with_parents(node):
            if link.GetParentTransformNode() is self.transform:
                link.SetAndObserveTransformNodeID(None)
        self.refresh()

    def refresh(self) -> None:
        """Bring the marks and the banner into line with the state."""
        state, transform = self.state, self._nodes.find(ORGAN)
        followers = [
            node
            for node in self._nodes.of_class("vtkMRMLDisplayableNode")
            if transform in _with_parents(node)[1:] and not node.IsA("vtkMRMLTransformNode")
        ]
        self._marks.mark_only(followers if state in _WARNINGS else [])
        if state in _WARNINGS:
            self._marks.show_banner(_WARNINGS[state])
        elif transform is not None or self._nodes.find("Banner") is not None:
            self._marks.show_banner(_AT_REST if followers and state != "tracking" else "", _AT_REST_COLOUR)

    def expire(self) -> None:
        """Nobody is updating the pose any longer."""
        if self.state in ("tracking", "lost"):
            self._set_state("stale")
        else:
            self.refresh()

    def start_saving(self) -> None:
        """The file is marked, so that it is stale even where it is opened without this extension."""
        self._saved_while = self.state
        self.expire()

    def end_saving(self) -> None:
        if self._saved_while in ("tracking", "lost"):
            self._set_state(self._saved_while)

    def _set_state(self, state: str) -> None:
        self.transform.SetAttribute(_STATE, state)
        self.refresh()

    def _check(self, node: Node) -> None:
        if not isinstance(node, slicer.vtkMRMLTransformableNode) or node.GetScene() is not self._nodes.scene:
            raise InputError("Only a volume, model, markup, segmentation or transform of this scene can be carried.")


def _with_parents(node: Node) -> list[Node]:
    chain = [node]
    while (parent := chain[-1].GetParentTransformNode()) is not None:
        chain.append(parent)
    return chain
