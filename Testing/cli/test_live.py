"""The live commands as users run them, against peers on plain sockets that speak through pyigtl."""

import csv
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pyigtl
import pytest

import BiometricNavLib as bn
from BiometricNavLib.cli.live import _until_given_up
from BiometricNavLib.cli.main import main
from BiometricNavLib.cli.operator import Operator
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.engine import Engine
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.simulation.speckle import Tissue
from Testing.engine.bench import wait_until
from Testing.link.peers import pyigtl_reads

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
TRAINED_MM = 20 + 10 * np.sin(np.linspace(0, 2 * np.pi, 300)) ** 4


@pytest.fixture(scope="module")
def tissue():
    return Tissue(n_samples=2048, along_mm=(15, 35), snr=10, seed=2)


@pytest.fixture(scope="module")
def table(tissue, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "liver.table"
    bn.train(tissue.echoes(TRAINED_MM), TRAINED_MM, sample_rate_hz=100e6).save(path)
    return path


@contextmanager
def started(*arguments, stdin=subprocess.DEVNULL):
    command = [sys.executable, "-m", "BiometricNavLib", *map(str, arguments)]
    with subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Peers:
    def __init__(self, sockets):
        self._sockets = sockets
        self.source, self.scanner = (sockets.enter_context(socket.socket()) for _ in range(2))
        for server in (self.source, self.scanner):
            server.bind(("127.0.0.1", 0))
            server.settimeout(60)
        source, scanner = (f"127.0.0.1:{server.getsockname()[1]}" for server in (self.source, self.scanner))
        self.options = ["--echoes-from", source, "--scanner", scanner]

    def accept(self, server):
        peer = self._sockets.enter_context(server.accept()[0])
        peer.settimeout(60)
        return peer


@pytest.fixture
def peers():
    with ExitStack() as sockets:
        yield Peers(sockets)


def packed(samples, shape=(1, 1, -1), **stamp):
    return pyigtl.ImageMessage(samples.reshape(shape), device_name="RF", **stamp).pack()


def answers(scanner, count):
    with scanner.makefile("rb") as stream:
        return [pyigtl_reads(stream.read(58 + 48)) for _ in range(count)]


def run(capsys, *arguments):
    try:
        code = main(list(map(str, arguments)))
    except SystemExit as stop:
        code = stop.code
    return code, *capsys.readouterr()


def count_stored(path):
    with bn.open_record(path) as record:
        return len(record.echoes)


@posix_only
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_each_valid_echo_is_answered_once_and_all_are_stored(tissue, table, peers, tmp_path, capsys, ending):
    true_mm = np.linspace(21, 29, 192)
    kinds = [("i1", 20, 0), ("u1", 20, 128), ("i2", 1e3, 0), ("u2", 1e3, 3e4), ("i4", 1e6, 0), ("u4", 1e6, 1e8)]
    kinds += [("f4", 1, 0), ("f8", 1e-3, 0)]
    stream = []
    for number, samples in enumerate(tissue.echoes(true_mm)):
        kind, gain, offset = kinds[number % 8]
        echo = (samples / np.abs(samples).max() * 6 * gain + offset).astype(kind)
        stamp = [{}, {"timestamp": 0}][number // 24 % 2]
        stream.append(packed(echo, [(1, 1, -1), (-1, 1, 1), (1, -1, 1)][number % 3], **stamp))
    stream[50:50] = [packed(np.random.default_rng(0).normal(size=2048)), pyigtl.StringMessage("hello").pack()]
    path = tmp_path / "a.bnav"
    peers.source.listen()
    peers.scanner.listen()
    with started("live", "--table", table, *peers.options, "--record", path) as live, ThreadPoolExecutor() as pool:
        sending = pool.submit(peers.accept(peers.source).sendall, b"".join(stream))
        scanner = peers.accept(peers.scanner)
        planes = answers(scanner, 192)
        sending.result()
        if ending == "SIGKILL":
            wait_until(lambda: count_stored(path) == 193)
        live.send_signal(getattr(signal, ending))
        assert scanner.recv(1) == b""
        said = live.communicate()[1]
    assert {plane.device_name for plane in planes} == {"PLANE_0"}
    matrices = np.array([plane.matrix for plane in planes])
    np.testing.assert_allclose(matrices[:, 2, 3], true_mm, atol=0.3)
    sent_mm, matrices[:, 2, 3] = matrices[:, 2, 3].copy(), 0
    assert (matrices == np.eye(4)).all()
    if ending != "SIGKILL":
        assert (live.returncode, said.splitlines()[1:]) == (0, ["193 echoes, 192 planes sent, 0 readouts."])
    facts = json.loads(run(capsys, "info", path, "--json")[1])
    assert (facts["echoes"], facts["state"]) == (193, "interrupted" if ending == "SIGKILL" else "complete")

    assert run(capsys, "recover", path)[:2] == (0, "The record holds 193 echoes, and is complete.\n")
    assert run(capsys, "replay", path)[:2] == (0, "All 193 positions are exactly the live ones.\n")
    outputs = ["--csv", tmp_path / "a.csv", "--table", tmp_path / "a.table", "--mrd", tmp_path / "a.h5"]
    assert run(capsys, "export", path, *outputs)[0] == 0
    rows = [row for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines()) if row["valid"] == "1"]
    np.testing.assert_allclose([float(row["position_mm"]) for row in rows], sent_mm, atol=1e-4)
    assert bn.MappingTable.load(tmp_path / "a.table").reference_mm == pytest.approx(20, abs=0.1)


@posix_only
def test_a_scanner_that_starts_late_is_waited_for_aloud_and_gets_no_old_position(tissue, table, peers, tmp_path):
    peers.source.listen()
    with started("live", "--table", table, *peers.options, "--record", tmp_path / "a.bnav") as live:
        source = peers.accept(peers.source)
        source.sendall(packed(tissue.echoes([22])) * 5)
        assert "Running" in live.stderr.readline()
        assert "Waiting for the scanner. Cannot connect" in live.stderr.readline()
        wait_until(lambda: count_stored(tmp_path / "a.bnav") == 5)
        peers.scanner.listen()
        scanner = peers.accept(peers.scanner)
        wait_until(lambda: source.sendall(packed(tissue.echoes([28]))) or select.select([scanner], [], [], 0.05)[0])
        assert answers(scanner, 1)[0].matrix[2, 3] == pytest.approx(28, abs=0.3)


@posix_only
def test_simulate_and_live_take_the_steps_in_turn_and_a_restart_resumes(tmp_path, capsys):
    settings = ["echo_port=0", "scanner_port=0", "breathing=motor", "amplitude_mm=12", "period_s=2.5", "n_samples=2048"]
    with started("simulate", *settings, "matrix=64", "repetition_time_s=0.03") as suite:
        echo_port, scanner_port = (word.strip(",.").split(":")[1] for word in suite.stdout.readline().split()[2:6:3])
        (tmp_path / "suite.toml").write_text(f"""
            version = 1
            stale_after_s = 10
            digitizer = {{ kind = "openigtlink", sample_rate_hz = 1e8, address.role = "client", address.port = {echo_port} }}
            scanner = {{ follows = "excitation", directions = ["S"], address.role = "client", address.port = {scanner_port} }}
        """)  # noqa: E501
        options = ["live", "--profile", tmp_path / "suite.toml", "--record", tmp_path / "a.bnav"]
        code, _, said = run(capsys, *options, "--train", 5, "--image", "--duration", 0.3)
        assert (code, "Entries" in said, "ALARM" in said) == (0, True, False), said
        assert run(capsys, *options, "--resume", "--duration", 0.5)[0] == 0
        suite.send_signal(signal.SIGINT)
        assert (suite.communicate()[1], suite.returncode) == ("", 0)
    with bn.open_record(tmp_path / "a.bnav") as record:
        assert [event.details["command"] for event in record.events("action")] == [
            "train",
            "set_sequence",
            "start_tracking",
        ]
        assert (len(record.runs), len(record.versions("table")), record.state) == (2, 2, "complete")


@posix_only
def test_commands_can_be_typed_at_a_terminal():
    keyboard, terminal = os.openpty()
    with started("live", "--profile", "simulator", stdin=terminal) as live:
        os.write(keyboard, b"arm\nset_trigger free\nset_trigger trigger=free\n")
        said = [live.stderr.readline() for _ in range(4)]
        live.send_signal(signal.SIGINT)
        assert live.wait() == 0
    os.close(keyboard)
    os.close(terminal)
    assert "only be armed while tracking" in said[1]
    assert "NAME=VALUE" in said[2]
    assert said[3] == "set_trigger: accepted.\n"


def test_commands_can_be_steps_and_no_digitizer_is_awaited_where_there_is_none(tmp_path, capsys):
    live = "live", "--profile", "virtual-biopsy", "--duration", 0, "--wait", 0
    assert run(capsys, *live, "--record", tmp_path / "a.bnav", "--then", "set_correction on=false")[0] == 0
    assert run(capsys, "export", tmp_path / "a.bnav", "--csv", tmp_path / "a.csv", "--rows", "events")[0] == 0
    assert "set_correction" in (tmp_path / "a.csv").read_text()
    assert "only be armed" in run(capsys, *live, "--then", "arm")[2]


def test_the_operator_is_told_why_the_gate_has_latched():
    said = []
    with Engine(Profile.load("virtual-biopsy")) as engine:

        def stop():
            engine.live.gate.armed = True
            engine.live.latch("the probe slipped")
            return True

        Operator(engine, said.append, [], 0, 0).run(stop)
    assert said[1] == "The gate is closed until it is armed again: the probe slipped.\n"


def test_ctrl_c_while_starting_leaves_no_record(table, peers, tmp_path, capsys, monkeypatch):
    load = bn.MappingTable.load
    monkeypatch.setattr(bn.MappingTable, "load", lambda path: signal.raise_signal(signal.SIGINT) or load(path))
    outcome = run(capsys, "live", "--table", table, *peers.options, "--record", tmp_path / "a.bnav")
    assert outcome == (130, "", "biometricnav: cancelled.\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("absent", ["digitizer", "scanner"])
def test_a_device_that_never_connects_ends_the_wait_with_its_name(table, peers, capsys, absent):
    (peers.scanner if absent == "digitizer" else peers.source).listen()
    code, _, said = run(capsys, "live", "--table", table, *peers.options, "--image", "--wait", 0.5)
    assert code == 1
    assert f"The {absent} did not connect within 0.5 s." in said.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("live --table {table} --echoes-from 127.0.0.1:{port} --record {precious}", "exists"),
        ("live --table {precious} --echoes-from 127.0.0.1:{port}", "not a mapping table"),
        ("live --table {turning} --echoes-from 127.0.0.1:{port} --scanner 127.0.0.1:{port}", "needs a --profile"),
        ("live --table {table} --echoes-from scanner.invalid:1", "loopback"),
        ("live --table {table} --echoes-from 127.0.0.1:70000", "port"),
        ("live --table {table} --echoes-from 18944", "HOST:PORT"),
        ("live --echoes-from 127.0.0.1:{port}", "needs --table"),
        ("live --profile simulator --table {table}", "2,048 samples"),
        ("live --profile simulator --train 5", "need --record"),
        ("live --profile simulator --duration nan", "seconds"),
        ("live --profile simulator --record {precious} --resume", "record"),
        ("live --profile absent", "neither a file"),
        ("simulate phantom", "NAME=VALUE"),
        ("simulate phantom=egg", "liver"),
        ("simulate echo_port={port} scanner_port=0", "Cannot listen"),
        ("replay {precious}", "record"),
        ("replay {empty}", "no tracked echoes"),
        ("recover {precious}", "record"),
        ("export {empty}", "at least one"),
        ("export {empty} --csv {empty}", "already an input"),
        ("export {empty} --table {empty}.table", "no mapping table"),
        ("export {empty} --csv {empty}.csv --rows pixels", "positions"),
        ("info {empty}.absent --json", "absent"),
    ],
)
def test_a_failure_is_one_clear_line(table, peers, tmp_path, capsys, line, cause):
    names = {name: tmp_path / name for name in ("precious", "empty", "turning")}
    names["precious"].write_text("precious")
    RecordWriter.create(names["empty"]).close()
    turning = MotionAxes(np.zeros((1, 3)), np.ones((1, 3)), np.zeros(3))
    replace(bn.MappingTable.load(table), axes=turning).save(names["turning"])
    peers.source.listen()
    words = [word.format(table=table, port=peers.source.getsockname()[1], **names) for word in line.split()]
    code, printed, said = run(capsys, *words)
    assert (bool(code), printed, said.count("\n")) == (True, "", 1)
    assert cause in said
    assert names["precious"].read_text() == "precious"


def test_only_three_presses_after_the_advice_give_up_what_waits_for_the_disk():
    said, n_presses = [], iter([2, 2, 3, 4, 5])
    keep_waiting = _until_given_up(said.append, lambda: next(n_presses))
    answers = [keep_waiting("Free some space.") for _ in range(4)]
    assert (answers, len(said)) == ([True, True, True, False], 1)
