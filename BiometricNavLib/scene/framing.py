"""Points slice views and cameras at what they show."""

import math

import numpy as np
import slicer

from BiometricNavLib.scene.nodes import Node
from BiometricNavLib.scene.vtk_arrays import ijk_to_world

# The screen's right, its up and the normal of Slicer's radiological sagittal, coronal and axial views.
_USUAL_AXES_RAS = np.array(
    [[(0, -1, 0), (0, 0, 1), (-1, 0, 0)], [(-1, 0, 0), (0, 0, 1), (0, 1, 0)], [(-1, 0, 0), (0, 1, 0), (0, 0, 1)]], float
)
_TOWARDS_CAMERA_RAS = np.array([0.6, 0.75, 0.28])  # from the front, the patient's right and a little above
_MARGIN = 1.02


def aim_slice(view: Node, volume: Node) -> None:
    """Put the view on the volume's middle slice, upright. The user's zoom and pan stay."""
    ijk_to_ras, size = ijk_to_world(volume), np.array(volume.GetImageData().GetDimensions())
    normal = np.cross(ijk_to_ras[:3, 0], ijk_to_ras[:3, 1])
    normal /= np.linalg.norm(normal)
    usual = _USUAL_AXES_RAS[np.abs(normal).argmax()]
    up = usual[1] - (usual[1] @ normal) * normal
    up /= np.linalg.norm(up)
    axes = np.array([np.cross(up, normal), up, normal])
    slice_to_ras = np.eye(4)
    slice_to_ras[:3, :3] = axes.T * np.sign((axes * usual).sum(axis=1))
    slice_to_ras[:, 3] = ijk_to_ras @ [(size[0] - 1) / 2, (size[1] - 1) / 2, size[2] // 2, 1]
    slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), slice_to_ras)
    view.UpdateMatrices()


def fit_slice(view: Node, volume: Node) -> None:
    """Aim the view, and zoom it to hold the whole slice."""
    with slicer.util.NodeModify(view):
        aim_slice(view, volume)
        edges_mm = ijk_to_world(volume)[:3, :2] * volume.GetImageData().GetDimensions()[:2]
        screen_axes = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, :2]
        pixels = np.maximum(view.GetDimensions()[:2], 1)
        pixel_mm = _MARGIN * (np.abs(screen_axes.T @ edges_mm).sum(axis=1) / pixels).max()
        view.SetXYZOrigin(0, 0, 0)
        view.SetFieldOfView(*pixel_mm * pixels, view.GetFieldOfView()[2])


def frame_slice(view: Node, centre_ras_mm: np.ndarray, width_mm: float) -> None:
    """Centre the view on a point, and zoom it so that its shorter side is this wide."""
    pixels = np.maximum(view.GetDimensions()[:2], 1)
    view.SetXYZOrigin(0, 0, 0)
    view.JumpSliceByCentering(*centre_ras_mm)
    view.SetFieldOfView(*pixels * width_mm / pixels.min(), view.GetFieldOfView()[2])


def fit_camera(camera: Node, nodes: list[Node]) -> None:
    bounds = np.zeros((len(nodes), 6))
    for node, row in zip(nodes, bounds, strict=True):
        node.GetRASBounds(row)
    bounds = bounds[bounds[:, 0] <= bounds[:, 1]]  # an empty node has reversed bounds
    low, high = (bounds[:, ::2].min(axis=0), bounds[:, 1::2].max(axis=0)) if len(bounds) else np.zeros((2, 3))
    centre, radius_mm = (low + high) / 2, max((high - low).max() / 2, 60)
    distance_mm = 1.25 * radius_mm / math.tan(math.radians(camera.GetViewAngle() / 2))
    with slicer.util.NodeModify(camera):
        camera.SetFocalPoint(*centre)
        camera.SetPosition(*centre + distance_mm * _TOWARDS_CAMERA_RAS)
        camera.SetViewUp(0, 0, 1)
        camera.GetCamera().SetClippingRange(distance_mm / 20, distance_mm * 4)
    camera.ResetClippingRange()
