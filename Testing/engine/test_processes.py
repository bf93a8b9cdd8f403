"""The engine as a child process, on real sockets."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.engine import Engine
from BiometricNavLib.engine.process import EngineProcess
from BiometricNavLib.engine.status import IMAGE_NAME, ORGAN_NAME, PLANE_NAME
from BiometricNavLib.engine.virtual import suite_profile
from BiometricNavLib.errors import DeviceError, InputError, RecordError
from BiometricNavLib.geometry import plane_of
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import ImageMessage, StringMessage, TransformMessage
from BiometricNavLib.link.signals_codec import image_from_echo
from BiometricNavLib.procedure.keeper import Keeper
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.replay import compare_with_live
from BiometricNavLib.signals import Echo
from BiometricNavLib.simulation.suite_process import SuiteProcess
from BiometricNavLib.simulation.virtual_suite import VirtualSuite
from Testing.engine.bench import LISTENING, PLANE, a_profile, even_breaths, wait_until

posix_only = pytest.mark.skipif(os.name == "nt", reason="suspends a process")
LIGHT = {"repetition_time_s": 0.03}
"""100 shots a breath. A suite that cannot keep to real time cannot be trained on."""


def dial(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def listener():
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(60)
    return server


def calling(server):
    return {"role": "client", "port": server.getsockname()[1]}


def messages(peer):
    parser = IgtlParser()
    while data := peer.recv(65_536):
        yield from parser.feed(data)


def wait_for_echoes(engine, count):
    wanted = engine.status.n_echoes + count
    engine.wait(lambda: engine.status.n_echoes >= wanted)


@pytest.fixture(scope="module")
def resting_echo():
    return next(VirtualSuite(even_breaths(sequence="navigator")).run(1)).echo.samples


@pytest.fixture(scope="module")
def procedure(tmp_path_factory):
    """Trained live and imaging, with a therapy port."""
    path = tmp_path_factory.mktemp("procedure") / "a.bnav"
    with (
        SuiteProcess(even_breaths(echo_port=0, scanner_port=0, **LIGHT)) as suite,
        EngineProcess(suite_profile(suite, stale_after_s=10, gate={"address": LISTENING}), path) as engine,
    ):
        engine.wait(lambda: engine.status.connections.get("scanner") and engine.status.connections["digitizer"])
        engine.command("train", seconds=900)
        wait_for_echoes(engine, 210)
        engine.wait(lambda: engine.status.coverage)
        engine.command("finish")
        engine.wait_for_task()
        engine.command("set_sequence", sequence="imaging")
        engine.wait(lambda: engine.status.state == "tracking" and engine.status.n_images)
        yield suite, engine, path


def test_the_loop_closes_over_sockets_and_replay_is_exact(procedure):
    suite, engine, path = procedure
    first = suite.truth().trigger[-1]
    wait_for_echoes(engine, 100)
    truth = suite.truth(first)
    # A late plane is still one of the organ's own positions, so the ranges agree however busy the machine is.
    assert np.ptp(truth.plane_centre_ras_mm[:, 2]) == pytest.approx(np.ptp(truth.displacement_ras_mm[:, 2]), abs=2)
    assert np.corrcoef(truth.plane_centre_ras_mm[:, 2], truth.displacement_ras_mm[:, 2])[0, 1] > 0.5
    with open_record(path) as record:
        n_tracked, n_different, _ = compare_with_live(record)
    assert (n_tracked > 50, n_different) == (True, 0)


def test_the_viewer_gets_poses_and_images_only_after_its_token_and_may_prescribe(procedure):
    _, engine, _ = procedure
    moved = PLANE.copy()
    moved[1, 3] = 6
    plane = encode(TransformMessage(PLANE_NAME, moved))
    for opening in (plane, encode(StringMessage("Token", "wrong")) + plane):
        with dial(engine.greeting["viewer_port"]) as stranger, suppress(ConnectionResetError):
            stranger.sendall(opening)
            assert stranger.recv(1) == b""
    engine.command("disarm")
    assert engine.status.plane_to_organ[1, 3] == 0
    with dial(engine.greeting["viewer_port"]) as viewer:
        viewer.sendall(encode(StringMessage("Token", engine.token)) + plane)
        valid = (message for message in messages(viewer) if message.metadata["valid"] == "1")
        organ = next(message for message in valid if message.name == ORGAN_NAME)
        image = next(message for message in valid if message.name == IMAGE_NAME and message.ijk_to_ras[1, 3] > 5)
    assert float(image.metadata["time_s"]) > float(organ.metadata["time_s"]) > 0
    assert image.metadata["frame"] == "organ"
    np.testing.assert_allclose(plane_of(image.ijk_to_ras, image.pixels.shape), moved, atol=1e-3)


def test_a_viewer_a_therapy_device_and_a_parent_that_stop_reading_cost_no_echo(procedure):
    _, engine, path = procedure
    with dial(engine.greeting["viewer_port"]) as viewer, dial(engine.greeting["gate_port"]):
        viewer.sendall(encode(StringMessage("Token", engine.token)))
        with open_record(path) as record:
            wanted = len(record.echoes) + 70
            wait_until(lambda: len(record.echoes) > wanted)
            np.testing.assert_array_equal(np.diff(record.echoes.times().trigger), 1)
    engine.wait(lambda: engine.status.n_echoes > wanted)
    assert not engine.status.alarms


def test_a_refusal_comes_back_as_its_own_class_and_an_old_outcome_is_not_taken_for_a_new_one(procedure):
    _, engine, _ = procedure
    with pytest.raises(InputError, match="three finite numbers"):
        engine.command("set_target", target_organ_mm=[0, 0])
    engine.command("train")
    engine.command("cancel")
    engine.command("test_wiring", seconds=1)
    assert "missed_triggers" in engine.wait_for_task()


@posix_only
def test_an_engine_that_hangs_or_dies_is_not_shown_as_tracking_and_its_gate_falls_silent(procedure):
    _, engine, path = procedure
    engine.wait(lambda: engine.status.state == "tracking")
    with dial(engine.greeting["gate_port"]) as device:
        psutil.Process(engine.pid).suspend()
        engine.wait(lambda: engine.status.reason == "the engine is not answering")
        assert (engine.status.state, engine.status.organ_to_scanner) == ("stale", None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("BiometricNavLib.engine.process._HUNG_S", 0.4)
            for command in ("start_tracking", "disarm"):
                with pytest.raises(DeviceError, match="not answering"):
                    engine.command(command)
        heard = []
        engine.on_event = heard.append
        psutil.Process(engine.pid).resume()
        engine.wait(lambda: any(event.get("command") == "disarm" for event in heard))
        assert ["refused" in event for event in heard if event["event"] == "action"] == [True, False]
        engine.wait(lambda: engine.status.state == "tracking" and engine.status.connections["therapy device"])
        psutil.Process(engine.pid).kill()
        with pytest.raises(DeviceError, match="has ended"):
            engine.wait(lambda: False)
        assert {message.text for message in messages(device)} == {"CLOSED"}
    assert (engine.status.state, engine.status.organ_to_scanner, engine.status.gate_open) == ("stopped", None, False)
    with open_record(path) as record:
        assert record.state == "interrupted"


def test_a_scanner_that_calls_in_and_sends_mrd_can_train_and_a_killed_worker_only_fails_its_task(tmp_path):
    with listener() as spare:
        echo_port = spare.getsockname()[1]
    digitizer = {"address": {"role": "client", "port": echo_port}}
    profile = a_profile({"mrd": {"port": 0}, "mrd_tick_s": 0.0025}, digitizer, stale_after_s=10)
    with Engine(profile, tmp_path / "a.bnav") as engine:
        ports, work, events = engine.ports, engine.workflow.tasks, []
        engine.live.journal.listener = events.append

        def outcome():
            return [event for event in events if event["event"] == "task"][-1]

        settings = even_breaths(scanner_is_client=True, **ports, **LIGHT)
        with SuiteProcess(settings) as suite:
            suite.wait_ready()
            engine.run(lambda: engine.digitizer.connected and engine.live.scanner.connected)
            engine.command("train")
            os.kill(work.worker.child.pid, signal.SIGTERM)
            engine.run(lambda: not work.current)
            assert "The worker has ended" in outcome()["error"]
            engine.command("train", seconds=900)
            engine.run(lambda: engine.live.telemetry.n_readouts > 210)
            engine.command("finish")
            engine.run(lambda: not work.current)
            assert outcome().keys() == {"event", "task", "result"}, outcome()
            engine.run(lambda: engine.live.steering.n_sent > 100)
            assert np.ptp(suite.truth().plane_centre_ras_mm[:, 2]) > 8
        engine.run(lambda: "scanner" in engine.live.journal.alarms)
        assert engine.status().connections == {"digitizer": False, "scanner": False}


def test_a_large_volume_is_recorded_whole_and_shown_by_its_middle_slice_while_tracking(table, tmp_path):
    volume, ijk_to_ras = np.arange(5 * 512**2, dtype=np.float32).reshape(5, 512, 512), np.diag([1.0, 1, 3, 1])
    with (
        Engine(a_profile(), tmp_path / "a.bnav", table=table) as engine,
        dial(engine.open_viewer("token")) as viewer,
        dial(engine.ports["scanner_port"]) as scanner,
        ThreadPoolExecutor() as peers,
    ):
        viewer.sendall(encode(StringMessage("Token", "token")))
        engine.run(lambda: engine.live.viewer.endpoint.connections)
        peers.submit(scanner.sendall, encode(ImageMessage("MR", volume, ijk_to_ras)))
        shown = peers.submit(next, (message for message in messages(viewer) if message.name == IMAGE_NAME))
        engine.run(shown.done)
    np.testing.assert_array_equal(shown.result().pixels, volume[2:3])
    np.testing.assert_allclose(shown.result().ijk_to_ras[:3, 3], [0, 0, 6])
    with open_record(tmp_path / "a.bnav") as record:
        np.testing.assert_array_equal(record.images[0], volume)


def test_a_scanner_that_stops_reading_is_cut_off_and_gets_no_backlog_when_it_returns(table, resting_echo):
    with listener() as scanner:
        scanner.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with Engine(a_profile({"address": calling(scanner)}, stale_after_s=10), table=table) as engine:
            live = engine.live
            engine.command("set_plane", plane_to_organ=PLANE)
            engine.run(lambda: live.scanner.connected)

            def pulse(stamp_s=np.nan):
                engine.echo_feed.on_echo(Echo(resting_echo, time.perf_counter(), stamp_s))

            with scanner.accept()[0]:
                engine.run(lambda: pulse() or live.scanner.lagging or any(pulse() for _ in range(20)))
                engine.run(lambda: pulse() or "scanner" in live.journal.alarms)
            assert "took no data" in live.journal.alarms["scanner"]
            assert live.state == "tracking"
            engine.run(lambda: live.scanner.connected)
            with scanner.accept()[0] as again:
                pulse(1234.0)
                assert next(messages(again)).time_s == 1234
            assert not live.journal.alarms


@pytest.mark.parametrize("patience_s", [0, 600])
def test_a_scanner_that_falls_behind_gets_the_newest_plane_or_with_patience_every_one(patience_s):
    with listener() as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with Engine(a_profile({"address": calling(server)})) as engine:
            scanner, parser, stamps_s = engine.live.scanner, IgtlParser(), []
            scanner.patience_s = patience_s
            engine.run(lambda: scanner.connected)
            for stamp_s in range(1, 1001):
                scanner.send_plane(PLANE, stamp_s)
            with server.accept()[0] as peer:
                peer.setblocking(False)
                while stamps_s[-1:] != [1000]:
                    with suppress(BlockingIOError):
                        stamps_s += [message.time_s for message in parser.feed(peer.recv(65_536))]
                    engine.loop.poll(0.001)
            n_skipped = engine.status().n_planes_skipped
    assert stamps_s == [*range(1, 1000 - n_skipped), 1000]
    assert (n_skipped > 500) if not patience_s else (n_skipped == 0)


@posix_only
def test_unstamped_echoes_that_waited_out_a_stall_are_recorded_but_not_answered(table, resting_echo, tmp_path):
    echo = encode(image_from_echo(Echo(resting_echo, 0), "ECHO"))
    with listener() as source:
        profile = a_profile({"follows": "record"}, {"address": calling(source)}, stale_after_s=0.5)
        with EngineProcess(profile, tmp_path / "a.bnav", table=table) as engine, source.accept()[0] as peer:
            engine.wait(lambda: engine.status.connections.get("digitizer"))
            psutil.Process(engine.pid).suspend()
            peer.sendall(echo * 16)
            time.sleep(0.7)
            psutil.Process(engine.pid).resume()
            engine.wait(lambda: engine.status.n_echoes == 16)
            assert engine.status.reason == "echoes arrive late"
            engine.wait(lambda: engine.status.state == "tracking" or peer.sendall(echo))
    with open_record(tmp_path / "a.bnav") as record:
        assert not record.positions.valid[:16].any()


def test_ten_thousand_echoes_among_commands_and_images_are_all_recorded_in_order(tmp_path):
    def echo(number):
        return encode(image_from_echo(Echo(np.full(64, number, np.int16), 0, 100 + number / 1024, number), "ECHO"))

    with listener() as source, listener() as scanner:
        profile = a_profile({"address": calling(scanner)}, {"address": calling(source)})
        with (
            EngineProcess(profile, tmp_path / "a.bnav") as engine,
            source.accept()[0] as echoes,
            scanner.accept()[0] as images,
        ):
            for batch in range(500):
                echoes.sendall(b"".join(map(echo, range(20 * batch, 20 * batch + 20))))
                if not batch % 50:
                    images.sendall(encode(ImageMessage("MR", np.full((1, 256, 256), batch, np.float32), np.eye(4))))
                engine.command("report_temperature", peak_change_c=batch)
            images.sendall(encode(ImageMessage("READOUT", np.ones((1, 1, 8)), np.eye(4))))
            engine.wait(lambda: (engine.status.n_echoes, engine.status.n_images) == (10_000, 10))
            engine.wait(lambda: engine.status.alarms)
            engine.close()
    with open_record(tmp_path / "a.bnav") as record:
        assert (record.state, record.summary()["dropped"], engine.failure) == ("complete", {"readouts": 1}, "")
        np.testing.assert_array_equal(record.echoes[:][:, 0], np.arange(10_000))
        np.testing.assert_array_equal(record.echoes.times().source_time_s, 100 + np.arange(10_000) / 1024)
        np.testing.assert_array_equal(record.images[:][:, 0, 0, 0], np.arange(0, 500, 50))
        assert [event.details["arguments"]["peak_change_c"] for event in record.events("action")] == list(range(500))
        assert [event.details["source"] for event in record.events("alarm")] == ["readouts"]


def test_an_engine_that_cannot_start_says_why(tmp_path):
    (tmp_path / "a.bnav").write_text("precious")
    with EngineProcess(a_profile(), tmp_path / "a.bnav") as engine:
        with pytest.raises(DeviceError, match="exists"):
            engine.wait_ready()
        with pytest.raises(InputError, match="No task"):
            engine.wait_for_task()
    assert (tmp_path / "a.bnav").read_text() == "precious"


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_an_engine_stopped_on_a_full_disk_says_so_and_completes_its_record_once_there_is_room(tmp_path, monkeypatch):
    import resource

    monkeypatch.setattr("BiometricNavLib.engine.process._HOPELESS_S", 0.05)
    engine = EngineProcess(Profile.load("virtual-biopsy"), tmp_path / "a.bnav")
    engine.wait_ready()
    limits = resource.prlimit(engine.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    engine.command("set_target", target_organ_mm=[1, 2, 3])
    engine.wait(lambda: "cannot be written" in "".join(engine.status.alarms))
    with pytest.raises(RecordError, match="waits in memory"):
        Keeper(tmp_path / "a.bnav", engine.command).keep("note", {"text": "kept"})
    with pytest.raises(DeviceError, match="Free some space"), engine:
        assert not engine.status.recording
    resource.prlimit(engine.pid, resource.RLIMIT_FSIZE, limits)
    wait_until(lambda: not engine.running)
    with open_record(tmp_path / "a.bnav") as record:
        assert (record.state, record.events("action")[0].details["command"]) == ("complete", "set_target")
        assert len(record.versions("object", "note")) == 1


def test_the_engine_closes_its_record_when_its_parent_dies(tmp_path):
    code = f"""
import os
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.process import EngineProcess
engine = EngineProcess(Profile.load("simulator"), {str(tmp_path / "a.bnav")!r})
engine.wait(lambda: engine.status.n_echoes > 5)
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)

    def is_complete():
        with open_record(tmp_path / "a.bnav") as record:
            return record.state == "complete"

    wait_until(lambda: not (tmp_path / "a.bnav-wal").exists())
    wait_until(is_complete)


def test_the_handle_needs_only_numpy():
    code = """
import sys
import numpy
before = {name.partition(".")[0] for name in sys.modules}
import BiometricNavLib.engine.process, BiometricNavLib.engine.status, BiometricNavLib.engine.virtual
print(*{name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["BiometricNavLib"]
