"""The robot's rules, against the simulated robot and against a scripted one written with pyigtl's codec."""

import socket
import struct
import time

import numpy as np
import pyigtl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from BiometricNavLib.devices.address import Address
from BiometricNavLib.devices.profile import Profile, RobotSettings
from BiometricNavLib.devices.robot import Robot
from BiometricNavLib.errors import InputError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.simulation.robot import SimulatedRobot


def pose(*position_mm):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec([0.2, -0.3, 0.1]).as_matrix(), position_mm
    return matrix


FRAME, TARGET, FAR = pose(5, -20, -100), pose(12, 3, -40), pose(0, 0, 400)
TILTED, REVERSED, DEEPER = TARGET.copy(), TARGET * [1, -1, -1, 1], TARGET.copy()
TILTED[:3, :3] = TARGET[:3, :3] @ Rotation.from_euler("x", 5, degrees=True).as_matrix()
DEEPER[:3, 3] += 15 * TARGET[:3, 2]


class Bench:
    def __init__(self, loop, port=None, speed_mm_s=2000, on_change=lambda: None, **changes):
        self.loop, self.twin = loop, None if port else SimulatedRobot(loop, speed_mm_s)
        address = Address(role="client", port=port or self.twin.server.port)
        self.robot = Robot(RobotSettings(address=address, **changes), address, loop, on_change)
        self.wait(lambda: self.report.connected)

    @property
    def report(self):
        return self.robot.report(time.perf_counter())

    def wait(self, condition=None):
        give_up_s = time.perf_counter() + 20
        while not (condition() if condition else not self.report.busy):
            assert time.perf_counter() < give_up_s, self.report
            self.loop.poll(0.002)
            self.robot.tick(time.perf_counter())
        return self.report

    def idle(self, seconds):
        end_s = time.perf_counter() + seconds
        return self.wait(lambda: time.perf_counter() > end_s)

    def reach(self, state):
        """Go the usual way until the robot is in `state`."""
        robot = self.robot
        steps = [robot.start_up, lambda: robot.send_target(FRAME, TARGET), lambda: robot.move(FRAME, TARGET)]
        for step in [*steps, robot.manual, robot.halt, lambda: robot.halt(emergency=True)]:
            for act in (step, self.wait):
                if self.report.state == state:
                    if state == "moving":
                        self.wait(lambda: self.report.needle_to_ras is not None)
                    return
                act()
        assert self.report.state == state


@pytest.fixture
def loop():
    with Loop() as loop:
        yield loop


def test_the_needle_arrives_on_the_target(loop):
    bench = Bench(loop)
    bench.reach("aimed")
    assert bench.idle(0.05).needle_to_ras is None
    bench.robot.move(FRAME, TARGET)
    assert bench.wait().state == "arrived"
    np.testing.assert_allclose(bench.report.needle_to_ras, TARGET, atol=1e-4)


@pytest.mark.parametrize("state", ["off", "starting", "ready", "targeting", "arrived", "manual", "emergency"])
def test_it_moves_only_once_aimed(loop, state):
    bench = Bench(loop)
    bench.reach(state)
    with pytest.raises(InputError):
        bench.robot.move(FRAME, TARGET)


@pytest.mark.parametrize("aim", [(pose(5, -20, -101), TARGET), (FRAME, pose(12, 3, -41))])
def test_it_does_not_move_under_another_calibration_or_target(loop, aim):
    bench = Bench(loop)
    bench.reach("aimed")
    with pytest.raises(InputError, match="another calibration or target"):
        bench.robot.move(*aim)


def test_a_target_out_of_reach_also_drops_the_one_before(loop):
    bench = Bench(loop)
    bench.reach("aimed")
    bench.robot.send_target(FRAME, FAR)
    assert "out of reach" in bench.wait().refusal
    assert not bench.report.alarm
    with pytest.raises(InputError, match="Send the target"):
        bench.robot.move(FRAME, TARGET)


@pytest.mark.parametrize(
    "state", ["off", "starting", "ready", "targeting", "aimed", "moving", "arrived", "locking", "manual", "stopping"]
)
def test_stop_works_in_every_state(loop, state):
    bench = Bench(loop, speed_mm_s=1 if state == "moving" else 2000)
    bench.reach(state)
    bench.robot.halt()
    assert bench.wait().state == ("off" if state in ("off", "starting") else "ready")
    assert (bench.twin.phase, bench.twin.moving, bench.report.alarm) == ("STOP", False, "")


def test_stop_does_not_end_an_emergency(loop):
    bench = Bench(loop)
    bench.reach("emergency")
    bench.robot.halt()
    assert (bench.wait().state, bench.twin.phase) == ("emergency", "EMERGENCY")
    bench.robot.start_up()
    assert (bench.wait().state, bench.report.alarm) == ("ready", "")


