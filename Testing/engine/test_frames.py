from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from BiometricNavLib.engine.live.steering import Steering
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import MotionAxes, plane_of
from BiometricNavLib.signals import Readout, ScanImage
from BiometricNavLib.tracking.table import MappingTable
from Testing.engine.bench import PLANE, rms
from Testing.link.peers import OBLIQUE, pose

TURNING = MotionAxes(np.array([[0, 0, 1.0]]), np.array([[0.01, 0, 0]]), np.array([10.0, -20, 30]))


def an_image(plane, arrival_s=100.0, stamp_s=np.nan):
    ijk_to_ras = plane * [1.5, 2, 5, 1]
    ijk_to_ras[:, 3] = ijk_to_ras @ [-3.5, -2.5, 0, 1]
    return ScanImage(np.zeros((1, 6, 8)), ijk_to_ras, arrival_s, stamp_s)


def steered(axes, plane, positions_mm, **settings):
    steering = Steering(None, **settings)
    steering.prescribe(plane)
    return steering, [steering.plane(axes, np.array([each]), 0.0) for each in positions_mm]


def test_the_zero_is_kept_across_retraining_even_where_the_patient_now_rests_elsewhere(bench):
    assert abs(bench.residual_mm(3).mean()) < 0.3
    bench.command("set_target", target_organ_mm=[70, 0, 0])
    bench.suite.send("drift", mm_per_min=180)
    bench.run(1)
    bench.suite.send("drift")
    bench.task("train", seconds=4)
    assert abs(bench.image().residual_mm(3).mean()) < 0.4
    assert bench.status().why_not_armable == ""

    bench.task("train", seconds=3, new_reference=True)
    assert bench.image().residual_mm(3).mean() == pytest.approx(3, abs=0.5)
    with pytest.raises(InputError, match="Set the target"):
        bench.command("arm")


def test_another_table_has_its_own_zero_so_the_target_must_be_set_again(bench, table):
    bench.arm().command("load_table", content=table)
    status = bench.status()
    assert (status.state, status.organ_to_scanner, status.gate_armed) == ("stale", None, False)
    bench.run(0.1)
    assert "Set the target" in bench.status().why_not_armable


def test_an_oblique_plane_and_the_target_turn_about_the_named_centre(make_bench, table):
    plane = pose(OBLIQUE, [40, 5, -12])
    bench = make_bench(replace(MappingTable.from_bytes(table), axes=TURNING).to_bytes(), plane=plane)
    bench.command("set_target", target_organ_mm=[70, 0, 0])
    bench.image(1.5)
    with bench.record() as record:
        position_mm = record.positions.position_mm[-1, 0]
    turn, centre = Rotation.from_rotvec([0.01 * position_mm, 0, 0]), TURNING.centre_ras_mm

    def moved(point):
        return centre + turn.apply(point - centre) + [0, 0, position_mm]

    assert abs(position_mm) > 5
    np.testing.assert_allclose(bench.wire.planes[-1], pose(turn.as_matrix() @ OBLIQUE, moved(plane[:3, 3])), atol=1e-9)
    np.testing.assert_allclose(bench.live.gate.target_ras_mm, moved(np.array([70, 0, 0])))


def test_a_corrected_image_is_stored_in_the_organ_frame_and_any_other_as_it_came(bench):
    came = []

    def keep(shot):
        came.extend([shot.image] if shot.image else [])

    bench.run(2, each=keep)
    n_corrected = len(came)
    bench.command("set_correction", on=False)
    bench.run(2.5, each=keep)
    with bench.record() as record:
        stored = list(record.images.items())
    assert max(abs(plane_of(image.ijk_to_ras, image.pixels.shape)[2, 3]) for image in came) > 5
    for each in stored[:n_corrected]:
        assert each.corrected
        np.testing.assert_allclose(plane_of(each.image.ijk_to_ras, each.image.pixels.shape), PLANE, atol=1e-6)
    for each, image in zip(stored[n_corrected:], came[n_corrected:], strict=True):
        assert not each.corrected
        np.testing.assert_array_equal(each.image.ijk_to_ras, image.ijk_to_ras)
    # The image during which correction ended is in neither frame.
    assert [stored[row].lost for row in (n_corrected - 1, n_corrected, -1)] == [False, True, False]


@pytest.mark.parametrize("flips", [np.eye(4), np.eye(4)[:, [1, 0, 2, 3]], np.diag([1.0, -1, -1, 1])])
def test_an_image_turned_about_its_own_centre_is_turned_back_however_its_pixels_are_ordered(flips):
    plane = pose(OBLIQUE, TURNING.centre_ras_mm)
    steering, sent = steered(replace(TURNING, translation_ras=np.zeros((1, 3))), plane, range(-20, 21))
    placed, corrected, _ = steering.settle(an_image(sent[33] @ flips), True, 50)
    assert corrected
    np.testing.assert_allclose(placed.ijk_to_ras, an_image(plane @ flips).ijk_to_ras, atol=1e-9)


@pytest.mark.parametrize("elsewhere", [pose(PLANE[:3, :3], [0, 9, 0]), np.eye(4)], ids=["another slice", "localiser"])
def test_an_image_in_a_plane_that_was_never_sent_stays_in_the_scanner_frame(elsewhere):
    steering, _ = steered(MotionAxes.along("S"), PLANE, range(5))
    image = an_image(elsewhere)
    assert steering.settle(image, True, 50)[:2] == (image, False)


