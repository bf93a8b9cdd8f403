"""Separate still tissue from a moving edge by nonlinear least squares.

A spectrum is gain * (static + exp(b1 d + b2 d^2) * moving * exp(-i w d)). The shading (b1, b2) is complex. It changes
the edge's brightness and phase alone: a freer change of shape could pass for a shift.
"""

from typing import Self

import numpy as np

from BiometricNavLib.mri.navigator_edge import frequencies, phase_roll, power

# Weak priors, which fix what the data leave free: the common shift and gain, and the shading of a small motion.
_SHIFT_PRIOR_PX = 30.0
_SHADING_PRIOR = np.array([0.05, 0.001])
_MAX_STEP_PX = 8


class Separation:
    """The static and moving parts that best explain spectra (bins, samples), given everything else."""

    def __init__(self, spectra: np.ndarray, shifts: np.ndarray, gains: np.ndarray, shading: np.ndarray) -> None:
        self.shifts, self.gains, self.shading = shifts, gains, shading
        self.travel = np.exp(shifts[:, None] ** [1, 2] @ shading)[:, None] * phase_roll(shifts, spectra.shape[1])
        # Gram-Schmidt at every frequency at once; the ridge settles frequencies that the motion barely turns.
        energy = power(gains).sum()
        self.still_axis = gains[:, None] / np.sqrt(energy)
        mean_travel = power(gains) @ self.travel / energy
        departure = gains[:, None] * (self.travel - mean_travel)
        length = np.sqrt(power(departure).sum(axis=0) + 1e-6 * energy)
        self.moving_axis = departure / length
        self.moving = (self.moving_axis.conj() * spectra).sum(axis=0) / length
        self.static = gains.conj() @ spectra / energy - mean_travel * self.moving
        self.residual = spectra - gains[:, None] * (self.static + self.travel * self.moving)
        self.cost = float(power(self.residual).sum())

    @classmethod
    def unshaded(cls, spectra: np.ndarray, shifts: np.ndarray) -> Self:
        """A first guess, for spectra in order of shift: each takes its phase from its neighbour."""
        turns = np.angle((spectra[1:] * spectra[:-1].conj()).sum(axis=1))
        gains = np.linalg.norm(spectra, axis=1) * np.exp(1j * np.r_[0, turns.cumsum()])
        return cls(spectra, shifts, gains, np.zeros(2, complex))

    def normal_equations(self) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Newton's matrix and gradient with both parts projected out (Kaufman's variable projection).

        The unknowns are the shifts, the real and then imaginary log gains, and the real and then imaginary shading.
        """
        bins, samples = self.residual.shape
        moved = self.gains[:, None] * self.travel * self.moving
        # Each bin is changed in three ways: by its shift, its gain and its shading.
        slopes = np.stack([-1j * frequencies(samples) * moved, moved + np.outer(self.gains, self.static), moved])
        own = np.einsum("abk,cbk->acb", slopes.conj(), slopes)
        absorbed = np.hstack(
            [(slopes * axis.conj()).reshape(-1, samples) for axis in (self.still_axis, self.moving_axis)]
        )
        matrix = np.block([[np.diag(pair) for pair in row] for row in own]) - absorbed.conj() @ absorbed.T
        gradient = (slopes.conj() * self.residual).sum(axis=2).ravel()
        one, none, powers = np.eye(bins), np.zeros((bins, bins)), self.shifts[:, None] ** [1, 2]
        chain = np.block(
            [
                [one, none, none, np.zeros((bins, 4))],
                [none, one, 1j * one, np.zeros((bins, 4))],
                [np.diag(self.shading[0] + 2 * self.shading[1] * self.shifts), none, none, powers, 1j * powers],
            ]
        )
        return (chain.conj().T @ matrix @ chain).real, (chain.conj().T @ gradient).real


def refine(spectra: np.ndarray, shifts: np.ndarray, steps: int, freedom: float) -> tuple[Separation, float]:
    """Fit shifts, gains and shading to spectra (bins, samples), each with `freedom` independent samples of noise.

    Also return the relative standard error of the distances between shifts.
    """
    bins = len(shifts)
    parts = Separation.unshaded(spectra, shifts)
    if bins < 3:  # two profiles fit any distance
        return parts, np.inf
    priors = np.r_[np.full(bins, _SHIFT_PRIOR_PX), np.ones(2 * bins), _SHADING_PRIOR, _SHADING_PRIOR]
    for _ in range(steps):
        matrix, gradient = parts.normal_equations()
        noise = max(parts.cost / ((bins - 2) * freedom), 1e-10 * power(spectra).mean())
        matrix += np.diag(noise / priors**2)
        gradient[-4:] -= noise / priors[-4:] ** 2 * np.r_[parts.shading.real, parts.shading.imag]
        shift, level, phase, shading = np.split(np.linalg.solve(matrix, gradient), [bins, 2 * bins, 3 * bins])
        gain, shading = level + 1j * phase, shading[:2] + 1j * shading[2:]
        dimming = (parts.shifts[:, None] ** [1, 2]) @ shading
        longest = 1 / max(1, np.abs(shift).max() / _MAX_STEP_PX, np.abs(gain).max(), np.abs(dimming).max())
        trials = (
            Separation(spectra, parts.shifts + t * shift, parts.gains * np.exp(t * gain), parts.shading + t * shading)
            for t in longest * np.array([1, 0.3, 0.1])
        )
        better = next((trial for trial in trials if trial.cost < 0.999 * parts.cost), None)
        if better is None:
            break
        parts = better
    weight = power(parts.gains)
    spread = parts.shifts - np.average(parts.shifts, weights=weight)
    stretch = np.pad(weight * spread / max(weight @ spread**2, 1e-30), (0, 2 * bins + 4))
    return parts, float(np.sqrt(noise * abs(stretch @ np.linalg.solve(matrix, stretch))))
