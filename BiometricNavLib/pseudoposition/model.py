"""The motion model: from pseudo-position to a pose, by registering the bins (Schwartz 2012, section 5.1.1.3)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.distance import cdist

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.mri.compensation import Compensator, combined_magnitude, find_seam
from BiometricNavLib.mri.poses import compose, inverse
from BiometricNavLib.mri.rigid import RigidMatcher
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.bins import Bins
from BiometricNavLib.pseudoposition.polynomial import Polynomial
from BiometricNavLib.tracking.training import resting_position

TABLE_UNITS = np.array([1, 1, 180 / np.pi])
"""From a pose to a table's position. A degree is about a millimetre of arc in an organ, so the three weigh alike."""

_MATRIX = 128
_ROUNDS = 3
_MIN_REGION_PX = 8
_MOST_RESIDUAL = 0.25  # of the motion, both as RMS


@dataclass(frozen=True, eq=False)
class MotionFit:
    """Figure 5.4. Positions are a table's: millimetres along read and phase, and degrees."""

    measured: np.ndarray
    """(bins, 3), by registration."""
    fitted: np.ndarray
    residual_mm: float
    """How far the followed tissue is, in RMS, from where a fit to the other bins puts it."""
    unexplained: float
    """The share of a typical bin's variance, in the followed tissue, that rigid motion leaves."""
    polynomials: tuple[Polynomial, ...]
    zero: np.ndarray
    """The polynomials' pose at rest."""

    @property
    def degree(self) -> int:
        return max(polynomial.degree for polynomial in self.polynomials)

    def poses(self, positions: np.ndarray) -> np.ndarray:
        """(n, 3) for pseudo-positions (n, axes); NaN where they are."""
        return compose(_evaluate(self.polynomials, positions), inverse(self.zero))

    def summary(self) -> list[str]:
        return [
            f"Fit: degree {self.degree}, within {self.residual_mm:.2f} mm RMS of bins left out",
            f"Left unexplained by rigid motion: {self.unexplained:.1%} of the images' variance",
        ]


def fit_motion(
    bins: Bins, positions: np.ndarray, region: np.ndarray | None, method: str, progress: Progress
) -> MotionFit:
    """`positions` (readouts, axes) are pseudo-positions; `region` is a mask on the image at rest.

    The thesis registers each bin once, and fits a quadratic. The default chooses the degree by cross-validation. Then
    it corrects every line of every bin by that model and registers again, so that a bin's blur leaves no error.
    """
    scan, kept = bins.scan.coarser(_MATRIX)
    positions, seeds = positions[kept], bins.seeds
    coarse = Bins.around(seeds, scan, positions)
    first = int(cdist(seeds, resting_position(positions)[None]).argmin())
    weights = _changing(coarse.images) if region is None else _resized(region, scan.shape)
    pixel_mm = scan.spacing_mm[:2]
    measured, unexplained = _outwards(coarse.images, seeds, first, weights, pixel_mm, progress)
    polynomials = _fit(seeds, measured, unexplained, method)

    image_of = Compensator(scan, find_seam(coarse.images[first]))
    for done in range(_ROUNDS * (method != "thesis")):
        poses = compose(inverse(scan.applied), _evaluate(polynomials, positions))
        images: list[np.ndarray] = []
        for shots in coarse.shots:
            progress("Refining the motion", (done + len(images) / len(seeds)) / _ROUNDS)
            images.append(combined_magnitude(image_of(shots, poses[shots])))
        match = RigidMatcher(np.median(images, axis=0), weights, pixel_mm)
        left, unexplained = map(np.array, zip(*(match(image, np.zeros(3), near=True) for image in images), strict=True))
        measured = compose(_evaluate(polynomials, seeds), left)
        polynomials = _fit(seeds, measured, unexplained, method)

    fitted, points = _evaluate(polynomials, seeds), _tissue_points(coarse.images[first], weights, pixel_mm)
    start, end = compose(fitted[[seeds[:, 0].argmin(), seeds[:, 0].argmax()]], points.mean(axis=0))[:, :2]
    up = np.zeros(2) if scan.plane_to_ras is None else scan.plane_to_ras[2, :2]
    rest = resting_position(positions, superior=up @ (end - start) / (np.linalg.norm(end - start) + 1e-9))
    zero = _evaluate(polynomials, rest[None])[0]
    errors = np.column_stack([polynomial.left_out_errors for polynomial in polynomials])
    residual_mm = _rms_apart(fitted + errors, fitted, points)
    motion_mm = _rms_apart(fitted, np.tile(fitted.mean(axis=0), (len(seeds), 1)), points)
    if motion_mm < 0.1 * min(bins.scan.spacing_mm[:2]) or residual_mm > _MOST_RESIDUAL * motion_mm:
        raise TrainingError(
            f"The images do not follow the echoes: they move by {motion_mm:.2g} mm with them, and by {residual_mm:.2g} "
            "mm otherwise. Check that both are from the same run, and that the motion lies in the plane; draw a region "
            "round the moving organ, or scan for longer."
        )
    measured, fitted = (compose(poses, inverse(zero)) * TABLE_UNITS for poses in (measured, fitted))
    return MotionFit(measured, fitted, residual_mm, float(np.median(unexplained)), polynomials, zero)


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


