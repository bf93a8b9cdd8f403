"""Copies between numpy arrays and nodes.

A node keeps its own data object, which is refilled: VTK 9.6 leaks when Python hands over a new one at every update.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray

from BiometricNavLib.scene.nodes import Node


def fill_table(node: Node, columns: Mapping[str, np.ndarray]) -> None:
    """Replace all the columns, with one event."""
    table = vtk.vtkTable()
    for name, values in columns.items():
        column = numpy_to_vtk(values, deep=True)
        column.SetName(name)
        table.AddColumn(column)
    with slicer.util.NodeModify(node):
        _refill(node.GetTable(), table)


def fill_model(node: Node, surface: Any) -> None:
    if node.GetPolyData() is None:
        node.SetAndObservePolyData(vtk.vtkPolyData())
    with slicer.util.NodeModify(node):
        _refill(node.GetPolyData(), surface)


def fill_volume(node: Node, voxels: np.ndarray, ijk_to_ras: np.ndarray, dtype: type = np.float32) -> None:
    """`voxels` is (slices, rows, columns)."""
    image = vtk.vtkImageData()
    image.SetDimensions(voxels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.astype(dtype, copy=False).ravel(), deep=True))
    with slicer.util.NodeModify(node):
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras))
        if node.GetImageData() is None:
            node.SetAndObserveImageData(image)
        else:
            _refill(node.GetImageData(), image)


def ijk_to_world(volume: Node) -> np.ndarray:
    ijk_to_ras, ras_to_world = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(ijk_to_ras)
    slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(volume.GetParentTransformNode(), None, ras_to_world)
    return slicer.util.arrayFromVTKMatrix(ras_to_world) @ slicer.util.arrayFromVTKMatrix(ijk_to_ras)


def quadrilaterals(corners: np.ndarray) -> Any:
    """A vtkPolyData from (quadrilaterals, 4, 3) corners."""
    points, cells, surface = vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkPolyData()
    points.SetData(numpy_to_vtk(corners.reshape(-1, 3), deep=True))
    cells.SetData(4, numpy_to_vtkIdTypeArray(np.arange(4 * len(corners), dtype=np.int64), deep=True))
    surface.SetPoints(points)
    surface.SetPolys(cells)
    return surface


def _refill(kept: Any, new: Any) -> None:
    kept.ShallowCopy(new)
    kept.Modified()
