"""Turns a closed curve, an ROI or a segment into a mask on a grid of its own, which outlives a change of plane."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from BiometricNavLib.errors import InputError
from BiometricNavLib.logic.node_inputs import placement_of

CURVE_DEPTH_MM = 10.0
"""A curve stands for a slab this thick, centred on its plane."""
_VOXEL_MM, _MOST_VOXELS_A_SIDE = 0.5, 128


def region_mask(node: Any, segment: str | None, organ: Any) -> tuple[np.ndarray, np.ndarray]:
    """A mask (slices, rows, columns) and its geometry in the world, leaving out the motion of `organ`."""
    if isinstance(node, slicer.vtkMRMLMarkupsClosedCurveNode):
        mask, ijk_to_node = _inside_curve(node)
    elif isinstance(node, slicer.vtkMRMLMarkupsROINode):
        if not node.GetNumberOfDefinedControlPoints() or min(node.GetSize()) <= 0:
            raise InputError(f"{node.GetName()!r} has no size: place it first.")
        shape, ijk_to_box = _grid(np.array(node.GetSize()))
        mask = np.ones(shape, bool)
        ijk_to_node = slicer.util.arrayFromVTKMatrix(node.GetObjectToNodeMatrix()) @ ijk_to_box
    elif isinstance(node, slicer.vtkMRMLSegmentationNode):
        mask, ijk_to_node = _segment(node, segment)
    else:
        raise InputError("A region is a closed curve, an ROI or a segmentation.")
    if not mask.any():
        raise InputError(f"{node.GetName()!r} encloses nothing.")
    return mask, placement_of(node, organ) @ ijk_to_node


def _grid(size_mm: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape and geometry of voxels that fill a box centred on the origin."""
    counts = np.clip(np.ceil(size_mm / _VOXEL_MM), 1, _MOST_VOXELS_A_SIDE).astype(int)
    ijk_to_box = np.diag([*size_mm / counts, 1])
    ijk_to_box[:3, 3] = (size_mm / counts - size_mm) / 2
    return tuple(counts[::-1]), ijk_to_box


def _inside_curve(curve: Any) -> tuple[np.ndarray, np.ndarray]:
    if curve.GetNumberOfDefinedControlPoints() < 3:
        raise InputError(f"{curve.GetName()!r} needs 3 points: place them first.")
    points_mm = slicer.util.arrayFromMarkupsCurvePoints(curve).astype(float)
    axes = np.linalg.svd(points_mm - points_mm.mean(axis=0), full_matrices=False)[2]
    axes[2] = np.cross(axes[0], axes[1])
    flat_mm = points_mm @ axes.T
    extent_mm, centre_mm = np.ptp(flat_mm, axis=0), (flat_mm.min(axis=0) + flat_mm.max(axis=0)) / 2
    if extent_mm[2] > CURVE_DEPTH_MM / 2 or extent_mm[1] < _VOXEL_MM:
        raise InputError(
            f"{curve.GetName()!r} encloses no flat area: draw it on one slice, or use an ROI or a segment."
        )
    shape, ijk_to_box = _grid(np.array([*extent_mm[:2], CURVE_DEPTH_MM]))
    box_to_node = np.eye(4)
    box_to_node[:3, :3], box_to_node[:3, 3] = axes.T, centre_mm @ axes
    corners = ((flat_mm - centre_mm - ijk_to_box[:3, 3]) / ijk_to_box.diagonal()[:3])[:, :2]
    rows, columns = np.ogrid[: shape[1], : shape[2]]
    winding = np.zeros(shape[1:], int)  # so that a loop drawn twice round is still inside
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        if y0 != y1:
            crosses = ((y0 > rows) != (y1 > rows)) & (columns < x0 + (rows - y0) * (x1 - x0) / (y1 - y0))
            winding += crosses if y1 > y0 else -1 * crosses
    return np.broadcast_to(winding != 0, shape).copy(), box_to_node @ ijk_to_box


def _segment(node: Any, name: str | None) -> tuple[np.ndarray, np.ndarray]:
    segmentation = node.GetSegmentation()
    names = {each: segmentation.GetSegment(each).GetName() for each in segmentation.GetSegmentIDs()}
    chosen = [each for each in names if name in (None, names[each])]
    if len(chosen) != 1:
        raise InputError(f"Name one segment of {node.GetName()!r}; it has {', '.join(names.values()) or 'none'}.")
    labels, matrix = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    node.CreateBinaryLabelmapRepresentation()
    node.GetBinaryLabelmapRepresentation(chosen[0], labels)
    values = labels.GetPointData().GetScalars()
    if values is None or not (voxels := np.argwhere(vtk_to_numpy(values).reshape(labels.GetDimensions()[::-1]))).size:
        raise InputError(f"The segment {names[chosen[0]]!r} is empty.")
    first = voxels.min(axis=0)
    mask = np.zeros(np.ptp(voxels, axis=0) + 1, bool)
    mask[tuple((voxels - first).T)] = True
    labels.GetImageToWorldMatrix(matrix)
    ijk_to_node = slicer.util.arrayFromVTKMatrix(matrix)
    ijk_to_node[:, 3] = ijk_to_node @ [*(first[::-1] + labels.GetExtent()[::2]), 1]
    return mask, ijk_to_node
