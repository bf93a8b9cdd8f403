"""A whole engine and the virtual suite in simulated time. Only the clock, the scanner's link and the worker's process
are stood in for, so a run is the same however busy the machine is."""

import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine import engine, reporter, side_process
from BiometricNavLib.engine.commands import controls, slices, tasks, workflow
from BiometricNavLib.engine.jobs.finding import find_job
from BiometricNavLib.engine.live import echo_feed, journal, live_loop, telemetry
from BiometricNavLib.engine.live.scanner_feed import ScannerFeed
from BiometricNavLib.engine.thermal.follower import Follower
from BiometricNavLib.errors import DeviceError
from BiometricNavLib.link.child import unwrap
from BiometricNavLib.link.json_lines import JsonLines, json_line
from BiometricNavLib.link.parent import attempt
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.progress import no_progress
from BiometricNavLib.simulation.scatterers import Scatterers
from BiometricNavLib.simulation.suite_settings import CORONAL, SuiteSettings
from BiometricNavLib.simulation.virtual_suite import VirtualSuite

PLANE = np.array(CORONAL, float)
LISTENING = {"role": "server", "port": 0}
PULSER = {"energy": 2.0}
SUITE = {"n_samples": 2048, "matrix": 64}
"""Small echoes and images keep the tests short."""


def even_breaths(amplitude_mm=12, period_s=3, **settings):
    times_s = np.linspace(0, period_s, 200)
    trace = np.column_stack([times_s, amplitude_mm * np.sin(np.pi * times_s / period_s) ** 4])
    return SuiteSettings(trace=trace, **SUITE | settings)


def a_profile(scanner=(), digitizer=(), **changes):
    return Profile.from_dict(
        {
            "version": 1,
            "digitizer": {"kind": "openigtlink", "address": LISTENING, "sample_rate_hz": 100e6, "delay_s": 2e-5}
            | dict(digitizer),
            "pulser": PULSER,
            "scanner": {"follows": "excitation", "address": LISTENING, "simulated": True} | dict(scanner),
        }
        | changes
    )


def wait_until(condition, step=lambda: time.sleep(0.005)):
    give_up_s = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < give_up_s, "it never happened"
        step()


def _as_sent(values):
    return next(JsonLines().feed(json_line(**values)))


class _InlineChild:
    """The worker or the thermometry process. Set its `fate` to "killed" or "frozen"."""

    running, fate = False, ""

    def __init__(self, bench, name, module, settings, on_event, **_):
        self.greeting, self._bench, self._name, self._on_event = {}, bench, name, on_event
        self.kill = self.close = lambda: None
        self._answer = lambda job, **request: find_job(job)(**request)
        if settings:
            record = open_record(settings.pop("path"))
            self._answer, self.close = Follower(record, **settings).advance, record.close

    def check(self):
        if self.fate == "killed":
            raise DeviceError(f"The {self._name} has ended.")

    def tell(self, **request):
        if not self.fate:
            self._bench.flush()
            self._on_event(_as_sent(attempt(partial(self._answer, progress=no_progress, **_as_sent(request)))))


class _Wire:
    endpoint = mrd_endpoint = None
    connected, lagging = True, False

    def __init__(self, suite):
        self.planes, self._suite, self.start = [], suite, suite.set_sequence
        self.withdraw_old_planes = self.close = lambda: None

    def send_plane(self, plane_to_ras, acquired_s):
        self.planes.append(plane_to_ras)
        self._suite.send_plane(plane_to_ras)


_TISSUES = {}


def _shared_tissue(transducer, along_mm, sideways_mm, depths_mm, rng):
    """Scatterers never change, and take longer to make than most tests take to run."""
    key = repr((transducer, along_mm, sideways_mm, rng.bit_generator.state)), depths_mm.tobytes()
    if key not in _TISSUES:
        _TISSUES.clear()
        _TISSUES[key] = Scatterers(transducer, along_mm, sideways_mm, depths_mm, rng)
    return _TISSUES[key]


