import pickle
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk

import BiometricNavLib as bn
from Testing.registration.cases import CENTRE, PLANES, POINTS, RAS, gland, miss_mm, motion, moved, scan, slices, tissue

PLANNING, GLAND, TRUTH = scan(tissue()), gland(), motion()
SLICES = slices(moved(TRUTH))


@pytest.fixture(scope="module")
def result():
    return bn.register(PLANNING, SLICES, mask=GLAND)


def test_three_oblique_slices_give_the_transform_from_current_to_planning_points(result):
    assert result.valid
    assert miss_mm(result.transform, TRUTH) < 0.3 < miss_mm(result.rigid, TRUTH) < 1.5


def test_targets_move_the_other_way_in_ras_and_lie_within_their_uncertainty(result):
    planned = TRUTH(POINTS) * RAS
    errors_mm = np.linalg.norm(pickle.loads(pickle.dumps(result)).move(planned) - POINTS * RAS, axis=1)
    assert (errors_mm < result.uncertainty_mm(planned)).all()
    assert result.uncertainty_mm(planned).max() < 1
    assert result.uncertainty_mm(CENTRE * RAS + 70) == np.inf


def test_one_slice_allows_for_a_push_that_it_cannot_see():
    def truth(points):
        height = ((points - CENTRE) @ PLANES[0][:, 2])[..., None]
        return TRUTH(points) + 0.1 * np.abs(height) * PLANES[0][:, 0]

    result = bn.register(PLANNING, slices(moved(truth), PLANES[:1]), GLAND)
    planned = truth(POINTS) * RAS
    errors_mm = np.linalg.norm(result.move(planned) - POINTS * RAS, axis=1)
    assert np.mean(errors_mm < result.uncertainty_mm(planned)) >= 0.95


def sliding(points, shift=(4, -5, 3)):
    """The gland has moved by 7 mm, and its surroundings have not."""
    shifted = points - shift
    return np.where(np.linalg.norm(shifted - CENTRE, axis=-1, keepdims=True) < 17, shifted, points)


def test_a_gland_that_slides_within_its_surroundings_is_followed():
    result = bn.register(PLANNING, slices(moved(sliding)), GLAND)
    assert result.valid
    assert "only inside it" in result.reason
    assert miss_mm(result.transform, sliding, POINTS + np.array([4, -5, 3])) < 0.5


@pytest.mark.parametrize("region", [{}, {"box_ras_mm": [CENTRE * RAS + 30, CENTRE * RAS - 30]}], ids=["none", "box"])
def test_without_its_mask_a_gland_that_slides_is_not_left_behind_unnoticed(region):
    result = bn.register(PLANNING, scan(moved(sliding)), **region)
    assert not result.valid
    assert "has slid" in result.reason


def test_without_its_mask_a_slight_slide_is_within_the_uncertainty():
    shift = np.array([2, -2, 1])
    result = bn.register(PLANNING, slices(moved(partial(sliding, shift=shift))))
    planned = (CENTRE + 1.1 * (POINTS - CENTRE)) * RAS
    assert (np.linalg.norm(result.move(planned) - planned - shift * RAS, axis=1) < result.uncertainty_mm(planned)).all()


def test_thick_slices_are_compared_with_the_tissue_that_they_average():
    def thick(axes):
        return lambda points: np.mean([moved(TRUTH)(points + at * axes[:, 2]) for at in np.linspace(-3, 3, 7)], axis=0)

    result = bn.register(PLANNING, [scan(thick(axes), (80, 72, 1), (1.2, 1.3, 7), axes) for axes in PLANES], GLAND)
    assert miss_mm(result.transform, TRUTH) < 0.25


def test_noise_in_a_phantom_without_texture_does_not_pass_for_structure():
    rng = np.random.default_rng(2)
    centres, radii = CENTRE + rng.normal(0, 9, (5, 3)), rng.uniform(5, 16, (5, 3))

    def phantom(points):
        heights = np.linalg.norm((points[..., None, :] - centres) / radii, axis=-1)
        return 60 * (heights < 1).sum(axis=-1) + rng.normal(100, 4, points.shape[:-1])

    truth = motion(bump_mm=0)
    result = bn.register(scan(phantom), scan(moved(truth, phantom)), GLAND)
    assert miss_mm(result.transform, truth) < 0.5


def test_the_transform_never_folds_and_is_rigid_far_away(result):
    grid = [50] * 3, (CENTRE - 100).tolist(), [4] * 3
    field = sitk.TransformToDisplacementField(result.transform, sitk.sitkVectorFloat64, *grid)
    changes = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(field))
    assert 0.7 < changes.min() <= changes.max() < 1.3
    assert changes[1, 1:-1, 1:-1] == pytest.approx(1)
    assert miss_mm(result.transform, TRUTH, CENTRE + 80 * np.eye(3)) < 5


def test_resampling_the_plan_gives_the_current_image(result):
    seen, made = (
        sitk.GetArrayFromImage(image)[0, 26:46, 30:50]
        for image in (SLICES[1], sitk.Resample(PLANNING, SLICES[1], result.transform))
    )
    assert np.corrcoef(seen.ravel(), made.ravel())[0, 1] > 0.99


def test_a_volume_of_bytes_in_another_orientation_registers():
    current = scan(moved(TRUTH), (50, 50, 20), (1.5, 1.5, 3), PLANES[1])
    result = bn.register(sitk.Cast(PLANNING, sitk.sitkInt16), [sitk.Cast(current / 2, sitk.sitkUInt8)], GLAND)
    assert result.valid
    assert miss_mm(result.transform, TRUTH) < 0.3


