"""Contrast in one artery, and the artifact of a twitch (Lasso 2011, sections 2.4.6 and 2.5.2)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

DISPERSION_CM2_S, VELOCITY_CM_S, INJECTION_S = 84.0, 17.0, 3.0


def dilution(path_cm: ArrayLike, since_s: ArrayLike, injection_s: float = INJECTION_S) -> np.ndarray:
    """Equation 2-28, solved for an inlet that is held at 1 during the injection. The arguments broadcast."""
    path, since = np.asarray(path_cm, float), np.asarray(since_s, float)

    def filling(age_s: np.ndarray) -> np.ndarray:
        spread = 2 * np.sqrt(DISPERSION_CM2_S * np.maximum(age_s, 1e-9))
        ahead, mirrored = ((path + sign * VELOCITY_CM_S * np.maximum(age_s, 0)) / spread for sign in (-1, 1))
        return np.where(age_s > 0, (special.erfc(ahead) + np.exp(-(ahead**2)) * special.erfcx(mirrored)) / 2, 0)

    return filling(since) - filling(since - injection_s)


def motion_impulse(times_s: np.ndarray, start_s: float = 8.0) -> np.ndarray:
    """Figure 2-12 at a height of 1: it rises at 5 a second, and 3 s later falls at 15."""
    return special.expit(5 * (times_s - start_s)) - special.expit(15 * (times_s - start_s - 3))


def poisson_noise(rng: np.random.Generator, sd: float, shape: tuple[int, ...]) -> np.ndarray:
    return (rng.poisson(sd**2, shape) - sd**2).astype(np.float32)
