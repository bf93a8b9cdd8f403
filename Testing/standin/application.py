"""The C++ side of desktop Slicer that a scripted module meets: the application, its window and its modules."""
# ruff: noqa: N801, N802, N815

import importlib.util
import sys
from pathlib import Path

import slicer
from PyQt5 import QtCore, QtGui, QtWidgets
from PyQt5.QtCore import pyqtProperty, pyqtSignal
from PyQt5.QtWidgets import QApplication

from Testing.standin.bridge import wrap
from Testing.standin.properties import stored


class qSlicerScriptedLoadableModuleWidget(QtWidgets.QWidget):
    isEntered = pyqtProperty(bool, lambda self: self._entered)

    def __init__(self, module_name):
        super().__init__()
        self._module_name, self._entered = module_name, False
        QtWidgets.QVBoxLayout(self)

    def self(self):
        return self._instance

    def reload(self):
        """Slicer does not call enter() on the new instance."""
        name = f"{self._module_name}Widget"
        self._instance = getattr(sys.modules[self._module_name], name)(wrap(self))
        setattr(slicer.modules, name, self._instance)
        self._instance.setup()

    def _set_entered(self, entered):
        self._entered = entered
        if handler := getattr(self._instance, "enter" if entered else "exit", None):
            handler()


class qSlicerScriptedLoadableModule(QtCore.QObject):
    name = pyqtProperty(str, lambda self: self._path.stem)
    path = pyqtProperty(str, lambda self: self._path.as_posix())
    title = stored(str, "")
    helpText = stored(str, "")
    acknowledgementText = stored(str, "")
    categories = stored("QStringList", [])
    contributors = stored("QStringList", [])
    dependencies = stored("QStringList", [])
    hidden = stored(bool, False)
    icon = stored(QtGui.QIcon, QtGui.QIcon())

    def __init__(self, path, parent):
        super().__init__(parent)
        self._path, self._widget = path, None

    def widgetRepresentation(self):
        if self._widget is None:
            self._widget = qSlicerScriptedLoadableModuleWidget(self.name)
            self._widget.reload()
        return self._widget


class qSlicerLoadableModule(QtCore.QObject):
    def __init__(self, logic, parent):
        super().__init__(parent)
        self._logic = logic

    def logic(self):
        return self._logic


class qSlicerModuleManager(QtCore.QObject):
    moduleAboutToBeUnloaded = pyqtSignal(str)

    def module(self, name):
        return getattr(slicer.modules, name.lower(), None)

    def _load(self, path):
        path = Path(path).resolve()
        name = path.stem
        sys.path.insert(0, str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = source = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(source)
        module = wrap(qSlicerScriptedLoadableModule(path, self))
        setattr(slicer.modules, name.lower(), module)
        setattr(slicer.modules, f"{name}Instance", getattr(source, name)(module))
        if absent := [other for other in module.dependencies if not self.module(other)]:
            raise RuntimeError(f"Slicer would not load {name} without the modules {absent}")
        return module


class qSlicerModuleSelectorToolBar(QtCore.QObject):
    selectedModule = pyqtProperty(str, lambda self: self._selected)
    _selected = ""

    def selectModule(self, name):
        """A name that no scripted module has stands for one of Slicer's own."""
        if name == self._selected:
            return
        area, self._selected = self.parent().centralWidget(), name
        if (previous := area.takeWidget()) is not None:
            previous._set_entered(False)
        module = getattr(getattr(slicer.modules, name.lower(), None), "_native", None)
        if isinstance(module, qSlicerScriptedLoadableModule):
            area.setWidget(module.widgetRepresentation())
            area.widget()._set_entered(True)


class qSlicerMainWindow(QtWidgets.QMainWindow):
    def __init__(self):
        super().__init__(objectName="qSlicerMainWindow")
        self._selector = qSlicerModuleSelectorToolBar(self)
        self.setCentralWidget(QtWidgets.QScrollArea(widgetResizable=True))
        self.resize(520, 900)

    def moduleSelector(self):
        return self._selector


class qSlicerLayoutManager(QtCore.QObject):
    """The layout's nodes are real. There are no view widgets."""

    layout = pyqtProperty(
        int, lambda self: self._logic.GetLayoutNode().GetViewArrangement(), lambda self, value: self.setLayout(value)
    )

    def __init__(self, scene, parent):
        super().__init__(parent)
        self._logic = slicer.vtkMRMLLayoutLogic()
        self._logic.SetMRMLScene(scene)

    def layoutLogic(self):
        return self._logic

    def setLayout(self, layout):
        self._logic.GetLayoutNode().SetViewArrangement(layout)


class qSlicerApplication(QtCore.QObject):
    aboutToQuit = pyqtSignal()
    startupCompleted = pyqtSignal()
    applicationName = pyqtProperty(str, lambda self: "Slicer")
    majorVersion = pyqtProperty(int, lambda self: 5)
    minorVersion = pyqtProperty(int, lambda self: 12)
    revision = pyqtProperty(str, lambda self: "12345")
    temporaryPath = stored(str, "")
    defaultScenePath = stored(str, "")

    processEvents = staticmethod(QApplication.processEvents)
    topLevelWidgets = staticmethod(QApplication.topLevelWidgets)
    setOverrideCursor = staticmethod(QApplication.setOverrideCursor)
    restoreOverrideCursor = staticmethod(QApplication.restoreOverrideCursor)

    def __init__(self, standalone, folder):
        super().__init__()
        self._standalone = standalone
        self._modules = qSlicerModuleManager(self)
        self._layouts = qSlicerLayoutManager(standalone.scene, self)
        for name, child in (("temporaryPath", "Temp"), ("defaultScenePath", "Documents")):
            (folder / child).mkdir(parents=True, exist_ok=True)
            setattr(self, name, (folder / child).as_posix())
        QtCore.QSettings.setDefaultFormat(QtCore.QSettings.IniFormat)
        QtCore.QSettings.setPath(QtCore.QSettings.IniFormat, QtCore.QSettings.UserScope, str(folder / "Settings"))

    def settings(self):
        return QtCore.QSettings()

    userSettings = settings

    def testingEnabled(self):
        return False

    def mrmlScene(self):
        return self._standalone.scene

    def applicationLogic(self):
        return self._standalone.application_logic

    def moduleManager(self):
        return self._modules

    def layoutManager(self):
        return self._layouts

    def pauseRender(self):
        """There is no view to pause."""

    resumeRender = pauseRender
