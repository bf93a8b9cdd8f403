import itertools
import math
import socket
from contextlib import suppress

import numpy as np
import pytest

from BiometricNavLib import train
from BiometricNavLib.devices.profile import GateSettings
from BiometricNavLib.engine.live.gate import Gate
from BiometricNavLib.errors import InputError
from BiometricNavLib.tracking.estimate import Estimate
from Testing.engine.bench import LISTENING, PLANE, wait_until
from Testing.link.peers import pose, pyigtl_reads


def gate_after(positions_mm, off_path_mm=0.0, axial_mm=0.0, **settings):
    """An armed gate that has seen a position every 10 ms, the last at time 0."""
    gate = Gate(GateSettings(**settings), stale_after_s=0.1, phase_sign=1)
    gate.aim(np.zeros(3), np.zeros(3))
    gate.armed = True
    for step, position_mm in enumerate(positions_mm, 1 - len(positions_mm)):
        estimate = Estimate(True, np.array([position_mm]), 1, off_path_mm, axial_mm)
        gate.on_position(estimate, pose(np.eye(3), [0, 0, position_mm]), step / 100)
    return gate


def at_10_mm_a_second(last_mm):
    return last_mm + np.arange(-30, 1) / 10


@pytest.mark.parametrize(
    ("gate", "now_s", "why"),
    [
        (gate_after([1.9] * 9), 0.09, ""),
        (gate_after([2.1] * 9), 0, "away from the focus"),
        (gate_after([0] * 9), 0.11, "no fresh position"),
        (gate_after([]), 0, "no fresh position"),
        (gate_after([0]), 0, "speed is not known"),
        (gate_after([0] * 9, off_path_mm=1.1), 0, "off the trained path"),
        (gate_after([0] * 9, axial_mm=-1.1), 0, "off the trained path"),
        (gate_after([0] * 9, off_path_mm=math.nan), 0, "off the trained path"),
        # It travels 0.1 mm until the next echo, and 0.5 mm while the device shuts off.
        (gate_after(at_10_mm_a_second(1.35)), 0, ""),
        (gate_after(at_10_mm_a_second(1.45)), 0, "away from the focus"),
        (gate_after(at_10_mm_a_second(1.45), shutoff_delay_s=0), 0, ""),
        (gate_after(at_10_mm_a_second(1.0)), 0.03, ""),
        (gate_after(at_10_mm_a_second(1.0)), 0.05, "away from the focus"),
        (gate_after(at_10_mm_a_second(-1.9)), 0, ""),
        (gate_after(at_10_mm_a_second(-2.1)), 0, "away from the focus"),
    ],
)
def test_the_gate_needs_a_fresh_position_on_the_path_that_stays_near_the_focus_until_shut_off(gate, now_s, why):
    assert gate.judge(now_s) == (not why)
    assert why in gate.why_closed


def test_noise_at_the_limit_never_makes_it_chatter_or_close_late():
    gate, times_s = gate_after([]), np.arange(0, 8, 0.002)
    positions_mm = 12 * np.sin(np.pi * times_s / 4) ** 4 + np.random.default_rng(0).normal(0, 0.05, len(times_s))
    is_open = []
    for time_s, position_mm in zip(times_s, positions_mm, strict=True):
        gate.on_position(Estimate(True, np.array([position_mm]), 1, 0, 0), pose(np.eye(3), [0, 0, position_mm]), time_s)
        is_open.append(gate.judge(time_s))
    assert np.count_nonzero(np.diff(is_open)) == 5  # It opens at the start, then closes and opens in each breath.
    assert positions_mm[is_open].max() < 2


class Device:
    """A therapy device on a plain socket, which reads with pyigtl."""

    def __init__(self, bench):
        self.bench, self._data = bench, b""
        self.socket = socket.create_connection(("127.0.0.1", bench.engine.ports["gate_port"]))
        self.socket.setblocking(False)
        self._link = bench.live.therapy.endpoint
        wait_until(lambda: self._link.connections, lambda: bench.engine.loop.poll(0.01))

    def read(self):
        """All that was sent since the last call; a marker behind it shows that nothing is still on its way."""
        wait_until(lambda: not any(each.sending for each in self._link.connections), self._receive)
        self._link.send(b"the end")
        wait_until(lambda: self._data.endswith(b"the end"), self._receive)
        data, self._data, messages = self._data[:-7], b"", []
        while data:
            size = 58 + int.from_bytes(data[42:50])
            messages.append(pyigtl_reads(data[:size]))
            data = data[size:]
        return messages

    def _receive(self):
        self.bench.engine.loop.poll(0)
        with suppress(BlockingIOError):
            self._data += self.socket.recv(2**20)

    def gates(self, seconds=0):
        self.bench.run(seconds)
        return [message.string for message in self.read() if message.device_name == "GATE"]


