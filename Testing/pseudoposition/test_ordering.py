import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import BiometricNavLib as bn
from BiometricNavLib.benchmarks.cine_real import carotid_pulses, liver_rank_correlation
from BiometricNavLib.files.echoes import read_echoes
from BiometricNavLib.pseudoposition.embedding import order_echoes
from BiometricNavLib.tracking.smoothing import smoothed
from Testing.pseudoposition.scans import RATE_HZ, echoes_at, tissue

SHOTS = np.arange(600)
ANGLE = 2 * np.pi * SHOTS / 143
SWEEP_MM = 8 * np.sin(ANGLE)


def order(echoes, **settings):
    return order_echoes(echoes, sample_rate_hz=RATE_HZ, **settings)


def order_liver(real_data, frame, lines):
    with read_echoes(real_data / "rf-liver" / "MouseLiverRF.mha", frame=frame) as recording:
        echoes = np.asarray(recording.echoes[:], float)[lines]
    return order_echoes(np.random.default_rng(0).normal(echoes, 0.05 * echoes.std()), sample_rate_hz=60e6)


def agreement(ordering, truth):
    return abs(spearmanr(ordering.positions[:, 0], truth, nan_policy="omit").statistic)


def test_a_back_and_forth_path_is_ordered_and_nearly_metric():
    positions = bn.pseudopositions((500 * echoes_at(SWEEP_MM)).astype(np.int16), sample_rate_hz=RATE_HZ)
    along = positions[:, 0]
    assert positions.shape == (600, 4)
    assert abs(spearmanr(along, SWEEP_MM).statistic) > 0.999
    assert np.std(np.polyval(np.polyfit(along, SWEEP_MM, 2), along) - SWEEP_MM) < 0.01 * np.ptp(SWEEP_MM)


def test_the_thesis_method_orders_it_too_and_shows_which_pairs_it_skipped():
    ordering = order(echoes_at(SWEEP_MM[:200] / 2)[:, 512:], method="thesis")
    assert agreement(ordering, SWEEP_MM[:200]) > 0.99
    shown = ordering.dissimilarity
    assert np.isnan(shown[1, 100])
    assert not np.isnan(shown[0]).any()
    assert shown[0, 1] < shown[0, 4] < shown[0, 36] == np.inf


def test_shifts_in_depth_and_changes_of_gain_do_not_matter():
    rng = np.random.default_rng(1)
    ordering = order(echoes_at(SWEEP_MM, axial_mm=rng.uniform(-0.5, 0.5, 600), gain=rng.uniform(0.5, 2, 600)))
    assert ordering.dimension == 1
    assert agreement(ordering, SWEEP_MM) > 0.999


def test_shuffled_echoes_are_put_back_in_order():
    shuffled_mm = np.random.default_rng(0).permutation(SWEEP_MM)
    assert agreement(order(echoes_at(shuffled_mm)), shuffled_mm) > 0.998


def test_a_loop_stays_open_in_two_dimensions():
    ordering = order(echoes_at(SWEEP_MM, sideways_mm=3 * np.cos(ANGLE)))
    turns = np.diff(np.unwrap(np.angle(ordering.positions[:, :2] @ [1, 1j]))) / (2 * np.pi)
    assert ordering.dimension == 2
    assert abs(turns.sum()) == pytest.approx(599 / 143, abs=0.15)


def test_drift_gets_an_axis_of_its_own():
    ordering = order(echoes_at(SWEEP_MM, sideways_mm=SHOTS / 200))
    assert ordering.dimension == 2
    assert agreement(ordering, SWEEP_MM) > 0.99
    assert abs(np.corrcoef(ordering.positions[:, 1], SHOTS)[0, 1]) > 0.7


def test_a_long_pause_is_one_place_and_does_not_bend_the_rest():
    path_mm = np.insert(SWEEP_MM[:300], 150, np.full(700, SWEEP_MM[150]))
    along = order(echoes_at(path_mm)).positions[:, 0]
    assert np.ptp(along[160:840]) < 0.02 * np.ptp(along)
    assert abs(np.corrcoef(along, path_mm)[0, 1]) > 0.998


def test_blank_and_lifted_echoes_get_no_position_but_a_brief_disturbance_is_bridged():
    echoes = echoes_at(SWEEP_MM)
    echoes[[0, 400, 401, 402]] = np.random.default_rng(0).normal(0, echoes.std(), (4, echoes.shape[1]))
    echoes[100:110], echoes[200], echoes[300:330] = 0, np.nan, tissue().lifted_echoes(30)
    ordering = order(echoes)
    assert np.array_equal(np.flatnonzero(np.isnan(ordering.positions[:, 0])), np.r_[100:110, 200, 300:330])
    assert agreement(ordering, SWEEP_MM) > 0.999


