import csv

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from BiometricNavLib.cli.main import main
from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.deformation.atlas import build_atlas
from BiometricNavLib.simulation.deformation.error_maps import ErrorMaps, map_image
from BiometricNavLib.simulation.deformation.grids import blank_grid, image_like, sample, smooth_mask, voxel_points
from BiometricNavLib.simulation.deformation.mechanics import Load, equilibrium, press
from BiometricNavLib.simulation.deformation.mesh import body_mesh
from BiometricNavLib.simulation.deformation.motion import deform
from BiometricNavLib.simulation.deformation.pelvis import ellipsoid_gland
from BiometricNavLib.simulation.deformation.study import GROUPS
from BiometricNavLib.simulation.deformation.surfaces import SegmentationError, register_surfaces, with_errors

CENTRE_MM = np.array([12.0, -30, 55])
GRID = blank_grid(CENTRE_MM, 80, 1.25)


@pytest.fixture(scope="module")
def ball():
    return body_mesh(lambda directions: np.full(len(directions), 20.0))


@pytest.fixture(scope="module")
def motion():
    return deform(ellipsoid_gland(GRID, radii_mm=(20, 20, 20)), Load((1, 2, 0), 4))


def test_a_stiff_sphere_in_a_squeezed_shell_follows_lames_solution(ball):
    """u = A r within, and B r + C / r^2 around it, with displacement and radial stress continuous at 20 mm."""
    bulk_in, bulk_out, shear_out = 21 / (3 * 0.2), 15 / (3 * 0.2), 15 / (2 * 1.4)
    conditions = [[20, -20, -1 / 20**2], [3 * bulk_in, -3 * bulk_out, 4 * shear_out / 20**3], [0, 40, 1 / 40**2]]
    a, b, c = np.linalg.solve(conditions, [0, 0, -1])
    radii = np.linalg.norm(ball.nodes_mm, axis=1, keepdims=True)
    exact_mm = ball.nodes_mm * np.where(radii <= 20, a, b + c / np.maximum(radii, 20) ** 3)
    moved_mm = equilibrium(ball, np.zeros_like(exact_mm), ball.shell == 1, -ball.nodes_mm / 40)
    assert np.abs(moved_mm - exact_mm).max() < 0.015
    assert np.abs(-ball.nodes_mm / 40 - exact_mm).max() > 0.08  # as one material throughout would give


def test_a_point_force_follows_kelvins_solution(ball, monkeypatch):
    """This one tests shear, and the units: newtons, kilopascals and millimetres."""
    monkeypatch.setattr("BiometricNavLib.simulation.deformation.mechanics.GLAND_KPA", 15.0)
    force_n, forces_n = np.array([0.3, 1.0, -0.2]), np.zeros_like(ball.nodes_mm)
    forces_n[ball.shell == 0] = force_n
    radii = np.maximum(np.linalg.norm(ball.nodes_mm, axis=1, keepdims=True), 1e-9)
    units = ball.nodes_mm / radii
    exact_mm = (1.4 * force_n + units * (units @ force_n)[:, None]) / (16 * np.pi * 0.015 / 2.8 * 0.6 * radii)
    far = radii[:, 0] > 10
    missed_mm = (equilibrium(ball, forces_n, ball.shell == 1, exact_mm) - exact_mm)[far]
    assert np.linalg.norm(missed_mm) < 0.03 * np.linalg.norm(exact_mm[far])


def test_the_surface_studys_forces_give_the_thesis_moderate_and_large_motion(ball):
    a_newton_mm = np.linalg.norm(press(ball, Load("A", 1))[ball.gland_nodes], axis=1).mean()
    assert 2 < GROUPS["A"].force_n * a_newton_mm < 4 < GROUPS["C"].force_n * a_newton_mm < 8


def test_the_point_map_is_the_solvers_wherever_the_gland_lies(ball, motion):
    moved_mm, nodes_mm = press(ball, Load((1, 2, 0), 4))[ball.gland_nodes], ball.nodes_mm[ball.gland_nodes] + CENTRE_MM
    assert moved_mm[:, :2].mean(axis=0).min() > 1  # right and anterior, as pushed
    assert motion.to_current(nodes_mm) - nodes_mm == pytest.approx(moved_mm, abs=0.2)


@given(st.lists(st.floats(-20, 20), min_size=6, max_size=6))
def test_the_transform_undoes_any_move_of_the_patient(motion, numbers):
    moved, planned_mm = motion.moved(numbers[:3], numbers[3:]), motion.gland_points_ras_mm[::500]
    current_lps = moved.to_current(planned_mm) * (-1, -1, 1)
    back_lps = [moved.transform.TransformPoint(point) for point in current_lps.tolist()]
    assert np.multiply(back_lps, (-1, -1, 1)) == pytest.approx(planned_mm, abs=1e-3)


