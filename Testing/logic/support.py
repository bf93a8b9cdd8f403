from contextlib import contextmanager

import psutil
import pytest


@contextmanager
def open_logic(folder):
    """The logic on a scene of its own. `logic.standalone` saves and loads that scene."""
    pytest.importorskip("slicer_core", reason="the scene extra (slicer-core) is not installed")
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic
    from BiometricNavLib.scene.standalone import StandaloneSlicer

    with StandaloneSlicer() as standalone, ProcedureLogic(standalone.scene) as logic:
        logic.standalone = standalone
        logic.change_settings(records_folder=str(folder))
        yield logic


is_alive = psutil.pid_exists
