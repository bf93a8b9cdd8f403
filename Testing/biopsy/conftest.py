from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from Testing.biopsy.phantoms import FLIP, RODS_MM, Canvas
from Testing.panels.conftest import desktop, module  # noqa: F401


@pytest.fixture(scope="session")
def patient():
    """A template biopsy. The needle went down hole F, 0 to T1, and meanwhile the tissue moved."""
    shift_mm, targets_mm = np.array([2.0, 0, 0]), np.array([(0.0, 0, 5), (10, 5, 0)])
    drawn = Canvas((64, 64, 28), (1, 1, 2)).body((0, 0, 0), 99, 200)
    planning = drawn.image(5)
    drawn.values = np.roll(drawn.values, -2, axis=2)
    diagnostic = sitk.Image(planning)
    diagnostic.SetOrigin((planning.GetOrigin() + 40 * FLIP).tolist())
    frame = Canvas((80, 80, 10), (1.25, 1.25, 3), centre_ras_mm=(0, 0, -100)).rods(RODS_MM - (0, 0, 100), 3, 100)
    return SimpleNamespace(
        diagnostic=diagnostic,
        diagnostic_targets_mm=targets_mm + 40,
        planning=planning,
        calibration=frame.image(2),
        confirmation=drawn.rods([[(0, 0, -70), (0, 0, 3.5)]], 1.5, 0).image(5, seed=1),
        targets_mm=targets_mm,
        moved_mm=targets_mm + shift_mm,
    )
