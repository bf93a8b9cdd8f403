import numpy as np
import pytest

from BiometricNavLib.tracking.training import resting_position

PHASE = np.linspace(0, 3 * np.pi, 900)[:, None]


@pytest.mark.parametrize("superior", [-1, 0, 1])
def test_a_clear_dwell_is_end_expiration_whatever_the_direction(superior):
    assert resting_position(20 * np.sin(PHASE) ** 4, superior) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(("superior", "expected_mm"), [(1, 20), (-1, 0)])
def test_symmetric_breaths_rest_at_their_superior_end(superior, expected_mm):
    assert resting_position(20 * np.sin(PHASE) ** 2, superior) == pytest.approx(expected_mm, abs=0.3)
