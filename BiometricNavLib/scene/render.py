"""Draws a view node offscreen: slice and 3D views through Slicer's own displayable managers."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes.util import find_library
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from BiometricNavLib.atomic import atomic_path
from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.scene.nodes import Node, Nodes
from BiometricNavLib.scene.standalone import StandaloneSlicer

MOST_PIXELS_A_SIDE = 4096
_SHARED_MANAGERS = ["Markups", "LinearTransforms", "ColorLegend", "OrientationMarker", "Ruler"]
_SLICE_MANAGERS = [f"vtkMRML{name}DisplayableManager" for name in ("ModelSlice", *_SHARED_MANAGERS)]
_3D_MANAGERS = [f"vtkMRML{name}DisplayableManager" for name in ("Camera", "View", "Model", *_SHARED_MANAGERS)]


def render_view(standalone: StandaloneSlicer, view: Node, size: tuple[int, int] = (640, 480)) -> np.ndarray:
    """Return a slice, 3D or plot view as uint8 (rows, columns, 3), top row first. `size` is width and height."""
    if not all(16 <= side <= MOST_PIXELS_A_SIDE for side in size):
        raise InputError(f"A picture is 16 to {MOST_PIXELS_A_SIDE:,} pixels a side, not {size}.")
    with offscreen_window(size) as (window, renderer), ExitStack() as stack:
        if view.IsA("vtkMRMLSliceNode"):
            logic = stack.enter_context(_slice_logic(standalone, view))
            logic.ResizeSliceNode(*size)
            _add_slice_image(renderer, logic)
            factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
            managers = [
                *_SLICE_MANAGERS,
                "vtkMRMLSegmentationsDisplayableManager2D",
                "vtkMRMLTransformsDisplayableManager2D",
            ]
            stack.enter_context(_managers(standalone, factory, managers, renderer, view))
        elif view.IsA("vtkMRMLViewNode"):
            for slice_view in Nodes(standalone.scene).of_class("vtkMRMLSliceNode"):
                if slice_view.GetSliceVisible():
                    stack.enter_context(_slice_logic(standalone, slice_view))
            factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
            managers = [*_3D_MANAGERS, "vtkMRMLSegmentationsDisplayableManager3D"]
            stack.enter_context(_managers(standalone, factory, managers, renderer, view))
            renderer.ResetCameraClippingRange()
        elif view.IsA("vtkMRMLPlotViewNode"):
            _add_chart(renderer, view.GetPlotChartNode())
        else:
            raise InputError(f"Only slice, 3D and plot views can be drawn, not a {view.GetClassName()}.")
        return window_pixels(window)


def write_png(path: str | os.PathLike[str], picture: np.ndarray) -> None:
    """Write uint8 (rows, columns, 3), completely or not at all."""
    image, writer = vtk.vtkImageData(), vtk.vtkPNGWriter()
    image.SetDimensions(picture.shape[1], picture.shape[0], 1)
    image.GetPointData().SetScalars(numpy_to_vtk(picture[::-1].reshape(-1, 3), deep=True))
    writer.SetInputData(image)
    writer.WriteToMemoryOn()
    writer.Write()
    with atomic_path(path) as scratch:
        scratch.write_bytes(vtk_to_numpy(writer.GetResult()).tobytes())


@contextmanager
def offscreen_window(size: tuple[int, int]) -> Iterator[tuple[Any, Any]]:
    verbosity = vtk.vtkLogger.GetCurrentVerbosityCutoff()
    vtk.vtkLogger.SetStderrVerbosity(vtk.vtkLogger.VERBOSITY_ERROR)  # VTK warns of each kind of window that it tries
    window, renderer, interactor = vtk.vtkRenderWindow(), vtk.vtkRenderer(), vtk.vtkGenericRenderWindowInteractor()
    vtk.vtkLogger.SetStderrVerbosity(verbosity)
    if window.IsA("vtkOSOpenGLRenderWindow") and not find_library("OSMesa"):  # VTK's last resort, which would crash
        raise DeviceError("Pictures need OpenGL. On Debian or Ubuntu, install libegl1, libgl1 and libgl1-mesa-dri.")
    window.SetOffScreenRendering(True)
    window.SetMultiSamples(0)
    window.SetSize(*size)
    window.AddRenderer(renderer)
    interactor.SetRenderWindow(window)
    try:
        yield window, renderer
    finally:
        window.Finalize()


def window_pixels(window: Any) -> np.ndarray:
    window.Render()
    grabber = vtk.vtkWindowToImageFilter()
    grabber.SetInput(window)
    grabber.ReadFrontBufferOff()
    grabber.Update()
    width, height = window.GetSize()
    return vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars()).reshape(height, width, 3)[::-1].copy()


@contextmanager
def _slice_logic(standalone: StandaloneSlicer, view: Node) -> Iterator[Any]:
    logic, logics = slicer.vtkMRMLSliceLogic(), standalone.application_logic.GetSliceLogics()
    logic.SetMRMLApplicationLogic(standalone.application_logic)
    logic.SetMRMLScene(standalone.scene)
    logic.SetSliceNode(view)
    logics.AddItem(logic)
    try:
        yield logic
    finally:
        logics.RemoveItem(logic)
        logic.DeleteSliceModel()
        logic.SetMRMLScene(None)


@contextmanager
def _managers(
    standalone: StandaloneSlicer, factory: Any, names: list[str], renderer: Any, view: Node
) -> Iterator[None]:
    factory.SetMRMLApplicationLogic(standalone.application_logic)
    for name in names:
        if not factory.IsDisplayableManagerRegistered(name):
            factory.RegisterDisplayableManager(name)
    group = slicer.vtkMRMLDisplayableManagerGroup()
    group.Initialize(factory, renderer)
    group.SetMRMLDisplayableNode(view)
    for legend in Nodes(standalone.scene).of_class("vtkMRMLColorLegendDisplayNode"):
        standalone.scene.InvokeEvent(standalone.scene.NodeAddedEvent, legend)  # its manager misses those already there
    try:
        yield
    finally:
        group.SetMRMLDisplayableNode(None)
        factory.SetMRMLApplicationLogic(None)


def _add_slice_image(renderer: Any, logic: Any) -> None:
    renderer.GetActiveCamera().ParallelProjectionOn()
    if (connection := logic.GetImageDataConnection()) is not None:
        mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
        mapper.SetInputConnection(connection)
        mapper.SetColorWindow(255)
        mapper.SetColorLevel(127.5)
        actor.SetMapper(mapper)
        actor.GetProperty().SetDisplayLocationToBackground()
        renderer.AddViewProp(actor)


def _add_chart(renderer: Any, node: Node | None) -> None:
    """Slicer's plot view is a Qt widget around a vtkChartXY. This sets one up from the same nodes, for line plots."""
    renderer.SetBackground(1, 1, 1)
    if node is None:
        return
    chart, actor = vtk.vtkChartXY(), vtk.vtkContextActor()
    actor.GetScene().AddItem(chart)
    actor.GetScene().SetRenderer(renderer)
    renderer.AddViewProp(actor)
    chart.SetShowLegend(node.GetLegendVisibility())
    chart.GetLegend().SetLabelSize(node.GetLegendFontSize())
    for side, title, limits in (
        (vtk.vtkAxis.BOTTOM, node.GetXAxisTitle(), node.GetXAxisRange()),
        (vtk.vtkAxis.LEFT, node.GetYAxisTitle(), node.GetYAxisRange()),
    ):
        axis = chart.GetAxis(side)
        axis.SetTitle(title or "")
        axis.GetTitleProperties().SetBold(False)
        axis.GetTitleProperties().SetFontSize(node.GetAxisTitleFontSize())
        axis.SetBehavior(axis.FIXED)
        axis.SetUnscaledRange(*limits)
    for number in range(node.GetNumberOfPlotSeriesNodes()):
        series, plot = node.GetNthPlotSeriesNode(number), chart.AddPlot(chart.LINE)
        plot.SetInputData(series.GetTableNode().GetTable(), series.GetXColumnName(), series.GetYColumnName())
        plot.SetLabel(series.GetName())
        plot.SetColorF(*series.GetColor())
        plot.SetWidth(series.GetLineWidth())
        plot.GetPen().SetLineType(series.GetLineStyle())  # Slicer numbers its styles as VTK does
        plot.SetMarkerStyle(series.GetMarkerStyle())
        plot.SetMarkerSize(series.GetMarkerSize())
