"""Lasso's figures 2-9 to 2-13: one straight artery, 100 cm long, with the settings of section 2.4.6."""

import numpy as np
from matplotlib.figure import Figure

from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.reports.style import panels
from BiometricNavLib.simulation.contrast_flow import dilution, motion_impulse, poisson_noise
from BiometricNavLib.vessels import classic, svm
from BiometricNavLib.vessels.curves import centred
from BiometricNavLib.vessels.measures import cnr

TIMES_S = np.arange(64) / 4
POSITIONS_CM = np.arange(5.0, 100, 5)
GAMMAS = np.logspace(-5, 1, 13)
_INJECTION_START_S, _MASK_FRAMES = 2.0, 8
_CONTRAST, _NOISE, _IMPULSE = 20.0, 6.0, 10.0
_TRAINING_POINTS, _TEST_POINTS, _OFF_AXIS_CM = 400, 400, 0.2


class Artery:
    """Training samples along the line, and at each of `POSITIONS_CM` many noisy pixels of vessel and of background."""

    def __init__(self, seed: int = 0) -> None:
        rng, along_cm = np.random.default_rng(seed), np.linspace(0, 100, _TRAINING_POINTS)
        self._places = np.tile(np.column_stack([0 * along_cm, along_cm]), (2, 1))
        self._series = np.vstack([_curves(along_cm), 0 * _curves(along_cm)])
        # Less their means, since a pixel's own anatomy is unknown.
        self._series = centred(self._series + poisson_noise(rng, _NOISE, self._series.shape))
        self._tests = poisson_noise(rng, _NOISE, (len(POSITIONS_CM), 2, _TEST_POINTS, len(TIMES_S)))
        self._tests[:, 0] += _curves(POSITIONS_CM)[:, None]

    @property
    def default_c(self) -> float:
        return svm.default_c(self._series)

    def svm_cnr(self, gamma: float = 0.15, c: float | None = None, *, moving: bool = False) -> np.ndarray:
        """At each position, on a line beside the artery's axis (figure 2-8)."""
        machine = svm.train(self._places, self._series, np.repeat([1, -1], _TRAINING_POINTS), gamma, c)
        places = np.column_stack([np.full(len(POSITIONS_CM), _OFF_AXIS_CM), POSITIONS_CM])
        pixels = self._pixels(moving)
        return np.array(
            [cnr(*(machine.at(at[None], kind) for kind in pair)) for at, pair in zip(places, pixels, strict=True)]
        )

    def stacking_cnr(self, *, moving: bool = False) -> dict[str, np.ndarray]:
        methods = {
            "MAT, ideal matched": classic.matched_filter,
            "AMF, approximate matched": lambda frames, _: classic.approximate_matched_filter(frames, _curves(50.0)),
            "REC, recursive": lambda frames, _: classic.recursive_filter(frames, TIMES_S, _MASK_FRAMES),
            "MO, peak opacification": lambda frames, _: classic.peak_opacification(frames, _MASK_FRAMES),
            "REF, subtraction": lambda frames, curve: classic.subtraction(frames, 1, int(curve.argmax())),
        }
        cases = list(zip(np.moveaxis(self._pixels(moving), -1, 1), _curves(POSITIONS_CM), strict=True))
        return {name: np.array([cnr(*method(*case)) for case in cases]) for name, method in methods.items()}

    def _pixels(self, moving: bool) -> np.ndarray:
        return self._tests + moving * _IMPULSE * motion_impulse(TIMES_S)


def _curves(path_cm: np.ndarray | float) -> np.ndarray:
    return _CONTRAST * dilution(np.asarray(path_cm)[..., None], TIMES_S - _INJECTION_START_S)


def thesis_figures(progress: Progress = no_progress) -> Figure:
    artery, (figure, axes) = Artery(), panels(3, 2, 11)
    penalties = [1e-8, 1e-5, artery.default_c, 1e-2, 10]
    sweeps = []
    for done, c in enumerate(penalties):
        progress("Training", done / len(penalties))
        sweeps.append(np.array([artery.svm_cnr(gamma, c) for gamma in GAMMAS]))
        default = " (default)" * (c == artery.default_c)
        axes[0].semilogx(GAMMAS, sweeps[-1][:, POSITIONS_CM == 50], label=f"C = {c:.0e}{default}")
    axes[0].set(title="2-9: by gamma and C, at 50 cm", xlabel="gamma, per square cm", ylabel="CNR")
    for number in range(1, len(POSITIONS_CM), 4):
        axes[1].semilogx(GAMMAS, sweeps[2][:, number], label=f"{POSITIONS_CM[number]:g} cm")
    axes[1].set(title="2-10: by gamma and position", xlabel="gamma, per square cm", ylabel="CNR")

    still, moved = ({"STF, the SVM": artery.svm_cnr(moving=m)} | artery.stacking_cnr(moving=m) for m in (False, True))
    for name, ratios in still.items():
        (line,) = axes[2].plot(POSITIONS_CM, ratios, label=name)
        if name.startswith(("STF", "AMF")):
            axes[4].plot(POSITIONS_CM, ratios, ":", color=line.get_color(), label=f"{name[:3]}, noise alone")
            axes[4].plot(POSITIONS_CM, moved[name], color=line.get_color(), label=f"{name[:3]}, with the impulse")
    axes[2].set(title="2-11: six ways to stack", xlabel="cm along the artery", ylabel="CNR", ylim=(0, 10))
    axes[4].set(title="2-13: with and without motion", xlabel="cm along the artery", ylabel="CNR", ylim=(0, 10))
    fine_s = np.linspace(0, TIMES_S[-1], 400)
    axes[3].plot(fine_s, _IMPULSE * motion_impulse(fine_s), label="Impulse")
    axes[3].set(title="2-12: the motion impulse", xlabel="s", ylabel="Grey levels")
    for path_cm in (10, 50, 90):
        axes[5].plot(TIMES_S, _curves(path_cm), label=f"{path_cm} cm")
    axes[5].set(title="Dilution curves, by equation 2-28", xlabel="s", ylabel="Grey levels")
    for panel in axes:
        panel.legend(frameon=False, fontsize=8)
    return figure
