import numpy as np
import pytest

import BiometricNavLib as bn
from BiometricNavLib.tracking.smoothing import smoothed
from BiometricNavLib.tracking.timing import check_in_step
from Testing.tracking.scatterers import Medium, breathing_mm

RATE_HZ = 25e6
SWEEP_MM = np.linspace(0, 12, 80)


def train(echoes, positions_mm=SWEEP_MM, sample_rate_hz=RATE_HZ, **settings):
    return bn.train(echoes, positions_mm, sample_rate_hz=sample_rate_hz, **settings)


def worst_mm(table, echoes, true_mm):
    """NaN if any echo is lost."""
    return np.abs(bn.track(table, echoes).position_mm - np.reshape(true_mm, (len(echoes), -1))).max()


@pytest.fixture(scope="module")
def a_sweep(the_tissue):
    return the_tissue.afresh(3).echoes(SWEEP_MM)


@pytest.mark.parametrize(
    ("n_echoes", "medium"),
    [
        (20, {"beam_mm": 2, "noise": 0}),
        (20, {"beam_mm": 3, "noise": 0.5}),
        (300, {"beam_mm": 1, "noise": 0.5, "sideways_mm": (0, 3)}),
        (60, {"rate_hz": 100e6, "n_samples": 2048, "centre_hz": 5e6, "bandwidth": 0.3}),
        (60, {"rate_hz": 8e6, "n_samples": 401, "centre_hz": 2.25e6}),
        (60, {"rate_hz": 40e6, "centre_hz": 10e6, "bandwidth": 0.9, "density": 1}),
    ],
)
def test_one_echo_a_position_is_enough_with_any_probe(n_echoes, medium):
    medium = Medium(along_mm=(-4, 19), **medium)
    given_mm, later_mm = np.linspace(0, 15, n_echoes), np.linspace(0.3, 14.7, 37)
    table = train(medium.echoes(given_mm), given_mm, medium.rate_hz)
    assert worst_mm(table, medium.echoes(later_mm), later_mm) < 0.35
    outside = [medium.echoes([-3, -2, -1, 16, 17, 18]), medium.echoes(later_mm, 3)]
    assert not bn.track(table, np.vstack(outside)).valid.any()


def test_order_duplicates_offsets_and_containers_do_not_matter(a_medium):
    given_mm = np.random.default_rng(0).permutation(np.repeat(SWEEP_MM[::3], 4))
    table = train((a_medium.echoes(given_mm) * 20 + 128).astype(np.uint8).tolist(), tuple(given_mm - 490))
    assert worst_mm(table, a_medium.echoes(SWEEP_MM[2:-3]), SWEEP_MM[2:-3] - 490) < 0.2
    assert np.all(np.diff(table.positions_mm[:, 0]) > 0)


def test_the_band_and_depths_of_the_moving_tissue_are_found(a_sweep):
    noise = np.random.default_rng(0).normal(size=(len(a_sweep), 2, 1024)) / 2
    front = train(np.hstack([noise[:, 0], a_sweep, noise[:, 1]])).model.front
    assert front.depth_mm == pytest.approx([31.5, 63], abs=5)
    assert 1e6 < front.band_hz[0] < 2.8e6
    assert 5.2e6 < front.band_hz[1] < 7e6


def test_the_settings_are_obeyed(a_medium, a_sweep):
    table = train(a_sweep, band_hz=(3e6, 5e6), depth_mm=(5, 25), n_entries=30, max_shift_mm=0.5)
    assert table.model.front.band_hz == pytest.approx((3e6, 5e6), rel=0.01)
    assert table.model.depth_mm == pytest.approx((5, 25), abs=0.03)
    assert len(table) == 30
    echoes = a_medium.echoes(6, axial_mm=[0.4, 1.5])
    echoes[:, :100] = np.nan
    assert bn.track(table, echoes).valid.tolist() == [True, False]


@pytest.mark.parametrize(("length_mm", "clutter"), [(20, 10), (6, 1), (6, 10), (5, 0)])
def test_static_echoes_at_every_depth_are_ignored_and_never_taken_for_tissue(length_mm, clutter):
    medium, given_mm = Medium(beam_mm=2, clutter=clutter), np.linspace(0, length_mm, 80)
    table = train(medium.echoes(given_mm), given_mm)
    assert worst_mm(table, 0.2 * medium.echoes(given_mm[2:-2]), given_mm[2:-2]) < 0.2
    no_tissue = [medium.lifted(30), np.roll(medium.lifted(30), 20, axis=1), medium.echoes(given_mm, 3.5)]
    assert not bn.track(table, np.vstack(no_tissue)).valid.any()


