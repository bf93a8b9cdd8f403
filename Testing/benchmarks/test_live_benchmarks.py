"""Each harness measures what it claims, at tiny sizes. Nothing here judges a speed."""

import math
import shutil
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from BiometricNavLib.benchmarks import closed_loop, endurance, latency
from BiometricNavLib.benchmarks.echo_peer import Timings, engine_and_peer
from BiometricNavLib.benchmarks.rehearsal import SETTINGS, free_echoes, rehearse
from BiometricNavLib.cli.main import main
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.simulation.breathing import motor_phantom
from BiometricNavLib.simulation.virtual_suite import VirtualSuite
from BiometricNavLib.tracking.table import MappingTable

N_SHOTS = 1200


@pytest.fixture(scope="module")
def rehearsal():
    with rehearse(N_SHOTS) as made:
        yield made


@pytest.fixture(scope="module")
def table(rehearsal):
    return rehearsal.table()


@pytest.fixture(scope="module")
def echoes():
    return free_echoes(200, 0.5)


def test_one_stretch_trains_both_methods_over_the_training_stroke(rehearsal, table):
    tables = [MappingTable.from_bytes(content) for content in (table, rehearsal.table("thesis"))]
    assert [each.method for each in tables] == ["default", "thesis"]
    assert [np.ptp(each.positions_mm) for each in tables] == pytest.approx([75, 75], abs=1.5)


def test_an_unanswered_echo_counts_as_infinitely_late():
    timings = Timings(np.arange(100.0), np.arange(100.0) + np.r_[[0.001] * 98, np.nan, np.nan])
    assert (timings.latency_ms(50), timings.latency_ms(99)) == (pytest.approx(1), math.inf)
    assert timings.latency_ms(99, slice(50)) == pytest.approx(1)
    assert timings.n_unanswered == 2


def test_the_peer_times_exactly_the_echoes_that_the_engine_answered(tmp_path, table, echoes):
    some_blank = echoes * (np.arange(len(echoes)) % 10 != 3)[:, None]
    with engine_and_peer(table, tmp_path / "r.bnav", some_blank, 200, 0.5) as (engine, peer):
        peer.send(lambda _: engine.poll())
        engine.wait(lambda: engine.status.n_echoes == 100)
        peer.await_answer()
    with open_record(tmp_path / "r.bnav") as record:
        track = record.positions
    answered = np.isfinite(peer.timings.answered_s)
    assert answered.any()
    assert not answered[3::10].any()
    assert np.array_equal(answered, np.isfinite(track.sent_mm[:, 0]))
    assert (peer.timings.answered_s > peer.timings.sent_s)[answered].all()
    assert latency.count_unrecorded(tmp_path / "r.bnav", Timings(np.zeros(107), np.zeros(107))) == 7


def test_a_kill_leaves_an_unclosed_record_and_its_loss_is_measured(tmp_path, table, echoes):
    lacking_s = latency.lacking_after_kill_s(tmp_path / "r.bnav", table, echoes, 0.3)
    with open_record(tmp_path / "r.bnav") as record:
        assert record.state == "interrupted"
        assert (lacking_s > 0) == (len(record.echoes) < 300)


def test_the_busy_worker_trains_one_table_after_another(rehearsal):
    with latency.BusyWorker(rehearsal) as worker:
        worker.wait(lambda: worker.n_tables == 2, 200)
        assert worker.share_of_a_core() > 0


def test_the_residual_of_a_late_plane_is_the_delay_times_the_speed():
    suite = VirtualSuite(replace(SETTINGS, sequence="navigator", matrix=32, n_samples=256))
    for shot in suite.run(10):
        plane = np.array(SETTINGS.plane_to_ras)
        plane[:3, 3] = shot.displacement_ras_mm
        suite.send_plane(plane)
    rms_speed_mm_per_s = np.diff(motor_phantom()(np.arange(0, 9.9, 0.01))).std() / 0.01
    assert closed_loop.residual_mm(suite.truth(10)) == pytest.approx(0.027 * rms_speed_mm_per_s, rel=0.03)


def test_the_closed_loop_measures_the_whole_motion_while_nothing_is_tracked(tmp_path):
    settings = replace(SETTINGS, sequence="navigator", period_s=0.5, amplitude_mm=20)
    with closed_loop.closed_loop(settings, tmp_path / "r.bnav") as (suite, engine):
        assert closed_loop.watch(suite, engine, 0, 1) == pytest.approx(
            motor_phantom(20, 1)(np.arange(0, 1, 0.01)).std(), rel=0.1
        )


def test_endurance_reports_both_ends_and_deletes_its_record(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    figures = endurance.measure(None, 0.01, n_shots=N_SHOTS)
    assert [figure.unit for figure in figures] == ["MB"] * 2 + ["ms"] * 5 + [""]
    assert 20 < figures[0].ours < 2000
    assert figures[-1].name.endswith("of 720")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("minutes", "cause"), [("30", "needs 16.7 GB"), ("nan", "must last"), ("0", "must last")])
def test_endurance_refuses_at_once_what_it_cannot_finish(monkeypatch, capsys, minutes, cause):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10e9))
    assert main(["benchmark", "endurance", "--minutes", minutes]) == 1
    assert cause in capsys.readouterr().err
