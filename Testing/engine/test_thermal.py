import math
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from BiometricNavLib.errors import BiometricNavError, InputError
from BiometricNavLib.procedure.temperatures import Temperatures
from Testing.engine.bench import rms
from Testing.engine.thermal_bench import LESION_MM, LIVER, SCAN, ThermalBench, ball

REAL_SCANNER = {"simulated": False, "directions": ["S"]}
SHALLOW = {"amplitude_mm": 3}
"""One breath of baselines covers it."""
FAINT = {"amplitude_mm": 0.8}
"""Any baseline covers it."""


@pytest.fixture
def make_hot(make_bench, table):
    return partial(make_bench, table=table, kind=ThermalBench)


@pytest.fixture
def hot(make_hot):
    bench = make_hot(suite=SHALLOW)
    bench.baselines(3)
    bench.run(1)
    return bench


def peak_errors_c(bench):
    return [frame.peak_c - bench.true_c(frame).max() for frame in bench.frames() if frame.valid]


def move_plane(bench, shift_mm):
    plane = np.array(LIVER["plane_to_ras"], float)
    plane[:3, 3] += shift_mm
    bench.command("set_plane", plane_to_organ=plane)


@pytest.mark.parametrize(("source", "streams"), [("images", {"readouts": False}), ("k-space", {"images": False})])
def test_a_steered_sonication_in_the_breathing_liver_is_measured_and_recorded(make_hot, source, streams):
    bench = make_hot(**streams)
    assert bench.status().temperature is None
    assert source in bench.baselines(6)["summary"][0]
    assert np.ptp(bench.heat["coverage"]["edges_mm"]) >= 9
    bench.sonicate(60, 4).run(2)
    assert bench.status().sonicating == 60
    bench.run(3.5)
    heat, frames = bench.heat, bench.frames()
    assert (heat["state"], bench.status().sonicating, bench.heard("alarm")) == ("heating", 0, [])
    assert all(frame.valid for frame in frames)
    assert heat["running_peak_c"] > 18
    assert rms(peak_errors_c(bench)) < 2  # Less than one pixel's noise in the dark lesion.
    with bench.record() as record:
        shown = Temperatures(record).frame(heat["frame_id"])
        assert Temperatures(record).curve()["peak_c"].tolist() == [frame.peak_c for frame in frames]
        times_s, watts = np.array([(each.time_s, each.details["power_w"]) for each in record.sonications]).T
    assert np.diff(times_s) @ watts[:-1] == pytest.approx(bench.suite.heat_truth().energy_j[-1], rel=0.02)
    hottest = np.unravel_index(np.nanargmax(shown.change_c), shown.change_c.shape)
    assert math.dist((shown.ijk_to_organ @ [*hottest[::-1], 1])[:3], LESION_MM) < 2.1
    true_cem43 = bench.suite.heat_truth().dose_cem43()[hottest[1:]]
    assert 0 < shown.dose_lower_cem43[hottest] < true_cem43 < 4 * shown.dose_upper_cem43[hottest]


def test_slow_frames_are_referred_line_by_line_and_without_their_readouts_are_refused(make_hot):
    slow = {"repetition_time_s": 0.04, "amplitude_mm": 6}
    bench = make_hot(suite=slow, stale_after_s=0.2)
    assert "k-space" in bench.baselines(16)["summary"][0]
    bench.sonicate(40, 5).run(8)
    assert len(errors_c := peak_errors_c(bench)) >= 5
    assert rms(errors_c) < 2 < bench.heat["running_peak_c"] - 8
    with pytest.raises(InputError, match="send the readouts"):
        make_hot(suite=slow | {"amplitude_mm": 12, "repetition_time_s": 0.045}, readouts=False).baselines(6)


def test_spoiled_uncorrected_and_uncovered_frames_are_invalid_and_show_no_temperature(hot):
    def reasons_during(seconds):
        n_before = len(hot.frames())
        hot.run(seconds)
        frames = hot.frames()[n_before:]
        assert all(np.isnan(frame.change_c).all() and math.isnan(frame.peak_c) for frame in frames if not frame.valid)
        return " ".join(frame.reason for frame in frames)

    assert not reasons_during(1).strip()
    hot.suite.send("lift")
    assert "Tracking was lost" in reasons_during(1)
    hot.suite.send("replace")
    hot.suite.send("depth", scale=4)
    assert "outside the baselines' coverage" in reasons_during(4)
    hot.command("set_correction", on=False)
    assert "did not follow" in reasons_during(3)
    hot.command("set_sequence", sequence="stopped")
    hot.run(2.5)
    assert (hot.heat["state"], math.isnan(hot.heat["peak_c"])) == ("stale", True)


