import time

import numpy as np
import pytest

from BiometricNavLib.devices import simulator


def test_echoes_are_alike_where_the_patient_is_in_the_same_place(start, monkeypatch):
    monkeypatch.setattr(simulator, "MAX_LAG_S", 1000)
    bench = start(kind="simulator", free_rate_hz=400, period_s=0.5, amplitude_mm=10, snr=100, delay_s=26e-6)
    echoes = bench.take(400)
    times_s = np.array([echo.source_time_s for echo in echoes])
    np.testing.assert_allclose(np.diff(times_s), 1 / 400, atol=1e-8)
    assert [echo.trigger for echo in echoes] == list(range(400))
    assert all(echo.source_time_s <= echo.arrival_time_s + 1e-9 for echo in echoes)
    assert bench.digitizer.tissue.depths_mm[0] == pytest.approx(26e-6 * 1540e3 / 2)
    assert bench.digitizer.acquisition.delay_s == 26e-6

    samples = np.array([echo.samples for echo in echoes])
    assert (samples.dtype, samples.shape) == (np.int16, (400, 4096))
    assert 5000 < abs(samples.astype(int)).max() < 32767
    positions_mm = bench.digitizer.true_position_mm(times_s)
    apart_mm, correlation = abs(positions_mm - positions_mm[:, None]), np.corrcoef(samples[:, 1500:])
    assert correlation[apart_mm < 0.1].min() > 0.9
    assert correlation[apart_mm > 5].max() < 0.5


def test_a_long_stall_is_a_gap_and_breathing_outlasts_its_trace(start, monkeypatch):
    bench = start(kind="simulator", n_samples=256)
    bench.take(1)
    before, clock = len(bench.echoes), time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 10_000)
    after = bench.take(before + 1)[-1]
    assert after.trigger >= 1_000_000
    assert sum(gap[1] for gap in bench.gaps if gap[0] <= before) == after.trigger - before


def test_nothing_comes_after_closing(start):
    bench = start(kind="simulator", n_samples=256, free_rate_hz=1000)
    bench.take(1)
    bench.digitizer.close()
    count = len(bench.echoes)
    for _ in range(5):
        bench.turn()
    assert (len(bench.echoes), bench.digitizer.connected) == (count, False)
