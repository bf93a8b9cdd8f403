"""slicer.ScriptedLoadableModule: the base classes of a scripted module, without the developer's buttons."""
# ruff: noqa: N802

import sys
import unittest
from pathlib import Path

import slicer
import slicer.util

from Testing.standin.qt_modules import qt

__all__ = [
    "ScriptedLoadableModule",
    "ScriptedLoadableModuleLogic",
    "ScriptedLoadableModuleTest",
    "ScriptedLoadableModuleWidget",
]
_UNLOADING = "moduleAboutToBeUnloaded(QString)"


def _beside_the_entry(module_name, file_name):
    return str(Path(slicer.util.modulePath(module_name)).parent / "Resources" / file_name)


class ScriptedLoadableModule:
    def __init__(self, parent):
        super().__init__()
        self.parent = parent
        self.moduleName = type(self).__name__
        if Path(icon := self.resourcePath(f"Icons/{self.moduleName}.png")).is_file():
            parent.icon = qt.QIcon(icon)
        slicer.selfTests[self.moduleName] = self.runTest

    def resourcePath(self, filename):
        return _beside_the_entry(self.moduleName, filename)

    def runTest(self, msec=100, **options):
        test = getattr(sys.modules[self.__module__], f"{self.moduleName}Test")()
        test.messageDelay = msec
        test.runTest(**options)


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Widget")
        self.developerMode = False
        self.parent = parent
        self.layout = parent.layout()
        slicer.app.moduleManager().connect(_UNLOADING, self._onModuleAboutToBeUnloaded)

    def resourcePath(self, filename):
        return _beside_the_entry(self.moduleName, filename)

    def setup(self):
        """Slicer adds its Reload & Test section here, in developer mode."""

    def cleanup(self):
        """For subclasses."""

    def onReload(self):
        slicer.util.reloadScriptedModule(self.moduleName)

    def _onModuleAboutToBeUnloaded(self, name):
        if name == self.moduleName:
            self.cleanup()
            slicer.app.moduleManager().disconnect(_UNLOADING, self._onModuleAboutToBeUnloaded)


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        scene = slicer.mrmlScene
        node = scene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode")
        node = node or scene.AddNode(self.createParameterNode())
        node.SetAttribute("ModuleName", self.moduleName)  # closing the scene removes it
        return node

    def createParameterNode(self):
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag(self.moduleName)
        node.SetAttribute("ModuleName", self.moduleName)
        node.SetName(slicer.mrmlScene.GenerateUniqueName(self.moduleName))
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message, requestedDelay=None, msec=None):  # noqa: N803
        slicer.util.delayDisplay(message, getattr(self, "messageDelay", msec or requestedDelay or 100))
