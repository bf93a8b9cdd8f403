from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from BiometricNavLib.biopsy.calibrate import calibrate
from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.rods import ZFrame
from BiometricNavLib.devices.biopsy_profile import device_from_dict, device_to_dict, load_device
from BiometricNavLib.errors import BiometricNavError, InputError
from Testing.biopsy.phantoms import Canvas, errors, placed, pose

PROBE, TEMPLATE = load_device("transrectal"), load_device("template")
AT_ORIGIN, TRUTH = Calibration(np.eye(4)), pose((8, -5, 80), (2, -3, 20))


def test_the_worked_example_of_the_transrectal_device():
    aim = PROBE.aim(AT_ORIGIN, (30, 0, 50))
    np.testing.assert_allclose(list(aim.settings.values()), [0, 32.73, 112.74], atol=0.005)
    np.testing.assert_allclose(aim.needle.ends_ras_mm, [(-14.5, 0, -19.24), (30, 0, 50)], atol=0.005)
    assert aim.reachable
    assert "47.9°" in PROBE.aim(AT_ORIGIN, (40, 0, 30)).why_not


def test_clockwise_is_as_seen_from_the_handle():
    # Looking along z with x up, y is to the right.
    assert PROBE.aim(AT_ORIGIN, (0, 30, 50)).words.startswith("rotation 90.0° (clockwise)")
    other = replace(PROBE, positive_rotation="anticlockwise")
    assert other.aim(AT_ORIGIN, (0, 30, 50)).words.startswith("rotation -90.0° (clockwise)")


@given(st.floats(-179, 179), st.floats(17.6, 38.7), st.floats(115, 149), st.floats(35, 39), st.floats(-5, 10))
def test_aiming_at_a_needles_core_gives_its_settings_back(rotation_deg, angle_deg, depth_mm, a0_deg, overshoot_mm):
    device = replace(PROBE, overshoot_mm=overshoot_mm, probe_radius_mm=0.1, max_depth_mm=200)
    calibration, settings = Calibration(TRUTH, axes_angle_deg=a0_deg), [rotation_deg, angle_deg, depth_mm + 10]
    aim = device.aim(calibration, device.needle_at(calibration, *settings).core_ras_mm(overshoot_mm))
    np.testing.assert_allclose(list(aim.settings.values()), settings, atol=1e-6)
    assert aim.reachable


@pytest.mark.parametrize(
    ("device", "target_mm", "cause"),
    [
        (PROBE, (0, 0, 20), "in line with the probe"),
        (PROBE, (30, 0, -80), "needle angle"),
        (PROBE, (50, 0, 110), "depth"),
        (replace(PROBE, rotation_range_deg=(-45, 45)), (-30, 1, 50), "rotation"),
        (TEMPLATE, (0, 0, 10), "behind"),
        (TEMPLATE, (45, 0, 100), "10.0 mm from it"),
        (TEMPLATE, (0, 0, 201), "depth"),
    ],
)
def test_a_target_out_of_reach_says_why(device, target_mm, cause):
    assert cause in str(device.aim(AT_ORIGIN, target_mm))


def test_the_template_gives_the_nearest_hole_and_the_depth_from_it():
    aim = replace(TEMPLATE, overshoot_mm=8).aim(Calibration(TRUTH), placed(TRUTH, (11, -18, 100)))
    assert aim.settings == {"hole": "J, -2", "depth_mm": pytest.approx(78)}
    np.testing.assert_allclose(aim.needle.tip_ras_mm, placed(TRUTH, (10, -20, 108)))


@given(st.floats(-100, 50), st.floats(-150, 150))
def test_a_wrong_guess_at_which_way_the_frame_faces_reaches_no_target(template_mm, depth_mm):
    device, target_mm = replace(TEMPLATE, first_hole_mm=(35, 25, template_mm)), placed(TRUTH, (10, 5, depth_mm))
    right, wrong = (device.aim(Calibration(frame), target_mm) for frame in (TRUTH, TRUTH @ pose((0, 180, 0))))
    assert not right.reachable or "towards" in wrong.why_not


@pytest.fixture(scope="module")
def markers():
    """The image, and the markers' centres. The dial is at 20 degrees, and the needle's angle is truly 37.6.

    They lie in thin housings, in tissue that is twice as bright.
    """
    needle = pose((0, 0, 20))[:3, :3] @ (np.sin(np.radians(37.6)), 0, np.cos(np.radians(37.6)))
    axes, along_mm = np.array([(0, 0, 1), (0, 0, 1), needle, needle]), np.array([-30, 35, -75, -35])
    ends_mm = placed(TRUTH, axes[:, None] * (along_mm[:, None] + (-2, 2))[..., None])
    drawn = Canvas((130, 90, 30), (1, 1, 1.5), (0, 93, 0), (5, -20, 5)).body((0, -20, 5), 70, 200)
    return drawn.rods(ends_mm, 5, 0).rods(ends_mm, 2.5, 100).image(4), ends_mm.mean(axis=1)


def test_the_markers_are_found_with_or_without_clicks(markers):
    image, centres_mm = markers
    for clicks in (None, centres_mm + np.array([1, -1, 1])):
        found = calibrate(PROBE, image, 20, clicks)
        assert max(errors(found.frame_to_ras, TRUTH)) < 0.35
        assert (found.axes_angle_deg, found.axes_gap_mm) == pytest.approx((37.6, 0), abs=0.2)


@pytest.mark.parametrize("order", [[1, 0, 3, 2], [2, 3, 0, 1], [1, 0, 2, 3]])
def test_clicks_in_the_wrong_order_give_no_calibration(markers, order):
    with pytest.raises(InputError, match=r"order|apart"):
        calibrate(PROBE, markers[0], 20, markers[1][order])


def test_a_marker_outside_the_image_thick_slices_or_an_unknown_rotation_gives_no_calibration(markers):
    with pytest.raises(InputError, match="No four markers"):
        calibrate(PROBE, markers[0][30:100], 20)
    with pytest.raises(InputError, match=r"at most 3\.3 mm"):
        calibrate(PROBE, markers[0][:, :, ::4], 20)
    with pytest.raises(InputError, match="rotation"):
        calibrate(PROBE, markers[0])


def test_profiles_are_checked_and_survive_a_round_trip(tmp_path):
    assert [device_from_dict(device_to_dict(device)) for device in (PROBE, TEMPLATE)] == [PROBE, TEMPLATE]
    assert TEMPLATE.frame == ZFrame()
    table = device_to_dict(PROBE)
    del table["transrectal"]["positive_rotation"]
    with pytest.raises(InputError, match="positive_rotation: is required"):
        device_from_dict(table)
    with pytest.raises(InputError, match="either"):
        device_from_dict({"version": 1})
    with pytest.raises(InputError, match="three diagonal"):
        ZFrame(rods_mm=ZFrame().rods_mm[:5])
    with pytest.raises(BiometricNavError, match="template, transrectal"):
        load_device(tmp_path / "absent.toml")
