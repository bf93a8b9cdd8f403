from dataclasses import replace

import numpy as np
import pytest

from BiometricNavLib.engine.engine import Engine
from BiometricNavLib.engine.live.lateness import Lateness
from BiometricNavLib.engine.live.steering import Prediction
from BiometricNavLib.errors import BiometricNavError, InputError, RecordError
from BiometricNavLib.procedure.replay import compare_with_live
from BiometricNavLib.signals import Echo, Readout, ScanImage
from BiometricNavLib.tracking.prediction import fit_horizon_filter
from Testing.engine.bench import PLANE, a_profile, rms


@pytest.fixture(scope="module")
def prediction():
    trace_mm = 6 * np.cos(2 * np.pi * np.arange(700) * 0.0089 / 3) - 6
    trace_mm += np.random.default_rng(0).normal(0, 0.02, 700)
    cross_filter = fit_horizon_filter(trace_mm, 0.027, 0.0089, order=2).to_dict()
    return {"cross_filter": cross_filter, "interval_s": 0.0089, "delay_s": 0.027}


def lifted(bench):
    bench.suite.send("lift")
    bench.run(0.2)
    yield "lost", "unrecognised"
    bench.run(0.2)
    bench.suite.send("replace")


def silent(bench):
    bench.run(0.2, on_echo=lambda _: None)
    yield "stale", "no echoes"
    bench.run(0.2, on_echo=lambda _: None)


@pytest.mark.parametrize("mishap", [lifted, silent])
def test_no_position_leaves_while_lost_or_stale_and_what_it_spoils_is_flagged(bench, mishap):
    bench.run(1.9)
    start_s = bench.suite.time_s
    for expected in mishap(bench):
        status, n_planes = bench.status(), len(bench.wire.planes)
        assert (status.state, status.reason, status.organ_to_scanner) == (*expected, None)
    assert len(bench.wire.planes) == n_planes
    end_s = bench.suite.time_s
    bench.run(2)
    assert [event["state"] for event in bench.heard("state")] == ["tracking", expected[0], "tracking"]
    with bench.record() as record:
        lost, images_lost = record.planes.lost, record.images.headers().lost
    truth = bench.suite.truth()
    assert lost[(truth.time_s > start_s + 0.11) & (truth.time_s < end_s + 0.03)].all()
    assert not lost[((truth.time_s > 0.5) & (truth.time_s < start_s)) | (truth.time_s > end_s + 0.3)].any()
    spoiled = lost[: len(images_lost) * 64].reshape(-1, 64).any(axis=1)
    assert images_lost[spoiled].all()
    assert not images_lost[[2, -1]].any()


def test_readouts_and_images_are_flagged_for_a_loss_also_where_the_scanner_only_records(make_bench, table):
    bench = make_bench(table, scanner={"follows": "record"}, suite={"follows": "record"}).image(1.5)
    list(lifted(bench))
    bench.run(1.3)
    with bench.record() as record:
        assert record.images.headers().lost.tolist() == [True, False, True, True, False]
        assert record.planes.lost.sum() in range(43, 48)
        assert not record.planes.corrected.any()
    assert not bench.wire.planes


def test_readouts_are_flagged_while_the_scanner_leaves_its_planes_unread(bench):
    bench.wire.lagging = True
    bench.run(0.3)
    with bench.record() as record:
        assert record.planes.lost[-30:].all()


def test_late_echoes_give_no_position_to_the_scanner_the_display_or_the_record(bench):
    held = []
    bench.run(0.4, on_echo=held.append)
    bench.status()
    n_planes = len(bench.wire.planes)
    for echo in held[:30]:
        bench.engine.echo_feed.on_echo(replace(echo, arrival_time_s=bench.now_s))
    status = bench.status()
    assert (status.state, status.reason, len(bench.wire.planes)) == ("stale", "echoes arrive late", n_planes)
    assert status.echo_age_s > 0.1
    assert np.isnan(status.points[:, 2]).all()
    bench.run(0.1)
    assert bench.status().state == "tracking"
    with bench.record() as record:
        assert (~record.positions.valid).sum() == 30
        assert compare_with_live(record)[1] == 0


@pytest.mark.parametrize(("trust_stamps", "stamp_s"), [(True, np.nan), (False, 7.0)])
def test_without_stamps_what_a_stall_left_in_the_socket_is_as_old_as_the_stall(trust_stamps, stamp_s):
    lateness = Lateness(a_profile(trust_stamps=trust_stamps), 0)
    assert [lateness.age_s(Echo(None, time_s, stamp_s)) for time_s in (0.0625, 1.0625, 1.125)] == [0, 1, 1.0625]
    lateness.note_caught_up(1.125)
    assert lateness.age_s(Echo(None, 1.13, stamp_s)) == 0