def test_clipped_ring_down_is_ignored_and_alone_means_a_lifted_probe(a_medium, a_sweep):
    ring_down = 300 * np.exp(-np.arange(1024) / 30) * np.sin(np.arange(1024))
    table = train((a_sweep + ring_down).clip(-6, 6))
    assert worst_mm(table, (a_medium.echoes(SWEEP_MM[2:-2]) + ring_down).clip(-6, 6), SWEEP_MM[2:-2]) < 0.25
    lifted = a_medium.lifted(40) * np.geomspace(1e-4, 1, 40)[:, None] + ring_down
    assert not bn.track(table, lifted.clip(-6, 6)).valid.any()


def test_interference_in_the_band_is_not_taken_for_tissue(a_medium, a_sweep):
    rng = np.random.default_rng(0)

    def with_tone(echoes):
        return echoes + 4 * np.sin(np.arange(1024) + rng.uniform(0, 7, (len(echoes), 1)))

    table = train(with_tone(a_sweep))
    assert worst_mm(table, with_tone(a_medium.echoes(SWEEP_MM[3:-3])), SWEEP_MM[3:-3]) < 0.5
    assert not bn.track(table, with_tone(a_medium.lifted(50))).valid.any()


@pytest.mark.parametrize("n_components", range(2, 7))
def test_positions_have_up_to_six_components(a_medium, a_sweep, n_components):
    def components(x):
        return np.column_stack([x, -0.4 * x, 0.02 * x**2, 0 * x, 0.01 * x, np.sin(x / 5)])[:, :n_components]

    later_mm = np.linspace(0.5, 11.5, 20)
    assert worst_mm(train(a_sweep, components(SWEEP_MM)), a_medium.echoes(later_mm), components(later_mm)) < 0.2


@pytest.mark.parametrize("n_components", [1, 2])
def test_a_loop_is_tracked_on_both_branches_and_not_between_them(a_medium, n_components):
    turns = np.arange(400) / 17
    loop_mm = np.column_stack([8 + 7 * np.cos(turns), 3 * np.sin(turns)])
    table = train(a_medium.echoes(*loop_mm.T), loop_mm[:, :n_components])
    assert worst_mm(table, a_medium.echoes(*loop_mm[:110].T), loop_mm[:110, :n_components]) < 0.35
    assert not bn.track(table, a_medium.echoes(np.linspace(7, 9, 10))).valid.any()


def test_motion_oblique_to_the_beam_is_tracked(a_medium):
    table = train(a_medium.echoes(SWEEP_MM, axial_mm=0.6 * (SWEEP_MM - 6)))
    later_mm = np.linspace(0.5, 11.5, 30)
    assert worst_mm(table, a_medium.echoes(later_mm, axial_mm=0.6 * (later_mm - 6)), later_mm) < 0.2


def test_faulty_echoes_and_unknown_or_wild_positions_are_left_out(a_medium, a_breathing_run):
    echoes, given_mm = (array.copy() for array in a_breathing_run)
    echoes[100:130], echoes[200:210], echoes[300:305, 9] = a_medium.lifted(30), 0, np.inf
    given_mm[400:420], given_mm[5::97] = np.nan, 55
    table = train(echoes, np.ma.masked_array(given_mm, np.arange(900) >= 800))
    assert table.quality.n_used <= 900 - 165
    assert table.positions_mm.max() < 20.3
    assert worst_mm(table, a_medium.echoes(SWEEP_MM + 4), SWEEP_MM + 4) < 0.3
    assert not bn.track(table, a_medium.lifted(30)).valid.any()


def test_the_quality_report_describes_the_run(a_table):
    quality = a_table.quality
    assert (quality.n_echoes, quality.coverage.fraction, quality.lag_corrected) == (900, 1, False)
    assert quality.coverage.edges_mm[[0, -1]] == pytest.approx([0, 20], abs=0.8)
    assert quality.cross_validated_error_mm == pytest.approx(0.2, abs=0.04)  # the positions' own noise
    assert quality.cross_validated_fraction > 0.98
    assert quality.lag_shots == pytest.approx(0, abs=0.5)
    assert a_table.reference_mm == pytest.approx([0], abs=0.4)
    # Under a Gaussian beam, the squared correlation falls to 1/e over sqrt(2) standard deviations.
    assert quality.width_mm == pytest.approx(np.sqrt(2) * 2 / 2.355, rel=0.15)
    distance_mm, dissimilarity = quality.dissimilarity_curve[:, :2].T
    near, middle, far = np.interp([0.2, 1.2, 5], distance_mm, dissimilarity)
    assert near < 0.4 < middle < 0.85 < far


