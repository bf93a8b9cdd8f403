import socket
import struct
import threading
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from BiometricNavLib.errors import InputError, LinkError
from BiometricNavLib.link.connection import SendLimits
from BiometricNavLib.link.endpoints import Client, Server
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import StatusMessage, StringMessage, TransformMessage, token_check
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.link.outbox import Outbox
from BiometricNavLib.link.signals_codec import echo_from_image, image_from_echo
from BiometricNavLib.signals import Echo
from Testing.link.peers import Log, igtl_frame, poll_until, pose


def text(content):
    return encode(StringMessage("Text", content))


def position(count):
    return encode(TransformMessage("PLANE_0", pose(np.eye(3), [0, 0, count])))


def serve_one(loop, dial, **options):
    log = Log()
    server = Server(loop, log.handlers, **options)
    peer = dial(server.port)
    poll_until(loop, lambda: server.connections)
    return server, log, peer


def read_until_end(loop, server, peer):
    """All that reaches a peer once it starts to read."""
    parser, messages = IgtlParser(), []
    peer.setblocking(False)

    def ended():
        if server.connections and not server.connections[0].sending:
            server.close()
        try:
            data = peer.recv(2**20)
        except BlockingIOError:
            return False
        messages.extend(parser.feed(data))
        return not data

    poll_until(loop, ended)
    return messages


def test_ten_thousand_interleaved_echoes_and_commands_all_arrive_in_order_with_their_times(loop):
    log = Log()
    client = Client(loop, Log().handlers, "localhost", Server(loop, log.handlers).port)
    poll_until(loop, lambda: client.connections)
    start_s = time.perf_counter()
    for count in range(5000):
        client.send(encode(image_from_echo(Echo(np.full(2048, count, "i2"), 0, 1 + count / 1024, count), "Echo")))
        client.send(text(str(count)))
    poll_until(loop, lambda: len(log.messages) == 10_000)
    echoes = [echo_from_image(image, 0) for image in log.messages[::2]]
    assert [(echo.trigger, echo.samples[-1], echo.source_time_s) for echo in echoes] == [
        (count, count, 1 + count / 1024) for count in range(5000)
    ]
    assert [int(message.text) for message in log.messages[1::2]] == list(range(5000))
    assert np.all(np.diff([start_s, *log.arrivals_s, time.perf_counter()]) >= 0)


def test_a_peer_that_keeps_up_misses_no_position(loop, dial):
    server, _, peer = serve_one(loop, dial)
    for count in range(500):
        server.send_latest("plane", position(count))
        assert peer.recv(1000) == position(count)
    assert server.skipped == 0


@pytest.mark.parametrize("like_windows", [False, True])
def test_a_peer_that_stops_reading_gets_what_the_systems_held_and_then_the_newest(
    loop, dial, monkeypatch, like_windows
):
    if like_windows:
        monkeypatch.delattr(socket, "TCP_NOTSENT_LOWAT", raising=False)
    server, _, peer = serve_one(loop, dial)
    tracemalloc.start()
    for count in range(10_000):
        server.send_latest("plane", position(count))
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    counts = [message.matrix[2, 3] for message in read_until_end(loop, server, peer)]
    assert held_bytes < 50_000
    assert counts == sorted(counts)
    assert counts[-1] == 9999
    assert server.skipped == 10_000 - len(counts)
    assert len(counts) * len(position(0)) < peer.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) + 16_384


def test_a_withdrawn_position_is_never_sent_and_other_keys_are(loop, dial):
    server, _, peer = serve_one(loop, dial)
    while not server.connections[0].sending:
        server.send(text("x" * 60_000))
    server.send_latest("plane", position(1))
    server.send_latest("gate", text("closed"))
    server.withdraw("plane")
    messages = read_until_end(loop, server, peer)
    assert {message.text[:6] for message in messages} == {"xxxxxx", "closed"}
    assert server.skipped == 1


def test_neither_way_of_sending_starves_the_other():
    outbox, taken = Outbox(), []
    outbox.append(b"1")
    outbox.append(b"2")
    for _ in range(4):
        outbox.replace("plane", b"p")
        outbox.replace("gate", b"g")
        taken.append(outbox.take())
    assert taken == [b"p", b"1", b"g", b"2"]


def test_a_queue_that_overflows_closes_its_connection_with_the_reason(loop, dial):
    server, log, _ = serve_one(loop, dial, limits=SendLimits(queue_bytes=100_000))
    for _ in range(1000):
        server.send(bytes(50_000))
    assert log.reasons == ["The peer reads too slowly: over 100,000 bytes were waiting for it."]


def test_a_stalled_peer_is_dropped(loop, dial):
    server, log, _ = serve_one(loop, dial, limits=SendLimits(stall_s=0.05))
    poll_until(loop, lambda: server.send_latest("image", bytes(50_000)) or log.reasons)
    assert log.reasons == ["The peer took no data for 0.05 s."]


def test_a_flood_does_not_hold_back_another_peer(loop, dial):
    server, log, flooder = serve_one(loop, dial)
    other = dial(server.port)
    poll_until(loop, lambda: len(server.connections) == 2)
    flooder.sendall(text("flood") * 900)
    other.sendall(text("other"))
    poll_until(loop, lambda: len(log.messages) == 901)
    assert [message.text for message in log.messages].index("other") < 200