def test_a_slow_start_does_not_make_the_first_echoes_late():
    lateness = Lateness(a_profile(digitizer={"address": {"role": "client", "port": 1}}), 0)
    lateness.note_awake(5)
    assert lateness.age_s(Echo(None, 5.01)) == 0


def test_slow_drift_is_reported_and_never_absorbed(bench):
    bench.suite.send("drift", sideways_mm_per_min=6)
    bench.run(5)
    assert not bench.status().alarms
    bench.run(4.5)
    bench.suite.send("drift")
    bench.run(12, on_echo=lambda echo: None if echo.trigger % 4 else echo)
    status = bench.status()
    assert status.state == "tracking"
    assert status.drift_mm["off_path"] == pytest.approx(0.95, abs=0.25)
    assert abs(status.drift_mm["resting"]) < 0.4
    assert "drifted" in status.alarms[0]


def test_prediction_starts_afresh_after_a_loss(bench, prediction):
    bench.command("set_prediction", prediction=prediction)
    assert rms(bench.residual_mm(2.6)[100:]) < 0.2
    list(lifted(bench))
    bench.run(0.3)
    with bench.record() as record:
        positions = record.positions
    ahead_mm, first = (positions.sent_mm - positions.position_mm)[:, 0], np.flatnonzero(~positions.valid)[-1] + 1
    assert ahead_mm[first] == 0
    assert np.nanmax(np.abs(ahead_mm)) > 0.2
    fresh = Prediction(**prediction)
    rows = zip(positions.position_mm[first:], positions.source_time_s[first:], strict=True)
    np.testing.assert_array_equal(positions.sent_mm[first:], [fresh.step(mm, time_s, 0) for mm, time_s in rows])


