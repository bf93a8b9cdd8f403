"""SimpleITK transforms to and from transform nodes.

They pass through Slicer's own reader and writer, which turn the resampling direction in LPS into its own in RAS.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import SimpleITK as sitk  # noqa: N813
import slicer

from BiometricNavLib.errors import InputError
from BiometricNavLib.files.transforms import read_transform, write_transform
from BiometricNavLib.scene.nodes import Node


def fill_transform(node: Node, current_to_planning: sitk.Transform) -> None:
    """What hangs from the node then goes from where it was planned to where it is now."""
    with _storage(node) as (storage, path):
        write_transform(path, current_to_planning)
        if not storage.ReadData(node, True):  # True: the scene has yet to save it
            raise InputError("Slicer cannot hold this kind of transform.")


def transform_of(node: Node) -> sitk.Transform:
    """From the node's parent to what hangs from it."""
    copy = slicer.vtkMRMLTransformNode()  # Writing the node itself would pass for having saved it.
    copy.CopyContent(node)
    with _storage(node) as (storage, path):
        if not storage.WriteData(copy):
            raise InputError(f"Slicer cannot write the transform {node.GetName()!r}.")
        return read_transform(path)


@contextmanager
def _storage(node: Node) -> Iterator[tuple[Node, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        storage, path = slicer.vtkMRMLTransformStorageNode(), Path(folder, "transform.h5")
        storage.SetScene(node.GetScene())
        storage.SetFileName(str(path))
        yield storage, path