@pytest.mark.parametrize("lag_shots", [-12, 5])
def test_a_lag_is_measured_and_corrected(a_medium, a_breathing_run, lag_shots):
    shots = np.arange(900)
    table = train(a_breathing_run[0], breathing_mm(shots - lag_shots), times_s=0.02 * shots)
    assert table.quality.lag_corrected
    assert table.quality.lag_shots == pytest.approx(lag_shots, abs=0.5)
    assert table.quality.lag_s == pytest.approx(0.02 * lag_shots, abs=0.01)
    assert worst_mm(table, a_medium.echoes(SWEEP_MM + 4), SWEEP_MM + 4) < 0.35


@pytest.mark.parametrize(
    ("kept", "when"),
    [
        (np.r_[:450, 456:906], r"near echo [345]\d\d"),
        (np.r_[:450, 444:894], r"near echo [345]\d\d"),
        (np.arange(900) * 1.012 // 1, "as the run goes on"),
    ],
)
def test_echoes_that_fall_out_of_step_with_their_positions_are_refused(a_breathing_run, kept, when):
    with pytest.raises(bn.TrainingError, match=f"out of step {when}.*dropped"):
        train(a_breathing_run[0], breathing_mm(kept) + a_breathing_run[1] - breathing_mm(np.arange(900)))


def test_a_long_slip_near_the_end_is_refused(a_breathing_run):
    with pytest.raises(bn.TrainingError, match="dropped"):
        train(a_breathing_run[0], breathing_mm(np.r_[:750, 830:980]))


def test_drift_hysteresis_and_noise_are_not_taken_for_a_slip(a_breathing_run):
    (echoes, given_mm), shots = a_breathing_run, np.arange(900)
    hysteresis_mm = 3 * np.gradient(breathing_mm(shots))
    table = train(echoes, given_mm * (1 + shots / 20_000) + shots / 900 + hysteresis_mm)
    assert table.quality.cross_validated_fraction > 0.98


def test_shuffled_shots_are_not_taken_for_a_slip():
    for seed in range(20, 45):
        rng = np.random.default_rng(seed)
        order = np.argsort(true_mm := rng.uniform(0, 20, 200))
        given_mm = (true_mm + 0.3 * rng.normal(size=200))[:, None]
        assert check_in_step(given_mm, smoothed(given_mm), np.array([order[1:], order[:-1]])) is None


def test_a_gap_is_reported_and_gives_no_position(a_medium):
    given_mm = np.r_[np.linspace(0, 7, 40), np.linspace(12, 19, 40)]
    table = train(a_medium.echoes(given_mm), given_mm, times_s=given_mm * np.nan)
    assert table.quality.coverage.gaps_mm.tolist() == [[7, 12]]
    assert table.quality.coverage.fraction == pytest.approx(14 / 19)
    assert "Gaps: 1 (7.00 to 12.00 mm)" in table.summary()
    assert np.isnan([table.quality.lag_shots, table.quality.lag_s]).all()
    assert not bn.track(table, a_medium.echoes(np.linspace(7.8, 11.2, 30))).valid.any()


REFUSALS = {
    "at least 8": lambda medium, sweep: (sweep[:7], SWEEP_MM[:7]),
    "no motion": lambda medium, sweep: (sweep, 0 * SWEEP_MM),
    "are blank": lambda medium, sweep: (0 * sweep, SWEEP_MM),
    "NaN, infinite or huge": lambda medium, sweep: (np.where(np.arange(1024) == 3, np.nan, sweep), SWEEP_MM),
    "clipped": lambda medium, sweep: (sweep.clip(-0.5, 0.5), SWEEP_MM),
    "noise or static": lambda medium, sweep: (medium.lifted(80), SWEEP_MM),
    "over a beam width apart": lambda medium, sweep: (medium.echoes(np.arange(-5, 26, 3)), np.arange(-5, 26, 3)),
    "same order": lambda medium, sweep: (sweep, np.random.default_rng(0).permutation(SWEEP_MM)),
    "span only": lambda medium, sweep: (medium.echoes(SWEEP_MM / 8), SWEEP_MM / 8),
    "moves along the beam": lambda medium, sweep: ([np.roll(sweep[0], 6 * shot) for shot in range(80)], SWEEP_MM),
    "same tissue has been given": lambda medium, sweep: (
        medium.echoes(abs(np.arange(120) / 6 - 10)),
        np.arange(120) / 6,
    ),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_data_that_cannot_make_a_table_is_refused_with_its_cause(a_medium, a_sweep, cause):
    with pytest.raises(bn.TrainingError, match=cause):
        train(*REFUSALS[cause](a_medium, a_sweep))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"entries": 20}, "Unknown setting 'entries'"),
        ({"method": "best"}, "Unknown method"),
        ({"method": "thesis", "max_shift_mm": 1}, "thesis"),
        ({"n_entries": 2.5}, "n_entries"),
        ({"n_entries": np.arange(3)}, "n_entries"),
        ({"n_entries": 4}, "leave gaps"),
        ({"band_hz": (5e6, 3e6)}, "band_hz"),
        ({"band_hz": (3, 5)}, "too narrow"),
        ({"depth_mm": (40, 1e308)}, "depth range"),
        ({"max_shift_mm": 0}, "max_shift_mm"),
        ({"sample_rate_hz": None}, "sample_rate_hz"),
        ({"sample_rate_hz": 25}, "in hertz"),
        ({"positions_mm": SWEEP_MM[1:]}, "one row an echo"),
        ({"positions_mm": np.ones((80, 7))}, "1 to 6 components"),
        ({"times_s": [0, 1]}, "times_s"),
        ({"echoes": np.ones((80, 63))}, "64 to"),
        ({"echoes": np.ones((80, 2, 64))}, "shape"),
    ],
)
def test_bad_arguments_are_refused_by_name(a_sweep, arguments, cause):
    with pytest.raises(bn.TrainingError if cause == "leave gaps" else bn.InputError, match=cause):
        train(**{"echoes": a_sweep} | arguments)


