"""The Kalman cross-filter (Schwartz 2012, chapter 7), as it runs.

Each pole p keeps the state s[k] = p s[k-1] + z[k] - z[k-1]. This is equation 7.10 driven by the change in position,
so a still target leaves every state at zero wherever it lies. The prediction is z plus a weighted sum of the states
(equation 7.12). Beyond the thesis, a second, gated sum has weights that vary with the phase of the breath. It needs a
longer memory, so after a reset the plain sum comes into use first.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, get_blas_funcs

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.tracking.settings import MAX_COMPONENTS

FORMAT_VERSION = 1
MAX_SAMPLES = 2_000_000
MAX_POSITION_MM = 1e9
"""Anything larger counts as lost, like NaN."""


def as_trace(name: str, positions_mm: ArrayLike) -> np.ndarray:
    """Return float64 (n, components), with all of a row NaN where any of it is lost."""
    trace = real_array(name, positions_mm).astype(float)
    trace = trace[:, None] if trace.ndim == 1 else trace
    if trace.ndim != 2 or not 1 <= trace.shape[1] <= MAX_COMPONENTS:
        raise InputError(f"{name} must be (n,) or (n, 1 to {MAX_COMPONENTS} components), not {trace.shape}.")
    trace[~(np.abs(trace) < MAX_POSITION_MM).all(axis=1)] = np.nan
    return trace


def pole_state(pole: complex, changes: np.ndarray, carried: np.ndarray | float = 1.0) -> np.ndarray:
    """Run one pole's recurrence as a bidiagonal solve; where `carried` (n - 1,) is 0, the state starts afresh."""
    band = np.zeros((2, len(changes)), complex if pole.imag else float, order="F")
    band[1, :-1] = -(pole if pole.imag else pole.real) * carried
    return get_blas_funcs("tbsv", (band,))(1, band, changes, lower=1, diag=1)