def test_limits_need_fresh_temperature_over_each_region_and_an_excess_latches_the_gate(hot):
    def why_closed_with(*regions):
        hot.command("set_limits", regions=list(regions))
        hot.command("arm")
        assert not hot.status().gate_open
        hot.run(0.7)
        return hot.status().why_gate_closed

    assert "'Far' is outside the image" in why_closed_with(ball("Far", [70, 30, 0], max_change_c=5))
    assert "of the region 'Edge' is measured" in why_closed_with(ball("Edge", [70, 0, -21], max_change_c=5))
    rib = ball("Rib", [85, 0, 5], max_dose_cem43=1, frame="scanner")
    assert why_closed_with(rib, ball("Lesion", LESION_MM, max_change_c=8)) == ""
    hot.sonicate(40, 10).run(5)
    assert "'Lesion' has warmed by" in hot.status().alarms[0]
    assert not hot.status().gate_armed
    assert 8 < hot.heat["running_peak_c"] < 12
    assert hot.heat["regions"]["Rib"]["change_c"] < 2 < hot.heat["regions"]["Lesion"]["change_c"]
    hot.command("stop_thermometry")
    assert hot.status().temperature is None
    hot.run(5.1)
    hot.command("arm")
    assert hot.status().why_gate_closed == "the temperature is not valid"


def test_heat_is_carried_to_new_baselines_and_a_shifted_plane_but_another_slice_waits_for_it_to_go(hot):
    hot.sonicate(75, 3).run(0.5)
    for command, arguments in ("record_baselines", SCAN | {"seconds": 3}), ("extend", {}), ("train", {}):
        with pytest.raises(InputError, match="until the sonication has ended"):
            hot.command(command, **arguments)
    hot.run(3.7)
    with pytest.raises(InputError, match="let it cool"):
        hot.command("extend")
    before = hot.frames()[-1]
    assert "not measured" not in hot.baselines(3)["summary"][-1]
    hot.run(1)
    after = hot.frames()[-1]
    assert after.peak_c == pytest.approx(hot.true_c(after).max(), abs=2.5)
    assert 8 < after.peak_c < after.running_peak_c == before.running_peak_c
    assert np.nanmax(after.dose_cem43) > np.nanmax(before.dose_cem43)
    move_plane(hot, [0, 0, 4])
    assert (hot.heat["state"], hot.heat["reason"]) == ("invalid", "The plane changed. Record new baselines.")
    hot.baselines(3)
    hot.run(1)
    shifted = hot.frames()[-1]
    assert shifted.peak_c == pytest.approx(hot.true_c(shifted).max(), abs=2.5)
    assert shifted.peak_c > 6
    assert np.nanargmax(shifted.change_c) == np.nanargmax(after.change_c) - 2
    assert np.nanmax(shifted.dose_cem43) > np.nanmax(after.dose_cem43)
    move_plane(hot, [0, 5, 0])
    with pytest.raises(InputError, match="still warm"):
        hot.baselines(1.2)


def test_a_new_table_voids_the_baselines_and_a_cancelled_task_does_not(hot, table):
    hot.command("record_baselines", seconds=5, **SCAN)
    hot.run(1)
    assert (hot.heat["state"], hot.status().task) == ("baselines", "baselines")
    hot.suite.send("sonicate", power_w=1, seconds=0.2)
    with pytest.raises(BiometricNavError, match="a sonication began"):
        hot.outcome()
    hot.run(1)
    assert hot.heat["state"] == "no heating found"
    hot.command("load_table", content=table)
    hot.run(1)
    assert hot.heat["state"] == "invalid"
    assert "The table changed" in hot.frames()[-1].reason
    hot.command("set_target", target_organ_mm=LESION_MM, reach_mm=30)
    hot.command("arm")
    hot.run(0.1)
    assert hot.status().why_gate_closed == "the temperature is not valid"
    hot.command("stop_thermometry")
    hot.sonicate(20, 0.5).run(1)
    assert "was not measured" in hot.baselines(1.5)["summary"][-1]


