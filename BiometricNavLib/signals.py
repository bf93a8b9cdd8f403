"""What flows through a procedure: the values that devices produce, the engine handles and the record keeps.

`source_time_s` is on the sender's clock, and NaN where it gave none. `arrival_time_s` is `time.perf_counter()` in
the engine. `trigger` is the sender's count of trigger pulses, and None where it keeps none.
"""

import math
from dataclasses import dataclass, field

import numpy as np

DEPTH_MM_PER_S = 1540e3 / 2
"""Depth gained per second of echo time, in soft tissue."""


@dataclass(frozen=True)
class Acquisition:
    """How echoes were acquired. A table is good only for echoes acquired the same way; None means unknown."""

    sample_rate_hz: float
    delay_s: float | None = None
    """From the pulse to the first sample."""
    pulser: dict[str, str | float] = field(default_factory=dict)
    """The pulser-receiver's settings by name, such as energy and damping."""


@dataclass(frozen=True, slots=True, eq=False)
class Echo:
    samples: np.ndarray
    """(samples,), in the digitizer's own type."""
    arrival_time_s: float
    source_time_s: float = math.nan
    trigger: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Readout:
    """One line of k-space."""

    samples: np.ndarray
    """complex64 (coils, samples), with the centre of k-space at index samples // 2."""
    arrival_time_s: float
    source_time_s: float = math.nan
    trigger: int | None = None
    line: int | None = None
    """The phase-encoding line, from 0; None for a navigator."""
    field_of_view_mm: float = math.nan
    """What the Fourier transform of all the samples spans, oversampling included."""
    plane_to_ras: np.ndarray | None = None
    """The plane that the scanner applied (columns: read, phase, normal, centre); None where unknown."""


@dataclass(frozen=True, slots=True, eq=False)
class ScanImage:
    pixels: np.ndarray
    """(slices, rows, columns), real or complex."""
    ijk_to_ras: np.ndarray
    """From (column, row, slice) to the scanner frame."""
    arrival_time_s: float
    source_time_s: float = math.nan
    name: str = ""
