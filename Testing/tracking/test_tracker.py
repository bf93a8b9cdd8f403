from dataclasses import replace

import numpy as np
import pyfftw
import pytest

import BiometricNavLib as bn
from BiometricNavLib.tracking import inputs
from Testing.tracking.scatterers import Medium, breathing_mm

PATH_MM = np.linspace(0.5, 19.5, 60)


def errors_mm(table, echoes, true_mm=PATH_MM):
    """NaN where lost, which fails any comparison."""
    return np.abs(bn.track(table, echoes).position_mm[:, 0] - true_mm)


def test_an_estimate_has_the_promised_fields(a_table, a_medium):
    estimate = bn.Tracker(a_table).update(a_medium.echoes(7)[0])
    assert (estimate.valid, estimate.reason, estimate.position_mm.shape) == (True, "", (1,))
    assert estimate.position_mm == pytest.approx([7], abs=0.2)
    assert 0.7 < estimate.similarity < 1
    assert estimate.off_path_mm < 0.4
    assert estimate.axial_shift_mm == pytest.approx(0, abs=0.02)


def test_averaging_and_interpolation_beat_the_positions_noise_and_the_thesis(a_table, a_thesis_table, a_medium):
    echoes = a_medium.echoes(PATH_MM)
    ours_mm, thesis_mm = (np.sqrt(np.mean(errors_mm(table, echoes) ** 2)) for table in (a_table, a_thesis_table))
    assert ours_mm < 0.08
    assert ours_mm < thesis_mm / 3


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (0.3, 4), (1e4, -1e5), (-1, 0)])
def test_gain_and_offset_do_not_matter(a_table, a_medium, gain, offset):
    echoes = a_medium.echoes(PATH_MM)
    changes_mm = errors_mm(a_table, gain * echoes + offset, bn.track(a_table, echoes).position_mm[:, 0])
    assert np.median(changes_mm) < 0.005
    assert changes_mm.max() < (0.15 if offset else 1e-4)  # midway between two entries, a trace can tip the choice


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("i1", 25, 0), ("i1", 0.7, 0), ("u1", 25, 128), (">i2", 3000, 0), ("f2", 1e4, 0), (">f8", 100, 0)],
)
def test_any_numeric_type_is_tracked_even_with_few_levels(a_table, a_medium, dtype, gain, offset):
    echoes = np.round(gain * a_medium.echoes(PATH_MM).clip(-5, 5) + offset).astype(dtype)
    assert errors_mm(a_table, echoes).max() < 0.3
    assert bn.Tracker(a_table).update(echoes[0].tolist()).valid


@pytest.mark.parametrize("axial_mm", [-2.5, -0.13, 0.05, 1.0])
def test_axial_shift_is_tolerated_and_is_positive_when_deeper(a_table, a_medium, axial_mm):
    track = bn.track(a_table, a_medium.echoes(PATH_MM, axial_mm=axial_mm))
    assert track.position_mm[:, 0] == pytest.approx(PATH_MM, abs=0.3)
    assert track.axial_shift_mm == pytest.approx(axial_mm, abs=0.03)


def test_a_delayed_echo_reads_as_an_axial_shift(a_table, a_medium):
    track = bn.track(a_table, np.roll(a_medium.echoes(PATH_MM), 30, axis=1))
    assert track.axial_shift_mm == pytest.approx(a_medium.depths_mm[30], abs=0.03)


@pytest.mark.parametrize("stretch", [-0.02, 0.01, 0.02])
def test_stretch_is_tolerated(a_table, a_medium, stretch):
    assert errors_mm(a_table, a_medium.echoes(PATH_MM, stretch=stretch)).max() < 0.5


@pytest.mark.parametrize("sideways_mm", [-1.0, 0.5, 1.0])
def test_a_sideways_shift_is_tolerated_and_measured(a_table, a_medium, sideways_mm):
    track = bn.track(a_table, a_medium.echoes(PATH_MM, sideways_mm))
    assert track.position_mm[:, 0] == pytest.approx(PATH_MM, abs=0.5)
    assert np.median(track.off_path_mm) == pytest.approx(abs(sideways_mm), abs=0.15)


