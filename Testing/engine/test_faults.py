"""Each part of the system fails in turn, in simulated time."""

import math
import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from BiometricNavLib.engine import side_process
from BiometricNavLib.engine.status import Status
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.procedure.record import open_record
from Testing.engine.bench import LISTENING, wait_until
from Testing.engine.thermal_bench import LESION_MM, SCAN, ThermalBench, ball

STILL = {"amplitude_mm": 0.5}
REAL_SCANNER = {"simulated": False, "directions": ["S"]}


def alter(sink, method, change):
    take = getattr(sink, method)
    setattr(sink, method, lambda signal: take(change(signal)))


def jump_scanner_clock(bench, by_s):
    for method in ("on_readout", "on_image"):
        alter(bench.feed, method, lambda signal: replace(signal, source_time_s=signal.source_time_s + by_s))


def hold_up_scanner(bench):
    held, until_s = [], bench.now_s + 1.3

    def hold(take, signal):
        held.append((take, signal))
        while held and bench.now_s > until_s:
            take, signal = held.pop(0)
            take(replace(signal, arrival_time_s=bench.now_s))

    for method in ("on_readout", "on_image"):
        setattr(bench.feed, method, partial(hold, getattr(bench.feed, method)))


def freeze_scanner(bench):
    bench.feed.on_readout = bench.feed.on_image = lambda _: None


def repeat_one_echo(bench):
    first = {}
    alter(
        bench.engine.echo_feed, "on_echo", lambda echo: replace(echo, samples=first.setdefault("samples", echo.samples))
    )


def fill_disk(bench):
    bench.flush()
    writer, bench.flush = bench.live.journal.record, lambda: None
    writer._connection.execute("PRAGMA max_page_count = 1")  # No more pages than it has.
    writer.add_version("table", "large", bytes(100_000), bench.now_s)
    wait_until(lambda: writer.alarm)
    return lambda: writer._connection.execute("PRAGMA max_page_count = 1000000")


def move_record(bench):
    moved = bench.path.rename(bench.path.with_name("moved"))
    wait_until(lambda: bench.live.journal.record.alarm)
    return lambda: moved.rename(bench.path)


def warm_everything(bench):
    start_s = bench.now_s
    alter(
        bench.feed,
        "on_image",
        lambda image: replace(image, pixels=image.pixels * 1j ** (0.15 * (start_s - bench.now_s))),
    )


def thermometry(fate):
    return lambda bench: setattr(bench.engine.thermal.monitor.process.child, "fate", fate)


FAULTS = {
    "thermometry dies": (thermometry("killed"), "has ended"),
    "thermometry freezes": (thermometry("frozen"), "no fresh temperature"),
    "the digitizer repeats itself": (repeat_one_echo, "tracking was stale"),
    "the scanner freezes": (freeze_scanner, "stopped sending"),
    "the computer sleeps": (lambda bench: setattr(bench, "unix_s", bench.unix_s + 600), "slept"),
    "the disk fills": (fill_disk, "disk is full"),
    "the record is moved": (move_record, "moved or deleted"),
    "the whole image warms": (warm_everything, "whole image"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_during_a_sonication_closes_the_gate_and_loses_nothing(make_bench, table, fault):
    if fault == "the record is moved" and os.name == "nt":
        pytest.skip("Windows moves no open file")
    bench = make_bench(table, kind=ThermalBench, suite=STILL, scanner=REAL_SCANNER)
    bench.command("confirm_phase_sign", sign=1)
    bench.baselines(1.5)
    bench.sonicate(10, 9).run(0.7)
    assert bench.status().gate_open
    cause, wanted = FAULTS[fault]
    mend, end_s = cause(bench), bench.now_s + 3
    while wanted not in f"{(status := bench.status()).why_gate_closed} {status.alarms}":
        assert bench.now_s < end_s, status.line()
        bench.run(0.02)
    assert not status.gate_open
    if mend:
        mend()
    bench.close()
    with open_record(bench.path) as record:
        assert (record.state, record.gaps, len(record.echoes)) == ("complete", [], status.n_echoes)


@pytest.mark.parametrize(
    ("fault", "readouts"), [(partial(jump_scanner_clock, by_s=-1), True), (hold_up_scanner, False)]
)
def test_a_frame_whose_time_is_in_doubt_is_invalid_until_the_delay_is_steady(make_bench, table, fault, readouts):
    bench = make_bench(table, kind=ThermalBench, suite=STILL, readouts=readouts)
    bench.baselines(1.5)
    bench.run(0.7)
    fault(bench)
    bench.run(6.5 if readouts else 2.2)
    frames = bench.frames()
    assert "came late, or the scanner's clock jumped" in "".join(frame.reason for frame in frames)
    assert frames[-1].valid
    numbers = np.array([frame.time_s - frames[0].time_s for frame in frames if frame.valid]) / 0.4
    assert np.abs(numbers - numbers.round()).max() < 0.05 or not readouts
    assert np.diff(numbers).min() > 0.2


@pytest.mark.parametrize("fate", ["killed", "frozen"])
@pytest.mark.parametrize("task", ["train", "verify", "record_baselines"])
def test_a_task_whose_process_dies_or_hangs_fails_and_the_next_has_a_new_one(
    make_bench, table, monkeypatch, task, fate
):
    monkeypatch.setattr(side_process, "LONGEST_SILENCE_S", 0.2)
    bench = make_bench(table, kind=ThermalBench).image(0.1)
    thermal = task == "record_baselines"
    process = bench.engine.thermal.monitor.process if thermal else bench.engine.workflow.tasks.worker
    bench.command(task, seconds=0.1, **SCAN if thermal else {})
    process.child.fate = fate
    with pytest.raises(TrainingError, match="has ended" if fate == "killed" else "did not answer"):
        bench.outcome()
    assert bench.image(0.1).status().state == "tracking"
    bench.command(task, seconds=0.1, **SCAN if thermal else {})
    assert not process.child.fate


def test_a_command_that_its_sender_has_given_up_is_refused_unless_it_stops_something(bench):
    bench.arm().engine.obey("disarm", {}, expires_s=bench.now_s - 1)
    with pytest.raises(InputError, match="given up"):
        bench.engine.obey("arm", {}, expires_s=bench.now_s - 1)
    assert not bench.status().gate_armed


def test_a_silent_engine_shows_no_temperature_but_keeps_its_doses():
    heat = {"state": "heating", "peak_c": 9.0, "regions": {"Rib": {"change_c": 2.0, "dose_cem43": 1.0}}}
    status = Status(state="tracking", temperature=heat, sonicating=40, gate_open=True).not_live("stale", "it hangs")
    assert (status.temperature["state"], status.sonicating, status.gate_open) == ("stale", 0, False)
    assert status.temperature["regions"]["Rib"] == {"change_c": pytest.approx(math.nan, nan_ok=True), "dose_cem43": 1}
    assert status.line() == "STALE (it hangs), 0 echoes/s, temperature stale, gate closed"


def test_an_action_names_the_task_that_it_began_and_is_logged_without_its_masks(make_bench, table):
    bench = make_bench(table, gate={"address": LISTENING})
    bench.command("set_limits", regions=[ball("Rib", LESION_MM, max_change_c=5)])
    bench.command("test_wiring")
    limits, wiring = bench.heard("action")[-2:]
    assert ("task" in limits, wiring["task"]) == (False, "wiring")
    assert limits["arguments"]["regions"][0].items() >= {"mask": "9,261 values", "max_change_c": 5}.items()
