"""Everything that can be chosen about the virtual suite. Docs/virtual-suite.md describes each setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_point, checked_pose, direction_ras
from BiometricNavLib.simulation.checks import count_within, number_within

FORMAT_VERSION = 1
MAX_TRACE_ROWS = 1_000_000
SEQUENCES = ("stopped", "navigator", "imaging")
TRIGGERS = ("scanner", "free")
CLOCK_START_S = 36_000.0
"""The scanner's clock at simulated time 0. A stamp of zero would mean none."""

Rows = tuple[tuple[float, ...], ...]
CORONAL: Rows = ((0, 1, 0, 0), (0, 0, 1, 0), (1, 0, 0, 0), (0, 0, 0, 1))
"""Through isocentre: read is superior, phase is right, and the normal is anterior."""

_CHOICES = {
    "phantom": ("liver", "gel", "plain_gel"),
    "breathing": (None, "irregular", "motor", "recorded"),
    "trigger": TRIGGERS,
    "sequence": SEQUENCES,
    "follows": ("excitation", "image", "record"),
    **dict.fromkeys(("reports_plane", "complex_images", "stamps", "counts", "scanner_is_client"), (True, False)),
}
_NUMBERS = {
    "amplitude_mm": (0.1, 100),
    "period_s": (0.5, 600),
    "sample_rate_hz": (20e6, 500e6),
    "echo_snr": (1e-3, math.inf),
    "free_rate_hz": (1, 1000),
    "missed_trigger_rate": (0, 1),
    "clock_offset_s": (-30_000, 2e9),
    "clock_drift_ppm": (-10_000, 10_000),
    "repetition_time_s": (0.002, 1),
    "delay_s": (0, 2),
    "field_of_view_mm": (50, 600),
    "slice_mm": (0.5, 30),
    "snr": (1e-3, math.inf),
    "navigator_noise_mm": (0, 10),
    "echo_time_s": (0.001, 0.1),
    "field_t": (0.1, 12),
    "breathing_ppm_per_mm": (-0.05, 0.05),
    "drift_ppm_per_min": (-1, 1),
    "diffusivity_mm2_s": (0.01, 2),
    "perfusion_per_s": (0, 1),
    "focus_sigma_mm": (0.8, 20),
    "beam_sigma_mm": (0.8, 20),
    "heating_c_per_j": (1e-4, 10),
    "gate_fresh_s": (0.001, 10),
    "shutoff_delay_s": (0, 2),
    "pause_s": (0, 60),
    "pause_every_s": (0.01, 600),
    "therapy_hz": (2e5, 1e7),
    "hifu_level": (0, 1000),
    "spike_rate": (0, 1),
    "spike_level": (0, 1000),
}
_POINTS = ("probe_ras_mm", "drift_slope_ppm_per_min")
_DIRECTIONS = ("direction", "beam_direction", "probe_direction")
_COUNTS = {
    "n_samples": (256, 16_384),
    "matrix": (32, 512),
    "seed": (0, 2**32),
    "echo_port": (0, 65_535),
    "scanner_port": (0, 65_535),
    "mrd_port": (1, 65_535),
    "gate_port": (1, 65_535),
    "phase_sign": (-1, 1),
}


