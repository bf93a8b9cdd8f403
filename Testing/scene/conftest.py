from importlib.util import find_spec

import numpy as np
import pytest

from Testing.scene.fixtures import a_procedure_scene, a_scene, a_slicer, no_vtk_complaints  # noqa: F401

collect_ignore_glob = [] if find_spec("slicer_core") else ["test_*.py"]


@pytest.fixture
def shown(no_vtk_complaints, a_procedure_scene):  # noqa: F811
    return a_procedure_scene


@pytest.fixture(scope="session")
def a_table():
    from BiometricNavLib.simulation.speckle import Tissue
    from BiometricNavLib.tracking.training import train

    positions_mm = 4 * np.sin(np.linspace(0, 12, 300))
    return train(Tissue().echoes(positions_mm), positions_mm, sample_rate_hz=100e6)
