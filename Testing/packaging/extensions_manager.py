"""Install an archive by the steps of Slicer's qSlicerExtensionsManagerModel, with Slicer's own archive reader."""

import shutil
import zipfile
from pathlib import PurePosixPath

import pytest

MODULES = "lib/Slicer-5.12/qt-scripted-modules"


def install_from_file(archive, extensions, macos_revision=None):
    """Return the extension's folder under `extensions`, and its description."""
    slicer = pytest.importorskip("slicer")
    with zipfile.ZipFile(archive) as opened:
        entries = [PurePosixPath(entry) for entry in opened.namelist()]
    name = next(entry.stem for entry in entries if entry.suffix == ".s4ext")
    folder = extensions / name
    folder.mkdir(parents=True)
    assert slicer.vtkArchive.UnZip(str(archive), str(folder))
    top = folder / entries[0].parent.parts[0]
    content = top if macos_revision is None else top / f"Slicer.app/Contents/Extensions-{macos_revision}" / name
    shutil.copytree(content, folder, dirs_exist_ok=True)
    shutil.rmtree(top)
    lines = (folder / "share" / "Slicer-5.12" / f"{name}.s4ext").read_text().splitlines()
    return folder, dict(line.split(" ", 1) for line in lines)