@dataclass(frozen=True, kw_only=True)
class SuiteSettings:
    phantom: str = "liver"
    breathing: str | None = None
    """By default the trace if there is one, irregular for the liver, and the motor for the gel."""
    amplitude_mm: float | None = None
    period_s: float | None = None
    trace: Rows = ()
    """Recorded breathing, as rows of seconds and millimetres."""
    direction: str | tuple[float, ...] = "I"
    """Where the organ goes on inspiration: a letter, or three RAS numbers."""
    pivot_ras_mm: tuple[float, ...] | None = None
    """If given, the organ swings about an axis through this point, parallel to the tracking beam."""

    sample_rate_hz: float = 100e6
    n_samples: int = 4096
    echo_snr: float = 3.0
    trigger: str = "scanner"
    free_rate_hz: float = 100.0
    missed_trigger_rate: float = 0.0
    clock_offset_s: float = 0.0
    clock_drift_ppm: float = 0.0
    stamps: bool = True
    counts: bool = True

    sequence: str = "stopped"
    plane_to_ras: Rows = CORONAL
    repetition_time_s: float = 0.0089
    delay_s: float = 0.027
    follows: str = "excitation"
    reports_plane: bool = True
    matrix: int = 128
    field_of_view_mm: float = 320.0
    slice_mm: float = 8.0
    snr: float = 30.0
    navigator_noise_mm: float = 0.0
    complex_images: bool = False
    seed: int = 0

    echo_time_s: float = 0.0042
    field_t: float = 3.0
    phase_sign: int = 1
    breathing_ppm_per_mm: float = 0.0
    drift_ppm_per_min: float = 0.0
    drift_slope_ppm_per_min: tuple[float, ...] = (0.0, 0.0, 0.0)
    """For each 100 mm from isocentre, along R, A and S."""

    diffusivity_mm2_s: float = 0.14
    perfusion_per_s: float | None = None
    """By default 0.015 for the liver, and 0 for a gel."""
    focus_sigma_mm: float = 1.5
    beam_sigma_mm: float = 6.0
    beam_direction: str | tuple[float, ...] = "P"
    heating_c_per_j: float = 0.15
    gate_fresh_s: float = 0.1
    shutoff_delay_s: float = 0.02
    pause_s: float = 0.0
    pause_every_s: float = 0.1

    therapy_hz: float = 1.2e6
    hifu_level: float = 0.0
    spike_rate: float = 0.0
    spike_level: float = 30.0
    probe_ras_mm: tuple[float, ...] = (70.0, 108.0, -35.0)
    probe_direction: str | tuple[float, ...] = "P"

    echo_port: int = 18945
    scanner_port: int = 18944
    scanner_is_client: bool = False
    mrd_port: int | None = None
    gate_port: int | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        plain: dict[str, Any] = {}  # Plain values compare, hash and go into JSON; arrays do not.
        for check, ranges in ((number_within, _NUMBERS), (count_within, _COUNTS)):
            for name, (low, high) in ranges.items():
                if getattr(self, name) is not None or getattr(SuiteSettings, name) is not None:
                    plain[name] = check(name, getattr(self, name), low, high)  # type: ignore[arg-type]
        plain["plane_to_ras"] = _rows(checked_pose("plane_to_ras", self.plane_to_ras))
        plain |= self._plain_vectors()
        trace = real_array("trace", self.trace)
        if trace.size and (trace.shape[1:] != (2,) or len(trace) > MAX_TRACE_ROWS):
            raise InputError(f"trace must be up to {MAX_TRACE_ROWS:,} rows of seconds and mm, not {trace.shape}.")
        plain["trace"] = _rows(trace)
        if self.breathing is not None and (self.breathing == "recorded") != bool(trace.size):
            raise InputError("Recorded breathing needs a trace, and no other breathing takes one.")
        if self.scanner_is_client and not self.scanner_port:
            raise InputError("A scanner that is a client needs the scanner_port to call.")
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        if not self.phase_sign:
            raise InputError("phase_sign must be 1 or -1, not 0.")
        if self.beam_sigma_mm < self.focus_sigma_mm:
            raise InputError("beam_sigma_mm must be at least focus_sigma_mm: a focus is longer than it is wide.")
        if self.pause_s >= self.pause_every_s:
            raise InputError("pause_s must be shorter than pause_every_s.")

    def _plain_vectors(self) -> dict[str, tuple[float, ...]]:
        vectors = {name: checked_point(name, getattr(self, name)) for name in _POINTS}
        if self.pivot_ras_mm is not None:
            vectors["pivot_ras_mm"] = checked_point("pivot_ras_mm", self.pivot_ras_mm)
        for name in _DIRECTIONS:
            direction_ras(direction := getattr(self, name))
            if not isinstance(direction, str):
                vectors[name] = direction
        return {name: tuple(map(float, vector)) for name, vector in vectors.items()}

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for `json.dumps`."""
        return {"version": FORMAT_VERSION} | {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Settings that are left out keep their defaults."""
        if not isinstance(values, Mapping) or values.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"The suite's settings must be names and values, in format version {FORMAT_VERSION}.")
        settings = {name: value for name, value in values.items() if name != "version"}
        if unknown := settings.keys() - {field.name for field in fields(cls)}:
            raise InputError(f"The virtual suite has no setting {min(unknown)!r}.")
        return cls(**settings)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | bool | None) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; not {value!r}.")


def _rows(array: np.ndarray) -> Rows:
    return tuple(map(tuple, array.astype(float).tolist()))


def coronal_at(*centre_ras_mm: float) -> Rows:
    return _rows(np.column_stack([np.array(CORONAL)[:, :3], [*centre_ras_mm, 1]]))


EXPERIMENT_3_4 = SuiteSettings(phantom="gel", matrix=256, field_of_view_mm=220, slice_mm=10)
"""Schwartz 2012, section 3.4.1. It trained at a depth of 75 / 65."""
EXPERIMENT_5_2 = replace(
    EXPERIMENT_3_4,
    amplitude_mm=35,
    pivot_ras_mm=(-100, 0, 35),
    probe_ras_mm=(0, 60, 35),
    plane_to_ras=coronal_at(0, 0, 20),
    field_t=1.5,
)
"""Schwartz 2012, section 5.2.1, which took 10,000 readouts. It states no angle or axis: here 20 degrees, 100 mm off."""
EXPERIMENT_3_6 = SuiteSettings(
    phantom="plain_gel",
    period_s=18,
    plane_to_ras=coronal_at(0, 0, 35),
    repetition_time_s=0.0238,
    echo_time_s=0.0117,
    field_t=1.5,
    field_of_view_mm=120,
    slice_mm=3,
    snr=15,
    complex_images=True,
)
"""Schwartz 2012, section 3.6.1. It heated with 8.3 W for 60 s, after 7 images."""
LIVER_THERMOMETRY = replace(
    EXPERIMENT_3_6,
    phantom="liver",
    period_s=None,
    plane_to_ras=coronal_at(31, 0, 1),  # The lesion's centre is a pixel's.
    field_of_view_mm=256,
    slice_mm=5,
    snr=60,
    focus_sigma_mm=2.5,
    beam_sigma_mm=8,
    heating_c_per_j=0.1,
    breathing_ppm_per_mm=0.01,
    drift_ppm_per_min=0.005,
    drift_slope_ppm_per_min=(0.002, 0, 0.003),
)
"""A frame takes 3 s, most of a breath."""
FAST_LIVER_THERMOMETRY = replace(
    LIVER_THERMOMETRY,
    plane_to_ras=coronal_at(71, 0, 11),
    matrix=64,
    field_of_view_mm=128,
    repetition_time_s=0.0047,
    snr=40,
)
"""A frame takes 0.3 s. Lines come faster than the echo time, as they do in segmented echo-planar imaging."""
