import math
import time
import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest
from scipy.io import savemat

from BiometricNavLib.devices import replay
from BiometricNavLib.errors import BiometricNavError
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.signals import Acquisition, Echo
from Testing.devices.bench import line_of

ECHOES = np.array([line_of(pulse) for pulse in range(40)])
RECORDED = Acquisition(50e6, 2e-5, {"energy": 2.0})


def play(start, path, sections=None, **keys):
    bench = start(sections, kind="replay", path=str(path), **keys)
    bench.until(lambda: bench.digitizer.ended)
    return bench


def write_record(path, acquisitions=(RECORDED,), echoes=ECHOES, **options):
    writer, now_s = RecordWriter.create(path, **options), time.perf_counter()
    for acquisition in acquisitions:
        writer.add_version("settings", "acquisition", asdict(acquisition), now_s)
    for shot, samples in enumerate(echoes):
        writer.add_echo(Echo(samples, now_s + shot / 1000, 7 + shot / 8, 100 + 2 * shot))
    writer.close()
    return path


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when the test moves it."""
    now_s = [1000.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now_s[0])
    return now_s


def count_by(bench, clock, elapsed_s):
    clock[0] = 1000 + elapsed_s
    for _ in range(5):
        clock[0] += 1e-7
        bench.turn()
    return len(bench.echoes)


def test_a_record_gives_back_its_echoes_times_counts_and_settings(start, tmp_path):
    bench = play(start, write_record(tmp_path / "liver.bnav"))
    np.testing.assert_array_equal([echo.samples for echo in bench.echoes], ECHOES, strict=True)
    assert [(echo.source_time_s, echo.trigger) for echo in bench.echoes] == [
        (7 + n / 8, 100 + 2 * n) for n in range(40)
    ]
    assert (bench.digitizer.acquisition, bench.digitizer.connected) == (RECORDED, False)
    assert (bench.gaps, bench.faults) == ([], [])


def test_what_the_record_dropped_is_a_gap(start, tmp_path):
    echoes = [ECHOES[0], np.zeros(2**20, np.int16), ECHOES[2]]
    bench = play(start, write_record(tmp_path / "liver.bnav", echoes=echoes, queue_bytes=2**16))
    assert (bench.pulses, [gap[:2] for gap in bench.gaps]) == ([0, 2], [(1, 1)])


def test_a_files_options_and_rate_are_used(start, tmp_path):
    savemat(tmp_path / "two.mat", {"rf": ECHOES.T, "other": ECHOES + 1, "fs": 25e6})
    bench = play(start, tmp_path / "two.mat", pace="fastest", variable="rf", sample_axis=0, delay_s=1e-5)
    np.testing.assert_array_equal([echo.samples for echo in bench.echoes], ECHOES)
    assert bench.digitizer.acquisition == Acquisition(25e6, 1e-5)


def test_its_own_times_pace_it_through_missing_backward_and_distant_ones(start, tmp_path, clock):
    np.savez(tmp_path / "a.npz", rf=ECHOES[:7], time_s=[50, 51, math.nan, 54, 20, 22, 9000])
    bench = start(kind="replay", path=str(tmp_path / "a.npz"), sample_axis=1)
    elapsed_s = [0, 0.9, 1.1, 3.9, 4.1, 6.1, 5.9 + replay.MAX_PAUSE_S, 6.1 + replay.MAX_PAUSE_S]
    assert [count_by(bench, clock, each) for each in elapsed_s] == [1, 1, 3, 3, 5, 6, 6, 7]
    assert bench.digitizer.ended


def test_a_given_rate_paces_it_and_a_stall_loses_nothing(start, tmp_path, clock):
    np.save(tmp_path / "a.npy", ECHOES)
    bench = start(kind="replay", path=str(tmp_path / "a.npy"), sample_axis=1, pace="free", free_rate_hz=10)
    assert [count_by(bench, clock, each) for each in (0, 0.25, 0.35, 60)] == [1, 3, 4, 40]
    assert (bench.pulses, bench.digitizer.acquisition) == (list(range(40)), None)


def test_the_fastest_pace_leaves_the_loop_its_turns_in_constant_memory(start, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((6000, 4096), np.int16))
    bench = start(kind="replay", path=str(tmp_path / "a.npy"), sample_axis=1, pace="fastest")
    per_turn = []
    tracemalloc.start()
    while not bench.digitizer.ended:
        bench.turn()
        per_turn.append(len(bench.echoes))
        bench.echoes.clear()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(per_turn), max(per_turn)) == (6000, 16)
    assert peak_bytes < 6 * 2**20


def test_nothing_comes_after_closing(start, tmp_path):
    bench = start(kind="replay", path=str(write_record(tmp_path / "liver.bnav")), pace="fastest")
    bench.on_echo = lambda echo: (bench.echoes.append(echo), bench.digitizer.close())
    for _ in range(5):
        bench.turn()
    assert (bench.pulses, bench.faults) == ([0], [])


def test_damage_partway_is_a_fault_and_the_end(start, tmp_path):
    path = write_record(tmp_path / "liver.bnav", echoes=[line_of(n, 4096) for n in range(3000)])
    data = bytearray(path.read_bytes())
    data[data.rindex(line_of(2999).tobytes())] ^= 1
    path.write_bytes(data)
    bench = play(start, path, pace="fastest")
    assert 0 < len(bench.pulses) < 3000
    assert bench.pulses == list(range(len(bench.pulses)))
    assert bench.faults[0].startswith("The replay ends early.")


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("absent.bnav", {}, "No such file"),
        ("a.npy", {"sample_axis": 1}, "holds no times: set digitizer.pace"),
        ("liver.bnav", {"sample_rate_hz": 100e6}, "sample_rate_hz is 100000000.0, but the recording states 50000000.0"),
        ("liver.bnav", {"sections": {"pulser": {"energy": "high"}}}, "energy is 'high', but the recording states 2.0"),
        ("liver.bnav", {"n_samples": 100}, "have 64 samples, but digitizer.n_samples is 100"),
        ("changed.bnav", {}, "settings change"),
        ("empty.bnav", {}, "holds no echoes"),
    ],
)
def test_what_cannot_be_replayed_is_refused_on_opening(start, tmp_path, name, keys, cause):
    np.save(tmp_path / "a.npy", ECHOES)
    options = {
        "liver.bnav": {},
        "changed.bnav": {"acquisitions": [RECORDED, Acquisition(1e8)]},
        "empty.bnav": {"echoes": []},
    }
    if name in options:
        write_record(tmp_path / name, **options[name])
    with pytest.raises(BiometricNavError, match=cause):
        play(start, tmp_path / name, **keys)
