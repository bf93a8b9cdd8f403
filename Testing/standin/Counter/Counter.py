"""A tiny scripted module, written as for desktop Slicer, that the stand-in's own tests drive."""
# ruff: noqa: N802

import qt
import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)
from slicer.util import VTKObservationMixin


class Counter(ScriptedLoadableModule):
    def __init__(self, parent):
        super().__init__(parent)
        parent.title = _("Counter")
        parent.categories = ["Examples"]
        parent.dependencies = ["Texts"]


class CounterLogic(ScriptedLoadableModuleLogic):
    def count(self):
        return float(self.getParameterNode().GetParameter("Count") or 0)

    def add(self, step):
        if step == 0:
            raise ValueError("The step must not be zero.")
        self.getParameterNode().SetParameter("Count", str(self.count() + step))


class CounterWidget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    def __init__(self, parent=None):
        ScriptedLoadableModuleWidget.__init__(self, parent)
        VTKObservationMixin.__init__(self)
        self.calls = []

    def setup(self):
        super().setup()
        self.calls.append("setup")
        form = slicer.util.loadUI(self.resourcePath("UI/Counter.ui"))
        self.layout.addWidget(form)
        self.ui = slicer.util.childWidgetVariables(form)
        form.setMRMLScene(slicer.mrmlScene)
        self.logic = CounterLogic()
        self.timer = qt.QTimer()
        self.timer.timeout.connect(self.onAdd)
        self.ui.addButton.connect("clicked(bool)", self.onAdd)
        self.ui.runBox.toggled.connect(lambda on: self.timer.start(1) if on else self.timer.stop())
        self.ui.noteSelector.connect("currentNodeChanged(vtkMRMLNode*)", self.refresh)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.EndBatchProcessEvent, self.refresh)
        self.refresh()

    def enter(self):
        self.calls.append("enter")

    def exit(self):
        self.calls.append("exit")

    def cleanup(self):
        self.calls.append("cleanup")
        self.timer.stop()
        self.removeObservers()

    def onAdd(self):
        with slicer.util.tryWithErrorDisplay(_("Cannot count."), waitCursor=True):
            self.logic.add(self.ui.stepSlider.value)
        self.refresh()

    def refresh(self, *_arguments):
        self.ui.countLabel.text = f"{self.logic.count():g}"
        self.ui.addButton.enabled = self.ui.noteSelector.currentNode() is not None


class CounterTest(ScriptedLoadableModuleTest):
    def runTest(self):
        self.delayDisplay("Counting")
        slicer.mrmlScene.Clear()
        CounterLogic().add(2)
        assert CounterLogic().count() == 2
