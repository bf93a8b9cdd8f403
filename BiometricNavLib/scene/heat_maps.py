"""A temperature map, and the shapes that are drawn from one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from BiometricNavLib.geometry import posed
from BiometricNavLib.thermometry.dose import LETHAL_CEM43

_HATCH_PIXELS, _HATCH_PERIOD = 256, 6


@dataclass(frozen=True, eq=False)
class HeatMap:
    """Arrays are (slices, rows, columns), and NaN where unmeasured."""

    change_c: np.ndarray
    uncertainty_c: np.ndarray
    dose_lower_cem43: np.ndarray
    ijk_to_ras: np.ndarray

    def dose_only(self) -> "HeatMap":
        """For a moment without a temperature. The dose so far remains true."""
        return replace(self, change_c=np.full_like(self.change_c, np.nan))

    def sample(self, points_mm: np.ndarray) -> np.ndarray:
        """(points, 2): the change and uncertainty of the voxel that holds each point; NaN outside the map."""
        ras_to_ijk = np.linalg.inv(self.ijk_to_ras)
        voxels = np.rint(posed(ras_to_ijk, points_mm))[:, ::-1]
        inside = ((voxels >= 0) & (voxels < self.change_c.shape)).all(axis=1)
        at = tuple(voxels[inside].astype(int).T)
        values = np.full((len(points_mm), 2), np.nan)
        values[inside] = np.column_stack([self.change_c[at], self.uncertainty_c[at]])
        return values


@dataclass(frozen=True, eq=False)
class PeakCurve:
    """One value a frame; NaN in an invalid one."""

    times_s: np.ndarray
    peak_c: np.ndarray
    uncertainty_c: np.ndarray


def hatching(unmeasured: np.ndarray, ijk_to_ras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels on a finer grid, with its geometry: stripes of 1 and 2 over unmeasured pixels, and 0 elsewhere."""
    factor = -(-_HATCH_PIXELS // max(unmeasured.shape[1:]))
    fine = unmeasured.repeat(factor, axis=1).repeat(factor, axis=2)
    stripes = np.add.outer(*map(np.arange, fine.shape[1:])) % _HATCH_PERIOD == 0
    return fine * (1 + stripes).astype(np.uint8), ijk_to_ras @ _finer_to_ijk(factor, factor, 1)


def dose_surface(dose_cem43: np.ndarray, ijk_to_ras: np.ndarray) -> Any:
    """Encloses the lethal dose. Dose doubles with each degree, so it is its logarithm that is interpolated."""
    doublings = np.log2(np.clip(np.nan_to_num(dose_cem43) / LETHAL_CEM43, 2.0**-20, 2.0**20))
    return enclosing_surface(doublings, ijk_to_ras)


def enclosing_surface(field: np.ndarray, ijk_to_ras: np.ndarray) -> Any:
    """A closed vtkPolyData around the positive part of (slices, rows, columns)."""
    # Each slice is doubled, so that a view through its middle cuts the walls and not their corners.
    doubled = field.repeat(2, axis=0).astype(np.float32)
    padded = -np.abs(np.pad(doubled, 1, mode="edge"))
    padded[1:-1, 1:-1, 1:-1] = doubled
    image = vtk.vtkImageData()
    image.SetDimensions(padded.shape[::-1])
    image.SetOrigin(-1, -1, -1)
    image.GetPointData().SetScalars(numpy_to_vtk(padded.ravel(), deep=True))
    contour, placement, placed = vtk.vtkFlyingEdges3D(), vtk.vtkTransform(), vtk.vtkTransformPolyDataFilter()
    contour.SetInputData(image)
    contour.SetValue(0, 0)
    contour.ComputeScalarsOff()
    contour.Update()
    if not contour.GetOutput().GetNumberOfPoints():
        return vtk.vtkPolyData()
    placement.SetMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras @ _finer_to_ijk(1, 1, 2)))
    placed.SetInputData(contour.GetOutput())
    placed.SetTransform(placement)
    placed.Update()
    return placed.GetOutput()


def _finer_to_ijk(*factors: int) -> np.ndarray:
    matrix = np.diag(1 / np.array([*factors, 1]))
    matrix[:3, 3] = (matrix.diagonal()[:3] - 1) / 2
    return matrix
