"""The hottest pixel of a map."""

import math

import numpy as np

from BiometricNavLib.thermometry.alarms import CERTAIN_SIGMAS, summits_of


def find_peak(change_c: np.ndarray, uncertainty_c: np.ndarray) -> tuple[tuple[int, ...], float, float]:
    """Its index, its change and that change's uncertainty.

    The highest of n summits that noise could reorder, as on a plateau, errs by about sqrt(2 ln n) deviations.
    """
    # Where nothing is warm every pixel ties, and the first may be a noisy edge; so take a typical one.
    tied = np.flatnonzero(change_c == np.nanmax(change_c))
    typical = tied[np.argpartition(uncertainty_c.ravel()[tied], len(tied) // 2)[len(tied) // 2]]
    hottest = tuple(map(int, np.unravel_index(typical, change_c.shape)))
    peak_c, deviation_c = float(change_c[hottest]), float(uncertainty_c[hottest])
    rivals = summits_of(change_c, change_c > max(peak_c - CERTAIN_SIGMAS * deviation_c, peak_c / 2))
    return hottest, peak_c, deviation_c * math.sqrt(1 + 2 * math.log(max(int(np.count_nonzero(rivals)), 1)))
