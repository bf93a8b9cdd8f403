import ctypes.util
import math
import sys
import threading

import niscope
import nitclk
import numpy as np
import pytest

from BiometricNavLib.devices import hardware
from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.signals import Acquisition
from Testing.devices.bench import line_of, wait_for
from Testing.devices.fake_ni import FakeNi

NI = {
    "kind": "niscope",
    "resource": "Dev1",
    "range_v": 0.5,
    "sample_rate_hz": 90e6,
    "n_samples": 64,
    "delay_s": 26.01e-6,
}


@pytest.fixture
def ni(monkeypatch):
    fake = FakeNi()
    monkeypatch.setattr(niscope._library_singleton, "get", lambda: fake)
    monkeypatch.setattr(nitclk._library_singleton, "get", lambda: None)
    return fake


def test_the_device_is_set_up_as_the_profile_says_and_its_rate_is_read_back(ni, start):
    keys = {"channel": 1, "coupling": "AC", "impedance_ohm": 50, "trigger_slope": "falling", "trigger_level_v": 2.5}
    digitizer = start({"pulser": {"energy": 2}}, **NI, **keys).digitizer
    assert digitizer.acquisition == Acquisition(100e6, pytest.approx(26.01e-6, abs=1e-15), {"energy": 2})
    assert (ni.vertical, ni.impedance_ohm) == (("1", 1.0, "AC", True), 50)
    assert ni.trigger == {"source": "VAL_EXTERNAL", "slope": "NEGATIVE", "level_v": 2.5}
    assert digitizer.connected


def test_every_echo_arrives_in_order_on_the_loops_thread_with_its_trigger_time(ni, start):
    bench = start(**NI)
    for burst in (1, 1, 300, 2, 696):
        ni.pulse(burst)
        bench.take(ni.n_pulses)
    np.testing.assert_array_equal([echo.samples for echo in bench.echoes], [line_of(pulse) for pulse in range(1000)])
    assert [echo.trigger for echo in bench.echoes] == list(range(1000))
    np.testing.assert_allclose([echo.source_time_s for echo in bench.echoes], 500 + np.arange(1000) / 1000, 0, 1e-10)
    assert (bench.threads, bench.gaps, bench.faults) == ({threading.current_thread()}, [], [])


def test_an_echo_wakes_the_loop(ni, start):
    bench = start(**NI)
    ni.pulse(100)
    while len(bench.echoes) < 100:
        bench.loop.poll(3600)
        bench.digitizer.service()
    assert bench.pulses == list(range(100))


def test_a_device_without_time_stamps_gives_none(ni, start):
    ni.has_time_stamps = False
    bench = start(**NI)
    ni.pulse()
    assert math.isnan(bench.take(1)[0].source_time_s)


def test_an_idle_scanner_is_no_fault(ni, start, monkeypatch):
    monkeypatch.setattr(hardware, "SILENCE_S", 0)
    bench = start(**NI)
    bench.until(lambda: ni.n_timeouts > 5)
    ni.pulse()
    assert bench.take(1)[0].trigger == 0
    assert (bench.faults, ni.n_initiated) == ([], 1)


def test_overwritten_records_are_a_gap_and_the_count_stays_true(ni, start):
    ni.memory_records = 10
    bench = start(**NI)
    ni.pulse(3)
    bench.take(3)
    ni.pulse(100)
    bench.take(4)
    assert bench.pulses == [echo.trigger for echo in bench.echoes] == [0, 1, 2, 102]
    assert bench.gaps == [(3, 99, "The digitizer overwrote echoes before they were fetched.")]
    assert not bench.faults


def test_a_stalled_engine_gets_one_counted_gap_in_its_place(ni, start, monkeypatch):
    monkeypatch.setattr(hardware, "QUEUE_ECHOES", 50)
    bench = start(**NI)
    ni.pulse(500)
    wait_for(lambda: ni.n_fetched == 500)
    timeouts = ni.n_timeouts
    wait_for(lambda: ni.n_timeouts > timeouts)
    bench.until(lambda: bench.gaps)
    ni.pulse()
    bench.take(51)
    assert bench.pulses == [*range(50), 500]
    assert [gap[:2] for gap in bench.gaps] == [(50, 450)]


