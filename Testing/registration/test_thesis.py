import numpy as np
import pytest
import SimpleITK as sitk

import BiometricNavLib as bn
from BiometricNavLib.registration import preparation, thesis
from Testing.registration.cases import CENTRE, POINTS, RAS, gland, miss_mm, motion, moved, scan, slices, tissue

TRUTH = motion((2, -2, 1))
COARSE = {"size": (30, 30, 24), "spacing": (2, 2, 2.5)}


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(preparation, "N_ITERATIONS", 1)
    monkeypatch.setattr(thesis, "N_SAMPLES", 2000)
    for name in "_CHARACTERISATION", "_COMPENSATION":
        monkeypatch.setattr(thesis, name, thesis._Effort(1e-2, 60, 12))


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("method", ["three-stage", "multi-slice"])
def test_each_method_gives_the_transform_from_current_to_planning_points(method, tmp_path):
    current = slices(moved(TRUTH)) if method == "multi-slice" else scan(moved(TRUTH), **COARSE)
    result = bn.register(scan(tissue(), **COARSE), current, gland(), method=method)
    assert (result.valid, result.method) == (True, method)
    sitk.WriteTransform(result.transform, tmp_path / "found.h5")
    assert miss_mm(sitk.ReadTransform(tmp_path / "found.h5"), TRUTH) < min(1, miss_mm(result.rigid, TRUTH))


@pytest.mark.usefixtures("brief")
def test_it_can_be_cancelled_inside_simpleitk():
    def progress(stage, fraction):
        if stage == "Aligning the pelvis":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        bn.register(scan(tissue(), **COARSE), slices(moved(TRUTH)), gland(), method="multi-slice", progress=progress)


def test_n4_flattens_shading_and_keeps_slices_at_one_gain(monkeypatch):
    def plain(points):
        return np.where(tissue()(points) > 300, 200, 30).astype(np.float32)

    def shaded(points):
        return (plain(points) * np.exp((points - CENTRE)[..., 0] / 100)).astype(np.float32)

    def unevenness(images):
        ratios = [sitk.GetArrayFromImage(one / other) for one, other in zip(images, slices(plain), strict=True)]
        return np.log(ratios).std()

    monkeypatch.setattr(preparation, "N_ITERATIONS", 4)
    assert unevenness(preparation.correct_bias(slices(shaded), POINTS * RAS)) < 0.7 * unevenness(slices(shaded))


def test_the_sparse_volume_holds_each_slice_in_its_place():
    values, filled = preparation.sparse_volume(slices(tissue()), POINTS * RAS, 10)
    indices = np.argwhere(sitk.GetArrayFromImage(filled))
    points = np.array([values.TransformIndexToPhysicalPoint(index[::-1]) for index in indices.tolist()])
    assert 0.1 < len(indices) / filled.GetNumberOfPixels() < 0.2
    assert np.corrcoef(sitk.GetArrayFromImage(values)[tuple(indices.T)], tissue()(points))[0, 1] > 0.97
