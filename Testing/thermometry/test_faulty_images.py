import numpy as np
import pytest
from scipy import fft, ndimage

import BiometricNavLib as bn
from BiometricNavLib.thermometry.frame import FOCUS_UNMEASURED
from Testing.thermometry.analytic import INTERVAL_S, RAD_PER_C, images_of, measure, rms, sonication

TRUTH = sonication(np.arange(22) * INTERVAL_S)
PEAK = TRUTH.max(axis=(1, 2))
ROWS, COLUMNS = np.indices((64, 64))
DISC = np.hypot(ROWS - 32, COLUMNS - 32) < 27
TISSUE = DISC * (1 + 2 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 3))
NOISE = images_of(TRUTH, snr=1, seed=1, magnitude=0)


@pytest.mark.parametrize(
    ("index", "spoil"),
    [
        (3, lambda image: NOISE[0]),
        (0, lambda image: image + 2 * np.exp(0.7j * COLUMNS + 0.3j * ROWS)),
        (6, lambda image: np.roll(image, 5, axis=1)),
        (2, lambda image: np.nan),
        (4, lambda image: image * 1e30),
    ],
    ids=["noise", "spike", "shift", "blank", "huge"],
)
def test_a_spoilt_baseline_is_left_out(index, spoil):
    images = images_of(TRUTH, magnitude=TISSUE)
    images[index] = spoil(images[index])
    heat = measure(images)
    assert np.count_nonzero(~heat.valid) == 1
    assert np.isfinite(heat.change_c[-1][DISC]).mean() > 0.95
    assert np.nanmax(np.abs(heat.change_c - TRUTH)[10:]) < 3


def test_two_baselines_that_disagree_are_refused():
    with pytest.raises(bn.InputError, match="unlike those before it"):
        measure(np.concatenate([NOISE[:1], images_of(TRUTH[:3], magnitude=TISSUE)]), baselines=2)


def test_frames_after_the_patient_shifts_are_invalid_and_not_cool():
    images = images_of(TRUTH, magnitude=TISSUE)
    images[15:] = np.roll(images[15:], 3, axis=2)
    heat = measure(images)
    assert heat.valid.tolist() == [True] * 15 + [False] * 7
    assert "moved" in heat.reasons[-1]


def test_a_core_that_goes_dark_does_not_lower_the_peak():
    heat = measure(images_of(2 * TRUTH, magnitude=np.exp(-TRUTH / 7)))
    assert np.isnan(heat.change_c[-1, 30, 35])
    assert np.nanmax(heat.change_c[-1]) < 2 * PEAK[-1] - 5
    assert heat.peak_c[-1] == pytest.approx(2 * PEAK[-1], abs=4)
    assert {alarm.kind for alarm in heat.alarms} == {FOCUS_UNMEASURED}


def test_a_spot_that_rises_a_whole_turn_in_one_frame_is_unwrapped():
    truth = np.zeros((10, 64, 64))
    truth[7:] = 2 * np.pi / -RAD_PER_C * np.exp(-((ROWS - 30) ** 2 + (COLUMNS - 35) ** 2) / 18)
    heat = measure(images_of(truth))
    assert np.abs(heat.change_c - truth).max() < 5


def test_blood_that_starts_to_flow_is_unmeasured_and_not_hot():
    images = images_of(TRUTH)
    images[9:, 10:14, 10:14] *= np.sign(NOISE[9:, :4, :4])
    heat = measure(images)
    assert np.isnan(heat.change_c[9:, 10:14, 10:14]).all()
    assert rms(heat.peak_c - PEAK) < 1
    assert not heat.alarms


def test_one_pixel_that_leaps_for_one_frame_is_unmeasured():
    images = images_of(0 * TRUTH[:11])
    images[8, 10, 10] *= np.exp(25j * RAD_PER_C)
    heat = measure(images)
    assert np.isnan(heat.change_c[:, 10, 10]).tolist() == [False] * 8 + [True, False, False]
    assert (heat.state, heat.alarms) == ("no heating found", ())
    assert heat.peak_uncertainty_c[8] > 25 / 2


def test_pulsing_flow_that_first_reads_hot_proves_no_dose():
    images = images_of(0 * TRUTH[:12])
    images[7:, 10:13, 10:13] *= np.exp(1j * RAD_PER_C * np.array([25, 25, -20, 15, -10]))[:, None, None]
    assert np.nanmax(measure(images).dose_lower_cem43) < 1


def test_images_of_phase_alone_leave_out_the_air():
    heat = measure(np.sign(images_of(TRUTH, magnitude=DISC)))
    assert np.isnan(heat.change_c[:, ~DISC]).all()
    assert rms(heat.peak_c - PEAK) < 1


def test_fourfold_zero_filling_is_not_taken_for_heat():
    kept = np.abs(fft.fftfreq(64)) < 1 / 8
    noise = fft.ifft2(fft.fft2(NOISE) * np.outer(kept, kept)) * 4 / 15
    heat = measure(images_of(0 * TRUTH, snr=1e6) + noise)
    assert np.abs(heat.change_c).max() < 2


def test_a_frame_of_another_scale_is_invalid():
    images = images_of(TRUTH[:11])
    images[8] *= 1e-30
    images[9] *= 1e30
    assert np.flatnonzero(~measure(images).valid).tolist() == [8, 9]


def test_ribs_that_slide_by_during_the_frame_are_not_heat():
    thermometer = bn.Thermometer(bn.ThermometrySettings(0.0117, 1.5, 2.0))

    def image(position_mm, direction, seed):
        phase = 2 * np.pi * (COLUMNS + position_mm / 2) / 12
        ribs = (ROWS > 48) * (0.3 * np.tanh(3 * np.sin(phase)) - 0.4)
        smear = 0.5j * direction * np.gradient(ribs, axis=1)
        return images_of(np.zeros((64, 64)), snr=40, seed=seed, magnitude=1 + ribs + smear)

    for time_s, position_mm in enumerate(np.arange(0, 20, 1.0)):
        thermometer.add_baseline(image(position_mm, 1, time_s), time_s, position_mm, 1)
    frames = [thermometer.update(image(20 - step, -1, 20 + step), 20 + step, 20 - step, -1) for step in range(3, 9)]
    assert np.nanmax(np.abs([frame.change_c for frame in frames])) < 2


def test_a_border_pixel_whose_sign_reverses_is_unmeasured():
    images = images_of(TRUTH[:11], magnitude=DISC)
    images[9, 13, 14] *= np.exp(2.8j * np.sign(RAD_PER_C))
    heat = measure(images)
    assert np.isnan(heat.change_c[:, 13, 14]).tolist() == [False] * 9 + [True, False]
    assert heat.peak_c[9] == pytest.approx(PEAK[9], abs=2)
