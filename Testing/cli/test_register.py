import csv

import numpy as np
import pytest
import SimpleITK as sitk

from BiometricNavLib.cli.main import main
from BiometricNavLib.files.targets import read_targets
from Testing.registration.cases import CENTRE, POINTS, RAS, gland, motion, moved, scan, slices, tissue
from Testing.scene.fixtures import a_scene, a_slicer  # noqa: F401

TRUTH = motion()
NOW, PLANNED = POINTS[:3] * RAS, TRUTH(POINTS[:3]) * RAS


def run(folder, *words):
    return main(["register", *(str(folder / word[1:]) if word[0] == "/" else word for word in words)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("register")
    images = {"plan": scan(tissue()), "gland": gland(), "blank": scan(tissue()) * 0}
    images["now"] = scan(moved(TRUTH, lambda points: (np.linalg.norm(points - CENTRE, axis=-1) < 16).astype(np.uint8)))
    for name, image in (images | dict(zip("abc", slices(moved(TRUTH)), strict=True))).items():
        sitk.WriteImage(image, folder / f"{name}.nrrd")
    np.savetxt(folder / "plan.csv", PLANNED, delimiter=",", header="R,A,S", comments="")
    region = "--mask /gland.nrrd --current-mask /now.nrrd --targets /plan.csv --needle S"
    assert run(folder, *f"/plan.nrrd /a.nrrd /b.nrrd /c.nrrd {region} --out /out".split()) == 0
    return folder


def test_it_writes_the_moved_targets_and_their_motion(folder):
    for name in "targets.mrk.json", "targets.csv":
        assert read_targets(folder / "out" / name).ras_mm == pytest.approx(NOW, abs=0.3)
    rows = csv.DictReader((folder / "out/targets.csv").read_text().splitlines())
    assert [float(row["along_needle_mm"]) for row in rows] == pytest.approx((NOW - PLANNED)[:, 2], abs=0.3)
    assert "before, 0.9" in (folder / "out/report.html").read_text()


def test_in_slicer_the_transform_moves_planned_points_to_where_they_are_now(folder, a_scene):  # noqa: F811
    import slicer

    node, storage = a_scene.AddNewNodeByClass("vtkMRMLTransformNode"), slicer.vtkMRMLTransformStorageNode()
    storage.SetFileName(str(folder / "out/transform.h5"))
    assert storage.ReadData(node)
    shown = np.array([node.GetTransformToParent().TransformPoint(point) for point in PLANNED.tolist()])
    assert shown == pytest.approx(read_targets(folder / "out/targets.mrk.json").ras_mm, abs=0.01)


def test_a_result_that_is_not_valid_fails_and_leaves_no_transform(folder, capsys):
    assert run(folder, "/plan.nrrd", "/blank.nrrd", "--targets", "/plan.csv", "--out", "/bad") == 1
    assert "is blank" in capsys.readouterr().err
    assert {path.name for path in (folder / "bad").iterdir()} == {"before-after.png", "report.html"}


def test_an_earlier_result_is_never_replaced_or_left_to_pass_for_a_new_one(folder, capsys):
    assert run(folder, "/plan.nrrd", "/blank.nrrd", "--out", "/out") == 1
    assert "earlier result" in capsys.readouterr().err
