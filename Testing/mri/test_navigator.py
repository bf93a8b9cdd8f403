import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.mri.navigator import Navigator, navigator_positions
from Testing.mri.phantoms import BLOCK, DOME, FIELD_OF_VIEW_MM, LIVER, WALL, acquire, breaths

FOV = {"field_of_view_mm": FIELD_OF_VIEW_MM}
BREATHING_MM = breaths(400, 20)
REALISTIC = {"coils": 4, "shading": 0.7, "noise": 0.05, "wander": 1}


def abdomen(shift_mm, **settings):
    return acquire([(LIVER, shift_mm), (WALL, 0)], **(REALISTIC | settings))


def errors_mm(position_mm, truth_mm):
    """Of the valid positions, whatever the zero."""
    errors = (position_mm - truth_mm)[np.isfinite(position_mm)]
    return np.abs(errors - np.median(errors))


@pytest.fixture(scope="module")
def navigator():
    """Reads the phantom's own shift."""
    fitted = Navigator.fit(abdomen(BREATHING_MM), **FOV)
    return fitted.with_zero_at(-np.median(BREATHING_MM))


@pytest.mark.parametrize("samples", [64, 255, 256])
def test_positions_rise_as_the_body_moves_to_higher_pixels(samples):
    result = navigator_positions(acquire([(BLOCK, BREATHING_MM)], samples=samples)[:, 0], **FOV)
    centroid_mm = result.profiles**2 @ result.profile_axis_mm / (result.profiles**2).sum(axis=1)
    np.testing.assert_allclose(centroid_mm, BREATHING_MM - 5, atol=0.1)
    np.testing.assert_allclose(result.position_mm, BREATHING_MM - np.median(BREATHING_MM), atol=0.1 * 256 / samples)


@pytest.mark.parametrize(
    ("moving", "still", "depth_mm", "limit_mm"),
    [(BLOCK, [], 2, 0.05), (BLOCK, [], 50, 0.1), (LIVER, WALL, 4, 0.06), (LIVER, WALL, 40, 0.1), (DOME, WALL, 20, 0.3)],
)
def test_follows_an_edge_through_noise_shading_and_still_tissue(moving, still, depth_mm, limit_mm):
    truth_mm = breaths(400, depth_mm) - depth_mm / 2
    result = navigator_positions(acquire([(moving, truth_mm), (still, 0)], **REALISTIC), **FOV)
    assert result.valid.all()
    assert np.sqrt(np.mean(errors_mm(result.position_mm, truth_mm) ** 2)) < limit_mm


def test_one_edge_of_a_shaded_body_is_not_taken_for_the_other():
    truth_mm = breaths(600, 70) - 35
    result = navigator_positions(acquire([(BLOCK, truth_mm)], **REALISTIC), **FOV)
    assert result.valid.mean() > 0.8
    assert errors_mm(result.position_mm, truth_mm).max() < 1


@settings(max_examples=15)
@given(st.floats(5, 40), st.floats(-100, 100), st.floats(0, 6.28), st.integers(1, 4), st.floats(-12, 12))
def test_place_phase_and_scale_do_not_matter(depth_mm, place_mm, phase, coils, decades):
    truth_mm = breaths(150, depth_mm)
    liver = [(-100, 10, np.exp(1j * phase), 1.0)]
    readouts = acquire([(liver, truth_mm + place_mm), (WALL, 0)], coils=coils, shading=0.4, noise=0.02, wander=1)
    result = navigator_positions(readouts * 10**decades, **FOV)
    assert result.valid.mean() > 0.95
    assert errors_mm(result.position_mm, truth_mm).max() < 0.6


@pytest.mark.parametrize("still_brightness", [0, 2])
@pytest.mark.parametrize("depth_mm", [3, 15, 70])
def test_follows_a_real_object(real_data, depth_mm, still_brightness):
    line = np.load(real_data / "kspace" / "gre_kspace.npy")[:, 80]
    truth_mm, frequency = breaths(300, depth_mm), (np.arange(320) - 160) / 400
    rolls = np.exp(-2j * np.pi * frequency * truth_mm[:, None, None]) + still_brightness * np.exp(314j * frequency)
    noise = 2e-6 * np.random.default_rng(0).normal(size=(300, 2, 640)).view(complex)
    result = navigator_positions(line * rolls + noise, field_of_view_mm=400)
    assert result.valid.all()
    assert errors_mm(result.position_mm, truth_mm).max() < 0.3  # a pixel is 1.25 mm


def test_later_readouts_share_the_zero_singly_and_in_bulk(navigator):
    truth_mm = np.linspace(-8, 28, 600)  # past both ends of the fitted range
    readouts = abdomen(truth_mm, seed=1)
    in_bulk = navigator.positions(readouts)
    np.testing.assert_allclose(in_bulk, truth_mm, atol=0.3)
    np.testing.assert_allclose([navigator.position(readout) for readout in readouts[::20]], in_bulk[::20], atol=1e-3)


def test_motion_far_past_the_fitted_range_is_right_or_invalid(navigator):
    truth_mm = np.linspace(-100, 100, 401)
    position_mm = navigator.positions(abdomen(truth_mm, seed=1))
    assert np.nanmax(np.abs(position_mm - truth_mm)) < 1
    assert np.isnan(position_mm[np.abs(truth_mm) > 45]).all()


