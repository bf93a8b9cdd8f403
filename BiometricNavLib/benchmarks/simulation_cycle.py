"""The time that the finite-element simulator takes for one case."""

import time

import numpy as np

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.simulation.deformation.atlas import synthetic_atlas
from BiometricNavLib.simulation.deformation.pelvis import synthetic_pelvis
from BiometricNavLib.simulation.deformation.study import GROUPS, slice_case, surface_case

_PUBLISHED_S, _TARGET_S = 180.0, 15.0


def cycle_figure() -> Figure:
    """The slower of the two kinds of cycle, each from the gland's shape to the error at every point of it."""
    atlas, pelvis, rng = synthetic_atlas(), synthetic_pelvis(), np.random.default_rng(0)
    start_s = time.perf_counter()
    surface_case(atlas, GROUPS["A"], rng)
    between_s = time.perf_counter()
    slice_case(pelvis.volume, pelvis.gland, "default", rng)
    cycle_s = max(between_s - start_s, time.perf_counter() - between_s)
    return Figure(
        "One simulation cycle", cycle_s, _PUBLISHED_S, "s", f"under {_TARGET_S:g} s", cycle_s < _TARGET_S, "published"
    )
