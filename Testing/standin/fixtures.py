"""Import `desktop` into a conftest.py to test on the stand-in for desktop Slicer."""

import pytest


@pytest.fixture
def desktop(tmp_path):
    pytest.importorskip("slicer", reason="slicer-core is not installed")
    pytest.importorskip("PyQt5.QtWidgets")
    from Testing.standin.desktop import Desktop

    with Desktop(tmp_path / "slicer") as running:
        yield running