def real_columns(poles: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Lay complex states (..., poles) out as real parts, then the imaginary parts of those that have one."""
    return np.concatenate([states.real, states.imag[..., poles.imag != 0]], axis=-1)


@dataclass(frozen=True, eq=False)
class ComponentFilter:
    """The filter of one component. The defaults predict nothing."""

    poles: np.ndarray = field(default_factory=lambda: np.zeros(1, complex))
    """Inside the unit circle; a complex pole stands for a conjugate pair."""
    weights: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """(columns,), for the plain sum."""
    gates: np.ndarray = field(default_factory=lambda: np.zeros((0, 1)))
    """(gates, columns)."""
    gated_weights: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    """(1 + gates, columns)."""
    fade: np.ndarray = field(default_factory=lambda: np.zeros((3, 1)))
    """Three rows: rising counts of samples since a reset, and the shares of the plain and gated sums used by then."""
    limit_mm: float = 0.0
    """The largest correction."""
    offset_mm: float = 0.0
    """The receiver's zero less the tracker's, where the calibration showed a clear difference."""
    leak: float = 0.0
    """The gain at zero frequency less one, about `centre_mm`. Only the thesis's method has any."""
    centre_mm: float = 0.0

    def sums_mm(self, position_mm: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(2, n): the plain and the gated sum."""
        columns = real_columns(self.poles, states)
        plain_mm = columns @ self.weights + self.leak * (position_mm - self.centre_mm)
        sums_mm = self.gated_weights @ columns.T
        return np.array([plain_mm, sums_mm[0] + np.sum(np.tanh(self.gates @ columns.T) * sums_mm[1:], axis=0)])

    def shares(self, ages: np.ndarray) -> np.ndarray:
        return np.array([np.interp(ages, self.fade[0], row) for row in self.fade[1:]])

    def to_dict(self) -> dict[str, Any]:
        values = vars(self) | {"poles": np.column_stack([self.poles.real, self.poles.imag])}
        return {name: np.asarray(value).tolist() for name, value in values.items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {part.name: np.array(stored[part.name], float) for part in fields(cls)}
        if not all(np.isfinite(value).all() for value in values.values()):
            raise ValueError("a number is not finite")
        poles = values.pop("poles").reshape(-1, 2) @ np.array([1, 1j])
        gates = values.pop("gates").reshape(-1, real_columns(poles, poles).size)
        weights = values.pop("weights").reshape(gates.shape[1])
        gated_weights = values.pop("gated_weights").reshape(len(gates) + 1, gates.shape[1])
        fade = values.pop("fade").reshape(3, -1)
        if np.abs(poles).max() >= 1:
            raise ValueError("it is unstable")
        if not 0 <= fade[0].max() == fade[0, -1] <= MAX_SAMPLES or values["limit_mm"] < 0:
            raise ValueError("its fade or limit is out of range")
        return cls(poles, weights, gates, gated_weights, fade, **{name: x.item() for name, x in values.items()})


@dataclass(frozen=True, eq=False)
class CrossFilter:
    """Predicts the receiver's position from measured ones. It holds only at the calibration's sampling interval."""

    components: tuple[ComponentFilter, ...]
    unpredicted_error_mm: float
    """The RMS distance between measured and received positions in the calibration."""
    error_mm: float
    """The same for predicted positions, cross-validated."""

    @property
    def predicts(self) -> bool:
        """False where the calibration showed no way to do better than the measured position."""
        return any(component.fade[1:].any() for component in self.components)

    def apply(self, measured_mm: ArrayLike) -> np.ndarray:
        """Filter (n,) or (n, components) causally, from a reset. A lost row gives NaN, and resets the filter."""
        trace = as_trace("measured_mm", measured_mm)
        if trace.shape[1] != len(self.components):
            raise InputError(f"The filter has {len(self.components)} components, but measured_mm has {trace.shape[1]}.")
        if len(trace):
            lost, index = np.isnan(trace[:, 0]), np.arange(len(trace))
            ages = index - np.maximum.accumulate(np.where(lost, index, -1)) - 1
            for position_mm, component in zip(trace.T, self.components, strict=True):
                changes = np.where(ages > 0, np.diff(position_mm, prepend=0), 0)
                states = np.column_stack([pole_state(pole, changes, ages[1:] > 0) for pole in component.poles])
                correction_mm = (component.shares(ages) * component.sums_mm(position_mm, states)).sum(axis=0)
                position_mm += component.offset_mm + correction_mm.clip(-component.limit_mm, component.limit_mm)
        return trace.reshape(np.shape(measured_mm))

    def start(self) -> "Predictor":
        return Predictor(self)

    def to_dict(self) -> dict[str, Any]:
        """The whole filter, fit for JSON."""
        return vars(self) | {"version": FORMAT_VERSION, "components": [part.to_dict() for part in self.components]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        try:
            if stored["version"] != FORMAT_VERSION:
                raise ValueError(f"its format version is {stored['version']!r}, not {FORMAT_VERSION}")
            components = tuple(ComponentFilter.from_dict(part) for part in stored["components"])
            if not 1 <= len(components) <= MAX_COMPONENTS:
                raise ValueError(f"it has {len(components)} components")
            return cls(components, float(stored["unpredicted_error_mm"]), float(stored["error_mm"]))
        except KeyError as error:
            raise InputError(f"The stored cross-filter lacks {error}.") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"The stored cross-filter cannot be used: {error}.") from error


class Predictor:
    """`CrossFilter.apply`, one position at a time. One matrix product advances every state and forms every sum."""

    def __init__(self, cross_filter: CrossFilter) -> None:
        self._components = cross_filter.components
        turns, drives, sums = zip(*map(_state_space, self._components), strict=True)
        advance = np.hstack([block_diag(*turns), block_diag(*drives)])
        self._matrix = np.vstack([advance, block_diag(*sums) @ advance])
        self._states = len(advance)
        self._vector = np.zeros(advance.shape[1])
        self._shares = [part.shares(np.arange(part.fade[0, -1] + 1)).T.tolist() for part in self._components]
        self.reset()

    def reset(self) -> None:
        """Forget the past, as after a loss or a missed sample."""
        self._vector[:] = 0
        self._previous_mm: list[float] = []
        self._age = 0

    def step(self, position_mm: ArrayLike) -> np.ndarray:
        """Take the next position, a number or (components,), and return the prediction, (components,)."""
        values_mm = real_array("position_mm", position_mm).ravel().tolist()
        if len(values_mm) != len(self._components):
            raise InputError(
                f"The filter has {len(self._components)} components, but position_mm has {len(values_mm)}."
            )
        vector, states, age = self._vector, self._states, self._age
        for index, value_mm in enumerate(values_mm):
            if not abs(value_mm) < MAX_POSITION_MM:
                self.reset()
                return np.full(len(values_mm), np.nan)
            vector[states + index] = value_mm - self._previous_mm[index] if age else 0.0
        product = self._matrix.dot(vector)
        vector[:states] = product[:states]
        self._previous_mm, self._age = values_mm, age + 1
        sums = iter(product[states:].tolist())
        predicted_mm = []
        for value_mm, part, shares in zip(values_mm, self._components, self._shares, strict=False):
            plain_mm, gated_mm = next(sums) + part.leak * (value_mm - part.centre_mm), next(sums)
            for _ in range(len(part.gates)):
                gated_mm += math.tanh(next(sums)) * next(sums)
            plain_share, gated_share = shares[age if age < len(shares) else -1]
            correction_mm = plain_share * plain_mm + gated_share * gated_mm
            if abs(correction_mm) > part.limit_mm:
                correction_mm = math.copysign(part.limit_mm, correction_mm)
            predicted_mm.append(value_mm + part.offset_mm + correction_mm)
        return np.array(predicted_mm)


def _state_space(component: ComponentFilter) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Real matrices: columns to next columns, change to columns, and columns to the sums that `step` reads in turn."""
    poles = component.poles
    unit_states = np.vstack([np.eye(len(poles)), 1j * np.eye(len(poles))[poles.imag != 0]])
    turn = real_columns(poles, unit_states * poles).T
    drive = real_columns(poles, np.ones(len(poles)))[:, None]
    gated_sums = np.hstack([component.gates, component.gated_weights[1:]]).reshape(-1, len(turn))
    return turn, drive, np.vstack([component.weights, component.gated_weights[0], gated_sums])