LOSSES = {
    "noise": (lambda medium: 50 * medium.lifted(100), {"unrecognised"}),
    "other tissue": (lambda medium: Medium(beam_mm=2, seed=9).echoes(PATH_MM), {"unrecognised"}),
    "3 mm sideways": (lambda medium: medium.echoes(PATH_MM, 3), {"unrecognised"}),
    "a cough": (lambda medium: medium.echoes(PATH_MM, -2.5, 4, 0.06), {"unrecognised"}),
    "too deep": (lambda medium: medium.echoes(PATH_MM, 0, 4.5), {"unrecognised"}),
    "just past the ends": (lambda medium: medium.echoes(np.repeat([-0.7, 20.7], 20)), {"out of range"}),
    "past the ends": (
        lambda medium: medium.echoes(np.r_[np.linspace(-5, -0.7, 50), np.linspace(20.7, 25, 50)]),
        {"out of range", "unrecognised"},
    ),
    "blank": (lambda medium: np.zeros((2, 1024)) + np.c_[[0, 7]], {"blank"}),
    "clipped": (lambda medium: medium.echoes(PATH_MM).clip(-1, 1), {"clipped"}),
    "not finite": (
        lambda medium: np.where(np.eye(3, 1024, 500), np.c_[[np.nan, -np.inf, 1e300]], medium.echoes([5, 6, 7])),
        {"not finite"},
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_gives_no_position_and_tracking_recovers_at_once(a_table, a_medium, loss):
    make, reasons = LOSSES[loss]
    track = bn.track(a_table, np.vstack([a_medium.echoes(19), make(a_medium), a_medium.echoes(4)]))
    assert set(track.reason[1:-1]) == reasons
    assert not track.valid[1:-1].any()
    assert np.isnan(track.position_mm[1:-1]).all()
    assert track.position_mm[[0, -1], 0] == pytest.approx([19, 4], abs=0.2)


def test_shortcuts_give_the_full_search_s_answer_across_jumps_and_losses(a_table, a_medium):
    rng = np.random.default_rng(2)
    along_mm = np.r_[breathing_mm(np.arange(200)), rng.uniform(-4, 24, 150), np.linspace(15, 24, 50)]
    axial_mm = np.repeat(rng.uniform(-2, 2, 40), 10)
    echoes = a_medium.echoes(along_mm, np.repeat(rng.choice([0, 0, 0.5, 3.5], 20), 20), axial_mm)
    echoes[::37], echoes[::41] = 0, a_medium.lifted(1)
    quick, full = (bn.Track.of(list(map(bn.Tracker(a_table, shortcuts=on).update, echoes))) for on in (True, False))
    assert 0.4 < full.valid.mean() < 0.9
    assert quick.reason.tolist() == full.reason.tolist()
    for name in ("position_mm", "off_path_mm", "axial_shift_mm"):
        np.testing.assert_allclose(getattr(quick, name), getattr(full, name), atol=2e-3)


def test_a_recording_on_disk_is_read_in_blocks_with_progress(a_table, a_medium, monkeypatch):
    echoes, sizes, fractions = a_medium.echoes(PATH_MM), [], []

    class OnDisk:
        shape = echoes.shape

        def __getitem__(self, shots):
            sizes.append(len(echoes[shots]))
            return echoes[shots]

    whole = bn.track(a_table, echoes)
    monkeypatch.setattr(inputs, "_SAMPLES_PER_BLOCK", 16 * 1024)
    streamed = bn.track(a_table, OnDisk(), progress=lambda stage, fraction: fractions.append(fraction))
    assert np.array_equal(streamed.position_mm, whole.position_mm)
    assert max(sizes) == 16
    assert fractions == pytest.approx([0, 16 / 60, 32 / 60, 48 / 60, 1])


@pytest.mark.parametrize("echoes", [np.ones((3, 1000)), np.ones((0, 1024)), np.ones((3, 1024), complex), None, "a.npy"])
def test_mismatched_echoes_are_refused(a_table, echoes):
    with pytest.raises(bn.InputError):
        bn.track(a_table, echoes)
    with pytest.raises(bn.InputError):
        bn.Tracker(a_table).update(echoes)


def test_a_path_is_not_taken_for_a_table():
    with pytest.raises(bn.InputError, match="MappingTable"):
        bn.Tracker("table.npz")
    with pytest.raises(bn.InputError, match="MappingTable"):
        bn.validate("table.npz", np.ones((3, 64)), [1, 2, 3])


def test_another_acquisition_is_refused_where_both_sides_know_it(a_table):
    trained = replace(a_table.acquisition, pulser={"energy": 2, "damping": "high"})
    table = replace(a_table, acquisition=trained)
    table.check_acquisition(replace(trained, delay_s=1e-5, pulser={"energy": 2.0}))
    for change in ({"sample_rate_hz": 50e6}, {"pulser": {"energy": 3}}, {"pulser": {"damping": "low"}}):
        with pytest.raises(bn.InputError, match="trained with"):
            table.check_acquisition(replace(trained, **change))


def test_positions_repeat_to_the_bit_whatever_else_has_used_fftw(a_table, a_medium):
    echoes, front = a_medium.echoes(PATH_MM), a_table.model.front
    pyfftw.forget_wisdom()
    before_mm = bn.track(a_table, echoes).position_mm
    pyfftw.builders.rfft(pyfftw.zeros_aligned(front.n_fft, np.float32), planner_effort="FFTW_MEASURE")
    pyfftw.builders.ifft(pyfftw.zeros_aligned(front.n_lags, np.complex64), planner_effort="FFTW_MEASURE")
    np.testing.assert_array_equal(bn.track(a_table, echoes).position_mm, before_mm)
