"""The link against pyigtl's client and server, and against the example clients of the C++ library."""

import math
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyigtl
import pytest

from BiometricNavLib.link.endpoints import Client, Server
from BiometricNavLib.link.igtl_codec import encode
from BiometricNavLib.link.igtl_messages import ImageMessage, StatusMessage, StringMessage, TransformMessage
from Testing.link.peers import OBLIQUE, Log, poll_until, pose

EXAMPLES = Path("/usr/share/doc/openigtlink-examples/examples")
HEADERS = Path("/usr/include/openigtlink")
PLANE = pose(OBLIQUE, [11, -23, 37])


def exchange(loop, endpoint, log, peer):
    poll_until(loop, lambda: endpoint.connections and peer.is_connected())
    for count in range(50):
        peer.send_message(pyigtl.ImageMessage(np.full(4096, count, "i2"), device_name="Echo"), wait=False)
    poll_until(loop, lambda: len(log.messages) == 50)
    assert [image.pixels.flat[-1] for image in log.messages] == list(range(50))
    endpoint.send_latest("plane", encode(TransformMessage("PLANE_0", PLANE, metadata={"valid": "1"})))
    answer = peer.wait_for_message("PLANE_0", timeout=20)
    np.testing.assert_allclose(answer.matrix, PLANE, atol=1e-6)
    assert answer.metadata == {"valid": "1"}


def test_pyigtls_client_talks_to_our_server(loop):
    log = Log()
    server = Server(loop, log.handlers)
    with ExitStack() as cleanup:
        peer = pyigtl.OpenIGTLinkClient("127.0.0.1", server.port)
        cleanup.callback(peer.stop)
        exchange(loop, server, log, peer)


def test_our_client_talks_to_pyigtls_server(loop, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # It would keep its handlers for good.
    log = Log()
    with ExitStack() as cleanup:
        peer = pyigtl.OpenIGTLinkServer(port=0, local_server=True)
        cleanup.callback(peer.stop)
        exchange(loop, Client(loop, log.handlers, *peer.server_address), log, peer)


@pytest.fixture(scope="session")
def build_example(tmp_path_factory):
    if not (EXAMPLES.is_dir() and HEADERS.is_dir() and shutil.which("g++")):
        pytest.skip("needs Debian's g++, libopenigtlink-dev and openigtlink-examples")
    folder = tmp_path_factory.mktemp("openigtlink")

    def build(source):
        program = folder / Path(source).name
        command = ["g++", "-w", f"-I{HEADERS}", EXAMPLES / f"{source}.cxx", "-lOpenIGTLink", "-o", program]
        subprocess.run(command, check=True)
        return program

    return build


@pytest.fixture
def run_example(build_example, loop):
    """Starts an example client against a server of ours, and gives the server, its log and the process."""
    with ExitStack() as cleanup:

        def run(source, *arguments):
            log = Log()
            server = Server(loop, log.handlers)
            command = [build_example(source), "127.0.0.1", str(server.port), *arguments]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            poll_until(loop, lambda: log.connections)
            return server, log, process

        yield run


def test_the_cpp_trackers_helix_arrives_in_order(loop, run_example):
    _, log, _ = run_example("Tracker/TrackerClient", "200")
    poll_until(loop, lambda: len(log.messages) >= 10)
    for count, message in enumerate(log.messages[:10]):
        x, y = 50 * math.cos(0.2 * count), 50 * math.sin(0.2 * count)
        np.testing.assert_allclose(message.matrix[:, 3], [x, y, x, 1], atol=1e-3)
        assert message.time_s == pytest.approx(time.time(), abs=60)


def test_the_cpp_status_is_read(loop, run_example):
    _, log, _ = run_example("Status/StatusClient")
    poll_until(loop, lambda: log.messages)
    status = log.messages[0]
    assert (status.name, status.code, status.subcode, status.error_name) == ("Device", 1, 128, "OK!")
    assert status.text.endswith("status message.")


def test_the_cpp_strings_are_read(loop, run_example):
    _, log, _ = run_example("String/StringClient", "200")
    poll_until(loop, lambda: len(log.messages) >= 2)
    assert [message.text for message in log.messages[:2]] == ["OpenIGTLink", "Network"]


def test_the_cpp_image_is_read_and_centred(loop, run_example):
    _, log, _ = run_example("Imager/ImagerClient", "50", EXAMPLES / "Imager/img")
    poll_until(loop, lambda: log.messages)
    image = log.messages[0]
    assert image.pixels.tobytes() == (EXAMPLES / "Imager/img/igtlTestImage1.raw").read_bytes()[: 256 * 256]
    np.testing.assert_allclose(image.ijk_to_ras, pose(np.diag([1, -1, 5]), [-127.5, 127.5, 0]))


def test_the_cpp_receiver_accepts_all_that_we_send(loop, run_example):
    server, _, process = run_example("Receiver/ReceiveClient")
    server.send(
        encode(TransformMessage("PLANE_0", pose([[0, -1, 0], [1, 0, 0], [0, 0, 1]], [11, -23, 37]), time_s=9.5))
    )
    server.send(encode(ImageMessage("MR", np.zeros((2, 3, 5), "i2"), PLANE * [0.5, 2, 4, 1])))
    server.send(encode(StatusMessage("Robot", 13, 7, "TARGETING", "not ready")))
    server.send(encode(StringMessage("CMD_1", "START_SEQUENCE")))
    server.close()
    printed = re.sub(r"\s+", " ", process.communicate(timeout=20)[0])
    for expected in (
        "Time stamp: 9.500000000",
        "0, -1, 0, 11 1, 0, 0, -23 0, 0, 1, 37",
        "Scalar Type : 4 Dimensions : (5, 3, 2) Spacing : (0.5, 2, 4)",
        "Code : 13 SubCode : 7 Error Name: TARGETING Status : not ready",
        "START_SEQUENCE",
    ):
        assert expected in printed
