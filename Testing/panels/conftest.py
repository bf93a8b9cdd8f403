from pathlib import Path

import pytest

from Testing.standin.fixtures import desktop  # noqa: F401

ENTRY = Path(__file__).parents[2] / "BiometricNav" / "BiometricNav.py"


@pytest.fixture
def module(desktop, tmp_path):  # noqa: F811
    """The module's widget, open on the stand-in."""
    widget = desktop.open(ENTRY)
    widget.logic.change_settings(records_folder=str(tmp_path))
    return widget