@pytest.fixture
def device(make_bench, table):
    device = Device(make_bench(table, gate={"address": LISTENING}).image())
    with device.socket:
        yield device


def test_unarmed_the_device_hears_a_heartbeat_of_closed_with_or_without_echoes(device):
    device.bench.command("set_target", target_organ_mm=[70, 0, 0])
    heard = [word for _ in range(6) for word in device.gates(0.5)]
    device.bench.command("set_sequence", sequence="stopped")
    device.gates(0.3)
    silent = device.gates(0.5)
    assert set(heard + silent) == {"CLOSED"}
    assert len(heard) >= 150
    assert len(silent) >= 25


def test_armed_it_is_open_only_while_the_true_target_is_at_the_focus_and_the_record_agrees(device):
    bench, words, seen = device.bench.arm(), ["CLOSED"], []

    def look(shot):
        for message in device.read():
            if message.device_name == "GATE":
                words.append(message.string)
            elif not shot.echo.trigger % 10:
                assert np.linalg.norm(message.matrix[:3, 3] - [70, 0, 0] - shot.displacement_ras_mm) < 0.6
        seen.append((words[-1] == "OPEN", np.linalg.norm(shot.displacement_ras_mm)))

    bench.run(6, each=look)
    is_open, away_mm = map(np.array, zip(*seen, strict=True))
    assert is_open[away_mm < 0.5].mean() > 0.9
    assert max(away_mm[row : row + 7].max() for row in np.flatnonzero(is_open)) < 2.3  # through the shut-off delay
    with bench.record() as record:
        np.testing.assert_array_equal(record.positions.gate_open[-len(seen) :], is_open)
        changes = [event.details["open"] for event in record.events("gate")]
    assert changes == [now == "OPEN" for was, now in itertools.pairwise(words) if was != now]


def lose(bench):
    bench.suite.send("lift")
    bench.run(0.009)
    bench.suite.send("replace")


def stall(bench):
    bench.suite.time_s += 0.2
    bench.run(0.001)


LATCHES = {
    "tracking was lost (unrecognised)": lose,
    "tracking was stale (no echoes)": lambda bench: bench.run(0.12, on_echo=lambda _: None),
    "an alarm (Lost 3 of the echoes. A made-up gap)": lambda bench: bench.engine.echo_feed.on_gap(3, "A made-up gap."),
    "training began": lambda bench: (bench.command("train"), bench.command("cancel")),
    "verification began": lambda bench: (bench.command("verify"), bench.command("cancel")),
    "the operator disarmed it": lambda bench: bench.command("disarm"),
    "the target changed": lambda bench: bench.command("set_target", target_organ_mm=[70, 0, 0]),
    "the plane changed": lambda bench: bench.command("set_plane", plane_to_organ=PLANE),
    "the phase sign was set": lambda bench: bench.command("confirm_phase_sign", sign=-1),
}


@pytest.mark.parametrize("cause", LATCHES)
def test_it_latches_closed_until_the_operator_arms_it_again(device, cause):
    bench = device.bench
    bench.suite.send("depth", scale=0.1)
    bench.arm().run_until_open()
    assert device.gates()[-1] == "OPEN"
    LATCHES[cause](bench)
    assert device.gates()[-1] == "CLOSED"
    assert set(device.gates(0.5)) == {"CLOSED"}
    status = bench.status()
    assert (status.state, status.gate_armed, status.why_gate_closed) == ("tracking", False, cause)
    assert status.line().endswith(cause)
    with bench.record() as record:
        assert [event.details["cause"] for event in record.events("gate latched")] == [cause]
    if status.alarms:
        with pytest.raises(InputError, match="An alarm is on"):
            bench.command("arm")
        bench.run(5, on_echo=lambda echo: None if echo.trigger % 5 else echo)
        assert (bench.status().alarms, bench.status().latch_cause) == ([], cause)
    bench.arm().run_until_open()
    assert (device.gates()[-1], bench.status().latch_cause) == ("OPEN", "")


def test_a_stall_of_the_engine_itself_latches_it(bench):
    stall(bench.arm().run_until_open())
    assert bench.status().latch_cause.startswith("tracking was stale (the engine was held up for 0.2")


