import numpy as np
import pytest
from scipy import ndimage

import BiometricNavLib as bn
from BiometricNavLib.benchmarks.thermometry import direct_spot_rad
from BiometricNavLib.thermometry.fat import find_fat
from BiometricNavLib.thermometry.frame import COLD_FOCUS, FOCUS_UNMEASURED, HEATING_AWAY
from BiometricNavLib.thermometry.settings import METHODS
from Testing.thermometry.analytic import INTERVAL_S, RAD_PER_C, images_of, measure, rms, sonication

TIMES_S = np.arange(40) * INTERVAL_S
FOCUS = (30, 35)
TRUTH = sonication(TIMES_S)
PEAK = TRUTH.max(axis=(1, 2))
ROWS, COLUMNS = np.indices((64, 64))
DISC = 1.0 * (np.hypot(ROWS - 32, COLUMNS - 32) < 27)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_reads_a_clean_spot(method):
    truth = np.zeros((9, 64, 64))
    truth[7:] = 15 * np.exp(-((ROWS - 30) ** 2 + (COLUMNS - 35) ** 2) / 8)
    heat = measure(images_of(truth, snr=1000), focus=FOCUS, method=method)
    assert heat.peak_c == pytest.approx([0] * 7 + [15, 15], abs=0.5)
    assert heat.state == "heating"


def test_the_fast_gaussian_spot_equals_direct_least_squares():
    images = images_of(TRUTH[10::6])
    heat = measure(images, focus=FOCUS, method="gaussian-spot", baselines=0)
    direct_c = [direct_spot_rad(image[14:46, 19:51], (16, 16), 0.94) / RAD_PER_C for image in images]
    assert heat.change_c[:, 30, 35] == pytest.approx(direct_c, abs=0.01)


def test_the_gaussian_spot_finds_no_heating_without_a_local_minimum():
    truth = np.zeros((1, 64, 64))
    truth[0, 30, 35] = 10
    heat = measure(images_of(truth, snr=1e4), focus=FOCUS, method="gaussian-spot", baselines=0)
    assert heat.peak_c[0] < 0.5


@pytest.mark.parametrize(
    "truth",
    [
        sonication(TIMES_S, diffusivity=0.05, widths_mm=(1, 1)),
        sonication(TIMES_S, diffusivity=0.3, widths_mm=(3, 3), loss=0.02),
        sonication(TIMES_S, widths_mm=(1.2, 6)),
        TRUTH + sonication(TIMES_S, at=(36, 28), on_s=(50, 100), peak_c=15),
        TRUTH * (1 - 0.8 * np.exp(-((COLUMNS - 39) ** 2) / 3)),
        sonication(TIMES_S, on_s=(21, 40), peak_c=10) + sonication(TIMES_S, on_s=(80, 100)),
    ],
    ids=["narrow", "wide", "elongated", "two spots", "vessel", "two sonications"],
)
def test_the_default_follows_heating_that_it_is_not_told_about(truth):
    heat = measure(images_of(truth))
    errors_c = (heat.peak_c - truth.max(axis=(1, 2)))[7:]
    assert rms(errors_c) < 0.8
    assert abs(errors_c.mean()) < 0.5
    assert rms((heat.change_c - truth)[truth > 1]) < 0.6


def test_the_stated_uncertainty_covers_the_truth():
    heats = [measure(images_of(TRUTH, seed=seed), focus=FOCUS) for seed in range(6)]
    scores = np.abs([(heat.peak_c - PEAK)[7:] / heat.peak_uncertainty_c[7:] for heat in heats])
    assert 0.55 < np.mean(scores < 1) < 0.87
    assert np.mean(scores < 2) > 0.9


def test_one_baseline_and_no_focus_are_enough():
    heat = measure(images_of(TRUTH[6:]), baselines=1)
    assert rms(heat.peak_c - PEAK[6:]) < 1.2
    assert heat.focus == pytest.approx(FOCUS, abs=1)
    assert np.isfinite(heat.change_c).all()
    assert np.isfinite(heat.dose_cem43).all()


@pytest.mark.parametrize("method", ["default", "subtraction"])
def test_phase_wraps_are_followed_through_time(method):
    heat = measure(images_of(3 * TRUTH * 4, snr=50), field_t=3, echo_time_s=0.0234, method=method)
    assert heat.peak_c == pytest.approx(3 * PEAK, abs=0.6)


def test_drift_is_not_read_as_heat():
    drift_rad = TIMES_S[:, None, None] * (0.05 + 2e-4 * ROWS + 2e-6 * (COLUMNS - 20) ** 2)
    heat = measure(images_of(TRUTH, snr=50, field_rad=drift_rad))
    assert rms(heat.peak_c - PEAK) < 0.3
    assert np.abs(heat.change_c[TRUTH < 0.01]).max() < 1


def test_heat_that_fills_a_small_image_is_not_read_as_drift():
    truth = sonication(TIMES_S, size=32, at=(16, 16), widths_mm=(4, 4))
    assert rms(measure(images_of(truth, snr=100)).peak_c - truth.max(axis=(1, 2))) < 0.4


@pytest.mark.parametrize("zero_filled", [False, True])
def test_noise_alone_is_no_heating(zero_filled):
    images = images_of(np.zeros((60, 64, 64)), magnitude=ndimage.gaussian_filter(DISC, 1))
    if zero_filled:
        kept = np.abs(np.fft.fftfreq(64)) < 0.25
        images = np.fft.ifft2(np.fft.fft2(images) * np.outer(kept, kept))
    heat = measure(images, focus=FOCUS)
    assert (heat.state, heat.alarms) == ("no heating found", ())
    assert heat.peak_c.max() < 2