def test_corrected_readouts_give_the_applied_shift_plus_the_residual(navigator):
    applied_mm = BREATHING_MM + 0.5 * np.sin(np.arange(400))
    readouts = abdomen(BREATHING_MM, applied_mm=applied_mm, seed=2)
    np.testing.assert_allclose(navigator.positions(readouts, applied_mm), BREATHING_MM, atol=0.25)
    refitted = navigator_positions(readouts, applied_shift_mm=applied_mm, reference=navigator, **FOV)
    np.testing.assert_allclose(refitted.position_mm, BREATHING_MM, atol=0.25)
    assert np.isnan(navigator.position(readouts[0], np.nan))


def test_a_stored_navigator_keeps_its_zero_through_retraining(navigator):
    file = io.BytesIO()
    np.savez(file, **navigator.to_arrays())
    stored = Navigator.from_arrays(np.load(io.BytesIO(file.getvalue())))
    deeper_mm = breaths(400, 30) + 4
    readouts = abdomen(deeper_mm, seed=3)
    np.testing.assert_array_equal(stored.positions(readouts), navigator.positions(readouts))
    np.testing.assert_allclose(navigator_positions(readouts, reference=stored, **FOV).position_mm, deeper_mm, atol=0.3)


@pytest.mark.parametrize("damage", [{"version": np.array(2)}, {"static": np.ones(3)}, {"zero_px": np.array(np.nan)}])
def test_a_damaged_store_is_refused(navigator, damage):
    with pytest.raises(InputError, match="stored navigator"):
        Navigator.from_arrays(navigator.to_arrays() | damage)


def test_unusable_readouts_are_invalid_and_spoil_no_others():
    readouts = abdomen(BREATHING_MM)
    readouts[10] = 0
    readouts[20, 1, 5] = np.nan
    readouts[30, 0, 9] = np.inf
    readouts[40, :, 90] += 1e4
    readouts[50:70] = acquire([([(0, 1, 0, 0)], np.zeros(20))], coils=4, noise=1)
    readouts[80] = acquire([(WALL, 0)], **REALISTIC)
    result = navigator_positions(readouts, **FOV)
    assert np.flatnonzero(~result.valid).tolist() == [10, 20, 30, 40, *range(50, 70), 80]
    assert errors_mm(result.position_mm, BREATHING_MM).max() < 0.25


@pytest.mark.parametrize("noise", [0, 0.01, 0.2, 100])
def test_stillness_and_noise_are_refused(noise):
    with pytest.raises(TrainingError, match="no edge that moves"):
        Navigator.fit(abdomen(np.zeros(300), noise=noise), **FOV)


@pytest.mark.parametrize("seed", range(12))
def test_the_noise_of_a_few_readouts_is_not_learnt_as_motion(seed):
    with pytest.raises(TrainingError, match="no edge that moves"):
        Navigator.fit(abdomen(np.zeros(50), seed=seed), **FOV)


def test_identical_readouts_are_refused():
    with pytest.raises(TrainingError, match="no edge that moves"):
        Navigator.fit(acquire([(BLOCK, np.zeros(50))]), **FOV)


def test_a_pulsing_vessel_is_not_motion():
    pulse = acquire([([(60, 75, 3, 1)], np.zeros(400))]) * np.sin(0.7 * np.arange(400))[:, None, None]
    with pytest.raises(TrainingError):
        Navigator.fit(acquire([(LIVER, np.zeros(400)), (WALL, 0)], noise=0.05) + pulse, **FOV)
    result = navigator_positions(acquire([(LIVER, BREATHING_MM), (WALL, 0)], noise=0.05) + pulse, **FOV)
    assert errors_mm(result.position_mm, BREATHING_MM).max() < 0.4


def test_a_region_chooses_between_two_motions():
    beat_mm = 4 * np.sin(0.7 * np.arange(400))
    readouts = acquire([(LIVER, BREATHING_MM), (WALL, 0), ([(65, 90, 3, 1)], beat_mm)], noise=0.05)
    for region_mm, truth_mm in [((-10, 45), BREATHING_MM), ((50, 105), beat_mm)]:
        result = navigator_positions(readouts, region_mm=region_mm, **FOV)
        assert result.valid.all()
        assert errors_mm(result.position_mm, truth_mm).max() < 0.4
        assert region_mm[0] <= result.navigator.region_mm[0] < result.navigator.region_mm[1] <= region_mm[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"readouts": np.ones((20, 64))}, "complex"),
        ({"readouts": np.ones(64, complex)}, "shots, samples"),
        ({"readouts": np.ones((20, 4096), complex)}, "32 to 2048 samples"),
        ({"readouts": np.ones((0, 64), complex)}, "needs 48"),
        ({"field_of_view_mm": 0}, "field_of_view_mm"),
        ({"region_mm": (200, 300)}, "region_mm"),
        ({"region_mm": 5}, "two ends"),
        ({"applied_shift_mm": [1, 2]}, "applied_shift_mm"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((InputError, TrainingError), match=message):
        navigator_positions(**({"readouts": np.ones((20, 64), complex)} | FOV | change))


def test_another_prescription_is_refused(navigator):
    with pytest.raises(InputError, match="coils, samples"):
        navigator.positions(abdomen(BREATHING_MM[:2], coils=2))
    with pytest.raises(InputError, match="field of view"):
        Navigator.fit(abdomen(BREATHING_MM), field_of_view_mm=300, reference=navigator)
