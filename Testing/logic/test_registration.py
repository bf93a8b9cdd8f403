"""The Register step on oblique images in a real scene, against finite-element truth."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.deformation.grids import blank_grid, sample
from BiometricNavLib.simulation.deformation.mechanics import Load
from BiometricNavLib.simulation.deformation.motion import deform
from BiometricNavLib.simulation.deformation.pelvis import synthetic_pelvis
from Testing.logic.registering import add_box, add_points, add_volume, apart_mm, slicer, work_inline, world
from Testing.logic.support import open_logic


def oblique(degrees, extent_mm, spacing_mm):
    return blank_grid(np.zeros(3), extent_mm, spacing_mm, Rotation.from_rotvec(degrees, degrees=True).as_matrix())


@pytest.fixture(scope="module")
def case():
    pelvis = synthetic_pelvis(spacing_mm=(1.5, 1.5, 1.5))
    planning = sitk.Resample(pelvis.volume, oblique((18, -9, 12), (110, 110, 76), (1.2, 1.2, 2)))
    motion = deform(pelvis.gland, Load(largest_mm=4), (5, -3, 4), (3, 0, 5))
    return pelvis, planning, motion


def slices_after(motion, pelvis):
    turns = (12, 5, 20), (100, 10, 0), (10, 80, 5)
    return [motion.image(pelvis.volume, oblique(turn, (100, 100, 1), (1, 1, 3)), noise=0.03) for turn in turns]


@pytest.fixture
def planned(logic, case, monkeypatch):
    pelvis, planning, _ = case
    work_inline(monkeypatch)
    logic.change_settings(procedure="Registration")
    region = add_volume(logic.scene, pelvis.gland, "vtkMRMLLabelMapVolumeNode")
    logic.registration.set_plan(
        add_volume(logic.scene, planning), region, add_points(logic.scene, pelvis.targets_ras_mm)
    )
    return logic.registration


def attempt(registration, images):
    registration.register(images)
    registration.logic.wait()
    return registration.attempt


def states(registration):
    with registration.logic.history.keeper.read() as axes:
        return [(link.source, link.state) for link in axes.links()]


def test_only_approval_moves_the_plan_and_slicer_then_puts_it_on_the_new_anatomy(planned, case, tmp_path):
    (pelvis, _, motion), logic = case, planned.logic
    true_mm = motion.to_current(pelvis.targets_ras_mm)
    found = attempt(planned, [add_volume(logic.scene, image) for image in slices_after(motion, pelvis)])
    assert found.valid
    assert planned.views.markup.GetDisplayNode().GetSelectedColor()[0] < 0.5  # green
    assert apart_mm(found.targets_ras_mm, true_mm) < 0.8
    assert np.array_equal(world(planned.targets), pelvis.targets_ras_mm)
    assert states(planned) == [("registration", "pending")]

    proposed_mm = found.targets_ras_mm
    planned.approve()
    assert apart_mm(world(planned.targets), proposed_mm) < 0.02
    assert np.array_equal(planned.planned_targets_ras_mm, pelvis.targets_ras_mm)
    assert states(planned) == [("registration", "approved")]
    logic.standalone.save(tmp_path / "scene.mrb")
    logic.standalone.load(tmp_path / "scene.mrb")
    assert apart_mm(planned.targets_ras_mm, proposed_mm) < 0.02

    # Slicer's own resampling of the planning volume must give the image that the scanner would now take.
    grid = oblique((0, 20, 0), 36, 2)
    now = motion.image(pelvis.volume, grid)
    warped = logic.standalone.module_logics["Volumes"].ResampleVolumeToReferenceVolume(
        planned.planning, add_volume(logic.scene, now)
    )
    assert np.corrcoef(slicer.util.arrayFromVolume(warped).ravel(), sitk.GetArrayFromImage(now).ravel())[0, 1] > 0.95

    # A second shift is too far to find from the plan, but not from the first. A new target is drawn in between.
    late_mm = np.array([[3.0, 4, -5]])
    planned.set_plan(
        planned.planning,
        add_box(logic.scene, (5, -2, 4), (44, 36, 40)),
        add_points(logic.scene, motion.to_current(late_mm)),
    )
    second = motion.moved((17, -8, 6), (3, 0, 9))
    assert attempt(planned, slices_after(second, pelvis)).valid
    planned.approve()
    assert apart_mm(world(planned.targets), second.to_current(late_mm)) < 1
    assert apart_mm(planned.to_current(pelvis.targets_ras_mm), second.to_current(pelvis.targets_ras_mm)) < 1
    with logic.history.keeper.read() as axes:
        assert len(axes.versions("planning volume")) == 1
        assert [link.details["attempt"] for link in axes.links()] == [1, 2]
        assert apart_mm(axes.place("registered targets").content.ras_mm, world(planned.targets)) < 0.02


def test_a_blank_image_can_only_be_approved_once_corrected_by_hand(planned, case):
    targets_mm = case[0].targets_ras_mm
    assert not attempt(planned, oblique((0, 0, 0), (90, 90, 1), 1)).valid
    assert planned.views.markup.GetDisplayNode().GetSelectedColor()[0] == 1  # amber
    planned.correct_by_hand()
    assert planned.targets.GetLocked()
    with pytest.raises(InputError, match="not valid"):
        planned.approve()

    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec((0, 0.1, 0.2)).as_matrix(), (4, -6, 2)
    planned.views.find("Attempt/Hand").SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(pose))
    wanted_mm = targets_mm @ pose[:3, :3].T + pose[:3, 3]
    planned.move_target(0, wanted_mm[1] + 0.5)
    with pytest.raises(InputError, match="fold"):
        planned.approve()
    assert planned.approved is None
    wanted_mm[0] += (2, -1, 1)
    planned.move_target(0, wanted_mm[0])
    pivot_mm = planned.extent()[0]
    planned.logic.carry(rider := add_points(planned.logic.scene, [pivot_mm]))
    planned.approve()
    assert apart_mm(world(planned.targets), wanted_mm) < 0.02
    assert not planned.targets.GetLocked()
    assert states(planned) == [("registration", "rejected"), ("by hand", "approved")]
    assert apart_mm(world(rider), planned.to_current(pivot_mm)) < 0.02  # Heat and limits take the same rigid move.


def test_a_plan_under_the_users_own_transform_is_moved_once(planned, case, tmp_path):
    """The images come from a file, through the worker's reader."""
    (pelvis, planning, motion), scene = case, planned.logic.scene
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec((0.3, 0, 0.2)).as_matrix(), (40, -25, 10)
    aligned = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    for node in (planned.planning, planned.region, planned.targets):
        node.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(np.linalg.inv(pose)))
        node.SetAndObserveTransformNodeID(aligned.GetID())
    aligned.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(pose))
    paths = [tmp_path / f"{number}.nrrd" for number in range(3)]
    for image, path in zip(slices_after(motion, pelvis), paths, strict=True):
        sitk.WriteImage(image, path)
    attempt(planned, paths)
    planned.change_settings(method="rigid")
    planned.retry()
    planned.logic.wait()
    planned.approve()
    assert apart_mm(world(planned.targets), motion.to_current(pelvis.targets_ras_mm)) < 2
    assert states(planned) == [("registration", "rejected"), ("registration", "approved")]
    from BiometricNavLib.logic.registration_inputs import planning_image

    points_mm = motion.gland_points_ras_mm
    assert sample(planning_image(planned), points_mm) == pytest.approx(sample(planning, points_mm), abs=0.1)


def test_what_cannot_be_registered_is_refused_by_name(planned):
    empty = planned.logic.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Nothing")
    for images, words in ((planned.planning, "itself"), (empty, "'Nothing' is empty"), ([], "at least one")):
        with pytest.raises(InputError, match=words):
            planned.register(images)
    with pytest.raises(InputError, match="point list"):
        planned.set_plan(planned.planning, targets=empty)
    assert planned.targets is not None


def test_a_biopsy_refuses_an_image_from_another_frame_of_reference(tmp_path):
    from BiometricNavLib.logic.biopsy_activities import add_volume as add_image
    from BiometricNavLib.registration.images import FRAME_OF_REFERENCE

    with open_logic(tmp_path) as logic:
        volumes = []
        for uid in ("1.2.3", "1.2.4"):
            image = sitk.Image(8, 8, 8, sitk.sitkFloat32)
            image.SetMetaData(FRAME_OF_REFERENCE, uid)
            volumes.append(add_image(logic.biopsy, "Volume", image))
        logic.biopsy.plan(volumes[0], add_points(logic.scene, [(0, 0, 0)]))
        with pytest.raises(InputError, match="frame of reference"):
            logic.biopsy.calibrate(volumes[1], 0)
