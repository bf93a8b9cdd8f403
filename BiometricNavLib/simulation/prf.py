"""How the field and the temperature turn the phase of a gradient echo."""

import math

HZ_PER_TESLA = 42.576e6
PPM_PER_C = -0.01
"""The shift of water's proton resonance frequency (PRF). Fat has none."""


def rad_per_ppm(echo_time_s: float, field_t: float, phase_sign: int) -> float:
    """With a `phase_sign` of 1, heating lowers the phase."""
    return phase_sign * 2 * math.pi * HZ_PER_TESLA * field_t * echo_time_s * 1e-6
