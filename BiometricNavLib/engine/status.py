"""What the engine reports about 30 times a second. This file needs only numpy."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

SHIFTED = "The patient may have shifted before this table was trained: register, or set the target again."
STATUS_INTERVAL_S = 1 / 30
IMAGE_NAME, ORGAN_NAME, PLANE_NAME = "Live image", "Organ", "Prescribed plane"
"""The OpenIGTLink devices between the engine and Slicer."""


@dataclass(frozen=True, eq=False)
class Status:
    """Times are on the record's axis. The defaults describe an engine that is not running."""

    number: int = 0
    """Counts reports; a slow reader misses some."""
    time_s: float = 0.0
    state: str = "stopped"
    """stopped, idle, training, tracking, lost, or stale: lost because echoes are missing or late."""
    reason: str = ""
    alarms: list[str] = field(default_factory=list)
    connections: dict[str, bool] = field(default_factory=dict)
    recording: bool = False
    trigger: str = "scanner"
    sequence: str = "stopped"
    """The last that the engine asked for."""
    sample_rate_hz: float | None = None

    n_echoes: int = 0
    n_readouts: int = 0
    n_images: int = 0
    n_planes: int = 0
    n_planes_skipped: int = 0
    echo_rate_hz: float = 0.0
    latency_ms: float = math.nan
    """From an echo's arrival until it is answered and queued for the record: the median of the last half second."""
    worst_latency_ms: float = math.nan
    """Its 99th percentile."""
    echo_age_s: float = 0.0

    table_id: int | None = None
    has_table: bool = False
    correcting: bool = True
    why_not_steering: str = ""
    predicting: bool = False
    delay_s: float = math.nan
    plane_to_organ: np.ndarray | None = None
    organ_to_scanner: np.ndarray | None = None
    """None unless tracking, with a known direction of motion."""
    drift_mm: dict[str, float] = field(default_factory=dict)
    """off_path and axial, which tracking does not follow, and resting, which it does."""

    target_organ_mm: np.ndarray | None = None
    focus_ras_mm: np.ndarray | None = None
    reach_mm: float = 0.0
    target_in_doubt: bool = False
    """Whether the patient may have shifted since it was set."""
    gate_open: bool = False
    gate_armed: bool = False
    why_gate_closed: str = "not armed"
    latch_cause: str = ""
    """What last latched the gate, until it is armed again. It outlasts the fault itself."""
    why_not_armable: str = ""

    temperature: dict[str, Any] | None = None
    """None without thermometry. Docs/live-temperature.md lists the keys."""
    sonicating: float = 0.0
    """The power in watts that the therapy device reports."""
    phase_sign: int | None = None
    """None until it is confirmed."""
    warnings: list[str] = field(default_factory=list)
    """Unlike alarms, they leave the gate alone."""

    robot: dict[str, Any] | None = None
    """The fields of a `RobotReport`; None without a robot."""

    task: str = ""
    """train, extend, verify, wiring, slices, baselines or check_sonication, while one is under way."""
    task_stage: str = ""
    task_fraction: float = 0.0
    collecting: bool = False
    """Whether the task is still gathering data, and can be told to finish."""

    echo: np.ndarray | None = None
    """The newest, if one has come since the last report."""
    points: np.ndarray | None = None
    """The estimates since the last report, as rows of time, similarity and position (NaN where lost)."""
    navigator: dict[str, np.ndarray | float] | None = None
    """The navigators since the last report: profiles, field_of_view_mm, position_mm, and edge_mm in the profile."""
    coverage: dict[str, np.ndarray] | None = None
    """While training: edges_mm and counts."""

    def not_live(self, state: str, cause: str) -> "Status":
        """What is still true of it once the engine has fallen silent: its counts, settings and doses."""
        unknown: dict[str, Any] = dict.fromkeys(("organ_to_scanner", "points", "echo", "navigator", "robot"))
        return replace(
            self,
            state=state,
            reason=cause,
            recording=False,
            echo_rate_hz=0.0,
            latency_ms=math.nan,
            gate_open=False,
            why_gate_closed=cause,
            sonicating=0.0,
            temperature=self.temperature and without_temperature(self.temperature, "stale", f"{cause.capitalize()}."),
            **unknown,
        )

    def line(self) -> str:
        """All that matters, in one line."""
        parts = [self.state.upper() + (f" ({self.reason})" if self.reason else ""), f"{self.echo_rate_hz:.0f} echoes/s"]
        if math.isfinite(self.latency_ms):
            parts.append(f"{self.latency_ms:.2f} ms")
        if self.task:
            parts.append(f"{self.task_stage} {self.task_fraction:.0%}")
        if heat := self.temperature:
            parts.append(
                f"peak {heat['peak_c']:+.1f} C" if math.isfinite(heat["peak_c"]) else f"temperature {heat['state']}"
            )
        parts += [f"no {name}" for name, connected in self.connections.items() if not connected]
        parts += ["gate OPEN" if self.gate_open else "gate closed", *self.alarms]
        return ", ".join(parts) + f", latched: {self.latch_cause}" * bool(self.latch_cause)


def without_temperature(heat: dict[str, Any], state: str, reason: str) -> dict[str, Any]:
    """`Status.temperature` when the present temperature is not known. Doses stay."""
    regions = {name: values | {"change_c": math.nan} for name, values in heat["regions"].items()}
    unknown = dict.fromkeys(("peak_c", "peak_uncertainty_c"), math.nan)
    return heat | unknown | {"state": state, "reason": reason, "regions": regions}
