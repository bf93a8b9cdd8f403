"""Fat, whose resonance hardly shifts with temperature, and which therefore reads as cool."""

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import numeric_array
from BiometricNavLib.errors import InputError


def find_fat(plain: ArrayLike, fat_suppressed: ArrayLike) -> np.ndarray:
    """A `fat_mask` from one image taken without and with fat suppression, at the same receiver gain.

    Fat is where suppression takes away over half of the signal.
    """
    whole, water = np.abs(numeric_array("plain", plain)), np.abs(numeric_array("fat_suppressed", fat_suppressed))
    if whole.shape != water.shape:
        raise InputError(f"The plain and fat-suppressed images differ in shape: {whole.shape} and {water.shape}.")
    return water < 0.5 * whole
