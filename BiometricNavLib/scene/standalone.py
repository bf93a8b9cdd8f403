"""Slicer's scene and module logics without the desktop application, from the slicer-core package."""

import os
import shutil
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import Any, Self

import slicer
import vtk

from BiometricNavLib.atomic import atomic_path
from BiometricNavLib.errors import FileError

_MODULE_LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Cameras": "vtkSlicerCamerasModuleLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "Models": "vtkSlicerModelsLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Plots": "vtkSlicerPlotsLogic",
    "Texts": "vtkSlicerTextsLogic",
    "Sequences": "vtkSlicerSequencesLogic",
}


class StandaloneSlicer:
    """What the desktop application sets up around its scene. Close it, or use it in a `with` block."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="biometricnav-scene-", ignore_cleanup_errors=True)
        self.scene = slicer.vtkMRMLScene()
        cache, data_io = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(Path(self._scratch.name, "cache")))
        data_io.SetCacheManager(cache)
        self.scene.SetCacheManager(cache)
        self.scene.SetDataIOManager(data_io)
        self.scene.AddNode(slicer.vtkMRMLCrosshairNode())
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene, True)  # patient's right on the left

        self.application_logic = slicer.vtkSlicerApplicationLogic()
        Path(self._scratch.name, "ColorFiles").mkdir()  # slicer-core has none, but complains if it cannot look
        self.application_logic.SetHomeDirectory(self._scratch.name)
        self.application_logic.SetShareDirectory(".")
        self.application_logic.SetTemporaryPath(self._scratch.name)
        self.application_logic.SetMRMLScene(self.scene)
        self.application_logic.SetSliceLogics(vtk.vtkCollection())
        self.application_logic.SetViewLogics(vtk.vtkCollection())
        self.module_logics: dict[str, Any] = {
            name: getattr(slicer, class_name)() for name, class_name in _MODULE_LOGICS.items()
        }
        """By the name of Slicer's module, such as "Volumes"."""
        for name, logic in self.module_logics.items():
            logic.SetMRMLApplicationLogic(self.application_logic)
            logic.SetMRMLScene(self.scene)
            self.application_logic.SetModuleLogic(name, logic)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, _remove_hierarchy_item)
        self.layout_logic = slicer.vtkMRMLLayoutLogic()
        """Makes the layout node, and the view nodes of each layout that is chosen."""
        self.layout_logic.SetMRMLScene(self.scene)
        self._shut_down = weakref.finalize(self, _shut_down, self.scene, self.layout_logic, self._scratch)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the scene and its data as one .mrb file, completely or not at all."""
        with atomic_path(path) as scratch:
            bundle = Path(self._scratch.name, f"{Path(path).stem}.mrb")  # Slicer names the scene after this file
            messages = slicer.vtkMRMLMessageCollection()
            if not self.scene.WriteToMRB(str(bundle), None, messages):
                raise FileError(f"Cannot write {path}: {_one_line(messages)}")
            shutil.move(bundle, scratch)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace the scene's content with that of a .mrb file."""
        if not zipfile.is_zipfile(path):  # Slicer would empty the scene before it found out
            raise FileError(f"Cannot read {path}: it is missing, or is not a Slicer scene bundle (.mrb).")
        messages = slicer.vtkMRMLMessageCollection()
        if not self.scene.ReadFromMRB(str(Path(path).resolve()), True, messages):
            raise FileError(f"Cannot read {path}: {_one_line(messages)}")

    def close(self) -> None:
        self._shut_down()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _shut_down(scene: Any, layout_logic: Any, scratch: tempfile.TemporaryDirectory[str]) -> None:
    layout_logic.SetMRMLScene(None)
    scene.Clear(True)
    scene.RemoveAllObservers()  # a scene that calls Python while it is being destroyed crashes the process
    scratch.cleanup()


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_hierarchy_item(scene: Any, _event: str, node: Any) -> None:
    """On the desktop, the subject hierarchy's Qt plugin does this."""
    if not scene.IsClosing() and not node.IsA("vtkMRMLSubjectHierarchyNode"):
        hierarchy = scene.GetSubjectHierarchyNode()
        if item := hierarchy.GetItemByDataNode(node):
            hierarchy.RemoveItem(item, False, False)


def _one_line(messages: Any) -> str:
    return " ".join(messages.GetAllMessagesAsString().split())
