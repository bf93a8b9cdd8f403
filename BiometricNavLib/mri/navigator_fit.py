"""Find the moving edge in navigator readouts, and fit its model with no positions to start from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from BiometricNavLib.errors import TrainingError
from BiometricNavLib.mri.navigator_edge import (
    Match,
    MovingEdge,
    frequencies,
    phase_roll,
    power,
    shape_terms,
    to_profile,
    to_readout,
)
from BiometricNavLib.mri.navigator_separation import Separation, refine

_SHADING_PX = 6
"""Detail smoother than a Gaussian of this width is dropped."""
_MARGIN_PX = 10
_TAPER_PX = 12
_BINS = 48
_MAX_SCALE_ERROR = 0.05
_MAX_UNEXPLAINED = 0.4


class _Fit(NamedTuple):
    edge: MovingEdge
    match: Match
    scale_error: float
    """The relative standard error of the distances between shifts."""


def fit_edge(readouts: np.ndarray, allowed: np.ndarray, confine: bool) -> tuple[np.ndarray, MovingEdge]:
    """Return coil weights and the edge that they show, from finite, non-zero readouts (shots, coils, samples).

    The edge is sought in the `allowed` pixels, (samples,); with `confine` the window keeps to them too.
    """
    readouts = _without_strays(readouts)
    passband = _passband(readouts)
    change = _change(to_profile(readouts * passband))
    for region in _moving_regions(change, allowed):
        window = _window(region, allowed if confine else np.ones_like(allowed))
        by_coil = (change * window).transpose(1, 0, 2).reshape(readouts.shape[1], -1)
        coil_weights = np.linalg.eigh(by_coil @ by_coil.conj().T)[1][:, -1].conj()
        fitter = _EdgeFitter(coil_weights @ readouts, passband, window)
        fit = fitter.fit()
        if _shows_motion(fit, fitter) and _explains(fit, to_profile(fitter.readouts * passband)):
            return coil_weights, fit.edge
    raise TrainingError(
        "The navigator readouts show no edge that moves clearly above the noise: "
        "record at least one breath with the read direction along the motion, or set the region."
    )


def _shows_motion(fit: _Fit, fitter: "_EdgeFitter") -> bool:
    if fit.match.distinct.mean() < 0.5 or not fit.scale_error < _MAX_SCALE_ERROR:
        return False
    # A model can learn the noise of its own readouts, so one made from half of them is judged on the others.
    taught = np.arange(len(fitter.readouts)) % 2 == 0
    if not (fit.match.distinct & taught).any():
        return False
    match = fitter.improve(fit.match.shift_px, fit.match.distinct & taught, steps=1).match
    seen = match.distinct & ~taught
    return bool(seen.mean() > 0.2 and match.shift_px[seen].std() > 3 * np.median(match.error_px[seen]))


def _explains(fit: _Fit, profiles: np.ndarray) -> bool:
    """Whether the shifts account for most of what changes in the window, and as well as a pulsing brightness would."""
    window = fit.edge.window
    noise = np.quantile(power(_change(profiles)).mean(axis=0), 0.1) * power(window).sum()
    unexplained = (fit.match.misfit * power(profiles * window).sum(axis=1)).mean()
    change = _change(profiles * window)
    changing = power(change).sum(axis=1).mean()
    not_pulsing = changing - power(change @ _leading(change).conj()).mean()
    return bool(unexplained < min(noise + _MAX_UNEXPLAINED * (changing - noise), 1.2 * not_pulsing + 0.002 * changing))


def _without_strays(readouts: np.ndarray) -> np.ndarray:
    """Scale readouts to unit energy, and drop those that resemble no other, such as spikes and bare noise."""
    flat = readouts.reshape(len(readouts), -1)
    flat = flat / np.linalg.norm(flat, axis=1, keepdims=True)
    likeness = np.sort(np.abs(flat @ flat[:: len(flat) // 64 + 1].conj().T), axis=1)[:, -2]
    return flat.reshape(readouts.shape)[likeness >= 0.7 * np.median(likeness)]


def _passband(readouts: np.ndarray) -> np.ndarray:
    omega = frequencies(readouts.shape[-1])
    echo_peak = omega[power(readouts).sum(axis=(0, 1)).argmax()]
    return (-np.expm1(-0.5 * ((omega - echo_peak) * _SHADING_PX) ** 2) * np.cos(omega / 2)).astype(np.float32)


def _leading(rows: np.ndarray) -> np.ndarray:
    """The unit vector that rows are most nearly multiples of, by power iteration."""
    vector = rows[power(rows).sum(axis=1).argmax()]
    for _ in range(6):
        vector = (rows @ vector.conj()).conj() @ rows
        vector = vector / max(np.linalg.norm(vector), 1e-30)
    return vector


def _change(profiles: np.ndarray) -> np.ndarray:
    """What remains of each profile, turned to a common phase, once its share of the common profile is removed."""
    flat = profiles.reshape(len(profiles), -1)
    common = _leading(flat)
    gains = (flat @ common.conj())[:, None]
    return ((flat - gains * common) * np.exp(-1j * np.angle(gains))).reshape(profiles.shape)


def _moving_regions(change: np.ndarray, allowed: np.ndarray) -> Iterator[np.ndarray]:
    """Yield masks of up to three stretches that change, strongest first: a pulsing vessel may outshine the edge."""
    # A high quantile keeps the places that only the deepest breaths reach.
    activity = np.quantile(ndimage.gaussian_filter1d(power(change).sum(axis=1), 3, mode="wrap"), 0.98, axis=0)
    activity = (activity - np.quantile(activity, 0.1)) * allowed
    for _ in range(3):
        if activity.max() <= 0:
            return
        labels = ndimage.label(activity > 0.15 * activity.max())[0]
        if labels[0] and labels[-1]:  # profiles wrap around
            labels[labels == labels[-1]] = labels[0]
        region = labels == labels[activity.argmax()]
        yield region
        activity[_distance_px(region) <= _MARGIN_PX] = 0


def _distance_px(mask: np.ndarray) -> np.ndarray:
    """From each pixel to the mask, around the profile's ends too."""
    if not mask.any():
        return np.full(len(mask), np.inf)
    return np.split(ndimage.distance_transform_edt(~np.tile(mask, 3)), 3)[1]


