"""From a file's numbers to radians. The range of an image's values checks a scale, and never sets one."""

import math
from dataclasses import dataclass

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import FileError, InputError

HERTZ = "it holds a field map in hertz, not phase; export the phase images, or the real and imaginary ones."
MAGNITUDE_ONLY = "it holds magnitude images only; export the phase too, or the real and imaginary images."


@dataclass(frozen=True)
class Scale:
    rad_per_unit: float
    offset_rad: float = 0.0

    def radians(self, values: np.ndarray) -> np.ndarray:
        return (values.astype(float) * self.rad_per_unit + self.offset_rad).astype(np.float32)


SCALES = {
    "radians": Scale(1.0),
    "milliradians": Scale(1e-3),
    "degrees": Scale(math.pi / 180),
    "siemens": Scale(math.pi / 4096),
    "siemens-stored": Scale(math.pi / 2048, -math.pi),
}
_UNITS = {"rad": "radians", "mrad": "milliradians", "millirad": "milliradians", "deg": "degrees"}
_ASK = (
    "give --phase-scale (phase_scale=): radians, milliradians, degrees, siemens (-4096 to 4095), "
    "siemens-stored (0 to 4095), or the radians per unit as a number."
)


def named_scale(name: str | float) -> Scale:
    if isinstance(name, str) and (scale := scale_of_unit(name)):
        return scale
    try:
        return Scale(positive_number("The phase scale", name))
    except InputError as error:
        raise InputError(f"{name!r} is not a phase scale; {_ASK}") from error


def scale_of_unit(unit: str) -> Scale | None:
    unit = unit.strip().lower()
    return SCALES.get(_UNITS.get(unit, unit)) or SCALES.get(unit + "s")


def to_radians(values: np.ndarray, given: Scale | None, stated: Scale | None) -> np.ndarray:
    """The user's scale wins over the file's, which must keep the values within one turn either way."""
    if given:
        return given.radians(values)
    if stated is None:
        raise FileError(f"it does not state the scale of its phase; {_ASK}")
    phase_rad = stated.radians(values)
    if span_turns(phase_rad) > 1.01:
        raise FileError(f"at the scale that it implies its phase spans more than one turn; {_ASK}")
    return phase_rad


def span_turns(phase_rad: np.ndarray) -> float:
    finite = phase_rad[np.isfinite(phase_rad)]
    return float(np.ptp(finite)) / math.tau if finite.size else 0.0
