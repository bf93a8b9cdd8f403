"""Fit one component's cross-filter: choose poles, solve for the weights, and check them on held-out stretches."""

from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import fft

from BiometricNavLib.tracking.prediction_filter import ComponentFilter, pole_state, real_columns

_MAX_ROWS = 10_000
_USUAL_ORDER = 2
_LOWEST = float(np.arctanh(-0.6))
"""More negative poles gain only on noiseless data, and ring after a reset."""
_FOLDS, _N_RESETS = 5, 200
_RIDGES = 10.0 ** np.arange(-8, 0.1, 0.5)
_GATED_RIDGE = 10.0
"""Gated terms are held back this much more than plain ones."""
_GATE_RADIANS = (0.25, 1.0, 4.0)
"""The gates' time constants, in radians of the breathing cycle: from velocity to depth of breath."""
_MIN_GAIN = 0.95
"""A filter must bring the held-out squared error below this share of the unpredicted one."""
_SHARES = np.linspace(0, 1, 11)
_MAX_GATED_SHARE = 0.85
"""Some of the plain filter always stays: it holds up better when the breathing changes."""
_LIMIT = 3.0
"""The largest correction, as a multiple of the largest that the calibration called for."""


class Fitted(NamedTuple):
    component: ComponentFilter
    squared_error_mm2: float


