"""One picture of a step's views, arranged as its layout arranges them."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import vtk

from BiometricNavLib.scene.nodes import Nodes
from BiometricNavLib.scene.render import offscreen_window, render_view, window_pixels
from BiometricNavLib.scene.standalone import StandaloneSlicer
from BiometricNavLib.scene.views import Views, layouts

_LABEL_PIXELS, _BORDER_PIXELS = 26, 2
_FRAME_COLOUR = (0.16, 0.18, 0.22)

_Box = tuple[int, int, int, int]
"""Left, top, width and height."""


def render_step(standalone: StandaloneSlicer, step: str, size: tuple[int, int] = (1400, 900)) -> np.ndarray:
    """Switch to a step, and return its labelled views as uint8 (rows, columns, 3). Table views are left out."""
    nodes = Nodes(standalone.scene)
    try:
        Views(nodes).show_step(step)
        boxes = {
            standalone.scene.GetSingletonNode(view.attrib["singletontag"], view.attrib["class"]): box
            for view, box in _arrange(fromstring(layouts()[step]), (0, 0, *size))
        }
        pictures = {
            box: render_view(standalone, view, (box[2] - 2 * _BORDER_PIXELS, box[3] - _LABEL_PIXELS - _BORDER_PIXELS))
            for view, box in boxes.items()
        }
    finally:
        nodes.stop_observing()
    montage = _frame({box: view.GetLayoutLabel() for view, box in boxes.items()}, size)
    for (left, top, _, _), picture in pictures.items():
        montage[top + _LABEL_PIXELS :, left + _BORDER_PIXELS :][: picture.shape[0], : picture.shape[1]] = picture
    return montage


def _arrange(element: Element, box: _Box) -> Iterator[tuple[Element, _Box]]:
    if element.tag == "view":
        yield element, box
        return
    left, top, width, height = box
    across = element.get("type") == "horizontal"
    items = [item for item in element if item[0].get("class") != "vtkMRMLTableViewNode"]
    shares = np.cumsum([0, *(int(item.get("splitSize", 1)) for item in items)])
    edges = ((width if across else height) * shares // shares[-1]).tolist()
    for item, start, end in zip(items, edges, edges[1:], strict=False):
        inner = (left + start, top, end - start, height) if across else (left, top + start, width, end - start)
        yield from _arrange(item[0], inner)


def _frame(labels: dict[_Box, str], size: tuple[int, int]) -> np.ndarray:
    with offscreen_window(size) as (window, renderer):
        renderer.SetBackground(_FRAME_COLOUR)
        for (left, top, _, _), label in labels.items():
            text = vtk.vtkTextActor()
            text.SetInput(label)
            text.SetPosition(left + 8, size[1] - top - _LABEL_PIXELS // 2)
            text.GetTextProperty().SetFontSize(15)
            text.GetTextProperty().SetVerticalJustificationToCentered()
            renderer.AddViewProp(text)
        return window_pixels(window)