@pytest.mark.parametrize(
    "region",
    [{}, {"targets_ras_mm": CENTRE * RAS}, {"box_ras_mm": [CENTRE * RAS + 14, CENTRE * RAS - 14]}],
    ids=["none", "target", "box"],
)
def test_the_region_needs_no_mask(region):
    result = bn.register(PLANNING, SLICES, **region)
    assert result.valid
    assert miss_mm(result.transform, TRUTH) < 0.5


@pytest.mark.parametrize("contrast", [lambda v: 500 - v, lambda v: 60 + np.abs(v - 250)], ids=["reversed", "folded"])
def test_a_large_move_is_found_despite_contrast_shading_noise_and_a_needle(contrast):
    truth, rng = motion((12, -13, 9), (6, -6, 5)), np.random.default_rng(1)

    def seen(points):
        offsets = points - CENTRE
        void = np.linalg.norm(np.cross(offsets - [9, 0, 0], PLANES[0][:, 2]), axis=-1) < 3
        return contrast(moved(truth)(points)) * np.exp(offsets[..., 1] / 50) * ~void + rng.normal(0, 8, void.shape)

    result = bn.register(PLANNING, slices(seen, centre=CENTRE + np.array([6, -6, 4])), GLAND)
    assert result.valid
    assert miss_mm(result.transform, truth, POINTS + np.array([12, -13, 9])) < 1


def test_a_start_reaches_further_and_a_wrong_one_does_no_harm():
    shift = np.array([90, 0, -40])
    start, truth = sitk.TranslationTransform(3, [-85, 0, 45]), motion(shift)
    far = bn.register(PLANNING, slices(moved(truth), centre=CENTRE + shift), GLAND, start=start)
    assert miss_mm(far.transform, truth, POINTS + shift) < 0.3
    assert miss_mm(bn.register(PLANNING, SLICES, GLAND, start=start).transform, TRUTH) < 0.3


def test_voxels_that_are_not_numbers_are_passed_over():
    holed = slices(lambda p: np.where(np.linalg.norm(p - CENTRE - [8, 0, 0], axis=-1) < 3, np.nan, moved(TRUTH)(p)))
    assert miss_mm(bn.register(PLANNING, holed, GLAND).transform, TRUTH) < 0.4


def ball(points):
    return 1 / (1 + np.exp(np.linalg.norm(points - CENTRE, axis=-1) - 14))


@pytest.mark.parametrize(
    ("planning", "current", "words"),
    [
        (PLANNING, slices(tissue(5)), "do not match"),
        (PLANNING, slices(tissue(), centre=CENTRE + 300), "overlap"),
        (PLANNING, [*SLICES[:2], SLICES[2] * 0], "image 3 is blank"),
        (PLANNING * 0, SLICES, "planning volume is blank"),
        (PLANNING, [*SLICES[:2], slices(moved(motion((9, 4, 2))))[2]], "image 3 does not match"),
        (PLANNING, slices(lambda p: tissue()(CENTRE + (p - CENTRE) * [-1, 1, 1])), "left and right"),
        (scan(ball), slices(moved(TRUTH, ball)), "too little structure"),
    ],
    ids=["other patient", "no overlap", "blank", "blank plan", "moved between slices", "mirrored", "ball"],
)
def test_what_cannot_be_trusted_moves_nothing(planning, current, words):
    result = bn.register(planning, current, GLAND)
    assert not result.valid
    assert words in result.reason
    assert result.transform.TransformPoint(CENTRE.tolist()) == tuple(CENTRE)
    assert np.isnan(result.move(POINTS * RAS)).all()
    assert np.isinf(result.uncertainty_mm(POINTS * RAS)).all()


def test_a_rigid_result_is_refused_where_tissue_has_deformed_too_much():
    result = bn.register(PLANNING, slices(moved(motion(bump_mm=10))), GLAND, method="rigid")
    assert not result.valid
    assert "Judged against the default" in result.reason


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"planning": np.ones((4, 4, 4))}, "SimpleITK image"),
        ({"planning": SLICES[0]}, "single slice"),
        ({"planning": PLANNING[:2, :2, :2]}, "too little of the region"),
        ({"current": []}, "list of 1 to"),
        ({"current": [PLANNING[:, :, 3]]}, "place in the scanner"),
        ({"current": [sitk.Compose(PLANNING, PLANNING)]}, "2 values a voxel"),
        ({"mask": GLAND * 0}, "mask is empty"),
        ({"targets_ras_mm": [CENTRE + np.array([0, -30, 0])]}, "outside the planning volume"),
        ({"box_ras_mm": [[300, 0, 0], [320, 20, 20]]}, "outside the planning volume"),
        ({"box_ras_mm": [0, 0, 0]}, "two opposite corners"),
        ({"start": np.eye(4)}, "starting transform"),
        ({"method": "demons"}, "one of default"),
        ({"method": "three-stage", "mask": GLAND}, "one current volume"),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises(bn.InputError, match=words):
        bn.register(**{"planning": PLANNING, "current": SLICES} | changes)


def test_the_real_repeat_pair_returns_to_its_start(real_data):
    from BiometricNavLib.benchmarks.registration import read_patient

    first, repeat = (read_patient(real_data, f"0001-t2-tra-s{number}") for number in (6, 10))
    planned = first.centre_ras_mm + POINTS - CENTRE
    now = bn.register(first.volume, [repeat.volume], first.gland).move(planned)
    back = bn.register(repeat.volume, [first.volume], repeat.gland).move(now)
    assert (now - planned).mean(axis=0) == pytest.approx([-1.2, -2.3, 0.8], abs=0.6)  # a translation-only fit's
    assert np.linalg.norm(back - planned, axis=1).max() < 0.5
