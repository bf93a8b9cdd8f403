"""A single-element transducer, modelled as a Gaussian beam that carries a Gaussian pulse."""

import math
from dataclasses import dataclass, fields

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.signals import DEPTH_MM_PER_S

FULL_WIDTH_IN_SIGMAS = math.sqrt(8 * math.log(2))


@dataclass(frozen=True)
class Transducer:
    """The one-way figures that a hydrophone measures.

    An echo passes through the transducer twice, so its amplitude follows the one-way intensity: the half-intensity
    (-3 dB) widths here are the half-amplitude (-6 dB) widths of the pulse-echo beam and spectrum.
    """

    centre_hz: float
    bandwidth_hz: float
    """Full width of the spectrum at half power."""
    beam_width_mm: float
    """Full width of the beam at half intensity, at the focus."""
    focus_mm: float
    """Depth of the greatest intensity."""
    focal_length_mm: float
    """Length of the focal zone at half intensity, which is twice the Rayleigh range."""

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, positive_number(field.name, getattr(self, field.name)))

    @property
    def spectrum_sigma_hz(self) -> float:
        """Standard deviation of the pulse-echo amplitude spectrum."""
        return self.bandwidth_hz / FULL_WIDTH_IN_SIGMAS

    @property
    def pulse_sigma_mm(self) -> float:
        """Standard deviation, in depth, of the envelope of one scatterer's echo."""
        return DEPTH_MM_PER_S / (2 * math.pi * self.spectrum_sigma_hz)

    @property
    def carrier_rad_per_mm(self) -> float:
        """How fast an echo's phase turns with depth."""
        return 2 * math.pi * self.centre_hz / DEPTH_MM_PER_S

    @property
    def beam_sigma_mm(self) -> float:
        """Standard deviation of the pulse-echo amplitude across the beam, at the focus."""
        return self.beam_width_mm / FULL_WIDTH_IN_SIGMAS

    def defocus(self, depth_mm: np.ndarray) -> np.ndarray:
        """Signed distance from the focus in Rayleigh ranges; the beam is sqrt(1 + defocus**2) times wider there."""
        return (depth_mm - self.focus_mm) / (self.focal_length_mm / 2)


PHANTOM_TRANSDUCER = Transducer(centre_hz=5.3e6, bandwidth_hz=1.6e6, beam_width_mm=2.0, focus_mm=36, focal_length_mm=55)
"""Schwartz 2012, section 2.4.1."""

ANIMAL_TRANSDUCER = Transducer(centre_hz=5.8e6, bandwidth_hz=3.0e6, beam_width_mm=1.9, focus_mm=54, focal_length_mm=52)
"""Schwartz 2012, section 4.2.1.2."""
