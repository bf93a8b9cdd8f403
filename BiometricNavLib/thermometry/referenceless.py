"""The referenceless methods of Schwartz 2012, chapter 6, on a square about the focus."""

import numpy as np

from BiometricNavLib.errors import InputError
from BiometricNavLib.thermometry.phase import PhaseMap, polynomial_basis, wrapped
from BiometricNavLib.thermometry.settings import ThermometrySettings

REGION_MM = 30.0
ORDER = 5
RADII_MM = np.geomspace(0.6, 7.0, 40)
"""The standard deviations that the Gaussian spot may have."""
_HEATED_RADIUS_MM = 8.0
_REWEIGHTINGS = 25


def region_around(focus: tuple[float, ...], shape: tuple[int, ...], spacing_mm: np.ndarray) -> tuple[slice, ...]:
    halves = np.maximum(np.rint(REGION_MM / 2 / spacing_mm), 8).astype(int)
    return tuple(
        slice(max(round(centre) - half, 0), min(round(centre) + half, size))
        for centre, half, size in zip(focus, halves, shape, strict=True)
    )


def differences(maps: np.ndarray) -> np.ndarray:
    """D of equation 6.9: (..., rows, columns) to (..., pairs of neighbours)."""
    return np.concatenate([np.diff(maps, axis=axis).reshape(*maps.shape[:-2], -1) for axis in (-1, -2)], axis=-1)


def pair_weights(weights: np.ndarray, power: int) -> np.ndarray:
    """The weights w' of differences, from the weights w of pixels: equation 6.14 for power 1, and 6.15 for 2."""
    inverse = np.maximum(weights, 1e-9) ** -power
    sums = np.concatenate([(inverse[:, 1:] + inverse[:, :-1]).ravel(), (inverse[1:] + inverse[:-1]).ravel()])
    return sums ** (-1 / power)


def lowest_local_minimum(errors: np.ndarray) -> int | None:
    inner = np.flatnonzero((errors[1:-1] < errors[:-2]) & (errors[1:-1] <= errors[2:])) + 1
    return int(inner[errors[inner].argmin()]) if len(inner) else None


def _fit(basis: np.ndarray, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients that minimise equation 6.4 for a basis (terms, samples), and their covariance."""
    weighted = basis * weights**2
    normal = weighted @ basis.T
    covariance = np.linalg.inv(normal + 1e-12 * np.trace(normal) * np.eye(len(normal)))
    return covariance @ (weighted @ values), covariance


class Referenceless:
    """One slice. The background is a polynomial of order 5, in Legendre's basis, found from wrapped differences.

    "polynomial" fits it outside 8 mm of the focus, and "reweighted-l1" fits it with outliers weighted down. Both
    report the residual. "gaussian-spot" fits a spot at the focus too, and reports that (section 6.1);
    "gaussian-spot-refined" adds equations 6.15 and 6.19.
    """

    def __init__(self, shape: tuple[int, ...], settings: ThermometrySettings, focus: tuple[float, ...] | None) -> None:
        if focus is None:
            raise InputError(f"The method {settings.method} needs a focus.")
        self._method, self._rad_per_c = settings.method, settings.rad_per_c
        self._region = region_around(focus, shape, settings.spacing_mm)
        offsets_mm = (np.moveaxis(np.mgrid[self._region], 0, -1) - focus) * settings.spacing_mm
        self._distance_mm = np.linalg.norm(offsets_mm, axis=-1)
        polynomials = polynomial_basis(self._distance_mm.shape, ORDER).astype(float)
        spots = np.exp(-np.minimum(0.5 * (self._distance_mm / RADII_MM[:, None, None]) ** 2, 50))
        self._polynomials, self._spots = (maps.reshape(len(maps), -1) for maps in (polynomials, spots))
        self._polynomial_steps, self._spot_steps = differences(polynomials[1:]), differences(spots)
        self._shape = shape

    def coast(self, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        """These methods use no baseline, so they have nothing to carry over."""
        return np.zeros(self._shape, np.float32), np.zeros(self._shape, np.float32)

    def estimate(self, phase: PhaseMap, time_s: float, interval_s: float) -> tuple[np.ndarray, np.ndarray]:
        """The temperature change and its variance; NaN outside the square."""
        maps = np.full((2, *self._shape), np.nan, np.float32)
        phase_rad, weights = (
            phase.phase_rad[self._region].astype(float),
            np.sqrt(phase.weight[self._region], dtype=float),
        )
        if np.count_nonzero(weights[self._distance_mm > _HEATED_RADIUS_MM]) > 2 * len(self._polynomials):
            fit = self._spot if self._method.startswith("gaussian") else self._residual
            heat_rad, variance = (part.reshape(weights.shape) for part in fit(phase_rad, weights))
            maps[:, *self._region] = heat_rad / self._rad_per_c, variance / self._rad_per_c**2
        return maps[0], maps[1]

    def _residual(self, phase_rad: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        used = weights * (self._distance_mm > _HEATED_RADIUS_MM) if self._method == "polynomial" else weights
        slopes, _ = _fit(self._polynomial_steps, wrapped(differences(phase_rad)), pair_weights(used, 2))
        used, residual = used.ravel(), _centred(phase_rad.ravel() - slopes @ self._polynomials[1:], used.ravel())
        background, covariance = _fit(self._polynomials, residual, used)
        for _ in range(_REWEIGHTINGS if self._method == "reweighted-l1" else 0):
            # An L1 norm weighted by 1 / (size + noise), each step of which is a weighted least squares.
            size = np.abs(residual - background @ self._polynomials) * used
            background, _ = _fit(self._polynomials, residual, used / np.sqrt((size + 0.1) * (size + 1)))
        fit_variance = np.sum(self._polynomials * (covariance @ self._polynomials), axis=0)
        return residual - background @ self._polynomials, fit_variance + np.maximum(weights.ravel(), 1e-3) ** -2

    def _spot(self, phase_rad: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Equation 6.13 for every radius at once: the polynomial is projected out, leaving one unknown for each."""
        refined = self._method == "gaussian-spot-refined"
        steps, step_weights = wrapped(differences(phase_rad)), pair_weights(weights, 2 if refined else 1)
        slopes, covariance = _fit(self._polynomial_steps, steps, step_weights)
        weighted = self._spot_steps * step_weights**2
        overlaps = weighted @ self._polynomial_steps.T
        mimics = overlaps @ covariance
        norms = np.einsum("rs,rs->r", weighted, self._spot_steps) - np.sum(mimics * overlaps, axis=1) + 1e-12
        heights = weighted @ (steps - slopes @ self._polynomial_steps) / norms
        best = lowest_local_minimum(-(heights**2) * norms)
        if best is None:
            return np.zeros(weights.size), self._spots[len(RADII_MM) // 2] ** 2 / norms[len(RADII_MM) // 2]
        spot, height, variance = self._spots[best], heights[best], 1 / norms[best]
        if refined:
            model = (slopes - height * mimics[best]) @ self._polynomials[1:] + height * spot
            residual = _centred(phase_rad.ravel() - model, weights.ravel())
            extra, covariance = _fit(np.vstack([self._polynomials, spot]), residual, weights.ravel())
            height, variance = height + extra[-1], covariance[-1, -1]
        return height * spot, variance * spot**2


def _centred(residual_rad: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Equations 6.17 and 6.18, with a circular mean so that an offset near pi is not split by the wrap."""
    return wrapped(residual_rad - np.angle(weights @ np.exp(1j * residual_rad)))
