import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.motion import dice, hausdorff_mm, move_mask, target_motion
from BiometricNavLib.registration.points import fit_pose, rigid_transform, to_current, to_planning
from BiometricNavLib.registration.rigid import turn
from BiometricNavLib.registration.volume import Volume
from Testing.registration.cases import CENTRE, PLANES, POINTS, gland, scan, tissue


def test_displacement_splits_along_and_across_each_needle():
    motion = target_motion([[1, 1, 1]] * 2, [[4, 5, -11]] * 2, [[0, 0, 2], [3, 4, 0]])
    assert motion.distance_mm == pytest.approx([13, 13])
    assert motion.along_mm == pytest.approx([-12, 5])
    assert motion.across_mm == pytest.approx([5, 12])
    assert motion.across_ras_mm == pytest.approx(np.array([[3, 4, 0], [0, 0, -12]]))
    assert target_motion([0, 0, 0], [0, 0, 2], "I").along_mm == [-2]
    assert np.isnan(target_motion([0, 0, 0], [0, 0, 2]).along_mm).all()


def test_two_balls_on_different_grids_have_their_analytic_overlap_and_distance():
    first, second = gland(), gland(CENTRE + np.array([6, 0, 0]), size=(60, 60, 60), spacing=(1, 1, 1), axes=PLANES[1])
    assert dice(first, second) == pytest.approx(1 - 3 * 6 / (4 * 16) + 6**3 / (16 * 16**3), abs=0.01)
    assert hausdorff_mm(first, second) == pytest.approx(0.95 * 6, abs=0.5)
    assert dice(move_mask(first, sitk.TranslationTransform(3, [-6, 0, 0]), second), second) > 0.96
    with pytest.raises(InputError, match="empty"):
        hausdorff_mm(first, second * 0)


@given(st.lists(st.floats(-1.5, 1.5), min_size=6, max_size=6))
def test_a_pose_is_recovered_and_inverted(numbers):
    pose = turn(np.array(numbers), CENTRE)
    planned = posed(pose, POINTS[:5])
    assert fit_pose(POINTS[:5], planned) == pytest.approx(pose, abs=1e-8)
    assert to_planning(rigid_transform(pose), POINTS[:5]) == pytest.approx(planned)
    assert to_current(rigid_transform(pose), planned) == pytest.approx(POINTS[:5], abs=1e-4)


def test_sampling_agrees_with_scipy():
    image = scan(tissue(), (9, 8, 7))
    volume = Volume.of(image)
    points = CENTRE * [-1, -1, 1] + (POINTS - CENTRE) / 4

    def expected(at):
        return map_coordinates(volume.values.astype(float), volume.indices(at).T, order=1)

    values, gradients, inside = volume.sample(points.T)
    assert values == pytest.approx(expected(points), abs=0.01)
    assert gradients[1] == pytest.approx(
        (expected(points + np.array([0, 1e-6, 0])) - expected(points)) / 1e-6, abs=0.01
    )
    assert inside.all()
