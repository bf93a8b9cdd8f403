from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.free_scan import free_scan, still_image
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_5_2
from BiometricNavLib.simulation.virtual_suite import VirtualSuite

SMALL = replace(EXPERIMENT_5_2, matrix=64, n_samples=1024, period_s=1.78, snr=1e6, echo_snr=1e6)


@pytest.fixture(scope="module")
def scan():
    """One swing, there and back."""
    return free_scan(SMALL, 201)


def test_the_phantom_turns_about_its_pivot(scan):
    pivot = [*SMALL.pivot_ras_mm, 1]
    assert np.allclose(scan.organ_to_ras @ pivot, pivot, atol=1e-4)
    assert Rotation.from_matrix(scan.organ_to_ras[100, :3, :3]).as_rotvec() == pytest.approx([0, 0.35, 0], abs=1e-4)


def test_an_echo_belongs_to_an_angle(scan):
    likeness = np.corrcoef(scan.echoes[[40, 160, 70]])[0]
    assert likeness[1] > 0.99
    assert abs(likeness[2]) < 0.3


def test_images_follow_the_phantom_and_a_turned_plane_undoes_that(scan):
    pose = scan.organ_to_ras[100].round(12)
    rest, turned = still_image(SMALL, np.eye(4)), still_image(SMALL, pose)
    (_, rows, columns), to_turned = np.indices(rest.pixels.shape)[:, 0], np.linalg.solve(turned.ijk_to_ras, pose)
    i, j, _, _ = np.tensordot(to_turned @ rest.ijk_to_ras, [columns, rows, 0 * rows, 1 + 0 * rows], 1)
    followed = still_image(replace(SMALL, plane_to_ras=pose @ SMALL.plane_to_ras), pose)
    candidates = ndimage.map_coordinates(turned.pixels[0], [j, i]), followed.pixels[0], turned.pixels[0]
    resampled, steered, uncorrected = (np.corrcoef(rest.pixels.ravel(), each.ravel())[0, 1] for each in candidates)
    assert min(resampled, steered) > 0.99 > 0.6 > uncorrected


def test_what_cannot_be_simulated_is_refused():
    with pytest.raises(InputError, match="from the tracking beam"):
        VirtualSuite(replace(SMALL, pivot_ras_mm=(5, 0, 35)))
    with pytest.raises(InputError, match="cannot be heated"):
        VirtualSuite(SMALL).send("sonicate", power_w=5, seconds=1)