def test_a_spot_appears_in_the_slices_where_the_point_map_says(motion):
    spot_mm, moved = CENTRE_MM + np.array([6, -9, 4]), motion.moved((4, -3, 2), (0, 5, 8))
    volume = image_like(GRID, np.exp(-((voxel_points(GRID) - spot_mm) ** 2).sum(axis=3) / 8))
    (now_mm,) = moved.to_current(spot_mm)
    for image in moved.slices(volume, through_ras_mm=now_mm + 0.5, field_of_view_mm=24):
        weights = sitk.GetArrayFromImage(image).ravel()
        found_mm = np.average(voxel_points(image).reshape(-1, 3), 0, weights)
        assert np.sort(np.abs(found_mm - now_mm)) == pytest.approx([0, 0, 0.5], abs=0.15)


def test_an_atlas_of_stretched_glands_has_one_mode_that_stretches():
    stretches = np.array([0.88, 1.0, 1.12])
    atlas = build_atlas(
        ellipsoid_gland(GRID, CENTRE_MM + 20 * (s - 1), np.array([20 * s, 20 / s, 20]) * (2 - s)) for s in stretches
    )
    assert atlas.explained[0] > 0.95

    def width_over_depth(weight):
        shape = atlas.shape([weight])
        right, anterior, _ = voxel_points(shape)[sitk.GetArrayViewFromImage(shape) > 0].std(axis=0)
        return right / anterior

    assert sorted(map(width_over_depth, (-1, 0, 1))) == pytest.approx(stretches**2, abs=0.05)


def test_a_segmentation_error_moves_the_contour_by_its_vector_and_only_nearby():
    coverage, _ = smooth_mask(ellipsoid_gland(GRID, radii_mm=(20, 20, 20)))
    apex_mm, outward_mm = CENTRE_MM - (0, 0, 20), np.array([0, 0, -1.0])
    wrong = with_errors(coverage, [SegmentationError(apex_mm, outward_mm)])
    ends_mm = np.array([apex_mm, 2 * CENTRE_MM - apex_mm])
    assert sample(wrong, ends_mm + np.array([outward_mm, (0, 0, 0)])) == pytest.approx(
        sample(coverage, ends_mm), abs=0.02
    )


def test_surfaces_recover_a_rigid_move():
    planned = smooth_mask(ellipsoid_gland(GRID, radii_mm=(24, 14, 19)), margin_mm=10)[0]
    true = sitk.Euler3DTransform((CENTRE_MM * (-1, -1, 1)).tolist(), 0.1, -0.08, 0.12, (3, -4, 2))
    found = register_surfaces(planned > 0.5, sitk.Resample(planned, true) > 0.5)
    corners_lps = (CENTRE_MM * (-1, -1, 1) + 18 * np.vstack([np.eye(3), -np.eye(3)])).tolist()
    for corner in corners_lps:
        assert found.TransformPoint(corner) == pytest.approx(true.TransformPoint(corner), abs=0.6)  # 1 mm voxels


def test_maps_hold_each_places_mean_and_maximum():
    maps, offsets_mm = ErrorMaps(), np.array([[4.0, -2, 0], [0, 0, 6]])
    for errors_mm in ([1, 9], [4], [1]):
        maps.add(offsets_mm[: len(errors_mm)], np.array(errors_mm))
    assert sample(map_image(maps.mean_mm, CENTRE_MM), CENTRE_MM + offsets_mm) == pytest.approx([2, 0])
    assert sample(map_image(maps.max_mm, CENTRE_MM), CENTRE_MM + offsets_mm) == pytest.approx([4, 0])


def test_masks_that_are_no_gland_are_refused():
    gland = ellipsoid_gland(GRID)
    halves = gland * (1 - ellipsoid_gland(GRID, radii_mm=(999, 999, 6)))
    for mask, words in ((GRID, "empty"), (halves, "compact"), (gland[:, :, 30:31], "across")):
        with pytest.raises(InputError, match=words):
            deform(mask, Load())


def test_the_command_writes_ranges_maps_and_pictures(tmp_path, capsys):
    arguments = ["registration-study", "--study", "slices", "--cases", "1", "--out", str(tmp_path)]
    assert main(arguments) == 0
    with (tmp_path / "ranges.csv").open(encoding="utf-8-sig") as table:
        none, rigid, deformable = (float(row["max_error_p95_mm"]) for row in csv.DictReader(table))
    assert none > rigid > deformable
    assert deformable < 0.8
    assert {"report.html", "slices.png", "slices-deformable-max.nrrd"} <= {path.name for path in tmp_path.iterdir()}
    assert main(arguments) == 1
    assert "in use" in capsys.readouterr().err
    assert main([*arguments[:-1], str(tmp_path / "other"), "--atlas", "a.nrrd"]) == 1
    assert "--atlas has no part" in capsys.readouterr().err