def test_a_test_sonication_may_fire_unconfirmed_and_finds_a_reversed_sign(make_hot):
    bench = make_hot(suite=FAINT | {"phase_sign": -1}, scanner=REAL_SCANNER)
    with pytest.raises(InputError, match="Fat reads as unheated"):
        bench.baselines(3, fat_suppressed=False)
    bench.baselines(2)
    bench.run(1)
    assert "not confirmed" in bench.status().warnings[0]
    unfired = bench.task("check_sonication", seconds=1)
    assert (unfired["phase_sign"], bench.status().phase_sign) == (None, None)
    with pytest.raises(InputError, match="Confirm the phase sign"):
        bench.command("arm")

    bench.command("check_sonication", seconds=30)
    result = bench.sonicate(15, 30).outcome()
    assert (result["passed"], result["phase_sign"], bench.status().phase_sign) == (True, -1, -1)
    assert math.dist(result["focus_organ_mm"], LESION_MM) < 2
    assert bench.suite.heat_truth().peak_c.max() < 9
    assert not bench.status().gate_armed
    assert "should probably be -1" in bench.heard("alarm")[0]["text"]
    bench.run(1)
    assert bench.heat["peak_c"] == pytest.approx(bench.true_c(bench.frames()[-1]).max(), abs=1.5)


def test_a_resumed_engine_has_its_limits_and_rebuilds_the_dose_though_the_clock_is_a_year_on(make_hot, monkeypatch):
    bench = make_hot(suite=FAINT)
    bench.baselines(2, body_c=38)
    bench.command("set_limits", regions=[ball("Lesion", LESION_MM, max_dose_cem43=1e30)])
    bench.run(1)
    bench.sonicate(90, 3).run(5)
    before, n_frames, dose = bench.heat, len(bench.frames()), np.nanmax(bench.frames()[-1].dose_cem43)
    bench.command("move_anatomy", old_to_new=np.eye(4) + 0.1 * np.eye(4, k=3))
    bench.close()

    clock = SimpleNamespace(perf_counter=time.perf_counter, time=lambda: time.time() + 3e7)
    monkeypatch.setattr("BiometricNavLib.procedure.database.time", clock)
    resumed = make_hot(table=None, path=bench.path, suite=FAINT, resume=True)
    resumed.run(0.5)
    heat = resumed.heat
    assert (heat["state"], heat["body_c"]) == ("invalid", 38)
    assert "restarted" in heat["reason"]
    assert heat["ablated_mm2"] >= before["ablated_mm2"] > 0
    assert heat["running_peak_c"] == pytest.approx(before["running_peak_c"], abs=0.01)
    assert 1 <= np.nanmax(resumed.frames()[-1].dose_cem43) / dose < 1.5
    # The upper bound supposes that heating went on after the last measured frame.
    assert heat["regions"]["Lesion"]["dose_cem43"] * 1.001 >= before["regions"]["Lesion"]["dose_cem43"]
    assert len(resumed.frames()) - n_frames in (1, 2)  # One shows the dose where it has moved to.
    assert resumed.engine.thermal.monitor.regions[0]["ijk_to_organ"][0, 3] == pytest.approx(LESION_MM[0] - 4 + 0.1)
    resumed.baselines(1.2, body_c=38)
    resumed.run(1)
    after = resumed.frames()[-1]
    assert after.time_s > 3e7
    assert after.peak_c < 1
    assert np.nanmedian(after.dose_upper_cem43) < 0.1
    assert np.nanmax(after.dose_cem43) < 3 * dose


@pytest.mark.parametrize(("blind_s", "survives"), [(0, False), (0.1, True)])
def test_echoes_drowned_between_pauses_are_no_loss_within_the_blind_time(make_hot, blind_s, survives):
    bench = make_hot(suite=SHALLOW | {"hifu_level": 1000, "pause_s": 0.03, "pause_every_s": 0.08}).image(1)
    bench.command("set_target", target_organ_mm=LESION_MM, reach_mm=30)
    bench.command("set_blind_time", seconds=blind_s)
    bench.sonicate(10, 9).run(2)
    assert bench.status().gate_armed == survives == (bench.suite.heat_truth().energy_j[-1] > 10)
    bench.suite.send("lift")
    bench.run(0.12)
    assert (bench.status().state, bench.status().gate_armed) == ("lost", False)