@pytest.mark.parametrize(
    ("event", "words", "phase"),
    [
        ("hang", "use its own stop", "STOP"),
        ("drop", "use its own stop", "STOP"),
        ("fail", "hardware failure", "STOP"),
        ("emergency", "emergency", "EMERGENCY"),
    ],
)
def test_trouble_on_the_way_is_an_alarm_and_nothing_resumes(loop, event, words, phase):
    bench = Bench(loop, speed_mm_s=1, status_timeout_s=0.5, acknowledge_timeout_s=0.5)
    bench.reach("moving")
    bench.twin.send(event)
    bench.wait(lambda: bench.report.alarm and bench.twin.phase == phase and not bench.report.busy)
    assert words in bench.idle(0.1).alarm
    assert not bench.twin.moving
    with pytest.raises(InputError, match="Start the robot up"):
        bench.robot.send_target(FRAME, TARGET)


def test_a_move_that_never_ends_is_stopped(loop):
    bench = Bench(loop, speed_mm_s=1, move_timeout_s=0.5)
    bench.reach("moving")
    assert "did not arrive" in bench.wait().alarm
    assert not bench.twin.moving


def test_a_connection_lost_at_rest_drops_the_target(loop):
    bench = Bench(loop)
    bench.reach("aimed")
    bench.twin.send("drop")
    report = bench.wait(lambda: bench.report.alarm and bench.report.connected)
    assert (report.state, "lost" in report.alarm) == ("off", True)


def test_closing_at_rest_raises_no_alarm():
    changes = []
    with Loop() as loop:
        bench = Bench(loop, on_change=lambda: changes.append(bench.report.alarm))
        bench.reach("ready")
        bench.robot.close()
    assert set(changes) == {""}


def test_withdrawing_the_target_stops_a_move(loop):
    bench = Bench(loop, speed_mm_s=1)
    bench.reach("moving")
    bench.robot.withdraw_target()
    assert (bench.wait().state, bench.twin.moving) == ("ready", False)


def test_old_encoder_values_are_not_shown(loop):
    bench = Bench(loop)
    bench.twin.send("encoders", depth_mm=80.5)
    assert bench.wait(lambda: bench.report.encoders).encoders == {"depth_mm": 80.5}
    assert bench.robot.report(time.perf_counter() + 2).encoders is None


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["start", "aim", "far", "move", "manual", "halt", "withdraw", "wait"]), max_size=12))
def test_whatever_is_pressed_it_moves_only_on_a_granted_move(presses):
    with Loop() as loop:
        bench = Bench(loop, speed_mm_s=1)
        bench.reach("aimed")
        robot, granted = bench.robot, False
        actions = {
            "start": robot.start_up,
            "aim": lambda: robot.send_target(FRAME, TARGET),
            "far": lambda: robot.send_target(FRAME, FAR),
            "move": lambda: robot.move(FRAME, TARGET),
            "manual": robot.manual,
            "halt": robot.halt,
            "withdraw": robot.withdraw_target,
            "wait": lambda: bench.wait(lambda: bench.twin.moving or not bench.report.busy),
        }
        for press in presses:
            try:
                actions[press]()
            except InputError:
                continue
            granted = granted if press == "wait" else press == "move"
        bench.wait(lambda: bench.twin.moving if granted else not bench.report.busy)
        assert bench.twin.moving == granted


class Scripted:
    """Answers as the protocol's reference robot does: a newline after each ACK's name, and no CURRENT_STATUS."""

    def __init__(self, loop, echoed=TARGET, reachable=TARGET, arrived=TARGET, silent=(), **options):
        self.silent = ("PLANNING", "CALIBRATION", *silent)
        self.heard, self.poses = [], {"echoed": echoed, "reachable": reachable, "arrived": arrived}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.bench = Bench(loop, listener.getsockname()[1], **options)
            self.peer = listener.accept()[0]
        loop.watch(self.peer, 1, self.answer)
        loop.endpoints.append(self.peer)

    def answer(self, _):
        if not (header := self.peer.recv(58, socket.MSG_WAITALL)):
            return
        fields = pyigtl.MessageBase.parse_header(header)
        message = pyigtl.MessageBase.create_message(fields["message_type"])
        message.unpack(fields, self.peer.recv(fields["body_size"], socket.MSG_WAITALL))
        kind, number = message.device_name.split("_")
        self.heard.append(message.string if kind == "CMD" else kind)
        if kind == "CMD":
            self.peer.sendall(pyigtl.StringMessage(message.string, device_name=f"ACK_{number}\n").pack())
            if message.string not in self.silent:
                self.status(message.string)
            if message.string == "MOVE_TO_TARGET":
                self.transform("CURRENT_POSITION", self.poses["arrived"])
        else:
            self.transform(f"ACK_{number}", message.matrix if kind == "CLB" else self.poses["echoed"])
            self.status("CALIBRATION" if kind == "CLB" else "TARGET")
            if kind == "TGT":
                self.transform("TARGET", self.poses["reachable"])

    def transform(self, name, matrix):
        self.peer.sendall(pyigtl.TransformMessage(matrix, device_name=name).pack())

    def status(self, name, code=1, error_name=b"OK"):
        body = struct.pack(">Hq20sx", code, 0, error_name)
        crc = pyigtl.messages.CRC64(body)
        self.peer.sendall(struct.pack(">H12s20sQQQ", 1, b"STATUS", name.encode(), 0, len(body), crc) + body)


