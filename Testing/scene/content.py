"""Things to show, and ways to read them back."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from BiometricNavLib.scene.render import render_view
from BiometricNavLib.signals import ScanImage

CORONAL = np.array([[-2.0, 0, 0, 63], [0, 0, 8, 0], [0, -2, 0, 63], [0, 0, 0, 1]])


def moved(*ras_mm):
    pose = np.eye(4)
    pose[:3, 3] = ras_mm
    return pose


def ball(radius_mm=20):
    source = vtk.vtkSphereSource()
    source.SetRadius(radius_mm)
    source.Update()
    return source.GetOutput()


def an_image(ijk_to_ras=CORONAL):
    return ScanImage(np.random.default_rng(0).uniform(0, 100, (1, 64, 64)), ijk_to_ras, 0)


def live_update(shown, number):
    times_s = (33 * number + np.arange(33)) / 1000
    positions_mm = 7 * np.sin(times_s)
    shown.append_track(times_s, positions_mm[:, None], np.full(33, 0.8))
    shown.show_tracking("tracking", moved(0, 0, positions_mm[-1]))
    shown.show_plane(moved(0, 0, positions_mm[-1]), 200)
    shown.show_target((10, 0, 0), (10, 0, 1))


def show_everything(shown, table, number=0):
    rng = np.random.default_rng(0)
    shown.show_echo(rng.normal(size=4096), 100e6, (5, 25))
    shown.append_m_mode(rng.normal(40, 5, (50, 128)), (0, 30), (5, 25))
    shown.append_navigator(rng.uniform(size=(50, 64)), 320, np.zeros(50))
    shown.show_table(table)
    shown.show_model("Liver", ball(), (0.8, 0.4, 0.3))
    shown.show_beam((0, 100, 0), "P", 80)
    live_update(shown, number)
    shown.show_image(an_image(), moved(0, 0, 1))


def view_of(scene, role, class_name="vtkMRMLSliceNode"):
    return scene.GetSingletonNode(f"BiometricNav{role}", class_name)


def picture_of(standalone, role, class_name="vtkMRMLSliceNode", size=(480, 300)):
    return render_view(standalone, view_of(standalone.scene, role, class_name), size).astype(int)


def plotted(shown, role):
    """Each series of a chart by name, as x and y, found the way Slicer's plot view finds them."""
    chart, curves = shown.find(role), {}
    for number in range(chart.GetNumberOfPlotSeriesNodes()):
        series = chart.GetNthPlotSeriesNode(number)
        table, names = series.GetTableNode().GetTable(), (series.GetXColumnName(), series.GetYColumnName())
        curves[series.GetName()] = [vtk_to_numpy(table.GetColumnByName(name)).copy() for name in names]
    return curves


def banner(shown):
    legend = shown.find("Banner").GetNthDisplayNode(1)
    return legend.GetTitleText() if legend.GetVisibility() and legend.GetPrimaryDisplayNode().GetVisibility() else ""


def pose_of(transform):
    return slicer.util.arrayFromTransformMatrix(transform, toWorld=True)


def is_colour(picture, colour, tolerance=40):
    return np.abs(picture - 255 * np.array(colour)).max(axis=-1) < tolerance