def test_a_steered_focus_is_gated_by_its_reach_and_a_beam_across_its_path_is_warned_of(make_hot):
    bench = make_hot().image()
    for reach_mm, least, most in (30, 0.95, 1), (5, 0.5, 0.8):
        bench.command("set_target", target_organ_mm=LESION_MM, reach_mm=reach_mm)
        bench.command("arm")
        shots = []
        bench.run(
            3, each=lambda shot, shots=shots: shots.append((bench.live.gate.is_open, shot.displacement_ras_mm[2]))
        )
        is_open, at_mm = np.array(shots).T
        assert least < is_open.mean() <= most
        assert np.abs(at_mm * is_open).max() < reach_mm + 0.3
    for below_mm, n_warnings in (35, 0), (18, 1):
        bench.command("set_beam", origin_ras_mm=[70, 100, -below_mm], end_ras_mm=[70, -50, -below_mm])
        assert len(bench.status().warnings) == len(bench.heard("warning")) == n_warnings


def test_bad_commands_are_refused_and_change_nothing(make_hot):
    bench, good = make_hot(), ball("A", LESION_MM, max_change_c=5)
    for command, arguments, cause in [
        ("record_baselines", {"seconds": 3, "echo_time_s": 11.7, "field_t": 1.5}, "in seconds"),
        ("record_baselines", SCAN | {"seconds": -1}, "positive"),
        ("record_baselines", SCAN | {"seconds": 3, "method": "guess"}, "method must be"),
        ("record_baselines", SCAN | {"seconds": 3, "phase_scale": "guess"}, "not a phase scale"),
        ("move_anatomy", {"old_to_new": np.zeros((4, 4))}, "old_to_new"),
        ("check_sonication", {"seconds": 5}, "record baselines first"),
        ("check_sonication", {"seconds": 500}, "at most"),
        ("set_limits", {"regions": [good, good]}, "name of its own"),
        ("set_limits", {"regions": [good | {"max_change_c": None}]}, "needs max_change_c"),
        ("set_limits", {"regions": [good | {"max_dose": 3}]}, "has the keys"),
        ("set_limits", {"regions": [good | {"mask": np.zeros((2, 2, 2))}]}, "not empty"),
        ("set_limits", {"regions": [good | {"ijk_to_organ": np.zeros((4, 4))}]}, "invertible"),
        ("set_limits", {"regions": [good | {"frame": "table"}]}, "organ"),
        ("set_beam", {"origin_ras_mm": [0, 0, 0]}, "three finite numbers"),
        ("set_blind_time", {"seconds": 3}, "from 0 to 0.1"),
        ("set_target", {"target_organ_mm": LESION_MM, "reach_mm": -1}, "positive"),
    ]:
        with pytest.raises(InputError, match=cause):
            bench.command(command, **arguments)
    assert (bench.status().temperature, bench.status().task, bench.engine.thermal.monitor.regions) == (None, "", [])


def test_fat_is_unmeasured_and_a_limit_inside_it_keeps_the_gate_closed(make_hot):
    bench, fat_mm = make_hot(suite=FAINT), LESION_MM + np.array([0, 0, 16])
    bench.baselines(1.2, fat={key: value for key, value in ball("", fat_mm, 6).items() if key != "name"})
    bench.command("set_limits", regions=[ball("skin", fat_mm, 3, max_change_c=5)])
    bench.command("arm")
    bench.run(1.5)
    with bench.record() as record:
        shown = Temperatures(record).frame(bench.heat["frame_id"])
    for point_mm, measured in ((fat_mm, False), (LESION_MM, True)):
        column, row, _ = np.round(np.linalg.solve(shown.ijk_to_organ, [*point_mm, 1])[:3]).astype(int)
        assert np.isfinite(shown.change_c[0, row, column]) == measured
    assert "0% of the region 'skin'" in bench.status().why_gate_closed
