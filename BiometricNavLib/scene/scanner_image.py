"""The scanner's newest image, which comes as a value or is written into its node by OpenIGTLinkIF."""

import numpy as np
import slicer
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import numeric_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_pose
from BiometricNavLib.scene.checks import shaped
from BiometricNavLib.scene.nodes import Node, Nodes
from BiometricNavLib.scene.organ import Organ
from BiometricNavLib.scene.views import SCANNER_IMAGE, Views
from BiometricNavLib.scene.vtk_arrays import fill_volume
from BiometricNavLib.signals import ScanImage

NAME = "MR Image"
_TO_ORGAN = "ImageToOrgan"


class ScannerImage:
    def __init__(self, nodes: Nodes, views: Views, organ: Organ) -> None:
        self._nodes, self._views, self._organ = nodes, views, organ
        self._followed: Node = None
        self._placed_at = 0

    @property
    def node(self) -> Node:
        volume = self._nodes.get(SCANNER_IMAGE, "vtkMRMLScalarVolumeNode", NAME)
        volume.SetName(NAME)  # OpenIGTLinkIF finds it by nothing else
        return volume

    def show_image(self, image: ScanImage, organ_to_scanner: ArrayLike | None = None) -> None:
        """Show an image, or a complex one's magnitude. For the pose, see `follow_scanner_image`."""
        pixels = numeric_array("The image", image.pixels)
        pixels = shaped(
            "The image", np.abs(pixels) if pixels.dtype.kind == "c" else pixels, "slices", "rows", "columns"
        )
        ijk_to_ras = shaped("The image's geometry", image.ijk_to_ras, 4, 4, finite=True)
        if not pixels.size or not np.linalg.det(ijk_to_ras[:3, :3]):
            raise InputError("The image has no pixels, or its pixels have no size.")
        fill_volume(self.node, pixels, ijk_to_ras)
        self.node.GetDisplayNode().Modified()  # so that an automatic window suits the new pixels
        self.follow_scanner_image(organ_to_scanner)

    def follow_scanner_image(self, organ_to_scanner: ArrayLike | None = None) -> None:
        """From now on, keep the image's view on each image that arrives, upright in the radiological convention.

        An image stays where it was acquired, so the live target moves over it. Give the organ's pose at the time of the
        present image, and that image rides on the organ instead. The pose never applies to the next one.
        """
        pose = None if organ_to_scanner is None else checked_pose("The organ's pose", organ_to_scanner)
        self._follow(self.node)
        self._place(pose)

    def hide_image(self) -> None:
        """Remove the volume, so that an old image is not taken for a new one."""
        self._nodes.remove(SCANNER_IMAGE)
        self._views.show_volume(SCANNER_IMAGE)

    def follow_loaded_image(self) -> None:
        """Follow the image of a loaded scene, and leave it placed as it was saved."""
        if (volume := self._nodes.find(SCANNER_IMAGE)) and volume.GetImageData():
            self._placed_at = volume.GetImageData().GetMTime()
            self._follow(volume)

    def _follow(self, volume: Node) -> None:
        if volume is not self._followed:
            self._followed = volume
            # Ahead of other observers, which may answer the same arrival with its pose.
            self._nodes.observe(volume, volume.ImageDataModifiedEvent, self._on_arrival, priority=1)
            self._nodes.observe(volume, volume.TransformModifiedEvent, lambda: self._views.show_volume(SCANNER_IMAGE))

    def _on_arrival(self) -> None:
        image = self._followed.GetImageData()
        if image is not None and image.GetMTime() != self._placed_at:
            self._place(None)

    def _place(self, organ_to_scanner: np.ndarray | None) -> None:
        volume, parent = self._followed, None
        if (image := volume.GetImageData()) is not None:
            self._placed_at = image.GetMTime()
        if organ_to_scanner is not None:
            parent = self._nodes.get(_TO_ORGAN, "vtkMRMLLinearTransformNode", "MR Image to organ", part=True)
            parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.linalg.inv(organ_to_scanner)))
            parent.SetAndObserveTransformNodeID(self._organ.transform.GetID())
        if volume.GetParentTransformNode() is not parent:
            volume.SetAndObserveTransformNodeID(parent and parent.GetID())
            if self._organ.state != "tracking":
                self._organ.refresh()
        self._views.show_volume(SCANNER_IMAGE)
