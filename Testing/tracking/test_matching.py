import numpy as np
import pytest

from BiometricNavLib.tracking.frontend import LAGS_PER_SAMPLE, Demodulator
from BiometricNavLib.tracking.matching import Scan, Warps


def direct_score(front, line, other, shift, stretch):
    n_segments, score = len(front.segment_weights), 0.0
    for segment, weight in enumerate(front.segment_weights):
        lag = shift + int(np.floor(stretch * (2 * segment / (n_segments - 1) - 1) + 0.5))
        index = front.margin_lags + segment * front.segment_lags + np.arange(0, front.segment_lags, LAGS_PER_SAMPLE)
        x, y = line[index + lag].astype(complex), other[index].astype(complex)
        score += weight * abs(np.vdot(y, x)) ** 2 / (np.vdot(x, x).real * np.vdot(y, y).real + 1e-300)
    return score


def test_the_scan_agrees_with_a_direct_sum_at_every_warp(a_table, a_medium):
    front = a_table.model.front
    line, *others = Demodulator(front).lines(a_medium.echoes([5, 5.3, 12], axial_mm=[0.7, 0, 0]))[0]
    scan = Scan(Warps(front))
    templates = scan.warps.templates(np.array(others))
    warps = list(zip(scan.shifts, scan.stretches, strict=True))
    expected = np.array([[direct_score(front, line, other, *warp) for other in others] for warp in warps])
    assert scan.scores(line, templates) == pytest.approx(expected, abs=1e-5)
    assert scan.best(line, templates)[1].tolist() == expected.argmax(axis=0).tolist()


def test_the_full_search_finds_the_best_of_all_entries_and_warps(a_table, a_medium):
    model = a_table.model
    search, scan = model.search(), Scan(Warps(model.front))
    templates = scan.warps.templates(model.entries.lines)
    echoes = a_medium.echoes(np.linspace(0.5, 19.5, 30), axial_mm=np.linspace(-2, 2, 30))
    for line in Demodulator(model.front).lines(echoes)[0]:
        match = search.everywhere(line)
        assert match.score >= scan.scores(line, templates).max() - 1e-5
        direct = direct_score(model.front, line, model.entries.lines[match.entry], match.shift, match.stretch)
        assert match.score == pytest.approx(direct, abs=1e-5)
