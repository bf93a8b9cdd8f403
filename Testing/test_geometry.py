import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import MotionAxes, checked_pose, direction_ras


def test_directions_are_unit_vectors_in_ras():
    assert np.array_equal([direction_ras(letter) for letter in "RASlpi"], np.vstack([np.eye(3), -np.eye(3)]))
    assert direction_ras([0, 3, -4]) == pytest.approx([0, 0.6, -0.8])


@pytest.mark.parametrize("direction", ["X", "", [0, 0, 0], [1, 0], [np.nan, 0, 1]])
def test_other_directions_are_refused(direction):
    with pytest.raises(InputError, match="direction"):
        direction_ras(direction)


@pytest.mark.parametrize("pose", [np.eye(3), np.diag([2, 1, 1, 1]), np.eye(4) * np.nan, np.eye(4) + np.eye(4, k=-3)])
def test_a_pose_must_be_rigid(pose):
    with pytest.raises(InputError, match="plane"):
        checked_pose("plane", pose)


def test_components_translate_along_their_directions():
    pose = MotionAxes.along("I", "A").organ_to_scanner(np.array([10.0, 2.0]))
    assert (pose @ [1, 1, 1, 1]).tolist() == [1, 3, -9, 1]


@given(arrays(float, (4, 3), elements=st.floats(-3, 3, width=32)))
def test_six_components_turn_about_the_centre_and_then_translate(vectors):
    translation, rotation, centre, point = vectors
    axes = MotionAxes(np.eye(6, 3), np.eye(6, 3, -3), centre)
    pose = checked_pose("pose", axes.organ_to_scanner(np.r_[translation, rotation]))
    expected = Rotation.from_rotvec(rotation).apply(point - centre) + centre + translation
    assert (pose @ [*point, 1])[:3] == pytest.approx(expected, abs=1e-9)