def test_the_last_record_arms_the_digitizer_again_and_says_so(ni, start):
    bench = start(**NI, records=5)
    ni.pulse(7)
    bench.until(lambda: bench.faults)
    ni.pulse(2)
    assert [echo.trigger for echo in bench.take(7)] == [0, 1, 2, 3, 4, 0, 1]
    assert bench.pulses == [0, 1, 2, 3, 4, 7, 8]
    assert "may have missed pulses" in bench.faults[0]


def test_free_running_on_another_input_keeps_rate_delay_and_length(ni, start):
    bench = start(**NI, free_trigger_source="VAL_PFI_1")
    before = dict(ni.values)
    bench.digitizer.set_trigger("free")
    bench.until(lambda: ni.n_initiated == 2)
    assert ni.trigger == {"source": "VAL_PFI_1", "slope": "POSITIVE"}
    assert before.items() <= ni.values.items()
    ni.pulse(source="VAL_EXTERNAL")
    ni.pulse(source="VAL_PFI_1")
    np.testing.assert_array_equal(bench.take(1)[0].samples, line_of(1))
    with pytest.raises(InputError, match="'scanner' or 'free'"):
        bench.digitizer.set_trigger("internal")


def test_free_running_on_the_same_input_goes_on_counting_and_reports_a_silent_pulser(ni, start, monkeypatch):
    monkeypatch.setattr(hardware, "SILENCE_S", 0)
    bench = start(**NI)
    ni.pulse(2)
    bench.digitizer.set_trigger("free")
    bench.until(lambda: bench.faults)
    assert bench.faults[0] == "No pulse reaches VAL_EXTERNAL: switch the pulser to its own clock."
    ni.pulse()
    assert [echo.trigger for echo in bench.take(3)] == [0, 1, 2]


def test_a_failing_device_is_reported_once_and_retried(ni, start):
    bench = start(**NI)
    ni.plugged_in = False
    bench.until(lambda: bench.faults)
    for _ in range(30):
        bench.turn()
    assert not bench.digitizer.connected
    assert len(bench.faults) == 1
    assert "The device is gone. Status" in bench.faults[0]
    ni.plugged_in = True
    bench.until(lambda: bench.digitizer.connected)
    ni.pulse()
    assert bench.take(1)[0].trigger == 0


def test_a_device_that_comes_back_at_another_rate_is_not_used(ni, start):
    bench = start(**NI)
    ni.plugged_in = False
    bench.until(lambda: bench.faults)
    ni.clock_hz, ni.plugged_in = 250e6, True
    bench.until(lambda: "another sample rate" in bench.faults[-1])
    assert (bench.digitizer.connected, ni.n_initiated) == (False, 1)


def test_closing_ends_the_thread_and_releases_the_device(ni, start):
    threads = set(threading.enumerate())
    bench = start(**NI)
    ni.pulse(5)
    bench.digitizer.close()
    bench.turn()
    assert (ni.is_open, bench.digitizer.connected, bench.echoes) == (False, False, [])
    assert set(threading.enumerate()) <= threads


def test_an_absent_device_is_refused_in_one_line(ni, start):
    ni.plugged_in = False
    with pytest.raises(DeviceError, match=r"\ACannot open the NI-SCOPE digitizer: .*The device is gone.*\Z"):
        start(**NI)


def test_a_missing_runtime_is_named(start, monkeypatch):
    monkeypatch.setattr(ctypes.util, "find_library", lambda _: None)
    with pytest.raises(DeviceError, match=r"NI-SCOPE runtime could not be loaded|unsupported: 64bit Darwin"):
        start(**NI)


def test_a_missing_package_is_named(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "niscope", None)
    with pytest.raises(DeviceError, match="pip install niscope"):
        start(**NI)
