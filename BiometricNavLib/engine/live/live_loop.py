"""The state that echoes, the scanner and the operator all act on, and the rules that tie the gate to it."""

import math
import time
from collections.abc import Callable

import numpy as np

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.devices.scanner import Scanner
from BiometricNavLib.devices.therapy import TherapyLink
from BiometricNavLib.engine.live.aim import Aim
from BiometricNavLib.engine.live.drift import Drift
from BiometricNavLib.engine.live.gate import Gate
from BiometricNavLib.engine.live.journal import Journal
from BiometricNavLib.engine.live.lateness import Lateness
from BiometricNavLib.engine.live.silence import Silence
from BiometricNavLib.engine.live.steering import Steering
from BiometricNavLib.engine.live.telemetry import Telemetry
from BiometricNavLib.engine.live.viewer import Viewer
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.procedure.navigator_setup import NavigatorSetup
from BiometricNavLib.tracking.estimate import Estimate
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import Tracker

STALE = "stale"
_BREATH_S = 3.0
_NO_DIRECTION = "The signed direction of the motion is not known: set scanner.directions in the profile."


class LiveLoop:
    """`state` is idle, training, tracking, lost or stale."""

    def __init__(self, profile: Profile, loop: Loop) -> None:
        scanner = profile.scanner
        self.profile = profile
        self.state, self.reason = "idle", ""
        made_up = scanner.simulated if scanner else profile.digitizer.kind in ("simulator", "replay")
        self.simulated = made_up and (profile.gate.address is None or profile.gate.address.is_loopback)
        self.gate = Gate(profile.gate, profile.stale_after_s, phase_sign=1 if self.simulated else None)
        self.journal = Journal(lambda text: self.latch(f"an alarm ({text.rstrip('.')})"))
        self.aim = Aim(profile, self.journal)
        self.steering = (
            Steering(scanner.max_rate_hz, per_image=scanner.follows == "image") if scanner else Steering(None)
        )
        self.telemetry = Telemetry()
        self.viewer: Viewer | None = None
        self.on_stored_image: Callable[[int, float, bool], None] | None = None
        """Given each image's id, the earliest that it began, and whether it was corrected throughout."""
        self.table: MappingTable | None = None
        self.table_id: int | None = None
        self.provisional = False
        """Whether a table that is learnt now only steers slices, and is then dropped."""
        self.axes: MotionAxes | None = None
        self.drift: Drift | None = None
        self.correcting = True
        """The operator's choice. The plane follows only if it also can."""
        self.navigator: NavigatorSetup | None = None
        self.new_navigator = False
        """Whether a navigator is being trained in the prescribed plane, and not in the table's."""
        self.sequence = "stopped"
        self.prescribed: np.ndarray | None = None
        """The plane in the organ frame; until the operator sets one, the first that the scanner reports."""
        self.organ_to_scanner = np.eye(4)
        """At the last valid estimate."""
        self.lateness = Lateness(profile, time.perf_counter(), simulated=self.simulated)
        self.scanner_silence = Silence(profile.stale_after_s)
        self.blind_s = 0.0
        """How long a sonication may hide the tissue from the probe."""
        self._sonicating_until_s = -math.inf
        self.tracker: Tracker | None = None
        self.estimate: Estimate | None = None
        """The newest, while tracking."""
        self.echo_time_s = self._gate_due_s = self.lost_until_s = -math.inf
        self._ticked_s = math.inf
        self._published_open = False
        self.scanner: Scanner | None = None
        self.therapy = None
        if profile.gate.address:
            self.therapy = TherapyLink(profile.gate, profile.gate.address, loop, self.latch, self.on_sonication)

    @property
    def is_tracking(self) -> bool:
        """Whether echoes are being matched, with or without success."""
        return self.state in ("tracking", "lost", STALE)

    @property
    def steerable(self) -> bool:
        return self.profile.scanner is not None and self.profile.scanner.follows != "record"

    @property
    def following(self) -> bool:
        return self.is_tracking and self.correcting and not self.why_not_steering()

    def why_not_steering(self) -> str:
        if not self.steerable:
            return "The profile has no scanner that follows."
        if self.axes is None:
            return _NO_DIRECTION
        return "Prescribe a plane first." if self.steering.plane_to_organ is None else ""

    def why_not_armable(self) -> str:
        if self.state != "tracking":
            return "The gate can only be armed while tracking."
        if self.axes is None:
            return _NO_DIRECTION
        if self.table and self.table.method == "thesis":
            return "The thesis's method cannot tell how far the tissue is off the path: train with the default one."
        can_verify = bool(self.steerable and self.navigator and not self.simulated)
        alarm = next((f"An alarm is on. {text}" for text in self.journal.alarms.values()), "")
        return self.gate.missing() or alarm or self.aim.why_not_trusted(self.gate, can_verify=can_verify)

    def use_table(self, table: MappingTable, axes: MotionAxes | None) -> None:
        self.tracker, self.navigator = Tracker(table), NavigatorSetup.of(table) if table.navigator else None
        self.table, self.axes, self.drift = table, axes, Drift(table)
        if self.is_tracking:
            self.enter(STALE, "no echoes yet")
        self.journal.set_alarm("drift", "")

    def apply_plane(self) -> None:
        """A navigator keeps the plane that it was trained in. A plane that is not following is sent as it is."""
        plane, trained = self.prescribed, None if self.new_navigator else self.navigator
        if self.sequence == "navigator" and trained and np.isfinite(trained.plane_to_ras).all():
            plane = trained.plane_to_ras
        if plane is not None:
            self.steering.prescribe(plane)
            if self.scanner and self.steerable and not self.following:
                self.scanner.send_plane(plane, math.nan)
                self.steering.release(time.perf_counter())

    def connected_scanner(self) -> Scanner:
        if self.scanner is None:
            raise InputError("The profile has no scanner.")
        if (endpoint := self.scanner.endpoint) and not endpoint.connections:
            raise InputError(f"The scanner is not connected. {endpoint.last_error}".strip())
        return self.scanner

    def run_sequence(self, sequence: str) -> None:
        """The plane goes first, so that a scanner that takes one for each image starts in it."""
        scanner, self.sequence = self.connected_scanner(), sequence
        if sequence != "stopped":
            self.apply_plane()
        scanner.start(sequence)
        self.scanner_silence.expect(math.nan if sequence == "stopped" else time.perf_counter())

    def enter(self, state: str, reason: str = "") -> None:
        """Any state but tracking stops the positions and latches the gate."""
        if state != "tracking":
            self.steering.interrupt()
            self.gate.forget_position()
            self.estimate = None
            if self.scanner:
                self.scanner.withdraw_old_planes()
            self.latch(self._interruption(state, reason))
        changed, self.state, self.reason = state != self.state, state, reason
        if changed:
            self.lost_until_s = math.inf if state in ("lost", STALE) else min(self.lost_until_s, time.perf_counter())
            self.journal.note("state", state=state, reason=reason)

    def _interruption(self, state: str, reason: str) -> str:
        if state not in ("lost", STALE):
            return "training began" if state == "training" else "tracking stopped"
        if state == STALE and (held_s := time.perf_counter() - self._ticked_s) > self.profile.stale_after_s / 2:
            reason = f"the engine was held up for {held_s:.2f} s, as on a busy computer"
        return f"tracking was {state} ({reason})"

    def latch(self, cause: str) -> None:
        if self.gate.armed:
            self.gate.latch(cause)
            self.publish_gate(time.perf_counter())
            self.journal.note("gate latched", cause=cause)

    def publish_gate(self, now_s: float) -> bool:
        """At once on any change, and otherwise at the gate's rate. Returns whether it is open."""
        is_open = self.gate.judge(now_s)
        if is_open != self._published_open or now_s >= self._gate_due_s:
            self._gate_due_s = now_s + 0.9 / self.profile.gate.rate_hz
            changed, self._published_open = is_open != self._published_open, is_open
            if self.therapy:
                self.therapy.publish(is_open, self.gate.target_ras_mm, time.time())
            if changed:
                self.journal.note("gate", open=is_open, why_closed=self.gate.why_closed)
        return is_open

    def tick(self, now_s: float) -> None:
        """What must happen even when no echo comes."""
        self.lateness.note_awake(now_s)
        if self.scanner and self.scanner.lagging:
            self.steering.interrupt()
        if self.scanner_silence.has_begun(now_s):
            self.journal.set_alarm("silence", "The scanner has stopped sending.", passing=True)
        if self.state in ("tracking", "lost") and now_s - self.echo_time_s > self.profile.stale_after_s:
            self.enter(STALE, "no echoes")
        if self.drift and self.estimate:
            self.aim.is_new &= now_s < self.lost_until_s + _BREATH_S
            self.drift.add(self.estimate, now_s)
            limit_mm = self.profile.drift_alarm_mm * (0.8 if "drift" in self.journal.alarms else 1)
            drifted = f"The tissue has drifted {self.drift.size_mm:.1f} mm from the trained path: retrain."
            self.journal.set_alarm("drift", drifted if self.drift.size_mm > limit_mm else "")
        self.journal.review(now_s)
        self.publish_gate(now_s)
        self._ticked_s = now_s

    def is_sonicating(self, now_s: float) -> bool:
        """Whether the therapy device says that one is under way, even if a pause or the gate holds it."""
        return now_s < self._sonicating_until_s

    def on_sonication(self, power_w: float, active: bool) -> None:
        # Echoes from just before its end may still be on their way.
        ended_s = min(self._sonicating_until_s, time.perf_counter() + self.blind_s)
        self._sonicating_until_s = math.inf if active else ended_s
        self.journal.note("sonication", power_w=power_w, active=active)

    def close(self) -> None:
        self.enter("idle")
        if self.scanner:
            self.scanner.close()
