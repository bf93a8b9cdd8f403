"""Echoes that stay still while the organ moves, as float32 lines of about unit peak amplitude.

Depths count from the record's first sample, so that every record holds some clutter wherever it starts.
"""

import numpy as np

from BiometricNavLib.simulation.transducer import Transducer

_RING_DOWN_DECAY_MM = 1.5
_WALL_DEPTHS_MM = (2.5, 4.2, 6.0)
_WALL_STRENGTHS = (1.0, -0.7, 0.8)


def ring_down(transducer: Transducer, depths_mm: np.ndarray) -> np.ndarray:
    """The element's own ringing after the pulse, which remains when the probe is lifted."""
    ringing = np.exp(-depths_mm / _RING_DOWN_DECAY_MM) * np.sin(transducer.carrier_rad_per_mm * depths_mm)
    return ringing.astype(np.float32)


def wall_echoes(transducer: Transducer, depths_mm: np.ndarray) -> np.ndarray:
    """Reflections from the skin and two layers of the body wall."""
    offsets_mm = depths_mm[:, None] - _WALL_DEPTHS_MM
    envelopes = np.exp(-0.5 * (offsets_mm / transducer.pulse_sigma_mm) ** 2)
    return (envelopes * np.cos(transducer.carrier_rad_per_mm * offsets_mm) @ _WALL_STRENGTHS).astype(np.float32)