def test_what_a_peer_sent_before_leaving_is_read_although_replies_fail(loop, dial):
    log = Log()

    def reply(connection, message, _):
        log.messages.append(message)
        connection.send(text("reply"))

    peer = dial(Server(loop, replace(log.handlers, on_message=reply)).port)
    peer.sendall(text("x") * 500)
    peer.close()
    poll_until(loop, lambda: log.reasons)
    assert len(log.messages) == 500


@pytest.mark.parametrize(("tail", "cause"), [(text("lost")[:-1], "cut off"), (text("lost")[:-1] + b"?", "CRC")])
def test_a_broken_stream_closes_with_its_cause_and_the_server_goes_on(loop, dial, tail, cause):
    server, log, peer = serve_one(loop, dial)
    peer.sendall(text("first") + tail)
    peer.close()
    poll_until(loop, lambda: log.reasons)
    dial(server.port).sendall(text("next"))
    poll_until(loop, lambda: len(log.messages) == 2)
    assert [message.text for message in log.messages] == ["first", "next"]
    assert cause in log.reasons[0]


def test_any_object_with_feed_is_a_parser_and_a_handler_may_refuse_a_message(loop, dial):
    class Words:
        def feed(self, data):
            return data.split()

    def refuse(_, word, __):
        raise LinkError(f"No {word.decode()}.")

    log = Log(Words)
    dial(Server(loop, replace(log.handlers, on_message=refuse)).port).sendall(b"one two")
    poll_until(loop, lambda: log.reasons)
    assert log.reasons == ["No one."]


def test_a_client_outlives_its_server_and_brings_nothing_old_to_the_next(loop):
    log, client_log = Log(), Log()
    server = Server(loop, log.handlers)
    client = Client(loop, client_log.handlers, "127.0.0.1", server.port)
    poll_until(loop, lambda: server.connections and client.connections)
    server.close()
    poll_until(loop, lambda: "Cannot connect" in client.last_error)
    client.send(text("old"))
    client.send_latest("plane", position(1))
    Server(loop, log.handlers, port=server.port)
    poll_until(loop, lambda: client.connections)
    client.send(text("new"))
    poll_until(loop, lambda: log.messages)
    assert [message.text for message in log.messages] == ["new"]
    assert (len(client_log.connections), client_log.reasons) == (2, ["The peer closed the connection."])


def test_closing_the_loop_ends_its_connections_and_frees_its_ports(loop, dial):
    with Loop() as other:
        server, log, peer = serve_one(other, dial)
        with pytest.raises(LinkError, match="Cannot listen"):
            Server(loop, log.handlers, port=server.port)
    assert peer.recv(1) == b""
    assert Server(loop, log.handlers, port=server.port).port == server.port


def test_another_thread_can_wake_the_loop(loop):
    too_late = []
    loop.call_later(20, lambda: too_late.append(True))
    waker = threading.Timer(0.01, loop.wake)
    waker.start()
    loop.poll(30)
    waker.join()
    assert not too_late


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"host": "0.0.0.0"}, "name the peers"), ({"allowed_peers": ["scanner"]}, "IPv4"), ({"port": 70_000}, "port")],
)
def test_an_unsafe_or_wrong_server_setting_is_refused(loop, options, cause):
    with pytest.raises(InputError, match=cause):
        Server(loop, Log().handlers, **options)


@pytest.mark.parametrize(
    ("options", "admitted", "cause"),
    [({"allowed_peers": ["127.0.0.2"]}, 0, "not an allowed peer"), ({"max_clients": 1}, 1, "limit of 1")],
)
def test_unlisted_and_surplus_peers_are_turned_away(loop, dial, options, admitted, cause):
    server = Server(loop, Log().handlers, **options)
    last = [dial(server.port) for _ in range(admitted + 1)][-1]
    poll_until(loop, lambda: cause in server.last_error)
    assert last.recv(1) == b""
    assert len(server.connections) == admitted


def test_the_token_may_follow_a_status_and_silent_peers_cannot_keep_it_out(loop, dial):
    log = Log()
    server = Server(loop, log.handlers, admit=token_check("secret"), max_clients=1)
    silent, slicer = dial(server.port), dial(server.port)
    poll_until(loop, lambda: "no token" in server.last_error)
    server.send(text("private"))
    slicer.sendall(encode(StatusMessage("Slicer", metadata={"dummy": "dummy"})) + text("secret") + text("hello"))
    poll_until(loop, lambda: log.messages)
    server.send(text("welcome"))
    assert [message.text for message in log.messages] == ["hello"]
    assert (silent.recv(100), slicer.recv(100)) == (b"", text("welcome"))


@pytest.mark.parametrize(
    "opening",
    [text("wröng"), position(1), igtl_frame(b"IMAGE", b"")[:42] + struct.pack(">QQ", 2**27, 0) + bytes(140_000)],
    ids=["wrong", "no token", "oversized"],
)
def test_nothing_is_accepted_from_a_peer_that_does_not_open_with_the_token(loop, opening):
    log = Log()
    server = Server(loop, log.handlers, admit=token_check("secret"))
    opener = replace(Log().handlers, on_connect=lambda peer: peer.send(opening + text("secret") + text("hello")))
    Client(loop, opener, "127.0.0.1", server.port)
    poll_until(loop, lambda: "token" in server.last_error)
    assert log.messages == log.connections == log.reasons == []
