"""The default method, mostly on runs that the product's simulator did not make."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

import BiometricNavLib as bn
from BiometricNavLib.simulation.angiogram import AngiogramSettings, simulate_angiogram
from BiometricNavLib.vessels.classic import approximate_matched_filter, peak_opacification
from BiometricNavLib.vessels.enhance import NoContrastWarning, vessel_roadmap
from BiometricNavLib.vessels.measures import full_width
from BiometricNavLib.vessels.run import prepare_run
from Testing.vessels.runs import CURVES, gamma_variate, ideal_matched, make_run

EARLY_TUBES = ((0.3, 6, 20, 0.0), (0.7, 4, 20, 0.3))
SIDE_BY_SIDE = [(n / 6, 1 + n, 30, 0) for n in range(1, 6)]
MOTIONS = ["patches", "blob", "square", "band", "twitch", "breathing", "drift", "edge", "sweeping edge", "flicker"]
MOTIONS += ["streaks", "outlines"]
STILL = {name: {"curve": name} for name in CURVES} | {
    "bright": {"sign": 1},
    "six frames": {"n_frames": 6, "rate_hz": 1},
    "contrast from the second frame": {"onset_s": -0.2},
    "contrast in the first frame": {"onset_s": -1.0},
    "a large vessel": {"tubes": [(0.5, 36, 20, 0)]},
    "all at once": {"curve": "box", "transit_s": 0, "tubes": [(0.5, 5, 30, 0)]},
    "a tiny image": {"size": (12, 12), "tubes": [(0.5, 3, 25, 0)]},
    "wide, brief and all at once": {"curve": "box", "transit_s": 0, "tubes": [(0.5, 16, 30, 0)]},
    "side by side, all at once, to the end": {"curve": "fills", "transit_s": 0, "tubes": SIDE_BY_SIDE},
    "lingering noise": {"lag": 0.6},
    "150 frames": {"n_frames": 150, "rate_hz": 15, "size": (64, 64)},
}


@pytest.fixture(scope="module")
def truth():
    return make_run()


@pytest.mark.parametrize("case", STILL.values(), ids=STILL)
def test_a_still_run_comes_near_the_ideal_filter_unsmoothed_and_passes_it_smoothed(case):
    run, sign, rate_hz = make_run(**case), case.get("sign", -1), case.get("rate_hz", 4)
    ideal = run.cnr(ideal_matched(run, sign))
    plain = vessel_roadmap(run.frames, rate_hz, smooth=False)
    assert plain.contrast == ("dark" if sign < 0 else "bright")
    assert np.mean(run.cnr(plain.image) / ideal) > 0.85
    assert (run.cnr(bn.enhance_vessels(run.frames, frame_rate_hz=rate_hz)) > 1.3 * ideal).all()
    assert (plain.mask & run.background).sum() <= 3


@pytest.mark.parametrize("motion", [*MOTIONS, "lasting streaks"])
def test_motion_is_suppressed(motion):
    run = make_run(tubes=EARLY_TUBES, artifacts=[motion], strength=1 if motion == "sweeping edge" else 1.5)
    roadmap = vessel_roadmap(run.frames)
    ours = run.cnr(roadmap.image)
    assert (ours > 2 * run.cnr(approximate_matched_filter(-run.frames, gamma_variate(run.times_s - 1.5)))).all()
    assert (ours > 3 * run.cnr(peak_opacification(-run.frames, 4))).all()
    assert (roadmap.mask & run.background).mean() < 0.002


@pytest.mark.parametrize("motion", [None, *MOTIONS, "impulse", "slow edge", "jitter", "row noise", "spikes", "bowel"])
def test_a_run_without_contrast_says_so_and_is_blank(motion):
    frames = make_run(tubes=(), artifacts=[motion] if motion else [], strength=1.5).frames
    with pytest.warns(NoContrastWarning, match="No contrast"):
        assert not bn.enhance_vessels(frames).any()


@pytest.mark.parametrize("seed", range(3))
def test_streaks_that_appear_in_many_places_at_once_and_stay_are_no_contrast(seed):
    assert not vessel_roadmap(
        make_run(size=(192, 192), tubes=(), artifacts=["lasting streaks"], seed=seed).frames
    ).found


def test_a_shift_in_step_with_the_bolus_hides_no_vessel():
    run = make_run(tubes=[(0.3, 5, 20, 0), (0.7, 4, 20, 0)], transit_s=0, texture=60)
    anatomy = make_run(tubes=(), noise=0, texture=60).frames[0]
    moved = [ndimage.shift(anatomy, 2 * step, mode="nearest") for step in gamma_variate(run.times_s - 1)]
    roadmap = vessel_roadmap(run.frames - anatomy + moved)
    assert np.corrcoef(roadmap.image.ravel(), run.contrast.sum(axis=0).ravel())[0, 1] > 0.95
    assert (roadmap.mask & run.background).mean() < 0.002


def test_a_haze_of_the_other_sign_in_step_with_the_bolus_hides_no_vessel():
    run, (y, x) = make_run(tubes=[(0.3, 4, 60, 0), (0.7, 4, 40, 0)], texture=0, noise=2), np.indices((96, 96))
    haze = 20 * np.exp(-((y - 48) ** 2 + (x - 50) ** 2) / 400) * gamma_variate(run.times_s - 1.5)[:, None, None]
    assert vessel_roadmap(run.frames + haze).mask[np.any(run.cores, axis=0)].mean() > 0.95


def test_a_wide_vessel_far_below_the_noise_is_found():
    run = make_run(tubes=[(0.5, 10, 3.5, 0)])
    assert run.cnr(bn.enhance_vessels(run.frames))[0] > 2 * run.cnr(ideal_matched(run))[0]


def test_patches_on_a_flat_background_are_not_taken_for_its_flicker():
    run = make_run(tubes=[(0.5, 8, 30, 0)], texture=0, artifacts=["patches"], strength=3)
    assert vessel_roadmap(run.frames).mask[run.cores[0]].mean() > 0.95


@pytest.mark.parametrize("motion", ["drift", "twitch", "blob"])
def test_many_vessels_with_one_curve_are_not_learned_as_motion(motion):
    run = make_run(size=(128, 128), tubes=SIDE_BY_SIDE, transit_s=0, texture=40, artifacts=[motion], noise=3)
    mask = vessel_roadmap(run.frames).mask
    assert min(mask[core].mean() for core in run.cores) > 0.9


def test_a_thin_vessel_near_the_noise_keeps_its_width():
    rng, y, t = np.random.default_rng(0), np.arange(64)[:, None], np.arange(32)[:, None, None] / 4
    lumen = 8 * (abs(y - 15) < 4) + np.clip(1.5 - abs(y - 45.3), 0, 1)
    image = bn.enhance_vessels(200 - 6 * lumen * gamma_variate(t - 1) + rng.normal(0, 6, (32, 64, 160)))
    assert full_width(image[33:58].mean(axis=1)) == pytest.approx(full_width(lumen[33:58, 0]), abs=0.5)


def test_frames_stored_twice_give_the_same_image(truth):
    np.testing.assert_allclose(bn.enhance_vessels(truth.frames.repeat(2, axis=0), 8), bn.enhance_vessels(truth.frames))


def test_a_frame_that_differs_from_the_last_in_one_pixel_is_no_repeat():
    frames = np.random.default_rng(0).normal(size=(5, 128, 128))
    frames[2] = frames[4] = frames[3] = frames[1]
    frames[3:, 1, 1] += 1
    frames = np.vstack([frames, -frames[:2]])
    assert prepare_run(frames, 1, None, 1, linear=False).times_s.tolist() == [0, 1, 3, 5, 6]


def test_a_sac_on_a_vessel_keeps_its_brightness():
    run, (y, x) = make_run(tubes=[(0.5, 4, 30, 0)], size=(128, 128)), np.indices((128, 128))
    filling = 30 * gamma_variate((run.times_s - 1.5) / 1.3)
    sac = np.hypot(y - 50, x - 64) < 13
    image = bn.enhance_vessels(run.frames - sac * filling[:, None, None])
    assert image[44:54, 59:69].mean() == pytest.approx(filling.sum() / 4, rel=0.25)


def test_noise_behind_a_collimator_is_darker_than_the_vessels(truth):
    frames = truth.frames.copy()
    frames[:, :, 70:] = np.random.default_rng(0).normal(100, 80, frames[:, :, 70:].shape)
    image = bn.enhance_vessels(frames)
    assert np.abs(image[:, 72:]).max() < 0.3 * image[:, :60][truth.cores[0][:, :60]].mean()


def test_a_constant_run_is_a_state_of_the_result():
    roadmap = vessel_roadmap(np.full((8, 16, 16), 7))
    assert (roadmap.found, roadmap.state, roadmap.mask.any()) == (False, "no contrast found", False)
    assert np.isnan(roadmap.arrival_s).all()


def test_a_faint_late_vessel_far_from_a_strong_one_is_reached():
    run = make_run(tubes=[(0.2, 8, 60, 0), (0.8, 3, 5, 3)])
    assert run.cnr(bn.enhance_vessels(run.frames))[1] > 1.5 * run.cnr(ideal_matched(run))[1]


def test_vessels_that_cross_at_different_times_are_both_drawn():
    artery, vein = (make_run(tubes=[(0.5, 5, 25, delay_s)], seed=seed, noise=4) for seed, delay_s in enumerate((0, 3)))
    image = bn.enhance_vessels(artery.frames + vein.frames.swapaxes(1, 2))
    assert min(image[artery.cores[0] | vein.cores[0].T]) > 0.4 * np.median(image[artery.cores[0]])


def test_widths_and_a_short_stenosis_are_kept():
    rng, (y, x), t = np.random.default_rng(3), np.indices((48, 96)), np.arange(32)[:, None, None] / 4
    width = 9 - 6.5 * np.exp(-(((x - 48) / 4) ** 2))
    lumen = np.clip(width / 2 + 0.5 - abs(y - 23.7), 0, 1)
    image = bn.enhance_vessels(200 - 25 * lumen * gamma_variate(t - 1 - x / 96) + rng.normal(0, 6, (32, 48, 96)))
    for columns in (slice(10, 14), slice(42, 44), slice(47, 50), slice(80, 84)):
        assert full_width(image[:, columns].mean(axis=1)) == pytest.approx(width[0, columns].mean(), abs=0.5)


def test_arrival_is_when_each_pixel_reaches_half_of_its_peak(truth):
    roadmap = vessel_roadmap(truth.frames)
    ages_s = np.linspace(0, 1.6, 1000)
    expected_s = 1.6 + np.interp(0.5, gamma_variate(ages_s), ages_s) + np.nonzero(truth.cores[1])[1] / 96
    assert np.median(np.abs(roadmap.arrival_s[truth.cores[1]] - expected_s)) < 0.1
    assert np.isnan(roadmap.arrival_s[truth.background]).all()


def test_the_image_is_the_area_under_the_dilution_curve(truth):
    area = truth.contrast.sum(axis=0)[truth.cores[0]].mean() / 4
    assert bn.enhance_vessels(truth.frames)[truth.cores[0]].mean() == pytest.approx(area, rel=0.1)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, ">f8", list])
def test_any_numeric_type_gives_the_same_image_and_is_left_alone(truth, kind):
    whole = np.rint(truth.frames[:, :40, :64] - 170).clip(0, 255)
    frames = whole.tolist() if kind is list else whole.astype(kind)
    np.testing.assert_array_equal(bn.enhance_vessels(frames), bn.enhance_vessels(whole.astype(np.float32)))
    np.testing.assert_array_equal(frames, whole)


@pytest.mark.parametrize(("gain", "offset"), [(-1, 0), (1e-5, 0), (200, -3e4)])
def test_the_grey_scale_does_not_matter(truth, gain, offset):
    image = bn.enhance_vessels(gain * truth.frames + offset) / abs(gain)
    assert np.corrcoef(image.ravel(), bn.enhance_vessels(truth.frames).ravel())[0, 1] > 0.995


def test_a_run_without_noise_gives_the_vessels_exactly():
    run = make_run(noise=0)
    image = bn.enhance_vessels(run.frames)
    assert np.corrcoef(image.ravel(), run.contrast.sum(axis=0).ravel())[0, 1] > 0.995


def test_a_shutter_stays_blank_while_the_source_flickers():
    run = make_run(size=(96, 200), artifacts=["flicker"])
    run.frames[:, :, 90:] = 0
    roadmap = vessel_roadmap(run.frames)
    assert not roadmap.image[:, 96:].any()
    assert roadmap.mask[:, :88][run.cores[0][:, :88]].mean() > 0.95


def test_linear_intensities_show_a_vessel_as_well_over_bone():
    run = make_run(noise=0, texture=0, tubes=[(0.5, 5, 30, 0)])
    flux = 4000 * np.exp((run.frames - 300) / 100) * np.where(np.arange(96) < 48, 1, 0.25)
    image = bn.enhance_vessels(np.random.default_rng(0).poisson(flux), linear=True)
    open_side, bone_side = (image[:, side][run.cores[0][:, side]].mean() for side in (slice(46), slice(50, None)))
    assert bone_side == pytest.approx(open_side, rel=0.1)


def test_uneven_frame_times_are_used(truth):
    kept = [*range(16), *range(16, 32, 3)]
    even, uneven = vessel_roadmap(truth.frames), vessel_roadmap(truth.frames[kept], times_s=100 + truth.times_s[kept])
    assert np.nanmedian(np.abs(even.arrival_s - uneven.arrival_s)) < 0.1


def test_the_user_can_add_what_is_not_a_line():
    run, (y, x) = make_run(tubes=()), np.indices((96, 96))
    frames = run.frames - 25 * (np.hypot(y - 40, x - 50) < 12) * gamma_variate(run.times_s - 1)[:, None, None]
    assert not vessel_roadmap(frames).found
    assert vessel_roadmap(frames, add=[(40, 50)]).mask[35:45, 45:55].all()


@pytest.mark.parametrize("missed", [(2, 2), (40, 70)])
def test_a_click_that_misses_changes_nothing_and_says_so(truth, missed):
    roadmap = vessel_roadmap(truth.frames, add=[missed])
    np.testing.assert_allclose(roadmap.image, bn.enhance_vessels(truth.frames), atol=3)
    assert f"row {missed[0]}, column {missed[1]} shows no contrast" in roadmap.summary()[-1]


def test_the_user_can_remove_a_line_that_is_no_vessel():
    run = make_run(tubes=[(0.3, 5, 25, 0), (0.7, 5, 25, 3)], transit_s=0)
    mask = vessel_roadmap(run.frames, remove=np.argwhere(run.cores[1])[100]).mask
    assert mask[run.cores[0]].mean() > 0.95
    assert mask[run.cores[1]].mean() < 0.05


def test_a_named_sign_finds_nothing_of_the_other(truth):
    assert not vessel_roadmap(truth.frames, contrast="bright").found


@pytest.mark.parametrize(
    ("frames", "options", "words"),
    [
        (np.zeros((32, 32)), {}, "frames, rows, columns"),
        (np.zeros((2, 32, 32)), {}, "at least 3"),
        (np.full((5, 8, 8), np.nan), {}, "NaN"),
        (np.full((5, 8, 8), 1e16), {}, "past 1e"),
        (1e7 + np.arange(320).reshape(5, 8, 8), {}, "subtract"),
        (np.zeros((5, 8, 8), complex), {}, "real"),
        (np.broadcast_to(0, (2000, 1024, 1024)), {}, "crop"),
        (np.zeros((5, 8, 8)), {"frame_rate_hz": 0}, "frame_rate_hz"),
        (np.zeros((5, 8, 8)), {"pixel_mm": -1}, "pixel_mm"),
        (np.zeros((5, 8, 8)), {"times_s": [0, 1, 1, 2, 3]}, "rising"),
        (np.zeros((5, 8, 8)), {"add": [(8, 0)]}, "inside the image"),
        (np.zeros((5, 8, 8)), {"linear": True}, "positive"),
        (np.zeros((5, 8, 8)), {"method": "magic"}, "svm"),
        (np.zeros((5, 8, 8)), {"smooth": "abc"}, "true or false"),
        (np.zeros((3, 4, 20_000)), {}, "along a side"),
        (np.zeros((5, 8, 8)), {"gama": 1}, "gama"),
    ],
)
def test_bad_input_names_its_cause(frames, options, words):
    with pytest.raises(bn.InputError, match=words):
        bn.enhance_vessels(frames, **options)


def test_progress_can_cancel(truth):
    def cancel(stage, fraction):
        if stage == "Filtering":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vessel_roadmap(truth.frames, progress=cancel)


@settings(max_examples=12)
@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, min_side=4, max_side=14)), st.booleans())
def test_any_small_run_gives_a_finite_image(frames, with_sample):
    roadmap = vessel_roadmap(frames, add=[(1, 2)] * with_sample)
    assert roadmap.image.shape == frames.shape[1:]
    assert np.isfinite(roadmap.image).all()
    assert np.isfinite(roadmap.arrival_s[roadmap.mask]).all()


@pytest.mark.parametrize("seed", [20, 32])
def test_a_wide_trunk_over_the_spine_is_not_taken_for_its_motion(seed):
    run = simulate_angiogram(AngiogramSettings(seed=seed))
    image, trunk = vessel_roadmap(run.frames, pixel_mm=run.pixel_mm).image, run.branches[0]
    points = trunk.start + np.array([0.1, 0.2, 0.85, 0.95]) * (trunk.end - trunk.start)
    at = points.imag.round().astype(int), points.real.round().astype(int)
    brightness = image[at] / run.depth[at]
    assert brightness[:2].mean() == pytest.approx(brightness[2:].mean(), rel=0.3)
