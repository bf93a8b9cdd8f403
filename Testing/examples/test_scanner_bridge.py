import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from BiometricNavLib.link.endpoints import Server
from BiometricNavLib.link.igtl_codec import encode
from BiometricNavLib.link.igtl_messages import StatusMessage, StringMessage, TransformMessage
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.signals_codec import readout_from_image, scan_from_image
from Resources.Examples import scanner_bridge as bridge
from Testing.link.peers import OBLIQUE, Log, igtl_frame, poll_until, pose

PLANE = pose(OBLIQUE, [12.5, -40, 71])
SAMPLES = np.random.default_rng(0).normal(size=(3, 128)).view(complex)


class FakeScanner:
    """Acquires one readout each time that it is asked, while it runs."""

    def __init__(self):
        self.planes, self.calls, self.images, self.count = [], [], [], 0
        self.awake, self.asleep = threading.Event(), threading.Event()
        self.awake.set()

    def start(self, navigator):
        self.calls.append("navigator" if navigator else "imaging")

    def stop(self):
        self.calls.append("stop")

    def set_plane(self, plane_to_ras):
        self.planes.append(plane_to_ras)

    def acquired(self):
        if not self.awake.is_set():
            self.asleep.set()
            self.awake.wait(30)
        if self.images:
            return [self.images.pop()]
        if self.calls[-1:] in ([], ["stop"]):
            return []
        line = None if self.calls[-1] == "navigator" else self.count % 8
        plane_to_ras, count = (self.planes[-1] if self.planes else None), self.count
        self.count += 1
        return [bridge.Readout(SAMPLES, 220, 100 + 0.01 * count, count, line, plane_to_ras)]


@pytest.fixture
def site():
    log, scanner = Log(), FakeScanner()
    with ThreadPoolExecutor(1) as pool, Loop() as loop:
        engine = Server(loop, log.handlers)
        running = pool.submit(bridge.run, scanner, "127.0.0.1", engine.port)
        poll_until(loop, lambda: engine.connections)
        yield SimpleNamespace(
            engine=engine,
            scanner=scanner,
            running=running,
            messages=log.messages,
            until=lambda condition: poll_until(loop, condition),
            command=lambda text: engine.send(encode(StringMessage("CMD_7", text))),
        )
        scanner.awake.set()


def test_navigators_arrive_whole_and_in_order_without_a_plane(site):
    site.command("START_NAVIGATOR")
    site.until(lambda: len(site.messages) >= 300)
    assert {message.name for message in site.messages} == {"READOUT"}
    for count, readout in enumerate(readout_from_image(message, 0) for message in site.messages):
        assert (readout.trigger, readout.line, readout.plane_to_ras) == (count, None, None)
        assert (readout.source_time_s, readout.field_of_view_mm) == pytest.approx((100 + 0.01 * count, 220))
        assert np.array_equal(readout.samples, SAMPLES.astype(np.complex64))


def test_readouts_carry_the_last_oblique_plane_through_silence(site):
    site.engine.send(encode(TransformMessage("PLANE_0", PLANE, metadata={"valid": "1"})))
    site.engine.send(encode(TransformMessage("PLANE_1", np.eye(4))) + encode(StatusMessage("STATUS")))
    site.command("START_SEQUENCE")
    site.until(lambda: len(site.messages) >= 20)
    for count, readout in enumerate(readout_from_image(message, 0) for message in site.messages):
        assert readout.line == count % 8
        assert readout.plane_to_ras == pytest.approx(PLANE, abs=1e-4)
        assert readout.field_of_view_mm == pytest.approx(220)


@pytest.mark.parametrize("scale", [1, 1 + 2j])
def test_an_image_lands_where_the_scanner_put_it(site, scale):
    pixels, ijk_to_ras = scale * np.arange(24).reshape(2, 3, 4), PLANE * [0.9, 1.3, 5, 1]
    site.scanner.images.append(bridge.Image(pixels, ijk_to_ras, 0))
    site.until(lambda: site.messages)
    image = scan_from_image(site.messages[0], 0)
    assert np.array_equal(image.pixels, pixels)
    assert image.ijk_to_ras == pytest.approx(ijk_to_ras, abs=1e-4)
    assert np.isnan(image.source_time_s)


def test_a_stalled_bridge_skips_old_planes_but_no_command(site):
    site.scanner.awake.clear()
    site.until(site.scanner.asleep.is_set)
    for z_mm in range(2000):
        site.engine.send_latest("plane", encode(TransformMessage("PLANE_0", pose(OBLIQUE, [0, 0, z_mm]))))
        if z_mm % 1000 == 10:
            for command in ("START_NAVIGATOR", "START_UP", "STOP_SEQUENCE"):
                site.command(command)
    site.scanner.awake.set()
    site.until(lambda: len(site.scanner.calls) == 4 and site.scanner.planes[-1][2, 3] == 1999)
    assert site.scanner.calls == ["navigator", "stop"] * 2
    assert len(site.scanner.planes) < 20


def test_a_message_that_comes_in_pieces_is_read_whole():
    data = encode(TransformMessage("PLANE_0", PLANE))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(data[:20])
        rest = threading.Timer(0.02, ours.sendall, [data[20:]])
        rest.start()
        assert bridge.drain(theirs)[0] == pytest.approx(PLANE, abs=1e-5)
        rest.join()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "closed"),
        (encode(TransformMessage("PLANE_0", PLANE))[:-1] + b"?", "corrupt"),
        (igtl_frame(b"IMAGE", bytes(70_000))[:58], "too large"),
    ],
    ids=["closed", "corrupt", "large"],
)
def test_a_failed_link_stops_the_sequence(site, data, cause):
    site.engine.send(data) if data else site.engine.close()
    with pytest.raises(ConnectionError, match=cause):
        site.running.result(30)
    assert (site.scanner.calls, site.scanner.planes) == (["stop"], [])
