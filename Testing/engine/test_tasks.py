import numpy as np
import pytest

from BiometricNavLib.errors import DeviceError, InputError, TrainingError
from BiometricNavLib.procedure.replay import compare_with_live
from Testing.engine.bench import rms


@pytest.mark.parametrize("counts", [True, False])
def test_training_survives_missed_triggers_and_clock_offset(make_bench, counts):
    faults = {"missed_trigger_rate": 0.03, "clock_offset_s": 4321.5, "clock_drift_ppm": 200, "counts": counts}
    bench = make_bench(suite=faults)
    assert "Missed triggers" in bench.task("train", seconds=6)["summary"][-1]
    bench.suite.send("depth", scale=0.9)
    bench.image(1)
    errors_mm = []

    def compare(shot):
        if shot.echo:
            errors_mm.append(bench.status().organ_to_scanner[2, 3] - shot.displacement_ras_mm[2])

    bench.run(2, each=compare)
    assert rms(errors_mm) < 0.3


def test_coverage_grows_and_training_can_be_finished_early(make_bench):
    bench = make_bench(suite={"period_s": 8})
    bench.previews = True
    bench.command("train", seconds=600)
    seen = []
    for seconds in (4, 2):
        bench.run(seconds)
        status = bench.status()
        assert (status.state, status.task, status.collecting) == ("training", "train", True)
        seen.append(((status.coverage["counts"] > 0).sum(), status.coverage["counts"].sum()))
    assert (np.diff(seen, axis=0) > 0).all()
    bench.command("finish")
    bench.outcome()
    bench.run(0.1)
    status = bench.status()
    assert (status.state, status.coverage, status.task) == ("tracking", None, "")
    assert bench.suite.time_s < 7


def test_extending_adds_deeper_breaths_and_replay_follows_the_change_of_table(bench):
    bench.suite.send("depth", scale=1.8)
    bench.run(4.5)
    assert "out of range" in [event["reason"] for event in bench.heard("state")]
    bench.task("extend", seconds=4)
    bench.suite.send("depth", scale=1.7)
    bench.image(1.5).events.clear()
    assert rms(bench.residual_mm(3)) < 0.7
    assert not bench.heard("state")
    with bench.record() as record:
        assert len(record.versions("table")) == len(set(record.positions.table_id)) == 2
        assert compare_with_live(record)[1:] == (0, 0)


def test_after_a_shift_extending_is_refused_and_retraining_recovers_all_but_the_target(bench, make_bench):
    bench.arm().run(3)
    bench.suite.send("shift", mm=5)
    bench.run(0.6)
    table_id = bench.status().table_id
    with pytest.raises(TrainingError, match="train again"):
        bench.task("extend", seconds=3)
    bench.run(0.1)
    assert (bench.status().state, bench.status().table_id) == ("lost", table_id)
    bench.task("train", seconds=4)
    assert rms(bench.image().residual_mm(3)) < 0.6
    assert "may have shifted" in bench.status().why_not_armable
    bench.close()
    resumed = make_bench(path=bench.path, resume=True)
    assert resumed.status().target_in_doubt
    resumed.command("set_target", target_organ_mm=[75, 0, 0])
    assert not resumed.status().target_in_doubt


def test_cancelling_goes_back_to_the_old_table_and_only_one_task_runs_at_a_time(bench):
    table_id = bench.status().table_id
    bench.command("train", seconds="30")
    bench.run(0.5)
    with pytest.raises(InputError, match="cancel the train task"):
        bench.command("test_wiring")
    bench.command("set_sequence", sequence="stopped")
    bench.command("cancel")
    with pytest.raises(TrainingError, match="Cancelled"):
        bench.outcome()
    status = bench.image().status()
    assert (status.state, status.table_id) == ("tracking", table_id)


def test_a_worker_that_cannot_start_leaves_tracking_as_it_was(bench, monkeypatch):
    def fail(*_, **__):
        raise DeviceError("Cannot start the worker.")

    monkeypatch.setattr(bench.engine.workflow.tasks.worker, "start", fail)
    with pytest.raises(DeviceError):
        bench.command("train")
    assert (bench.status().state, bench.status().sequence) == ("tracking", "imaging")


@pytest.mark.parametrize(("silent", "cause"), [("on_echo", "No echoes"), ("on_readout", "No navigator")])
def test_training_names_the_stream_that_is_missing(make_bench, silent, cause):
    bench = make_bench()
    setattr(bench.engine.echo_feed if silent == "on_echo" else bench.feed, silent, lambda _: None)
    with pytest.raises(TrainingError, match=cause):
        bench.task("train", seconds=1)
    assert bench.status().state == "idle"


def test_training_says_when_echoes_and_navigators_do_not_pair(make_bench):
    bench = make_bench()
    bench.command("train", seconds=4)
    bench.run(3, on_echo=lambda _: None)
    bench.feed.on_readout = lambda _: None
    with pytest.raises(TrainingError, match="run the wiring test"):
        bench.outcome()


@pytest.mark.parametrize(("missed", "words"), [(0, "Each excitation triggers one echo"), (0.1, "missed"), (1, "No ")])
def test_the_wiring_test_counts_triggers_against_readouts(make_bench, missed, words):
    result = make_bench(suite={"missed_trigger_rate": missed}).task("test_wiring", seconds=1.5)
    assert result["passed"] == (not missed)
    assert words in result["summary"][0]


def test_following_every_excitation_predicts_across_the_measured_delay(bench):
    unpredicted_mm = bench.residual_mm(3).std()
    result = bench.task("verify", seconds=6)
    assert result["delay_s"] == pytest.approx(0.027, abs=0.003)
    assert result["residual_mm"] == pytest.approx(unpredicted_mm, rel=0.3)
    assert bench.image(1).residual_mm(3).std() < unpredicted_mm / 2

    bench.command("verify")
    assert not bench.status().predicting
    bench.command("set_sequence", sequence="imaging")
    with pytest.raises(TrainingError, match="Cancelled by set_sequence"):
        bench.outcome()
    assert bench.status().predicting


def test_following_every_image_has_its_own_rate_and_horizon(make_bench, table):
    suite = {"follows": "image", "period_s": 6}
    bench = make_bench(table, suite=suite, scanner={"follows": "image", "horizon_s": 0.4}).image(1)
    n_planes = len(bench.wire.planes)
    unpredicted_mm = bench.residual_mm(6).std()
    assert len(bench.wire.planes) - n_planes in range(29, 32)
    result = bench.task("verify", seconds=12)
    assert result["delay_s"] == pytest.approx(0.4, abs=0.1)
    assert "Prediction 400 ms ahead" in result["summary"][-1]
    assert bench.image(2).residual_mm(6).std() < 0.7 * unpredicted_mm < 0.4 * result["motion_mm"]


def test_a_scanner_that_only_records_is_sent_no_plane_but_trains_verifies_and_gates(make_bench):
    bench = make_bench(suite={"follows": "record"}, scanner={"follows": "record"})
    bench.task("train", seconds=4)
    result = bench.task("verify", seconds=3)
    assert (result["passed"], "delay_s" in result, bench.wire.planes) == (True, False, [])
    assert result["residual_mm"] < 0.3
    assert bench.image().arm().run_until_open().status().gate_open


def test_a_scanner_that_ignores_its_planes_fails_verification(make_bench, table):
    bench = make_bench(table, suite={"follows": "record"})
    assert not bench.task("verify", seconds=3)["passed"]
    assert not bench.status().correcting
