"""Whether a cine's motion lies in its plane. Tissue that passes through can mimic a smooth motion within it."""

import numpy as np

from BiometricNavLib.mri.rigid import RigidMatcher
from BiometricNavLib.pseudoposition.bin_registration import followed_weights
from BiometricNavLib.pseudoposition.model import TABLE_UNITS

_MOST_CHANGE = 0.1
"""Of the variance. The simulated liver gives under 0.02, and 0.12 in a plane 20 degrees off its motion."""


def why_not_rigid(
    cine: np.ndarray, positions: np.ndarray, region: np.ndarray | None, pixel_mm: tuple[float, float]
) -> str:
    """Empty if the far bins match the resting one about as well as nearer bins do, which have the same noise.

    `cine` is (bins, rows, columns), and `positions` (bins, 3) are a table's.
    """
    order = np.argsort(np.linalg.norm(positions, axis=1))
    parts = np.array_split(order, min(5, len(order)))
    match = RigidMatcher(cine[order[0]], followed_weights(cine, region), pixel_mm)
    near, far = (
        np.median([match(cine[each], positions[each] / TABLE_UNITS, near=True)[1] for each in part])
        for part in (parts[1], parts[-1])
    )
    if far - near <= _MOST_CHANGE:
        return ""
    return (
        f"The anatomy changes by {far - near:.0%} along the path, so it moves through the plane or deforms. "
        "Turn the plane to hold the motion, or draw a region that moves as one."
    )
