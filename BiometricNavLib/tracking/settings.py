"""What a user may choose when training. None means: find it from the data."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from BiometricNavLib.arrays import positive_number, real_array
from BiometricNavLib.errors import InputError

METHODS = ("default", "thesis")
MAX_ENTRIES = 8192
MAX_COMPONENTS = 6
MIN_SAMPLES, MAX_SAMPLES = 64, 262_144
MAX_LEVEL = 1e15
"""Of a sample, so that float32 holds an echo's energy."""


@dataclass(frozen=True)
class TrainingSettings:
    method: str = "default"
    band_hz: tuple[float, float] | None = None
    depth_mm: tuple[float, float] | None = None
    """Counted from the first sample, at 1,540 m/s."""
    n_entries: int | None = None
    max_shift_mm: float | None = None
    """The axial shift to tolerate; by default 3 mm, or a tenth of the depth range if that is less."""

    @classmethod
    def named(cls, settings: dict[str, Any]) -> "TrainingSettings":
        known = [setting.name for setting in fields(cls)]
        if unknown := [name for name in settings if name not in known]:
            raise InputError(f"Unknown setting {unknown[0]!r}: the settings are {', '.join(known)}.")
        return cls(**settings)

    def __post_init__(self) -> None:
        if not isinstance(self.method, str) or self.method not in METHODS:
            raise InputError(f"Unknown method {self.method!r}: choose {' or '.join(METHODS)}.")
        for name in ("band_hz", "depth_mm"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _interval(name, getattr(self, name)))
        if self.max_shift_mm is not None:
            object.__setattr__(self, "max_shift_mm", positive_number("max_shift_mm", self.max_shift_mm))
        if self.n_entries is not None:
            if np.ndim(self.n_entries) or self.n_entries not in range(2, MAX_ENTRIES + 1):
                raise InputError(f"n_entries must be a whole number from 2 to {MAX_ENTRIES}, not {self.n_entries!r}.")
            object.__setattr__(self, "n_entries", int(self.n_entries))


def _interval(name: str, value: Any) -> tuple[float, float]:
    ends = real_array(name, value).astype(float)
    if ends.shape != (2,) or not (np.isfinite(ends).all() and 0 <= ends[0] < ends[1]):
        raise InputError(f"{name} must be (low, high) with 0 <= low < high, not {value!r}.")
    return float(ends[0]), float(ends[1])
