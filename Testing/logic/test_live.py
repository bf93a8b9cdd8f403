"""One virtual procedure, shared in order by these tests, against the real engine and suite."""

import socket
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.procedure.record import open_record
from Testing.logic.support import is_alive, open_logic

slicer = pytest.importorskip("slicer")
LESION_MM = np.array([70.0, 0, 0])


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with open_logic(tmp_path_factory.mktemp("records é")) as logic, pytest.MonkeyPatch.context() as patch:
        # Three of these quick breaths, then two.
        patch.setattr("BiometricNavLib.logic.virtual_suite._TRAINING_S", 9)
        patch.setattr("BiometricNavLib.logic.virtual_suite._VERIFICATION_S", 6)
        logic.start_virtual_suite(period_s=3, matrix=64)
        logic.wait()
        yield logic


def until(logic, condition):
    logic.wait(until=condition, timeout_s=30)


def tracking(logic):
    until(logic, lambda: logic.views.tracking_state == "tracking")


def world_position(markup):
    return np.array(markup.GetNthControlPointPositionWorld(0))


def test_one_call_leads_to_verified_tracking(live):
    tracking(live)
    assert live.settings.step == "track"
    assert live.status.delay_s == pytest.approx(0.027, abs=0.02)
    assert {"table", "verify"} <= live.settings.results.keys()
    assert live.views.find("Entries").GetNumberOfRows() == len(live.table)


def test_a_carried_markup_moves_as_the_virtual_organ_does(live):
    marker = live.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    marker.AddControlPoint(*LESION_MM)
    live.carry(marker)
    until(live, lambda: live.views.tracking_state == "tracking" and world_position(marker)[2] < -8)
    shown_mm = world_position(marker) - LESION_MM
    recent_mm = live.suite.truth().displacement_ras_mm[-60:]
    assert np.linalg.norm(recent_mm - shown_mm, axis=1).min() < 0.6

    live.set_target(marker)  # taken while displaced, yet the target is where the marker rests
    assert live.status.target_organ_mm == pytest.approx(LESION_MM)
    live.scene.RemoveNode(marker)


def test_an_oblique_plane_reaches_the_scanner_and_its_image_lands_on_the_organ(live):
    turn = np.radians(20)
    plane = np.eye(4)
    plane[:3, :3] = [[0, np.cos(turn), -np.sin(turn)], [0, np.sin(turn), np.cos(turn)], [1, 0, 0]]
    plane[:3, 3] = LESION_MM
    tracking(live)
    live.set_plane(plane)
    volume = live.views.scanner_image

    def shows_the_plane():
        directions = np.zeros((3, 3))
        volume.GetIJKToRASDirections(directions)
        return np.allclose(directions, plane[:3, :3], atol=1e-4) and volume.GetParentTransformNode()

    until(live, shows_the_plane)
    centre_mm = np.zeros(6)
    volume.GetBounds(centre_mm)  # in its own frame, which is the organ's
    assert centre_mm.reshape(3, 2).mean(axis=1) == pytest.approx(LESION_MM, abs=0.05)
    assert volume.GetParentTransformNode().GetParentTransformNode() is live.views.organ_transform


def test_a_plane_that_the_engine_refuses_is_an_error(live):
    far = np.eye(4)
    far[0, 3] = 1e9
    with pytest.raises(InputError):
        live.set_plane(far)


def test_a_loss_marks_the_scene_and_disarms_the_gate(live):
    tracking(live)
    live.arm()
    live.patient("lift")
    until(live, lambda: live.views.tracking_state == "lost")
    assert not live.status.gate_armed
    assert "while tracking" in live.why_not("arm")
    live.patient("replace")
    tracking(live)
    assert not live.status.gate_armed


def test_a_blocked_window_loses_no_echo_and_holds_up_no_plane(live):
    tracking(live)
    first_s = live.status.time_s
    time.sleep(2)
    until(live, lambda: live.status.time_s > first_s + 2.3)
    with open_record(live.session.record_path) as record:
        positions = record.echoes.during(first_s, first_s + 2).positions()
    assert len(positions.trigger) > 100
    assert (np.diff(positions.trigger) == 1).all()
    assert np.isfinite(positions.sent_mm).mean() > 0.9


def test_streaming_adds_no_nodes(live):
    live.wait(1)
    n_nodes, n_images = live.scene.GetNumberOfNodes(), live.status.n_images
    until(live, lambda: live.status.n_images > n_images + 3)
    assert live.scene.GetNumberOfNodes() == n_nodes


def test_a_frozen_engine_is_shown_as_stale(live):
    tracking(live)
    engine = psutil.Process(live.session.pid)
    with ExitStack() as frozen:
        for process in (engine, *engine.children()):  # On Windows the first may be only a launcher.
            process.suspend()
            frozen.callback(process.resume)
        until(live, lambda: live.views.tracking_state == "stale")
        assert live.status.organ_to_scanner is None
    tracking(live)


def test_an_engine_that_dies_is_reported_and_restarts_on_its_record(live):
    path, n_before = live.session.record_path, live.status.n_echoes
    live.session._link._connector.Stop()  # OpenIGTLinkIF's thread notices a death before the poll does.
    live.disarm()
    psutil.Process(live.session.pid).kill()
    with pytest.raises(DeviceError, match="engine has ended"):
        live.wait(10)
    assert (live.status.state, live.views.tracking_state) == ("stale", "stale")

    live.restart()
    live.wait()
    tracking(live)
    assert not live.status.gate_armed
    assert live.status.target_organ_mm == pytest.approx(LESION_MM)
    with open_record(path) as record:
        assert len(record.runs) == 2
        assert len(record.echoes) > n_before - 60


def test_review_shows_the_recorded_position_and_changes_nothing(live):
    live.open_record()
    live.wait()
    positions = live.review.record.positions
    deep = np.nanargmin(np.where(np.diff(positions.time_s, append=0) > 0, positions.position_mm[:, 0], np.nan))
    live.scrub(positions.time_s[deep])
    live.wait(0.2)  # The live stream must not draw over it.
    pose = slicer.util.arrayFromTransformMatrix(live.views.organ_transform)
    assert pose[:3, 3] == pytest.approx([0, 0, positions.position_mm[deep, 0]])
    assert live.views.tracking_state == "review"

    live.scrub(positions.time_s[np.flatnonzero(positions.similarity < 0.2)[3]])
    assert live.views.tracking_state == "lost"
    live.show_step("track")
    tracking(live)


def test_a_saved_scene_holds_results_but_no_token_and_starts_nothing(live, tmp_path):
    import zipfile

    n_entries, results = len(live.table), live.settings.results
    engine_pid, suite_pid, echo_port = live.session.pid, live.suite.pid, live.suite.echo_port
    token = live.scene.GetFirstNodeByName("Token").GetText().encode()
    live.standalone.save(tmp_path / "a.mrb")
    with zipfile.ZipFile(tmp_path / "a.mrb") as bundle:
        assert not any(token in bundle.read(name) for name in bundle.namelist())

    live.standalone.load(tmp_path / "a.mrb")
    live.wait(0.2)
    assert (live.session, live.suite) == (None, None)
    assert not is_alive(engine_pid)
    assert not is_alive(suite_pid)
    socket.create_server(("127.0.0.1", echo_port)).close()
    assert (len(live.table), live.settings.results) == (n_entries, results)
    assert live.views.tracking_state == "stale"
    with open_record(live.settings.record_path) as record:
        assert record.state == "complete"