class Bench:
    def __init__(self, patch, path, table=None, *, suite=(), resume=False, plane=PLANE, **profile):
        with mock.patch("BiometricNavLib.simulation.speckle.Scatterers", _shared_tissue):
            self.suite = VirtualSuite(even_breaths(**dict(suite)))
        self.path, self.events, self.previews = path, [], False
        self._start_s, self.unix_s, self._ticked_s = time.perf_counter(), time.time(), 0
        clock = SimpleNamespace(perf_counter=lambda: self.now_s, time=lambda: self.unix_s + self.suite.time_s)
        for module in (controls, echo_feed, engine, journal, live_loop, reporter, slices, tasks, telemetry, workflow):
            patch.setattr(module, "time", clock)
        patch.setattr(side_process, "ChildProcess", partial(_InlineChild, self))
        patch.setattr("BiometricNavLib.procedure.writing_thread._STALL_S", 1e9)
        self.engine = engine.Engine(a_profile(**profile), path, table=table, resume=resume)
        self.live, self.command, self.status = self.engine.live, self.engine.command, self.engine.status
        self.live.journal.listener = self.events.append
        self.live.scanner = self.wire = _Wire(self.suite)
        self.feed = ScannerFeed(self.live)
        if plane is not None:
            self.command("set_plane", plane_to_organ=plane)

    @property
    def now_s(self):
        return self._start_s + self.suite.time_s

    def run(self, seconds, on_echo=lambda echo: echo, each=lambda shot: None):
        """`on_echo` may alter an echo, or drop it."""
        end_s = self.suite.time_s + seconds
        while self.suite.next_time_s < end_s:
            if shot := self.suite.step():
                echo = shot.echo and on_echo(shot.echo)
                for signal, take in (
                    (echo, self.engine.echo_feed.on_echo),
                    (shot.readout, self.feed.on_readout),
                    (shot.image, self.feed.on_image),
                ):
                    if signal:
                        take(replace(signal, arrival_time_s=self.now_s))
                each(shot)
            self._tick()

    def _tick(self):
        self.live.tick(self.now_s)
        work = self.engine.workflow.tasks
        if (task := work.current) and not task.on_tick:
            if not self.previews:
                task.on_preview = None
            elif self.now_s - self._ticked_s > 0.5:
                self._ticked_s = self.now_s
                self.flush()
            if task.last_ids:
                self.flush()
        work.tick(self.now_s)

    def task(self, name, **arguments):
        self.command(name, **arguments)
        return self.outcome()

    def outcome(self):
        while self.engine.workflow.tasks.current:
            self.run(0.05)
        return unwrap(self.heard("task")[-1])

    def heard(self, kind):
        return [event for event in self.events if event["event"] == kind]

    def flush(self):
        writer = self.live.journal.record
        wait_until(lambda: writer.status.committed_id == writer.last_ids, lambda: time.sleep(0.001))

    def record(self):
        self.flush()
        return open_record(self.path)

    def image(self, seconds=0.5):
        self.command("set_sequence", sequence="imaging")
        self.run(seconds)
        return self

    def residual_mm(self, seconds):
        """How far the scanner's plane was from the organ at each excitation, along S, by the suite's truth."""
        first = self.suite.scanner.excitations
        self.run(seconds)
        truth = self.suite.truth(first)
        return (truth.plane_centre_ras_mm - truth.displacement_ras_mm - self.live.prescribed[:3, 3])[:, 2]

    def arm(self):
        self.command("set_target", target_organ_mm=[70, 0, 0])
        self.command("arm")
        return self

    def run_until_open(self):
        for _ in range(1000):
            self.run(0.009)
            if self.live.gate.is_open:
                return self
        raise AssertionError(self.live.gate.why_closed)

    def close(self):
        self.engine.__exit__()


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
