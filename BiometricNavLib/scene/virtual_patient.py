"""The virtual suite's organ and target as models that ride on the live transform."""

from typing import Any

import numpy as np
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from BiometricNavLib.scene.procedure_scene import ProcedureScene
from BiometricNavLib.simulation.solids import Ellipsoid, Layer, Phantom

_GRID_POINTS = 56


def show_phantom(scene: ProcedureScene, phantom: Phantom) -> None:
    """Show the liver or gel, which is the first layer with a signal of 1, and the solid that is centred on the target."""
    number = next(number for number, layer in enumerate(phantom.layers) if layer.signal == 1)
    organ, cut_away = phantom.layers[number : number + 2]
    parts = (part for layer in phantom.layers for part in layer.parts)
    lesion = next(part for part in parts if np.array_equal(part.centre_ras_mm, phantom.target_ras_mm))
    scene.show_model("Virtual organ", _surface(organ, list(cut_away.parts)), (0.87, 0.51, 0.40), 0.4)
    scene.show_model("Virtual lesion", _surface(Layer(0, [lesion]), []), (0.95, 0.9, 0.55), 0.7)


def _surface(layer: Layer, without: list[Ellipsoid]) -> Any:
    boxes = np.array([_box(part) for part in layer.parts])
    low, high = boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)
    if layer.within:
        low, high = np.clip([low, high], *_box(layer.within))
    axes = np.linspace(low, high, _GRID_POINTS).T
    points = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], axis=-1).reshape(-1, 3)
    limits = [np.max([_depth_mm(part, points) for part in layer.parts], axis=0)]
    limits += [-_depth_mm(part, points) for part in without]
    limits += [_depth_mm(layer.within, points)] if layer.within else []

    grid, contour = vtk.vtkImageData(), vtk.vtkFlyingEdges3D()
    grid.SetDimensions([_GRID_POINTS] * 3)
    grid.SetOrigin(*low)
    grid.SetSpacing(*axes[:, 1] - low)
    grid.GetPointData().SetScalars(numpy_to_vtk(np.min(limits, axis=0), deep=True))
    contour.SetInputData(grid)
    contour.SetValue(0, 0)
    contour.ComputeScalarsOff()
    contour.Update()
    return contour.GetOutput()


def _box(part: Ellipsoid) -> np.ndarray:
    """The least and greatest corners, with a margin so that the surface closes."""
    return part.centre_ras_mm + np.outer([-1.05, 1.05], np.linalg.norm(part.axes_ras_mm, axis=1))


def _depth_mm(part: Ellipsoid, points_ras_mm: np.ndarray) -> np.ndarray:
    """Positive inside and zero on the surface; roughly the distance to it."""
    radii = np.linalg.norm((points_ras_mm - part.centre_ras_mm) @ np.linalg.inv(part.axes_ras_mm).T, axis=1)
    return (1 - radii) * np.linalg.norm(part.axes_ras_mm, axis=0).min()