def usable_rows(measured_mm: np.ndarray, received_mm: np.ndarray) -> np.ndarray:
    """Indices to fit on: not the first tenth (as in the thesis), nor a gap, nor as long again after the gap."""
    known = np.isfinite(measured_mm)
    usable = known & np.isfinite(received_mm)
    for start, stop in np.flatnonzero(np.diff(~known, prepend=False, append=False)).reshape(-1, 2):
        if start:
            usable[stop : stop + min(stop - start, known.sum() // 20 if stop - start > 10 else 10)] = False
    rows = np.flatnonzero(usable)
    return rows[len(rows) // 10 :]


class Calibration:
    """One component of a calibration. The target is the correction, received less measured."""

    def __init__(self, measured_mm: np.ndarray, received_mm: np.ndarray, rows: np.ndarray) -> None:
        known = np.flatnonzero(np.isfinite(measured_mm))
        self.position_mm = np.interp(np.arange(len(measured_mm)), known, measured_mm[known])
        changes = np.diff(self.position_mm, prepend=self.position_mm[0])
        self.state = lru_cache(64)(lambda pole: pole_state(pole, changes))
        self.rows = rows[:: len(rows) // _MAX_ROWS + 1]
        self.measured_mm, self.received_mm = measured_mm[self.rows], received_mm[self.rows]
        self.centre_mm = float(self.measured_mm.mean())
        self.target_mm = self.received_mm - self.measured_mm
        self.span = len(rows)

    def fit(self, thesis: bool, order: int | None) -> Fitted:
        unpredicted = Fitted(ComponentFilter(), float(np.mean(self.target_mm**2)))
        # Unless the two traces show one motion, what is learnt from them holds for nothing else.
        if np.mean((self.measured_mm - self.centre_mm) * self.received_mm) <= 1e-9 or not self.target_mm.any():
            return unpredicted
        blended, poles = not thesis and order is None, self._best_on_grid(order or _USUAL_ORDER, thesis)
        # The blend's bank of poles does what refining these would.
        component, errors_mm = self._plain(poles if blended else self._refined(poles, thesis), thesis)
        gated_share = 0.0
        if blended:
            component, gated_errors_mm = self._with_gated(component)
            blends_mm = errors_mm + np.outer(_SHARES[_SHARES < _MAX_GATED_SHARE], gated_errors_mm - errors_mm)
            best = (blends_mm**2).sum(axis=1).argmin()
            gated_share, errors_mm = _SHARES[best], blends_mm[best]
        squared_error_mm2 = float(np.mean(errors_mm**2))
        if squared_error_mm2 >= min(_MIN_GAIN * unpredicted.squared_error_mm2, 0.7 * self.received_mm.var()):
            return unpredicted
        return Fitted(self._with_fade(component, gated_share), squared_error_mm2)

    def _columns(self, poles: np.ndarray) -> np.ndarray:
        return real_columns(poles, np.array([self.state(pole)[self.rows] for pole in poles]).T)

    def _design(self, poles: np.ndarray, thesis: bool) -> np.ndarray:
        """The thesis weighs low-passed positions, z - p s, with nothing to hold the weights' sum at one."""
        columns = self._columns(poles)
        return (self.measured_mm - self.centre_mm)[:, None] - poles.real * columns if thesis else columns

    def _wanted_mm(self, thesis: bool) -> np.ndarray:
        return self.received_mm - self.centre_mm if thesis else self.target_mm

    @cached_property
    def _breathing_rate(self) -> float:
        """Radians a sample. Weighting by frequency keeps drift from passing for breathing."""
        size = fft.next_fast_len(4 * len(self.position_mm), real=True)
        spectrum = np.abs(fft.rfft(self.position_mm - self.position_mm.mean(), size)) ** 2
        rates = 2 * np.pi * fft.rfftfreq(size)
        return float(np.clip(rates[(spectrum * rates).argmax()], 8 / self.span, 1))

    def _longest(self, thesis: bool) -> float:
        """A pole's radius is tanh of its parameter, which keeps it stable and spaces time constants by ratio."""
        # A pole that takes much of the calibration to settle would leave the filter idle for as long after each reset.
        return np.log(2 * (self.span if thesis else max(self.span / 20, 4))) / 2

    def _best_on_grid(self, order: int, thesis: bool) -> np.ndarray:
        """Add two real poles or a complex one at a time, whichever leave the least squared error."""
        reals = np.tanh(np.r_[0.9 * _LOWEST, np.linspace(-0.2, self._longest(thesis) - 0.5, 8)])
        poles = np.r_[reals, [] if thesis else np.exp(np.geomspace(self._breathing_rate, 2, 6) * (1j - 0.5))]
        design, turning = self._design(poles, thesis), range(len(reals), len(poles))
        gram, moment, chosen = design.T @ design, design.T @ self._wanted_mm(thesis), list[int]()
        for left in range(order, 0, -2):
            more = [
                *combinations(range(len(reals)), min(left, 2)),
                *((n, n + len(turning)) for n in turning if left > 1),
            ]
            tries = np.array([[*chosen, *columns] for columns in more if not set(columns) & set(chosen)])
            weights = np.linalg.pinv(gram[tries[:, :, None], tries[:, None]], 1e-13) @ moment[tries, None]
            chosen = tries[np.vecdot(weights[..., 0], moment[tries]).argmax()].tolist()
        return poles[[column for column in chosen if column < len(poles)]].astype(complex)

    def _refined(self, first: np.ndarray, thesis: bool) -> np.ndarray:
        """Minimise the squared error over the poles alone, solving for the weights at each try (after 7.12)."""
        from scipy.optimize import least_squares  # slow to import

        wanted_mm, longest, paired = self._wanted_mm(thesis), self._longest(thesis), first.imag != 0

        def residual_mm(poles: np.ndarray) -> np.ndarray:
            design = self._design(poles, thesis)
            return wanted_mm - design @ np.linalg.lstsq(design.T @ design, design.T @ wanted_mm, rcond=1e-13)[0]

        def to_poles(parameters: np.ndarray) -> np.ndarray:
            poles = np.tanh(parameters[: len(first)]).astype(complex)
            poles[paired] *= np.exp(1j * np.exp(parameters[len(first) :]))
            return poles

        guess = np.r_[np.arctanh(np.where(paired, np.abs(first), first.real)), np.log(np.angle(first[paired]))]
        lowest, highest = np.repeat([[_LOWEST, -20], [longest, 0.75]], [len(first), paired.sum()], axis=1)
        scale_mm = np.linalg.norm(residual_mm(first)) + 1e-12
        found = least_squares(
            lambda x: residual_mm(to_poles(x)) / scale_mm,
            guess.clip(lowest, highest),
            bounds=(lowest, highest),
            ftol=1e-4,
            max_nfev=60 // len(guess),
        )
        return to_poles(found.x)

    def _plain(self, poles: np.ndarray, thesis: bool) -> tuple[ComponentFilter, np.ndarray]:
        """Weigh the poles' states; also return the held-out errors."""
        design, wanted_mm = self._design(poles, thesis), self._wanted_mm(thesis)
        ridges = np.array([1e-13]) if thesis else _RIDGES
        weights, errors_mm = _ridge(design, _rms(design), wanted_mm, ridges)
        # A difference between the two zeros counts only where it is a large part of the error.
        offset_mm = float(self.target_mm.mean())
        shifted = _ridge(design, _rms(design), wanted_mm - offset_mm, ridges)
        if _rms(shifted[1]) < 0.9 * _rms(errors_mm):
            weights, errors_mm = shifted
        else:
            offset_mm = 0.0
        limit_mm = _LIMIT * float(np.abs(self.target_mm - offset_mm).max())
        none = np.zeros((1, len(weights)))
        component = ComponentFilter(poles, weights, none[:0], none, limit_mm=limit_mm, offset_mm=offset_mm)
        if thesis:
            leak = float(weights.sum() - 1)
            component = replace(component, weights=-poles.real * weights, leak=leak, centre_mm=self.centre_mm)
        return component, errors_mm

    def _with_gated(self, plain: ComponentFilter) -> tuple[ComponentFilter, np.ndarray]:
        """Add poles for every time scale up to a breath, and the gated sum; also return that sum's held-out errors."""
        gate_times = np.array(_GATE_RADIANS) / self._breathing_rate
        times = np.r_[gate_times, gate_times / 2, gate_times[-1] * 2, gate_times[0] / 4]
        poles = np.r_[np.exp(-1 / times), 0, plain.poles]
        columns = self._columns(poles)
        gates = (np.eye(columns.shape[1]) / _rms(columns))[: len(gate_times)]
        design = np.vstack([columns.T, *(columns.T * level for level in np.tanh(gates @ columns.T))]).T
        scale = _rms(design)
        scale[columns.shape[1] :] *= np.sqrt(_GATED_RIDGE)
        weights, errors_mm = _ridge(design, scale, self.target_mm - plain.offset_mm, _RIDGES)
        # The added poles are real and come first, so the plain filter's columns are still the last.
        padded = np.pad(plain.weights, (len(poles) - len(plain.poles), 0))
        gated_weights = weights.reshape(-1, columns.shape[1])
        return replace(plain, poles=poles, weights=padded, gates=gates, gated_weights=gated_weights), errors_mm

    def _with_fade(self, component: ComponentFilter, gated_share: float) -> ComponentFilter:
        """Replay resets all through the calibration, and find the shares nearest the settled filter at each age."""
        poles = component.poles
        pairs = np.array([(a * (1 - b), a * b) for b in _SHARES[gated_share >= _SHARES] for a in _SHARES])
        oldest = max(2, min(self.span // 2, int(5 / (1 - np.abs(poles).max()))))
        edges = np.unique(np.geomspace(1, oldest + 1, 40).round().astype(int))
        rows = self.rows[self.rows > oldest]
        rows = rows[:: len(rows) // _N_RESETS + 1]
        ages = edges[:-1, None] + np.arange(len(rows)) % np.diff(edges)[:, None]
        settled = np.array([self.state(pole)[rows] for pole in poles]).T
        decays = np.cumprod(np.broadcast_to(poles, (oldest, len(poles))), axis=0)[ages - 1]
        young = settled - decays * np.stack([self.state(pole)[rows - ages] for pole in poles], axis=-1)
        sums_mm = component.sums_mm(np.tile(self.position_mm[rows], len(ages)), young.reshape(-1, len(poles)))
        settled_mm = pairs[-1] @ component.sums_mm(self.position_mm[rows], settled)
        squared_mm2 = ((pairs @ sums_mm).reshape(-1, *ages.shape) - settled_mm) ** 2
        # The fourth power, because the worst overshoot matters more than the average.
        fade = np.column_stack([(edges[:-1] + edges[1:] - 1) / 2, pairs[np.vecdot(squared_mm2, squared_mm2).argmin(0)]])
        return replace(component, fade=np.vstack([np.zeros(3), fade, (2 * oldest, *pairs[-1])]).T)


def _rms(columns: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("i...,i...->...", columns, columns) / len(columns)) + 1e-12


def _ridge(
    design: np.ndarray, scale: np.ndarray, wanted: np.ndarray, ridges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and held-out errors for the best ridge on design / scale. Folds are stretches of time."""
    folds = list(zip(np.array_split(design / scale, _FOLDS), np.array_split(wanted, _FOLDS), strict=True))
    grams, moments = np.array([x.T @ x for x, _ in folds]), np.array([x.T @ y for x, y in folds])

    def solve(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(gram)
        return vectors @ ((moment @ vectors)[:, None] / (np.maximum(values, 0)[:, None] + ridges * len(wanted)))

    gram, moment = grams.sum(axis=0), moments.sum(axis=0)
    errors = np.vstack([x @ solve(gram - grams[i], moment - moments[i]) for i, (x, _) in enumerate(folds)])
    errors -= wanted[:, None]
    best = _rms(errors).argmin()
    return solve(gram, moment)[:, best] / scale, errors[:, best]
