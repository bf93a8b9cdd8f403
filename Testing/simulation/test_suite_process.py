import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from BiometricNavLib.errors import DeviceError, InputError
from BiometricNavLib.link.endpoints import LOOPBACK, Client, Server
from BiometricNavLib.link.igtl_codec import encode
from BiometricNavLib.link.igtl_messages import StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.mrd_convert import SIEMENS_TICK_S, TickClock
from BiometricNavLib.link.mrd_stream import MrdParser
from BiometricNavLib.link.signals_codec import echo_from_image, readout_from_image, scan_from_image
from BiometricNavLib.simulation.suite_process import SuiteProcess
from BiometricNavLib.simulation.suite_settings import CLOCK_START_S, SuiteSettings
from Testing.link.peers import OBLIQUE, Log, poll_until, pose

PLANE = pose(OBLIQUE, (5, -6, 7))


def a_process(**settings):
    return SuiteProcess(SuiteSettings(**{"echo_port": 0, "scanner_port": 0, "matrix": 32, "n_samples": 512} | settings))


def connect(loop, port):
    log = Log()
    client = Client(loop, log.handlers, LOOPBACK, port)
    poll_until(loop, lambda: client.connections)
    return client, log


def named(log, name):
    return [message for message in log.messages if message.name == name]


def test_the_suite_obeys_commands_and_planes_over_its_sockets():
    with a_process() as suite, Loop() as loop:
        poll_until(loop, lambda: suite.poll() or suite.greeting)
        (digitizer, echoes), (scanner, scans) = connect(loop, suite.echo_port), connect(loop, suite.scanner_port)
        scanner.send(encode(StringMessage("CMD_1", "START_NAVIGATOR")))
        poll_until(loop, lambda: len(scans.messages) > 3)
        for name, matrix in (("PLANE_0", PLANE), ("PLANE_0", 2 * PLANE), ("PLANE_1", np.eye(4))):
            scanner.send(encode(TransformMessage(name, matrix)))
        scanner.send(encode(StringMessage("CMD", "START_SEQUENCE")))
        poll_until(loop, lambda: named(scans, "MR Image"))
        scanner.send(encode(StringMessage("CMD", "STOP_SEQUENCE")))
        digitizer.send(encode(StringMessage("TRIGGER", "free")))
        poll_until(loop, lambda: sum(not echo.metadata for echo in echoes.messages) > 10)
        truth = suite.truth()
        poll_until(loop, lambda: len(named(scans, "READOUT")) >= len(truth.trigger))

    readouts = [readout_from_image(message, 0) for message in named(scans, "READOUT")]
    assert [readout.trigger for readout in readouts] == truth.trigger.tolist()
    assert [readout.line is None for readout in readouts] == (truth.sequence == "navigator").tolist()
    assert [readout.source_time_s - CLOCK_START_S for readout in readouts] == pytest.approx(truth.time_s, abs=1e-6)
    central = next(readout for readout in readouts if readout.line == 16)
    assert central.plane_to_ras == pytest.approx(PLANE, abs=1e-4)
    image = scan_from_image(named(scans, "MR Image")[0], 0)
    assert image.source_time_s == central.source_time_s
    assert image.ijk_to_ras @ [15.5, 15.5, 0, 1] == pytest.approx(PLANE[:, 3], abs=1e-4)
    echo = echo_from_image(named(echoes, "ECHO")[central.trigger], 0)
    assert (echo.trigger, echo.source_time_s, echo.samples.dtype) == (central.trigger, central.source_time_s, np.int16)


def test_the_scanner_can_call_its_peers_and_stream_mrd_while_the_patient_shifts():
    with Loop() as loop:
        scans, raw = Log(), Log(lambda: MrdParser(TickClock(SIEMENS_TICK_S)))
        ports = {"scanner_port": Server(loop, scans.handlers).port, "mrd_port": Server(loop, raw.handlers).port}
        with a_process(scanner_is_client=True, sequence="imaging", **ports) as suite:
            shifted_s = suite.send("shift", mm=np.float32(4)) + 0.5
            with pytest.raises(InputError, match="sneeze"):
                suite.send("sneeze")
            poll_until(
                loop,
                lambda: len(raw.messages) > 1 and raw.messages[-1].source_time_s > CLOCK_START_S + shifted_s + 0.01,
            )
            truth = suite.truth(raw.messages[-1].trigger)
    assert truth.displacement_ras_mm[0, 0] == 4
    assert raw.messages[0].encodings[0].matrix == (32, 32, 1)
    assert raw.messages[-1].field_of_view_mm == 320
    assert {message.name for message in scans.messages} == {"MR Image"}
    with pytest.raises(DeviceError, match="closed"):
        suite.truth()


def test_the_therapy_device_obeys_a_gate_and_reports_its_output():
    with a_process() as suite, Loop() as loop:
        log = Log()
        gate = Server(loop, log.handlers)
        with pytest.raises(InputError, match="gate"):
            suite.send("sonicate", power_w=8.3, seconds=60, mode="steered")
        suite.connect_gate(gate.port)
        poll_until(loop, lambda: log.messages)
        suite.send("sonicate", power_w=8.3, seconds=60, mode="steered")
        poll_until(loop, lambda: len(log.messages) == 2)
        gate.send(encode(TransformMessage("TARGET", pose(np.eye(3), (40, 0, 0)))))
        gate.send(encode(StringMessage("GATE", "OPEN", time_s=time.time() - 5)))
        gate.send(encode(StringMessage("GATE", "OPEN")))
        poll_until(loop, lambda: len(log.messages) == 4)
        suite.send("stop_sonication")
        poll_until(loop, lambda: len(log.messages) == 5)
        truth = suite.heat_truth()
    waiting = {"power_w": 0, "active": True}
    reports = [json.loads(message.text) for message in named(log, "SONICATION")]
    assert reports == [{"power_w": 0}, waiting, {"power_w": 8.3}, waiting, {"power_w": 0}]
    assert truth.energy_j[-1] == pytest.approx(8.3 * 0.12)
    assert truth.clouds[-1]["centre_mm"][:, 0] == pytest.approx(40)


def test_a_failure_to_start_names_its_cause(tmp_path):
    with (
        socket.create_server((LOOPBACK, 0)) as taken,
        a_process(echo_port=taken.getsockname()[1]) as suite,
        pytest.raises(DeviceError, match="Cannot listen"),
    ):
        suite.wait_ready()
    with pytest.raises(DeviceError, match="Cannot start"):
        SuiteProcess(SuiteSettings(echo_port=0, scanner_port=0), python=tmp_path / "absent")


def test_the_handle_needs_only_numpy_and_its_child_ends_when_the_parent_is_killed():
    parent_source = """if True:
        import sys, threading
        sys.modules.update(dict.fromkeys(["scipy", "fastcrc", "threadpoolctl", "multiprocessing"]))
        from BiometricNavLib.simulation.suite_process import SuiteProcess, SuiteSettings
        suite = SuiteProcess(SuiteSettings(echo_port=0, scanner_port=0, n_samples=512, trigger="free"))
        print(suite.echo_port, threading.active_count(), flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", parent_source], **pipes) as parent, Loop() as loop:
        port, n_threads = map(int, parent.stdout.readline().split())
        _, echoes = connect(loop, port)
        poll_until(loop, lambda: echoes.messages)
        parent.kill()
        poll_until(loop, lambda: echoes.reasons)
    assert n_threads == 1