def test_another_implementation_hears_the_protocols_order(loop):
    withdrawn = TARGET.copy()
    withdrawn[:3, 3] -= 50 * TARGET[:3, 2]  # The guide points at the target; the needle is not yet inserted.
    peer = Scripted(loop, arrived=withdrawn)
    peer.bench.reach("manual")
    assert "50.0 mm short of" in peer.bench.report.words
    assert peer.heard == ["START_UP", "PLANNING", "CALIBRATION", "CLB", "TARGETING", "TGT", "MOVE_TO_TARGET", "MANUAL"]


@pytest.mark.parametrize(
    ("wrong", "reported", "words"),
    [
        ("echoed", pose(16, 3, -40), "echoed another pose"),
        ("reachable", pose(16, 3, -40), "nearest"),
        ("reachable", TILTED, "0.0 mm and 5.0°"),
        ("arrived", pose(16, 3, -40), "beside the target"),
        ("arrived", TILTED, "5.0° from the planned direction"),
        ("arrived", REVERSED, "180.0° from the planned direction"),
        ("arrived", DEEPER, "15.0 mm too deep"),
    ],
)
def test_a_robot_that_has_another_point_in_mind_is_found_out(loop, wrong, reported, words):
    bench = Scripted(loop, **{wrong: reported}).bench
    bench.reach("moving" if wrong == "arrived" else "targeting")
    assert words in bench.wait().words
    assert bench.report.state not in ("aimed", "arrived")


@pytest.mark.parametrize(
    ("state", "message", "words"),
    [
        ("arrived", ("CURRENT_POSITION", pose(16, 3, -40)), "beside the target"),
        ("manual", ("CURRENT_POSITION", pose(16, 3, -40)), "beside the target"),
        ("manual", ("CURRENT_POSITION", TILTED), "planned direction"),
        ("arrived", ("CURRENT_POSITION", TARGET * [2, 2, 2, 1]), "scaling"),
        ("arrived", ("CURRENT_POSITION", pose(np.nan, 3, -40)), "not finite"),
        ("aimed", ("TARGET", pose(16, 3, -40)), "taken another target"),
        ("moving", ("TARGET", pose(16, 3, -40)), "taken another target"),
        ("moving", ("STOP",), "stopped by itself"),
        ("aimed", ("CURRENT_STATUS", 1, b"EMERGENCY"), "emergency"),
    ],
)
def test_what_a_robot_does_unasked_is_an_alarm(loop, state, message, words):
    peer = Scripted(loop, silent=["MOVE_TO_TARGET"] * (state == "moving"))
    peer.bench.reach(state)
    (peer.transform if len(message) == 2 else peer.status)(*message)
    report = peer.bench.wait(lambda: peer.bench.report.alarm and not peer.bench.report.busy)
    assert words in report.alarm
    assert report.state in ("off", "emergency")
    assert ("STOP" in peer.heard) == (state == "moving")


def test_a_locked_needle_may_go_in_and_its_pose_is_forgotten_when_the_robot_homes(loop):
    peer = Scripted(loop)
    peer.bench.reach("manual")
    peer.transform("CURRENT_POSITION", DEEPER)
    report = peer.bench.wait(lambda: np.allclose(peer.bench.report.needle_to_ras, DEEPER))
    assert report.words == "Robot: manual. The tip is 15.0 mm past its planned depth."
    peer.bench.robot.start_up()
    assert peer.bench.wait().needle_to_ras is None


def test_answers_to_other_commands_do_not_end_a_move(loop):
    peer = Scripted(loop, silent=["MOVE_TO_TARGET"])
    peer.bench.reach("aimed")
    peer.bench.robot.move(FRAME, TARGET)
    peer.peer.sendall(pyigtl.StringMessage("MOVE_TO_TARGET", device_name="ACK_0001").pack())
    for name in ("MOVE_TO_TARGET", "STOP", "TARGET"):  # all before this command's acknowledgement
        peer.status(name)
    peer.bench.wait(lambda: peer.bench.report.needle_to_ras is not None)
    assert peer.bench.report.words == "Robot: moving."


def test_a_failure_that_the_robot_repeats_is_told_once(loop):
    changes = []
    peer = Scripted(loop, on_change=lambda: changes.append(1))
    for _ in range(100):
        peer.status("CURRENT_STATUS", 18)
    peer.transform("CURRENT_POSITION", TARGET)
    assert "hardware failure" in peer.bench.wait(lambda: peer.bench.report.needle_to_ras is not None).alarm
    assert len(changes) == 1


@pytest.mark.parametrize("robot", [{}, {"simulated": True, "address": {"role": "client", "port": 18944}}])
def test_a_robot_is_either_real_or_simulated(robot):
    with pytest.raises(InputError, match=r"robot\.address"):
        Profile.from_dict({"version": 1, "digitizer": {"kind": "none"}, "robot": robot})
