"""Takes the heat that remains in one plane's pixels to another's."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, spatial

from BiometricNavLib.engine.thermal.grid import Grid
from BiometricNavLib.thermometry.frame import Warmth

WARM_C = 1.0
_REACH_MM = 20.0
"""A focus is long, so tissue this near to measured heat may be warm too."""


def carried(warmth: Warmth, old: Grid, new: Grid) -> Warmth | None:
    """None if the new pixels leave warm tissue out, or add tissue near it that was not seen, as another slice does."""
    unseen = ~new.resampled(np.ones(old.shape, bool), old)
    warm_mm = old.centres_mm[warmth.change_c > WARM_C]
    if not new.nearest(warm_mm)[1].all():
        return None
    if len(warm_mm) and unseen.any():
        # Beyond a cool border of the old image it is cool; above and below its slices, nothing is known.
        within = old.nearest(new.centres_mm[unseen])[1]
        distances_mm = spatial.KDTree(warm_mm).query(new.centres_mm[unseen], distance_upper_bound=_REACH_MM)[0]
        if np.any(distances_mm < np.where(within[:, 0], 2 * old.spacing_mm[1:].max(), _REACH_MM)):
            return None
    indices = np.moveaxis(old.indices(new.centres_mm), -1, 0)
    change_c, variance_c2 = (
        ndimage.map_coordinates(values, indices, order=1, mode="nearest") * ~unseen
        for values in (warmth.change_c, warmth.variance_c2)
    )
    return replace(warmth, change_c=change_c, variance_c2=variance_c2)
