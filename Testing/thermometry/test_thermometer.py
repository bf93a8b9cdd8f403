import tracemalloc

import numpy as np
import pytest

import BiometricNavLib as bn
from BiometricNavLib.thermometry.baselines import Reference
from BiometricNavLib.thermometry.line_baselines import LineBaselines, centred_image
from BiometricNavLib.thermometry.sonication_check import check_test_sonication
from Testing.thermometry.analytic import INTERVAL_S, SCAN, images_of, measure, rms, sonication

TIMES_S = np.arange(50) * INTERVAL_S
TRUTH = sonication(TIMES_S)
PEAK = TRUTH.max(axis=(1, 2))
ROWS, COLUMNS = np.indices((64, 64))
BUMP = np.exp(-((ROWS - 25) ** 2 + (COLUMNS - 40) ** 2) / 120)
SETTINGS = bn.ThermometrySettings(**SCAN, focus=(30, 35))


def started(images, settings=SETTINGS):
    thermometer = bn.Thermometer(settings)
    for image, time_s in zip(images[:7], TIMES_S, strict=False):
        thermometer.add_baseline(image, time_s)
    return thermometer


def test_streaming_gives_exactly_what_the_series_gives():
    images = images_of(TRUTH)
    frames = list(map(started(images).update, images[7:], TIMES_S[7:]))
    heat = measure(images, focus=(30, 35), frame_interval_s=None, times_s=TIMES_S)
    assert np.array_equal([frame.change_c for frame in frames], heat.change_c[7:])
    assert np.array_equal(frames[-1].dose_upper_cem43, heat.dose_upper_cem43)
    assert frames[-1].running_peak_c == heat.peak_c.max()


def test_memory_does_not_grow_with_frames():
    images = images_of(np.concatenate([TRUTH[:7], np.repeat(TRUTH[20:21], 20, axis=0)]))
    thermometer, sizes = started(images), []
    tracemalloc.start()
    for index in range(7, 107):
        thermometer.update(images[7 + index % 20], index * INTERVAL_S)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] < max(sizes[:50]) + 45 * TRUTH[0].size


def test_new_baselines_on_warm_tissue_carry_the_heat_and_keep_the_dose():
    images = images_of(TRUTH)
    images[31:] *= np.exp(2j * BUMP)
    thermometer = started(images)
    before = list(map(thermometer.update, images[7:31], TIMES_S[7:31]))[-1]
    thermometer.invalidate_baselines("The patient has moved.")
    blind = thermometer.update(images[31], TIMES_S[31])
    assert (blind.valid, blind.reason) == (False, "The patient has moved.")
    thermometer.rebaseline()
    for index in range(32, 37):
        thermometer.add_baseline(images[index], TIMES_S[index])
    after = list(map(thermometer.update, images[37:], TIMES_S[37:]))
    assert PEAK[37] > 5
    assert [frame.peak_c for frame in after] == pytest.approx(PEAK[37:], abs=1.3)
    assert after[-1].running_peak_c == before.running_peak_c
    assert np.all(after[-1].dose_cem43 >= before.dose_cem43)


def test_heat_that_rose_ever_faster_still_cools_in_a_pause_before_new_baselines():
    rises_c = 25 * (np.maximum(np.arange(30) - 6, 0) / 23) ** 1.5
    truth = rises_c[:, None, None] * np.exp(-((ROWS - 30) ** 2 + (COLUMNS - 35) ** 2) / 12)
    thermometer = started(images := images_of(truth))
    before = list(map(thermometer.update, images[7:], TIMES_S[7:]))[-1]
    thermometer.rebaseline()
    for index in range(5):
        thermometer.add_baseline(images[index], before.time_s + 70 + index)
    after = thermometer.update(images[5], before.time_s + 75)
    assert 0 < after.peak_c < before.peak_c / 3  # Diffusion alone, as in water, leaves a fifth.
    assert after.running_peak_c == before.running_peak_c


@pytest.mark.parametrize(("width_mm", "loss", "pause_s"), [(1, 0, 10), (1.5, 0.02, 60), (3, 0, 60), (3, 0.02, 20)])
def test_carried_heat_is_within_its_uncertainty_which_goes_with_baselines_on_cool_tissue(width_mm, loss, pause_s):
    times_s = np.r_[0:20, 20 + pause_s : 26 + pause_s, 900:906]
    truth = sonication(times_s, 32, (16, 16), (width_mm, width_mm), 0.12, (6, 19), 30, loss)
    thermometer, frames = bn.Thermometer(bn.ThermometrySettings(**SCAN)), []
    for index, (image, time_s) in enumerate(zip(images_of(truth, 50), times_s, strict=True)):
        if index in (20, 26):
            thermometer.rebaseline()
        if 6 <= index < 20 or index in (25, 31):
            frames.append(thermometer.update(image, time_s))
        else:
            thermometer.add_baseline(image, time_s)
    warm, cool = frames[-2:]
    assert abs(warm.peak_c - truth[25].max()) < min(2 * warm.peak_uncertainty_c, 6)
    assert cool.change_c[16, 16] + cool.uncertainty_c[16, 16] < 0.7