def _resized(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return ndimage.zoom(mask.astype(float), np.divide(shape, mask.shape), order=1, grid_mode=True, mode="nearest")


def _changing(images: np.ndarray) -> np.ndarray:
    """Weights that pass over what stands still, such as the body's wall, whose edges would hold the organ back."""
    smooth = ndimage.gaussian_filter(images / images.max(), 1.5, axes=(1, 2), mode="wrap")
    change = smooth.std(axis=0)
    still_edges = np.hypot(*np.gradient(smooth.mean(axis=0))) > 0.7 * change
    weights = (change / (0.3 * np.quantile(change, 0.98) + 1e-12)).clip(max=1) ** 2
    return weights * np.where(ndimage.binary_dilation(still_edges), 0.02, 1)


def _outwards(
    images: np.ndarray,
    seeds: np.ndarray,
    first: int,
    weights: np.ndarray,
    pixel_mm: tuple[float, float],
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray]:
    """Register every bin to the `first`. Each starts from its nearest registered bin, so the motion may be large."""
    match, apart = RigidMatcher(images[first], weights, pixel_mm), cdist(seeds, seeds)
    poses, unexplained, done = np.zeros((len(seeds), 3)), np.zeros(len(seeds)), np.arange(len(seeds)) == first
    while not done.all():
        progress("Registering the bins", done.mean())
        gaps = np.where(done[:, None] & ~done, apart, np.inf)
        known, new = np.unravel_index(gaps.argmin(), gaps.shape)
        poses[new], unexplained[new] = match(images[new], poses[known])
        done[new] = True
    return poses, unexplained


def _fit(seeds: np.ndarray, poses: np.ndarray, unexplained: np.ndarray, method: str) -> tuple[Polynomial, ...]:
    if method == "thesis":
        return tuple(Polynomial.fit(seeds, values, np.ones(len(seeds)), 2) for values in poses.T)
    usual = np.median(unexplained) + 1e-9
    return tuple(Polynomial.best(seeds, values, usual / unexplained.clip(usual)) for values in poses.T)


def _evaluate(polynomials: tuple[Polynomial, ...], positions: np.ndarray) -> np.ndarray:
    return np.column_stack([polynomial(positions) for polynomial in polynomials]) + 0 * positions[:, :1]


def _tissue_points(image: np.ndarray, weights: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """Some of the bright, followed pixels, as poses without rotation."""
    rows, columns = np.nonzero(image * weights >= 0.3 * (image * weights).max())
    x, y = (columns - image.shape[1] // 2) * pixel_mm[0], (rows - image.shape[0] // 2) * pixel_mm[1]
    return np.column_stack([x, y, np.zeros(len(x))])[:: len(x) // 200 + 1]


def _rms_apart(poses: np.ndarray, others: np.ndarray, points: np.ndarray) -> float:
    steps = (compose(poses[:, None], points) - compose(others[:, None], points))[..., :2]
    return float(np.sqrt(2 * np.mean(steps**2)))