def test_training_repeats_exactly_leaves_its_input_alone_and_reports_progress(a_sweep):
    echoes, given_mm, fractions = a_sweep.astype(np.float32), SWEEP_MM.copy(), []
    echoes.flags.writeable = given_mm.flags.writeable = False
    first = train(echoes, given_mm, progress=lambda stage, fraction: fractions.append(fraction))
    assert np.array_equal(first.model.entries.lines, train(echoes, given_mm).model.entries.lines)
    assert (min(fractions), max(fractions)) == (0, 1)


def test_positions_as_noisy_as_the_beam_is_wide_are_smoothed_in_time(a_medium, a_breathing_run):
    echoes, given_mm = a_breathing_run
    table = train(echoes, given_mm + np.random.default_rng(2).normal(size=len(given_mm)))
    assert worst_mm(table, a_medium.echoes(SWEEP_MM + 4), SWEEP_MM + 4) < 0.5


def test_exact_steps_of_a_stage_that_share_an_entry_all_count(a_medium):
    given_mm = np.repeat(np.arange(0, 14, 0.5), np.tile([9, 6], 14))
    assert worst_mm(train(a_medium.echoes(given_mm), given_mm), a_medium.echoes(SWEEP_MM), SWEEP_MM) < 0.18


def test_a_jittering_trigger_does_not_hide_the_static_echo(a_sweep):
    wall = 40 * a_sweep[0, ::-1] * np.exp(-np.arange(1024) / 80)

    def jittered(echoes):
        return np.array([np.roll(echo + wall, shot % 3 - 1) for shot, echo in enumerate(echoes)])

    table = train(jittered(a_sweep))
    assert table.model.front.static_likeness == 1
    assert not bn.track(table, jittered(np.random.default_rng(0).normal(size=(200, 1024)) / 2)).valid.any()


def test_a_trigger_that_jitters_by_part_of_a_sample_leaves_no_trace_of_strong_static_echoes(a_medium, a_sweep):
    rng, static = np.random.default_rng(0), 15 * a_sweep[0, ::-1]

    def jittered(echoes):
        turns = np.exp(2j * np.pi * np.fft.rfftfreq(1024) * rng.uniform(-0.5, 0.5, (len(echoes), 1)))
        return np.fft.irfft(np.fft.rfft(echoes + static) * turns)

    table = train(jittered(a_sweep))
    assert worst_mm(table, jittered(a_medium.echoes(SWEEP_MM[2:-2])), SWEEP_MM[2:-2]) < 0.25
    assert not bn.track(table, jittered(a_medium.lifted(100))).valid.any()


def test_a_looped_recording_makes_the_table_that_one_loop_does(a_sweep):
    assert len(train(np.tile(a_sweep, (3, 1)), np.tile(SWEEP_MM, 3))) == pytest.approx(len(train(a_sweep)), abs=3)
