"""Neighbouring lines of an image are what one transducer sees as tissue slides past it."""

import numpy as np
import pytest

import BiometricNavLib as bn


def lines_of(path):
    with bn.read_echoes(path, frame="all") as recording:
        return recording.echoes[:]


@pytest.fixture(scope="module")
def liver(real_data):
    return lines_of(real_data / "rf-liver" / "MouseLiverRF.mha").reshape(4, 128, -1)


@pytest.mark.parametrize(("frame", "first", "last"), [(1, 0, 128), (2, 32, 96), (3, 90, 110)])
def test_liver_is_tracked_in_the_frames_beside_it_and_never_far_out(liver, frame, first, last):
    lines = np.arange(128)
    table = bn.train(liver[frame, first:last], 0.1 * lines[first:last], sample_rate_hz=60e6)
    for other, echoes in enumerate(liver):
        lines_out = np.abs(bn.track(table, echoes).position_mm[:, 0] / 0.1 - lines)
        assert not (lines_out > 3).any()
        assert abs(other - frame) > 1 or np.mean(lines_out[first:last] <= 1) >= 0.8


def test_a_table_of_beef_knows_neither_liver_nor_the_rest_of_the_beef(real_data, liver):
    beef, lines = lines_of(real_data / "rf-liver" / "EyeRoundOverChuck_5.0MHz_20V.mha"), np.arange(241)
    table = bn.train(beef[:120], 0.2 * lines[:120], sample_rate_hz=30e6)  # the file states no rate or spacing
    track = bn.track(table, beef)
    assert track.valid[:120].mean() > 0.95
    assert np.mean(np.abs(track.position_mm[:, 0] / 0.2 - lines) > 3) < 0.01
    assert not bn.track(table, np.hstack(liver[:2])[:, :2048]).valid.any()


def test_a_neck_with_made_up_positions_is_refused(real_data):
    with np.load(real_data / "a-mode-carotid" / "data_10.npz") as stored:
        echoes = stored["data_arr"].T[stored["tx_rx_id_arr"] == 3]
    with pytest.raises(bn.TrainingError):
        bn.train(echoes, 10 * np.sin(np.arange(len(echoes)) / 4), sample_rate_hz=8e6)