def test_no_target_is_published_while_tracking_is_lost(device):
    device.bench.arm().run(0.1)
    assert "TARGET" in {message.device_name for message in device.read()}
    device.bench.suite.send("lift")
    device.bench.run(0.3)
    assert {message.device_name for message in device.read()} == {"GATE"}


def test_a_device_that_leaves_or_joins_latches_it(device):
    bench = device.bench.arm()
    with Device(bench).socket:
        wait_until(lambda: not bench.live.gate.armed, lambda: bench.engine.loop.poll(0.01))
        bench.command("arm")
    wait_until(lambda: not bench.live.gate.armed, lambda: bench.engine.loop.poll(0.01))
    assert [event["cause"].split()[3] for event in bench.heard("gate latched")] == ["joined", "left"]


def test_the_last_word_is_closed_and_a_restart_is_not_armed(device, make_bench):
    bench = device.bench.arm().run_until_open()
    device.read()
    bench.close()
    device.socket.settimeout(30)
    assert b"".join(iter(lambda: device.socket.recv(2**20), b"")).endswith(b"CLOSED")
    resumed = make_bench(path=bench.path, resume=True, plane=None)
    resumed.command("start_tracking")
    status = resumed.image(3).status()
    assert (status.gate_armed, status.why_gate_closed, status.why_not_armable) == (
        False,
        "the engine was restarted",
        "",
    )
    assert not resumed.heard("gate")


def test_once_limits_are_set_it_needs_a_fresh_valid_temperature_and_overheating_latches_it(device):
    bench = device.bench
    bench.suite.send("depth", scale=0.1)
    bench.run(2)
    bench.arm().run_until_open().command("limit_temperature", max_change_c=20, lasts_s=0.5)

    def after(seconds=0.07, **report):
        if report:
            bench.command("report_temperature", **report)
        return device.gates(seconds)[-1], bench.status().why_gate_closed

    assert after() == ("CLOSED", "there is no fresh temperature")
    assert after(peak_change_c=5) == ("OPEN", "")
    assert after(0.5) == after(peak_change_c=5, age_s=0.6) == ("CLOSED", "there is no fresh temperature")
    assert after(peak_change_c=5, valid=False) == ("CLOSED", "the temperature is not valid")
    assert after(peak_change_c=math.nan) == ("CLOSED", "the temperature is not valid")
    assert after(peak_change_c=19) == ("OPEN", "")
    assert (
        after(peak_change_c=21) == after(peak_change_c=5) == ("CLOSED", "an alarm (The temperature is over its limit)")
    )


def test_arming_needs_tracking_a_target_and_on_a_real_scanner_the_phase_sign(make_bench, table):
    bench = make_bench(table, scanner={"simulated": False, "directions": ["S"]})
    for cause, remedy in [
        ("only be armed while tracking", bench.image),
        ("Set the target", lambda: bench.command("set_target", target_organ_mm=[70, 0, 0])),
        ("Confirm the phase sign", lambda: bench.command("confirm_phase_sign", sign=1)),
    ]:
        with pytest.raises(InputError, match=cause):
            bench.command("arm")
        remedy()
    bench.command("arm")
    assert bench.run_until_open().status().gate_open
    for aim in ({"reach_mm": 20}, {"focus_ras_mm": [70, 0, -5]}):
        bench.command("set_target", target_organ_mm=[70, 0, 0], **aim)
        assert "Verify first" in bench.status().why_not_armable
    assert bench.task("verify", seconds=6)["passed"]
    assert not bench.status().why_not_armable
    bench.close()
    resumed = make_bench(path=bench.path, resume=True, scanner={"simulated": False, "directions": ["S"]})
    assert resumed.live.aim.verified
    resumed.command("load_table", content=table)
    assert not resumed.live.aim.verified


def test_a_table_of_the_thesiss_method_tracks_but_says_why_it_cannot_gate(make_bench):
    bench = make_bench(suite={"echo_snr": 100, "phantom": "gel", "amplitude_mm": 12, "sequence": "navigator"})
    shots = list(bench.suite.run(3))
    echoes, positions_mm = [shot.echo.samples for shot in shots], [shot.displacement_ras_mm[2] for shot in shots]
    table = train(echoes, positions_mm, sample_rate_hz=100e6, method="thesis", n_entries=32)
    bench.command("load_table", content=table.to_bytes())
    bench.command("start_tracking")
    with pytest.raises(InputError, match="thesis's method"):
        bench.image(0.1).arm()
