import numpy as np
import pytest

from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.case import Case
from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.needle_search import find_needle
from BiometricNavLib.devices.biopsy_profile import load_device
from BiometricNavLib.engine.biopsy_record import case_from_dict, case_to_dict
from BiometricNavLib.errors import InputError
from Testing.biopsy.phantoms import Canvas, pose

TIP_MM = np.array([1.0, -2, 6])


def tissue():
    return Canvas((72, 72, 32), (0.8, 0.8, 2)).body((0, 0, 0), 99, 200)


def needle(direction, tip_mm=TIP_MM):
    return Needle(tip_mm - 60 * np.divide(direction, np.linalg.norm(direction)), tip_mm)


@pytest.mark.parametrize("direction", [(0, 0, 1), (0.2, 0.6, 1)])
def test_a_needle_that_ends_in_a_dark_lesion_is_found(direction):
    true = needle(direction)
    drawn = tissue().rods([[TIP_MM, TIP_MM]], 4.5, 90).rods([[true.entry_ras_mm, true.core_ras_mm(1.5)]], 1.5, 0)
    found = find_needle(drawn.image(10), needle(np.add(direction, (0.05, 0, 0)), TIP_MM + np.array([4, -3, 5]))).needle
    miss = found.miss(TIP_MM)
    assert miss.across_mm < 0.3
    assert abs(miss.along_mm) < 1
    assert abs(miss.along_mm) < found.depth_uncertainty_mm < 5
    assert found.direction_ras @ true.direction_ras > np.cos(np.radians(1.5))


@pytest.mark.parametrize(
    ("voids_mm", "expected_mm", "cause"),
    [
        ([], (0, 0, 5), "No needle"),
        ([[(0, 0, -8), (0, 0, 8)]], (0, 0, 5), "No needle"),
        ([[(0, 0, -60), (0, 0, 60)]], (0, 0, 25), "outside the image"),
        ([], (200, 0, 0), "does not cover"),
    ],
)
def test_no_needle_is_invented(voids_mm, expected_mm, cause):
    search = find_needle(tissue().rods(voids_mm, 1.5, 0).image(10), needle((0, 0, 1), np.array(expected_mm)))
    assert search.needle is None
    assert cause in search.why_not


def test_a_needle_is_not_taken_for_a_wider_dark_band_beside_it():
    drawn = tissue().rods([[(-7, 3, -60), (-7, 3, 15)]], 3, 70).rods([needle((0, 0, 1)).ends_ras_mm], 1, 0)
    assert find_needle(drawn.image(10), needle((0, 0, 1), np.zeros(3))).needle.miss(TIP_MM).across_mm < 0.3


def test_a_tip_that_is_lost_in_a_void_is_not_guessed():
    drawn = tissue().rods([[TIP_MM, TIP_MM]], 9, 0).rods([needle((0, 0, 1)).ends_ras_mm], 1.5, 0)
    assert "not its tip" in find_needle(drawn.image(10), needle((0, 0, 1))).why_not


def test_a_void_that_fades_before_its_tip_is_kept_with_an_uncertainty_that_covers_it():
    true = needle((0, 0, 1))
    drawn = tissue().rods([true.ends_ras_mm], 1.5, 75).rods([[true.entry_ras_mm, true.core_ras_mm(8)]], 1.5, 0)
    found = find_needle(drawn.image(10), true).needle
    assert 3 < -found.miss(TIP_MM).along_mm < found.depth_uncertainty_mm
    case = Case(load_device("template")).with_targets(["T"], [TIP_MM]).with_calibration(Calibration(np.eye(4)))
    case = case_from_dict(case_to_dict(case.inserted("T", true).with_needle(found)))
    assert "depth is unsure" in case.needle_summary()[1]
    assert f"give or take {found.depth_uncertainty_mm:.1f}" in case.completed().describe("T")


def test_the_error_is_from_the_middle_of_the_core():
    miss = Needle.through((0, 0, 0), (0, 0, 50)).miss(np.array([3, 0, 44]), overshoot_mm=10)
    assert (miss.across_mm, miss.along_mm, miss.distance_mm) == (3, -4, 5)


def test_a_robot_is_aimed_only_at_a_reachable_target_under_a_current_calibration_with_no_needle_in():
    case = Case(load_device("template")).with_targets(["near", "far"], [(0, 0, 100), (90, 0, 100)])
    with pytest.raises(InputError, match="Calibrate"):
        case.robot_aim("near")
    case = case.with_calibration(Calibration(np.eye(4)))
    np.testing.assert_allclose(case.robot_aim("near")["target_to_ras"][:3, 2:].T, [(0, 0, 1), (0, 0, 100)])
    between_holes = case.with_targets(["near"], [(2, -2, 100)])
    np.testing.assert_allclose(between_holes.robot_aim("near")["target_to_ras"][:3, 3], (2, -2, 100))
    not_pushed_in = pose(origin_mm=(1, 0, 40))
    np.testing.assert_allclose(case.robot_needle("near", not_pushed_in).tip_ras_mm, (1, 0, 100))
    with pytest.raises(InputError, match="out of reach"):
        case.robot_aim("far")
    astray = case.inserted("near").with_needle(Needle.through((4, 0, 50), (4, 0, 100)))
    astray = case_from_dict(case_to_dict(astray))
    with pytest.raises(InputError, match="needle is in"):
        astray.robot_aim("near")
    for after in (astray.retracted(), astray.completed()):
        with pytest.raises(InputError, match=r"4\.0 mm from its expected path"):
            after.robot_aim("near")
        assert after.with_calibration(case.calibration).robot_aim("near")
    corrected = astray.with_needle(Needle.through((1, 0, 50), (1, 0, 100))).completed()
    assert (corrected.why_not_calibrated, corrected.done["near"].distance_mm) == ("", 1)
