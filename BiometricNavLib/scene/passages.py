"""An object's way to another time as a transform node, so that Slicer deforms only what it draws."""

from functools import lru_cache
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from BiometricNavLib.procedure.carrying import Passage
from BiometricNavLib.procedure.motion import Warp
from BiometricNavLib.scene.nodes import Node


def fill_passage(node: Node, passage: Passage, centre_mm: np.ndarray) -> None:
    """Deformable sources that overlap are stood in for by the strongest, shifted to agree with all at `centre_mm`."""
    if passage.route.is_linear:
        node.SetAndObserveTransformToParent(_linear(passage.matrix_near(centre_mm)))
        return
    onward = vtk.vtkGeneralTransform()
    onward.PostMultiply()
    onward.Concatenate(_linear(passage.before))
    for motion, forward in passage.route.strongest_chain():
        for step in motion.steps[:: -1 if forward else 1]:
            to_start = _warp(step) if isinstance(step, Warp) else _linear(step)
            onward.Concatenate(to_start.GetInverse() if forward else to_start)
    onward.Concatenate(_linear(passage.after))
    if passage.route.has_loops:
        shift_mm = passage.carry(centre_mm[None]).ras_mm[0] - onward.TransformDoublePoint(*centre_mm)
        onward.Translate(*np.nan_to_num(shift_mm))
    node.SetAndObserveTransformToParent(onward)


def _linear(matrix: np.ndarray) -> Any:
    transform = vtk.vtkTransform()
    transform.SetMatrix(matrix.ravel())
    return transform


@lru_cache(16)
def _warp(warp: Warp) -> Any:
    spacing_mm = np.linalg.norm(warp.ijk_to_ras[:3, :3], axis=0)
    grid, direction = vtk.vtkImageData(), np.eye(4)
    direction[:3, :3] = warp.ijk_to_ras[:3, :3] / spacing_mm
    grid.SetDimensions(warp.grid_mm.shape[:0:-1])
    grid.SetOrigin(warp.ijk_to_ras[:3, 3])
    grid.SetSpacing(spacing_mm)
    grid.GetPointData().SetScalars(numpy_to_vtk(warp.grid_mm.reshape(3, -1).T.astype(float, order="C"), deep=True))
    if warp.order == 1:
        transform = slicer.vtkOrientedGridTransform()
        transform.SetDisplacementGridData(grid)
    else:
        transform = slicer.vtkOrientedBSplineTransform()
        transform.SetCoefficientData(grid)
        transform.SetBorderModeToZero()
    transform.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(direction))
    return transform