@pytest.mark.parametrize(("method", "limit_c"), [("default", 0.3), ("multi-baseline", 2)])
def test_baselines_by_position_remove_the_field_of_breathing(method, limit_c):
    truth = np.concatenate([np.zeros((33, 64, 64)), TRUTH])
    positions_mm = 8 * np.sin(0.83 * np.arange(83))
    positions_mm[60] = 12
    images = images_of(truth, snr=100, field_rad=positions_mm[:, None, None] * (0.02 + 0.05 * BUMP))
    heat = measure(images, baselines=40, positions_mm=positions_mm, method=method)
    assert np.flatnonzero(~heat.valid).tolist() == [60]
    assert "coverage" in heat.reasons[60]
    assert "moves" not in heat.notes[-1]
    assert rms((heat.peak_c - truth.max(axis=(1, 2)))[heat.valid]) < limit_c


def test_heat_that_moves_through_featureless_tissue_is_noted():
    shifts = np.tile([0, 2, 4, 2], 5)
    truth = np.array([np.roll(each[16:48, 19:51], shift, 0) for each, shift in zip(TRUTH, shifts, strict=False)])
    assert "with the position" in measure(images_of(truth, 50), positions_mm=0.94 * shifts).notes[-1]


def test_breathing_in_and_out_have_their_own_baselines():
    thermometer, time_s = bn.Thermometer(SETTINGS), iter(TIMES_S)

    def image(position_mm, direction, seed):
        return images_of(TRUTH[0], 50, seed, field_rad=(0.05 * position_mm + 0.2 * direction) * BUMP)

    for seed, (position_mm, direction) in enumerate([(p, 1) for p in range(9)] + [(p, -1) for p in range(5)]):
        thermometer.add_baseline(image(position_mm, direction, seed), next(time_s), position_mm, direction)
    coverage = thermometer.coverage
    assert [coverage.covers(7.5, 1), coverage.covers(7.5, -1), coverage.covers(9.5)] == [True, False, False]
    for direction in (1, -1):
        frame = thermometer.update(image(2.4, direction, 50 + direction), next(time_s), 2.4, direction)
        assert np.abs(frame.change_c).max() < 0.5


def test_a_slow_frame_takes_its_reference_line_by_line():
    def scan(index, truth_c):
        times_s = (index + np.arange(64) / 64) * INTERVAL_S
        positions_mm = 5 * np.sin(2 * np.pi * times_s / 4.3)
        field_rad = positions_mm[:, None, None] * (0.02 + 0.04 * BUMP)
        states = images_of(truth_c, 30, index, magnitude=np.hypot(ROWS - 32, COLUMNS - 32) < 27, field_rad=field_rad)
        kspaces = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(states, axes=(1, 2)), norm="ortho"), axes=(1, 2))
        return kspaces[np.arange(64), np.arange(64)], times_s, positions_mm

    bank, thermometer = LineBaselines(SETTINGS), bn.Thermometer(SETTINGS)
    assert "no baseline" in bank.reference(np.zeros(64)).reason
    for index in range(12):
        for line, readout in enumerate(zip(*scan(index, TRUTH[0]), strict=True)):
            bank.add(line, *readout)
    for index in range(12, 30):
        kspace, times_s, positions_mm = scan(index, TRUTH[index - 7])
        frame = thermometer.update(centred_image(kspace), times_s[32], reference=bank.reference(positions_mm))
        assert np.nanmax(np.abs(frame.change_c - TRUTH[index - 7])) < 1.5
    far = thermometer.update(centred_image(kspace), 100, reference=bank.reference(positions_mm + 12))
    assert "coverage" in far.reason


@pytest.mark.parametrize(
    ("peak_c", "at", "confirmed", "sign", "said"),
    [
        (6, (30, 35), True, 1, "confirms"),
        (-6, (30, 35), False, -1, "phase_sign to -1"),
        (6, (30, 42), False, 1, "mm from the focus"),
        (0, (30, 35), False, None, "No heating"),
    ],
)
def test_a_test_sonication_checks_the_sign_and_the_focus(peak_c, at, confirmed, sign, said):
    images = images_of(sonication(TIMES_S[:16], at=at, on_s=(21, 41), peak_c=peak_c))
    check = check_test_sonication(map(started(images).update, images[7:], TIMES_S[7:16]), SETTINGS)
    assert (check.confirmed, check.phase_sign) == (confirmed, sign)
    assert said in check.message
    assert check.focus == (pytest.approx(at, abs=0.7) if sign else None)


def test_a_given_reference_from_warm_tissue_carries_the_heat_too():
    images = images_of(TRUTH, snr=30)
    thermometer = started(images)
    list(map(thermometer.update, images[7:31], TIMES_S[7:31]))
    thermometer.rebaseline()
    reference = Reference(images[31:34].mean(axis=0), 1 / 3, TIMES_S[32])
    peaks_c = [thermometer.update(images[i], TIMES_S[i], reference=reference).peak_c for i in range(34, 50)]
    assert peaks_c == pytest.approx(PEAK[34:], abs=1)


def test_the_time_of_baselines_kept_elsewhere_counts_as_that_of_any_baseline():
    images, frames = images_of(TRUTH, snr=30), []
    for reference in (None, Reference(images[28:40].mean(axis=0), 1 / 12, TIMES_S[28:40].mean())):
        thermometer = started(images)
        list(map(thermometer.update, images[7:28], TIMES_S[7:28]))
        thermometer.rebaseline()
        for image, time_s in zip(images[28:40], TIMES_S[28:40], strict=True):
            thermometer.note_baseline(time_s) if reference else thermometer.add_baseline(image, time_s)
        frames.append(thermometer.update(images[40], TIMES_S[40], reference=reference))
    assert frames[1].dose_upper_cem43.max() == pytest.approx(frames[0].dose_upper_cem43.max(), rel=0.02)
    assert frames[1].peak_c == pytest.approx(PEAK[40], abs=1)
