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


@pytest.fixture
def a_procedure_scene(a_scene):
    from BiometricNavLib.scene.procedure_scene import ProcedureScene

    shown = ProcedureScene(a_scene)
    yield shown
    shown.close()


@pytest.fixture
def no_vtk_complaints(capfd):
    """VTK reports a misused node by printing, and never by raising. So does a failing observer."""
    yield
    complaints = capfd.readouterr().err
    assert not complaints, complaints
