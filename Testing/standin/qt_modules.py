"""The modules `qt` and `ctk`. There is one of each, since the code under test keeps them from test to test."""

import io
import re
from types import ModuleType
from xml.etree import ElementTree

from PyQt5 import QtCore, QtGui, QtWidgets, sip, uic

from Testing.standin import bridge, ctk_widgets, dialogs, mrml_widgets

CTK_WIDGETS = {name: value for name, value in vars(ctk_widgets).items() if name.startswith("ctk")}
MRML_WIDGETS = {name: value for name, value in vars(mrml_widgets).items() if name.startswith("qMRML")}


class QUiLoader:
    def load(self, file):
        form = ElementTree.parse(file.fileName())
        for custom in form.iter("customwidget"):
            name = custom.findtext("class")
            if name not in CTK_WIDGETS | MRML_WIDGETS:
                raise NotImplementedError(f"The stand-in has no {name}")
            custom.find("header").text = (CTK_WIDGETS | MRML_WIDGETS)[name].__module__
        for signal in form.iterfind("connections/connection/signal"):
            signal.text = re.sub(r"vtk\w+\*", "PyQt_PyObject", signal.text)
        widget = uic.loadUi(io.BytesIO(ElementTree.tostring(form.getroot())))
        for name in [name for name in vars(widget) if not name.startswith("_")]:
            delattr(widget, name)  # PyQt makes each child an attribute, which could hide a method
        return bridge.wrap(widget)


def _qt_class(name):
    for library in (QtCore, QtGui, QtWidgets):
        if name.startswith("Q") and isinstance(getattr(library, name, None), sip.wrappertype):
            return bridge.wrap_class(getattr(library, name))
    raise AttributeError(f"module 'qt' has no attribute {name!r}")


qt = ModuleType("qt")
vars(qt).update(__getattr__=_qt_class, QUiLoader=QUiLoader, Signal=QtCore.pyqtSignal)
ctk = ModuleType("ctk")
vars(ctk).update({name: bridge.wrap_class(widget) for name, widget in CTK_WIDGETS.items()})
for _name in ("getOpenFileName", "getSaveFileName", "getExistingDirectory"):
    bridge.replacements[QtWidgets.QFileDialog, _name] = dialogs.choose_path