def _window(region: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    depth_px = np.minimum(_MARGIN_PX + _TAPER_PX - _distance_px(region), 2 * _distance_px(~allowed))
    return (np.sin(np.pi / 2 * np.clip(depth_px / _TAPER_PX, 0, 1)) ** 2).astype(np.float32)


class _EdgeFitter:
    """Alternates between fitting the model to averages of like readouts, and measuring each readout with it."""

    def __init__(self, readouts: np.ndarray, passband: np.ndarray, window: np.ndarray) -> None:
        self.readouts, self.passband, self.window = readouts, passband, window
        self.profiles = to_profile(readouts)
        self.edges = to_profile(readouts * passband) * window
        self.spectra = to_readout(self.edges)
        self.freedom = float(power(window).sum() * power(passband).mean())

    def fit(self) -> _Fit:
        fits = [self.improve(shifts, np.ones(len(shifts), bool), steps=4) for shifts in self._guesses()]
        best = min(fits, key=lambda fit: fit.match.misfit.mean())
        for last in (False, False, True):
            shifts = best.match.shift_px
            # A lone wrong shift would get a bin of its own, and so confirm itself.
            neighbours = (np.abs(shifts[:, None] - shifts[best.match.distinct]) < _MARGIN_PX).sum(axis=1)
            use = best.match.distinct & (neighbours >= 4)
            if use.mean() < 0.25:
                break
            best = self.improve(shifts, use, steps=6, unbend=last)
        return best

    def _guesses(self) -> Iterator[np.ndarray]:
        yield _lags(np.gradient(np.abs(self.profiles), axis=1) * self.window)  # a body in air
        yield _lags(np.abs(_change(self.edges)))  # an edge that travels much further than its width
        # Otherwise the main change in brightness follows the shift, by a factor that a scan finds.
        change = _change(self.profiles * self.window)
        parts = np.hstack([change.real, change.imag])
        order = parts @ _leading(parts)
        order = (order - order.mean()) / max(np.ptp(order), 1e-30)
        weights, centres = self._bins(order, np.ones(len(order), bool))
        spectra = weights @ self.spectra
        spans = np.outer([-1, 1], np.geomspace(1, self.window.sum(), 12)).ravel()
        yield order * min(spans, key=lambda span: Separation.unshaded(spectra, centres * span).cost)

    def _bins(self, shifts: np.ndarray, use: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return weights (bins, shots) that add like readouts in phase, with equal noise, and each bin's shift."""
        steps = np.linspace(shifts[use].min(), shifts[use].max(), min(_BINS, len(shifts) // 4) + 1)[1:-1]
        bins = np.digitize(shifts, steps)
        members = (bins == np.unique(bins[use])[:, None]) & use
        sums = self.edges[members.argmax(axis=1)]
        for _ in range(2):
            weights = members * (sums @ self.edges.conj().T)
            weights /= np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-30)
            sums = weights @ self.edges
        return weights, power(weights) @ shifts

    def improve(self, shifts: np.ndarray, use: np.ndarray, steps: int, unbend: bool = False) -> _Fit:
        weights, centres = self._bins(shifts, use)
        spectra = weights @ self.spectra
        parts, scale_error = refine(spectra, centres - centres.mean(), steps, self.freedom)
        # The window is no part of the anatomy, so the edge is taken from whole profiles.
        whole = weights @ self.readouts * self.passband
        static = Separation(whole, parts.shifts, parts.gains, parts.shading).static
        # Shading can be told from the overall gain only beside still tissue.
        unbend = unbend and power(parts.static).sum() > 0.5 * power(parts.moving).sum()
        shifts = self._unbent(weights, parts) if unbend else parts.shifts
        static, moving = _templates(whole, parts.gains, shifts, static)
        range_px = np.array([shifts.min(), shifts.max()])
        edge = MovingEdge(self.passband, self.window, static, moving, range_px)
        return _Fit(edge, edge.match(self.readouts), scale_error)

    def _unbent(self, weights: np.ndarray, parts: Separation) -> np.ndarray:
        """Refit the shifts with the shading's curvature divided out, since it pulls a blurred edge toward the coil."""
        samples = len(self.window)
        middle = np.angle(self.window @ np.exp(2j * np.pi * np.arange(samples) / samples)) * samples / (2 * np.pi)
        offset_px = (np.arange(samples) - middle + samples / 2) % samples - samples / 2
        # The curvature is known only where the edge has been.
        limit_px = np.ptp(parts.shifts) / 2 + _MARGIN_PX
        held_px = np.clip(offset_px, -limit_px, limit_px)
        bend = parts.shading[1] * held_px * (2 * offset_px - held_px)
        flat = weights @ self.profiles * np.exp(-np.clip(bend.real, -3, 3) - 1j * bend.imag)
        spectra = to_readout(to_profile(to_readout(flat) * self.passband) * self.window)
        return refine(spectra, parts.shifts, 6, self.freedom)[0].shifts


def _templates(
    spectra: np.ndarray, gains: np.ndarray, shifts: np.ndarray, static: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Let the moving part change shape along its travel, and mend the static part to suit."""
    roll = phase_roll(shifts, len(static))
    terms = gains[:, None] * shape_terms(shifts, np.array([shifts.min(), shifts.max()]))
    solver = np.linalg.pinv(terms)
    for _ in range(5):
        moving = solver @ ((spectra - np.outer(gains, static)) * roll.conj())
        static = gains.conj() @ (spectra - terms @ moving * roll) / power(gains).sum()
    return static, moving


def _lags(rows: np.ndarray) -> np.ndarray:
    """Whole-pixel shifts of each row against a typical one."""
    samples = rows.shape[1]
    spectra = fft.rfft(rows)
    typical = spectra[np.argsort(power(spectra).sum(axis=1))[len(spectra) * 3 // 4]]
    return (fft.irfft(spectra * typical.conj(), samples).argmax(axis=1) + samples // 2) % samples - samples / 2