def test_a_sudden_rise_away_from_the_focus_raises_an_alarm_at_once():
    truth = TRUTH.copy()
    truth[20:, 10:13, 10:13] = 10
    heat = measure(images_of(truth), focus=FOCUS)
    assert [(alarm.kind, alarm.time_s) for alarm in heat.alarms] == [(HEATING_AWAY, TIMES_S[20])]
    assert heat.change_c[20, 10:13, 10:13].mean() == pytest.approx(10, abs=2.5)


def test_ripples_along_a_long_focus_are_not_heating_away_from_it():
    ridge_c = 12 * np.exp(-((ROWS - 30) ** 2) / 20 - ((COLUMNS - 35) / 22) ** 6) + 0.4 * np.sin(COLUMNS / 2)
    assert not measure(images_of(ridge_c * np.clip(np.arange(12) - 6, 0, 4)[:, None, None] / 4), focus=FOCUS).alarms


def test_a_reversed_sign_raises_an_alarm_that_names_it():
    images = images_of(TRUTH).conj()
    alarm = measure(images, focus=FOCUS).alarms[0]
    assert alarm.kind == COLD_FOCUS
    assert "should probably be -1" in alarm.message
    assert rms(measure(images, phase_sign=-1).peak_c - PEAK) < 0.6


def test_air_fat_and_flow_are_unmeasured():
    fat = find_fat(DISC, DISC * (ROWS < 50))
    images = images_of(TRUTH, magnitude=DISC)
    images[:, 15:19, 30:34] *= np.exp(1j * np.random.default_rng(1).uniform(-3, 3, (40, 4, 4)))
    heat = measure(images, fat_mask=fat)
    expected = (DISC > 0) & (ROWS < 50)
    expected[15:19, 30:34] = False
    assert np.isnan(heat.dose_cem43[fat]).all()
    assert not heat.notes
    assert np.mean(np.isfinite(heat.change_c[-1]) != expected) < 0.002
    assert rms(heat.peak_c - PEAK) < 0.6


def test_a_focus_that_cannot_be_measured_raises_an_alarm():
    heat = measure(images_of(TRUTH[:10]), focus=FOCUS, fat_mask=np.abs(ROWS - 30) < 9)
    assert [alarm.kind for alarm in heat.alarms] == [FOCUS_UNMEASURED]


def test_spoilt_frames_are_invalid_and_leave_no_trace():
    images = images_of(TRUTH)
    images[15] += 0.5 * np.exp(0.4j * COLUMNS)
    images[18] = np.nan
    heat = measure(images)
    assert np.flatnonzero(~heat.valid).tolist() == [15, 18]
    assert np.isnan(heat.peak_c[~heat.valid]).all()
    assert rms((heat.peak_c - PEAK)[heat.valid]) < 0.6


def test_slices_and_coils_are_named_in_either_order():
    truth = np.stack([0.3 * TRUTH, TRUTH], axis=1)[:, :, None]
    coils = np.array([ROWS / 63, (1 - ROWS / 63) * np.exp(0.2j * COLUMNS)])
    images = images_of(truth + np.zeros((2, 1, 1)), snr=20, magnitude=coils)
    heat = measure(images, axes=("slices", "coils"))
    assert heat.focus == pytest.approx((1, *FOCUS), abs=1)
    assert rms(heat.change_c[:, :, 30, 35] - truth[:, :, 0, 30, 35]) < 0.7
    swapped = measure(images.swapaxes(1, 2), axes=("coils", "slices"))
    assert swapped.peak_c == pytest.approx(heat.peak_c, abs=0.05)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_images_scale_does_not_matter(scale):
    images = images_of(TRUTH[:15])
    assert measure(images * scale).peak_c == pytest.approx(measure(images).peak_c, abs=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"images": np.ones((9, 16, 16))}, "complex"),
        ({"images": np.ones((9, 2, 16, 16), complex)}, "axes"),
        ({"echo_time_s": 11.7}, "seconds"),
        ({"baselines": 0}, "baselines"),
        ({"baselines": 9}, "baselines"),
        ({"frame_interval_s": None}, "times_s"),
        ({"times_s": [0] * 9}, "rise"),
        ({"positions_mm": [0] * 3}, "positions_mm"),
        ({"valid": [0] * 9}, "None of the baselines"),
        ({"focus": (3, 99)}, "outside"),
        ({"method": "magic"}, "gaussian-spot"),
        ({"method": "polynomial"}, "focus"),
        ({"phase_sign": 0}, "phase_sign"),
        ({"phase_sign": np.ones(2)}, "phase_sign"),
        ({"baselines": True}, "baselines"),
        ({"field_t": 1500}, "tesla"),
        ({"images": np.full((9, 16, 16), 1e200j)}, "scale them"),
        ({"fat_mask": np.ones((3, 3))}, "fat_mask"),
        ({"colour": 1}, "colour"),
    ],
)
def test_bad_input_is_refused_by_name(options, cause):
    with pytest.raises(bn.InputError, match=cause):
        measure(**{"images": np.ones((9, 16, 16), complex), **options})


@pytest.mark.parametrize("pause_s", [30, 300, 1e5])
def test_a_pause_that_began_with_the_power_on_leaves_no_false_wrap(pause_s):
    times_s = TIMES_S[:24] + pause_s * (np.arange(24) >= 16)
    truth = sonication(times_s, on_s=(21, 46.5), peak_c=30)
    heat = measure(images_of(4 * truth, snr=30), field_t=3, echo_time_s=0.0234, times_s=times_s)
    assert heat.peak_c == pytest.approx(truth.max(axis=(1, 2)), abs=1)