@pytest.mark.parametrize(("late_s", "stamped"), [(0, True), (0.6, True), (0.6, False)])
def test_an_image_is_taken_to_begin_no_later_than_it_did_even_if_late_or_one_of_a_pair(late_s, stamped):
    steering = Steering(None)
    for start_s in range(5):
        arrival_s = start_s + 1 + late_s
        steering.spoils(Readout(np.zeros((1, 4)), arrival_s, 500 + arrival_s if stamped else np.nan), True)
        began_s = [steering.began_s(an_image(PLANE, arrival_s + wait_s, 500.5 + start_s)) for wait_s in (0, 0.01)]
    assert began_s[0] == began_s[1]
    assert 4 - (not stamped) - 1e-9 <= began_s[0] <= 4 + 1e-9


def test_unlabelled_readouts_stay_in_doubt_until_a_scanner_that_follows_images_begins_another():
    steering, _ = steered(MotionAxes.along("S"), PLANE, [0], per_image=True)
    line = Readout(np.zeros((1, 4)), 0.9, line=7)
    assert steering.spoils(line, True)
    steering.began_s(an_image(PLANE, 1.0))
    assert not steering.spoils(replace(line, arrival_time_s=1.1), True)


@pytest.mark.parametrize("reports_plane", [True, False])
def test_each_readout_keeps_the_plane_that_was_applied_or_none(make_bench, table, reports_plane):
    bench = make_bench(table, suite={"reports_plane": reports_plane}).image(1.5)
    with bench.record() as record:
        headers = record.planes
    applied_mm = bench.suite.truth().plane_centre_ras_mm
    assert np.ptp(applied_mm[:, 2]) > 5
    assert headers.corrected.all()
    np.testing.assert_array_equal(headers.plane_to_ras[:, :3, 3], applied_mm if reports_plane else np.nan * applied_mm)


def test_training_freezes_the_navigators_own_plane_so_readouts_need_no_labels(make_bench, table):
    bench = make_bench(table, suite={"reports_plane": False}, plane=pose(OBLIQUE, [0, 0, 20])).image(1.5)
    bench.command("train", seconds=4)
    with pytest.raises(InputError, match="training first"):
        bench.command("set_plane", plane_to_organ=PLANE)
    bench.run(4)
    truth = bench.suite.truth()
    assert not truth.plane_centre_ras_mm[truth.sequence == "navigator"].any()
    bench.outcome()
    assert bench.task("verify", seconds=6)["delay_s"] == pytest.approx(0.027, abs=0.006)
    assert rms(bench.image().residual_mm(3)) < 0.4


def test_a_zero_in_an_unknown_plane_cannot_be_kept_in_a_prescribed_one(make_bench, table):
    trained = MappingTable.from_bytes(table)
    trained.navigator["plane_to_ras"] = np.full((4, 4), np.nan)
    with pytest.raises(InputError, match="unknown plane"):
        make_bench(trained.to_bytes()).command("train")


def test_a_real_scanner_is_not_steered_and_the_gate_not_armed_without_a_direction(make_bench, table):
    bench = make_bench(replace(MappingTable.from_bytes(table), axes=None).to_bytes(), scanner={"simulated": False})
    bench.image(1)
    bench.command("confirm_phase_sign", sign=1)
    status = bench.status()
    assert (status.state, status.n_planes, status.organ_to_scanner) == ("tracking", 0, None)
    assert not bench.suite.truth().plane_centre_ras_mm.any()
    for attempt in (bench.arm, lambda: bench.command("verify")):
        with pytest.raises(InputError, match=r"scanner\.directions"):
            attempt()


def test_training_on_a_real_scanner_does_not_guess_the_direction(make_bench):
    bench = make_bench(scanner={"simulated": False})
    bench.task("train", seconds=3)
    assert bench.live.table.axes is None
    assert "scanner.directions" in bench.status().why_not_steering


@pytest.mark.parametrize("reports_plane", [True, False])
@pytest.mark.parametrize("amplitude_mm", [4, 12])
def test_a_reversed_direction_fails_verification_which_stops_correction_for_good(
    make_bench, table, reports_plane, amplitude_mm
):
    suite = {"reports_plane": reports_plane, "amplitude_mm": amplitude_mm}
    settings = {"scanner": {"simulated": False, "directions": ["I"]}, "suite": suite}
    bench = make_bench(table, **settings)
    result = bench.task("verify", seconds=3)
    assert not result["passed"]
    assert "sign of scanner.directions" in result["summary"][0]
    bench.command("verify")
    bench.command("cancel")
    bench.close()
    resumed = make_bench(path=bench.path, resume=True, **settings)
    resumed.command("start_tracking")
    resumed.command("confirm_phase_sign", sign=1)
    resumed.image(1)
    assert not bench.live.correcting
    assert not resumed.suite.truth().plane_centre_ras_mm.any()
    with pytest.raises(InputError, match=r"An alarm is on\. Failed"):
        resumed.arm()


def test_the_scanners_own_plane_is_adopted_unless_it_is_sheared(make_bench, table):
    bench = make_bench(table, plane=None)
    bench.feed.on_image(an_image(pose([[1, 0.5, 0], [0, 1, 0], [0, 0, 1]], [0, 0, 0]), bench.now_s))
    assert bench.status().why_not_steering == "Prescribe a plane first."
    np.testing.assert_array_equal(bench.image().status().plane_to_organ, PLANE)
