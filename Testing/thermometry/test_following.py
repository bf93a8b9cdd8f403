"""Heated tissue that moves through the pixels, drawn analytically at each position."""

import numpy as np
import pytest

import BiometricNavLib as bn

RAD_PER_C = -2 * np.pi * 42.576 * 0.01 * 1.5 * 0.0117
Y, X = np.indices((48, 48), float)
RISE_C = np.r_[np.zeros(24), np.minimum(np.arange(1, 25), 16)]
TRUE_DOSE = np.trapezoid(np.where(RISE_C > 6, 2.0, 4.0) ** (RISE_C - 6)) / 60


def measure(travel_px=6.0, tissue_moves=True, heat_moves=True, seed=0, snr=40, **settings):
    """The tissue is at rest in the first frame, with its spot at row 20 and column 24. The left wall stays still."""
    rng = np.random.default_rng(seed)
    share = np.sin(np.arange(len(RISE_C)) * 0.57) ** 2
    down, across = travel_px * share[:, None, None] * np.reshape([1, 0.3], (2, 1, 1, 1))
    y, x = Y - tissue_moves * down, X - tissue_moves * across
    anatomy = 1 + sum(0.06 * np.cos(a * y + b * x + 9 * c) for a, b, c in rng.normal(0, 0.35, (10, 3)))
    change_c = RISE_C[:, None, None] * np.exp(
        -((Y - 20 - heat_moves * down) ** 2 + (X - 24 - heat_moves * across) ** 2) / (2 * 2.2**2)
    )
    images = np.where(X < 5, 1.3, anatomy) * np.exp(1j * (RAD_PER_C * change_c + 0.02 * y))
    images = images + rng.normal(0, 1 / snr, (*images.shape, 2)) @ [1, 1j]
    scanner = {"echo_time_s": 0.0117, "field_t": 1.5, "pixel_mm": 2, "frame_interval_s": 1, "fat_suppressed": True}
    return bn.temperature(images, baselines=24, positions_mm=2 * travel_px * share, **scanner, **settings)


@pytest.mark.parametrize("travel_px", [2, 7])
def test_the_dose_is_that_of_the_tissue_and_not_of_the_pixels(travel_px):
    heat = measure(travel_px)
    assert heat.dose_lower_cem43[20, 24] < TRUE_DOSE < heat.dose_upper_cem43[20, 24]
    assert 0.6 < heat.dose_cem43[20, 24] / TRUE_DOSE < 1.7
    assert np.abs(heat.peak_c - RISE_C)[-10:].mean() < 0.7
    assert float(heat.notes[0].split()[4]) == pytest.approx(2.09 * travel_px, abs=1)
    assert "frame 0 " in heat.notes[0]
    assert np.isnan(heat.dose_cem43[-travel_px:]).all()  # It leaves the image.
    assert not heat.alarms


def test_still_fat_stays_masked_wherever_following_takes_it():
    dose = measure(fat_mask=(Y >= 40) & (Y < 43)).dose_cem43
    assert np.isnan(dose[34:43, 20]).all()
    assert np.isfinite(dose[20:32, 20]).all()


def test_a_focus_that_is_not_steered_does_smear_its_dose_in_the_organ_frame():
    heat = measure(tissue_moves=False)
    assert np.nanmax(heat.dose_cem43) < 0.7 * TRUE_DOSE
    assert "not steered" in heat.notes[0]


def test_images_in_the_organ_frame_are_left_alone():
    assert measure(tissue_moves=False, heat_moves=False).notes == ()
