"""Fixtures for tests on Slicer's real scene. Import the ones you need into a conftest.py."""

import pytest


@pytest.fixture
def a_slicer():
    pytest.importorskip("slicer_core", reason="the scene extra (slicer-core) is not installed")
    from BiometricNavLib.scene.standalone import StandaloneSlicer

    with StandaloneSlicer() as standalone:
        yield standalone


@pytest.fixture
def a_scene(a_slicer):
    return a_slicer.scene