def test_unconnected_groups_are_named_and_kept_apart():
    path_mm = SWEEP_MM / 2 + np.where(SHOTS < 350, -12, 12)
    with pytest.warns(UserWarning, match=r"2 unconnected groups \(58%, 42%\).* from echo 0 to 349"):
        along = bn.pseudopositions(echoes_at(path_mm), sample_rate_hz=RATE_HZ)[:, 0]
    assert along[350:].min() - along[:350].max() == pytest.approx(10)
    for part in (slice(350), slice(350, None)):
        assert abs(spearmanr(along[part], path_mm[part]).statistic) > 0.998


@pytest.mark.parametrize("method", ["default", "thesis"])
def test_still_tissue_has_no_motion(method):
    with pytest.raises(bn.TrainingError, match="no motion"):
        order(echoes_at(np.zeros(100)), method=method)


@pytest.mark.parametrize(
    ("echoes", "message"),
    [
        (np.random.default_rng(0).normal(size=(100, 512)), "no motion"),
        (np.tile(np.sin(np.arange(512)), (100, 1)), "no motion"),
        (np.zeros((100, 512)), "blank"),
        (np.ones((5, 512)), "not 5"),
        (np.ones(512), "shape"),
    ],
)
def test_unusable_echoes_are_refused(echoes, message):
    with pytest.raises(bn.BiometricNavError, match=message):
        order(echoes)


def test_smoothing_takes_out_noise_but_keeps_a_jump_and_gaps():
    truth = np.sin(ANGLE) + 5 * (SHOTS > 400)
    noisy = truth + np.random.default_rng(0).normal(0, 0.02, 600)
    noisy[50] = np.nan
    assert np.nanstd(smoothed(noisy[:400, None])[:, 0] - truth[:400]) < 0.01
    errors = smoothed(noisy[:, None])[:, 0] - truth
    assert np.flatnonzero(np.isnan(errors)).tolist() == [50]
    assert np.nanmax(np.abs(errors)) < 0.15


def test_a_sweep_out_over_real_liver_and_back_once_it_has_deformed(real_data):
    assert liver_rank_correlation(real_data, (0, 1), n_sweeps=2) > 0.999


def test_a_sweep_that_outruns_real_speckle_stays_one_line(real_data):
    lines = np.round(63.5 + 63.5 * np.sin(np.arange(200) * 0.03 * np.pi)).astype(int)
    ordering = order_liver(real_data, 0, lines)
    assert (ordering.dimension, ordering.valid.all(), ordering.unconnected) == (1, True, "")
    assert agreement(ordering, lines) > 0.999


def test_switching_between_two_parts_of_real_liver_does_not_join_them(real_data):
    shots = np.arange(400)
    lines = np.round(20 + 20 * np.sin(2 * np.pi * 3.3 * shots / 400)).astype(int) + 80 * (shots // 65 % 2)
    assert "2 unconnected groups" in order_liver(real_data, 1, lines).unconnected


def test_of_a_real_neck_only_blank_echoes_have_no_position(real_data):
    with np.load(real_data / "a-mode-carotid" / "data_8.npz") as recording:
        echoes = recording["data_arr"].T[recording["tx_rx_id_arr"] == 0]
    ordering = order_echoes(echoes, sample_rate_hz=8e6)
    assert np.array_equal(np.isfinite(ordering.positions[:, 0]), echoes.any(axis=1))
    in_transit = ordering.positions[echoes.any(axis=1) & ~ordering.valid]
    assert cdist(in_transit, ordering.positions[ordering.valid]).min() >= 2


def test_a_real_neck_shows_its_pulse(real_data):
    in_positions, in_walls = carotid_pulses(real_data, "data_10.npz", 2)
    assert in_positions == pytest.approx(in_walls, abs=4)


def test_strong_static_echoes_under_a_jittering_trigger_do_not_fold_the_path():
    echoes = echoes_at(SWEEP_MM[:300])
    turns = np.exp(2j * np.pi * np.fft.rfftfreq(1024) * np.random.default_rng(0).uniform(-1, 1, (300, 1)))
    ordering = order(np.fft.irfft(np.fft.rfft(echoes + 15 * echoes_at(20.0)) * turns))
    assert ordering.dimension == 1
    assert agreement(ordering, SWEEP_MM[:300]) > 0.998
