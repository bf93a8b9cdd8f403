"""The motion model: from pseudo-position to a pose, by registering the bins (Schwartz 2012, section 5.1.1.3)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.mri.poses import compose, inverse
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.bin_registration import BinRegistration, followed_weights
from BiometricNavLib.pseudoposition.bins import Bins
from BiometricNavLib.pseudoposition.lag import lag_echoes
from BiometricNavLib.pseudoposition.polynomial import Polynomial, Samples
from BiometricNavLib.tracking.training import resting_position

TABLE_UNITS = np.array([1, 1, 180 / np.pi])
"""From a pose to a table's position. A degree is about a millimetre of arc in an organ, so the three weigh alike."""

_MATRIX = 128
_MOST_ROUNDS = 10
_SETTLED_PIXELS = 0.02
_MIN_REGION_PX = 8
_MOST_RESIDUAL = 0.1  # of the motion, both as RMS; or of a pixel, up to twice that

_Model = tuple[Polynomial, ...]


@dataclass(frozen=True, eq=False)
class MotionFit:
    """Figure 5.4. Positions are a table's: millimetres along read and phase, and degrees."""

    measured: np.ndarray
    """(bins, 3), by registration."""
    fitted: np.ndarray
    motion_mm: float
    """How far the followed tissue lies from its mean place, in RMS over the bins."""
    residual_mm: float
    """How far it lies from where a fit to the other bins puts it."""
    unexplained: float
    """The share of a typical bin's variance, in the followed tissue, that rigid motion leaves."""
    lag_echoes: float
    """How many echoes later each readout's true echo seems to come."""
    turns: bool
    """False if the tissue is round, so that its rotation cannot be seen and is taken as zero."""
    polynomials: _Model
    zero: np.ndarray
    """The polynomials' pose at rest."""

    @property
    def degree(self) -> int:
        return max(polynomial.degree for polynomial in self.polynomials)

    def poses(self, positions: np.ndarray) -> np.ndarray:
        """(n, 3) for pseudo-positions (n, axes); NaN where they are."""
        return compose(_evaluate(self.polynomials, positions), inverse(self.zero))

    def check(self, pixel_mm: float) -> None:
        most_mm = _MOST_RESIDUAL * np.clip(pixel_mm, self.motion_mm, 2 * self.motion_mm)
        if self.motion_mm < 0.1 * pixel_mm or self.residual_mm > most_mm:
            raise TrainingError(
                f"The images do not follow the echoes: they move by {self.motion_mm:.2f} mm with them, and by "
                f"{self.residual_mm:.2f} mm otherwise. Check that both are from the same run, and that the motion lies "
                "in the plane; draw a region round the organ; or scan for longer, or with an image time that does not "
                "divide the period of the motion."
            )

    def summary(self) -> list[str]:
        return [
            f"Fit: degree {self.degree}, within {self.residual_mm:.2f} mm RMS of bins left out",
            f"Left unexplained by rigid motion: {self.unexplained:.1%} of the images' variance",
            *["The tissue is round, so its rotation cannot be seen: it is taken as zero"] * (not self.turns),
        ]


def fit_motion(
    bins: Bins, positions: np.ndarray, later: np.ndarray, region: np.ndarray | None, method: str, progress: Progress
) -> MotionFit:
    """`positions` (readouts, axes) are pseudo-positions, and `later` those one echo on. `region` is a mask at rest.

    The thesis registers each bin once, and fits a quadratic. The default chooses the degree by cross-validation. Then
    it corrects every line of every bin by that model and registers again, so that a bin's blur leaves no error.
    """
    scan, kept = bins.scan.coarser(_MATRIX)
    positions, later, seeds = positions[kept], later[kept], bins.seeds
    coarse, first = Bins.around(seeds, scan, positions), int(cdist(seeds, resting_position(positions)[None]).argmin())
    weights = followed_weights(coarse.images, region)
    registration = BinRegistration(coarse, weights, first)
    places = np.array([seeds] * 3) if method == "thesis" else registration.average(coarse.shots, positions)
    independent, box = registration.independent(), np.array([seeds.min(axis=0), seeds.max(axis=0)])

    def fit(values: np.ndarray, unexplained: np.ndarray, degree: int | None) -> _Model:
        usual = np.median(unexplained) + 1e-9
        trust = np.ones(len(seeds)) if method == "thesis" else usual / unexplained.clip(usual)
        samples = [Samples(places[part], values[:, part], trust, independent[part], box) for part in range(3)]
        return tuple(Polynomial.fit(each, 1, degree) if degree else Polynomial.best(each) for each in samples)

    measured, unexplained = registration.outwards(progress)
    model, change_mm, lag = fit(measured, unexplained, 2 if method == "thesis" else None), 0.0, 0.0
    for _ in range(_MOST_ROUNDS * (method != "thesis")):
        images = registration.corrected(coarse.shots, _evaluate(model, positions), progress)
        (left, unexplained), before = registration.left_over(images), _evaluate(model, seeds)
        measured = compose(before, left)
        at_places = np.column_stack([polynomial(where) for polynomial, where in zip(model, places, strict=True)])
        model = fit(at_places + measured - before, unexplained, None)
        change_mm = registration.rms_apart(_evaluate(model, seeds), before)
        if change_mm < _SETTLED_PIXELS * min(scan.spacing_mm[:2]):
            break
    if method != "thesis" and seeds.shape[1] == 1:
        lag = lag_echoes(registration, positions, _evaluate(model, positions), _evaluate(model, later), progress)

    fitted = _evaluate(model, seeds)
    errors = np.column_stack([polynomial.left_out_errors for polynomial in model])
    start, end = compose(fitted[[seeds[:, 0].argmin(), seeds[:, 0].argmax()]], registration.points.mean(axis=0))[:, :2]
    up = np.zeros(2) if scan.plane_to_ras is None else scan.plane_to_ras[2, :2]
    rest = resting_position(positions, superior=up @ (end - start) / (np.linalg.norm(end - start) + 1e-9))
    zero = _evaluate(model, rest[None])[0]
    return MotionFit(
        measured=compose(measured, inverse(zero)) * TABLE_UNITS,
        fitted=compose(fitted, inverse(zero)) * TABLE_UNITS,
        motion_mm=registration.rms_apart(fitted, fitted.mean(axis=0, keepdims=True)),
        residual_mm=max(registration.rms_apart(fitted + errors, fitted), change_mm),
        unexplained=float(np.median(unexplained)),
        lag_echoes=lag,
        turns=registration.turns,
        polynomials=model,
        zero=zero,
    )


def region_mask(region: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    """From a mask (rows, columns), or a box of (first row, end row, first column, end column)."""
    given = real_array("region", region).squeeze()
    mask = given != 0
    if given.size == 4 and ((given >= 0) & (given == np.round(given))).all():
        top, bottom, left, right = (int(min(end, max(shape))) for end in given.ravel().tolist())
        mask = np.zeros(shape, bool)
        mask[top:bottom, left:right] = True
    if mask.shape != shape or min(mask.any(axis=0).sum(), mask.any(axis=1).sum()) < _MIN_REGION_PX:
        raise InputError(
            f"region must be a mask of the images' shape {shape}, or a box (first row, end row, first column, end "
            f"column), and at least {_MIN_REGION_PX} pixels across."
        )
    return mask


def _evaluate(model: _Model, positions: np.ndarray) -> np.ndarray:
    values = np.column_stack([polynomial(positions) for polynomial in model])
    return np.where(np.isfinite(positions[:, :1]), values, np.nan)
