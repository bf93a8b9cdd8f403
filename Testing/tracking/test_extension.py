import numpy as np
import pytest

from BiometricNavLib import track, train
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.tracking.extension import extend


def breaths(depth_mm):
    return depth_mm * np.sin(np.linspace(0, 2 * np.pi, 400)) ** 2


@pytest.fixture(scope="module")
def tissue():
    return Tissue(n_samples=2048, along_mm=(-5, 25), sideways_mm=(-6, 6), axial_mm=(-2, 2), snr=3, seed=1)


@pytest.fixture(scope="module")
def table(tissue):
    return train(tissue.echoes(breaths(8)), breaths(8), sample_rate_hz=100e6)


@pytest.mark.parametrize("lag_shots", [0, 4])
def test_deeper_breaths_are_added_and_known_places_keep_their_positions(tissue, table, lag_shots):
    given_mm = breaths(14)
    extended = extend(table, tissue.echoes(given_mm), np.roll(given_mm, lag_shots))
    true_mm = np.linspace(0.5, 13.5, 100)
    echoes = tissue.echoes(true_mm)
    before, after = track(table, echoes), track(extended, echoes)
    assert not before.valid[true_mm > 9].any()
    np.testing.assert_allclose(after.position_mm[:, 0], true_mm, atol=0.3)
    np.testing.assert_allclose(after.position_mm[true_mm < 6], before.position_mm[true_mm < 6], atol=0.1)
    np.testing.assert_array_equal(extended.reference_mm, table.reference_mm)


def test_nothing_new_leaves_the_table_as_it_is(tissue, table):
    assert extend(table, tissue.echoes(breaths(7)), breaths(7)) is table


@pytest.mark.parametrize(
    ("along_mm", "sideways_mm", "axial_mm", "cause"),
    [(0, 5, 0, "too few"), (0, 0.8, 0, "off the trained path"), (0, 0, 1, "off the trained path"), (2, 0, 0, "places")],
)
def test_a_patient_who_has_moved_is_refused_and_not_absorbed(tissue, table, along_mm, sideways_mm, axial_mm, cause):
    with pytest.raises(TrainingError, match=cause):
        extend(table, tissue.echoes(breaths(12), sideways_mm, axial_mm), breaths(12) + along_mm)


def test_positions_must_have_the_tables_components(tissue, table):
    with pytest.raises(InputError, match="components"):
        extend(table, tissue.echoes(breaths(8)), np.ones((400, 2)))