def test_free_pulses_are_tracked_with_the_same_table_but_not_predicted_at_another_rate(make_bench, table, prediction):
    bench = make_bench(table, suite={"free_rate_hz": 200})
    bench.command("set_prediction", prediction=prediction)
    for trigger, sequence, predicting in [("free", "stopped", False), ("scanner", "imaging", True)]:
        bench.command("set_trigger", trigger=trigger)
        bench.suite.set_trigger(trigger)
        bench.command("set_sequence", sequence=sequence)
        bench.run(1.2)
        status = bench.status()
        assert (status.state, status.trigger, status.predicting) == ("tracking", trigger, predicting)
        assert status.organ_to_scanner[2, 3] == pytest.approx(
            bench.suite.patient.posture(bench.suite.time_s).displacement_ras_mm[2], abs=0.4
        )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"digitizer": {"sample_rate_hz": 50e6}}, "sample rate"),
        ({"digitizer": {"delay_s": 3e-5}}, "delay"),
        ({"pulser": {"energy": 3}}, "energy"),
        ({"digitizer": {"n_samples": 4096}}, "2,048 samples"),
        ({"scanner": {"directions": ["S", "A"]}}, "scanner.directions has 2"),
    ],
)
def test_a_table_from_other_settings_is_refused_before_a_record_is_made(table, tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        Engine(a_profile(**changes), tmp_path / "a.bnav", table=table)
    assert not list(tmp_path.iterdir())


def test_odd_signals_are_recorded_and_tracking_goes_on(bench):
    echoes = [np.ones(5), np.zeros(2048, np.uint8), np.full(2048, np.nan), np.full(2048, 1e300), np.ones(2048, "u4")]
    for samples in echoes:
        bench.engine.echo_feed.on_echo(Echo(samples, bench.now_s, 4e9))
        assert bench.live.state == "lost"
    bench.engine.open_viewer("token")
    for samples in (np.ones((1, 1)), np.full((3, 64), np.nan), np.zeros((1, 64))):
        bench.feed.on_readout(Readout(samples.astype(np.complex64), bench.now_s, plane_to_ras=1e30 * PLANE))
        bench.feed.on_image(ScanImage(samples[None], 1e-3 * PLANE, bench.now_s))
        assert "2,048 samples" in bench.status().alarms[0]
    bench.run(2.5)
    assert bench.status().state == "tracking"
    with bench.record() as record:
        assert len(record.echoes) == bench.suite.scanner.excitations + len(echoes)


def test_bad_commands_are_refused_recorded_and_change_nothing(bench, prediction):
    twice = prediction["cross_filter"] | {"components": prediction["cross_filter"]["components"] * 2}
    far = PLANE.copy()
    far[0, 3] = 1e300
    commands = [
        ("set_prediction", {"prediction": prediction | {"cross_filter": twice}}),
        *(("set_prediction", {"prediction": prediction | {key: "x"}}) for key in prediction),
        ("set_prediction", {"prediction": prediction | {"interval_s": 0}}),
        *(("set_plane", {"plane_to_organ": plane}) for plane in (far, 2 * PLANE, None)),
        ("set_target", {"target_organ_mm": [1e300, 0, 0]}),
        ("set_correction", {"on": "off"}),
        ("set_sequence", {"sequence": []}),
        ("set_trigger", {"trigger": "auto"}),
        ("load_table", {"content": b"junk"}),
        ("load_table", {"content": 7}),
        ("report_temperature", {"peak_change_c": 10**400}),
        ("report_temperature", {"peak_change_c": 1, "valid": "no"}),
        *(("train", arguments) for arguments in ({"seconds": -1}, {"seconds": 1e4}, {"colour": 1})),
        ("verify", {"method": "best"}),
        ("finish", {}),
        ("arm", {"now": True}),
    ]
    for name, arguments in commands:
        with pytest.raises(BiometricNavError) as refusal:
            bench.command(name, **arguments)
        assert "\n" not in str(refusal.value)
    for name in ("_save", "SAVED", []):
        with pytest.raises(InputError, match="no command"):
            bench.command(name)
    assert rms(bench.residual_mm(0.5)) < 0.6
    assert len(bench.heard("state")) == 1
    with bench.record() as record:
        assert sum("refused" in event.details for event in record.events("action")) == len(commands)


def test_a_full_disk_raises_an_alarm_and_latches_the_gate_but_steering_goes_on(bench):
    bench.arm().flush()
    writer = bench.live.journal.record
    writer._connection.execute("PRAGMA max_page_count = 1")
    for _ in range(2000):
        bench.run(0.05)
        if bench.live.journal.alarms:
            break
    assert rms(bench.residual_mm(1)) < 0.6
    status = bench.status()
    assert "disk is full" in status.alarms[0]
    assert (status.state, status.recording, status.gate_armed) == ("tracking", False, False)
    writer.keep_waiting = lambda _: bool(writer._connection.execute("PRAGMA max_page_count = 1000000").fetchall())
    bench.close()
    with bench.record() as record:
        assert (record.state, len(record.echoes)) == ("complete", status.n_echoes)


def test_resuming_restores_the_table_and_settings_and_replay_is_exact(bench, make_bench, prediction):
    plane = PLANE.copy()
    plane[1, 3] = 7
    bench.command("set_plane", plane_to_organ=plane)
    bench.command("set_prediction", prediction=prediction)
    bench.command("limit_temperature", max_change_c=20, lasts_s=1)
    bench.arm()
    list(lifted(bench))
    bench.run(0.5)
    bench.close()
    resumed = make_bench(path=bench.path, resume=True, plane=None)
    assert resumed.status().state == "idle"
    resumed.command("start_tracking")
    resumed.image().command("arm")
    assert rms(resumed.residual_mm(1)) < 0.2
    np.testing.assert_array_equal(resumed.status().plane_to_organ, plane)
    assert resumed.status().why_gate_closed == "there is no fresh temperature"
    with resumed.record() as record:
        assert len(record.runs) == 2
        assert compare_with_live(record) == (bench.suite.scanner.excitations + resumed.suite.scanner.excitations, 0, 0)


def test_resuming_drops_a_filter_fitted_to_another_scanner_and_reports_a_setting_it_cannot_use(
    bench, make_bench, prediction
):
    bench.command("set_prediction", prediction=prediction)
    bench.live.journal.keep("command", "limit_temperature", {"from": "a newer version"})
    bench.close()
    resumed = make_bench(path=bench.path, resume=True, scanner={"follows": "image"})
    assert not resumed.status().predicting
    assert "The saved limit_temperature cannot be used" in resumed.status().alarms[0]
    resumed.command("limit_temperature", max_change_c=20, lasts_s=1)
    assert not resumed.status().alarms


def test_an_existing_record_is_never_overwritten(bench):
    bench.close()
    before = bench.path.read_bytes()
    with pytest.raises(RecordError, match="exists"):
        Engine(a_profile(), bench.path)
    assert bench.path.read_bytes() == before
