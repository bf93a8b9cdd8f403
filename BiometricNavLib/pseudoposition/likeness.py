"""Learns from the echoes alone how to compare them: the tracker's front end, the noise and the threshold."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import TrainingError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.pseudoposition.ordering import NO_MOTION
from BiometricNavLib.tracking.frontend import Demodulator, FrontEnd
from BiometricNavLib.tracking.matching import Scan, Warps
from BiometricNavLib.tracking.settings import TrainingSettings
from BiometricNavLib.tracking.stencils import FAINTEST
from BiometricNavLib.tracking.survey import Falloff, Survey
from BiometricNavLib.tracking.training_set import MIN_ECHOES, distinct, finite_and_sound
from BiometricNavLib.tracking.tuning import depth_range, tune

_N_SEARCHED, _N_PAIRS = 400, 80
_CLEAR = 1.85  # times luck's lead over the usual, that the likeness of neighbours must have
_SHORT = 8  # times the variance along a sample's fourth axis, along its first
_MOVING = 3  # likewise, for the eighth
_MOST_MISSED = 0.02  # of the alike pairs, for warps to be done without


@dataclass(frozen=True, eq=False)
class Likeness:
    """Compares lines. Distances are in falloff widths, and a *square* is a squared distance."""

    scan: Scan
    sieve: Scan
    falloff: Falloff
    usual: float
    """The similarity of unrelated lines at their best warp."""
    extent: float
    """The square between the least alike echoes: the thesis's ceiling, unless the path is short."""
    noise: float
    """How far noise scatters the square between two echoes of one place."""
    gradual: bool
    """Whether successive echoes are alike, as they are unless they are shuffled or the motion outruns them."""

    @classmethod
    def of(cls, shots: Shots, sample_rate_hz: float, settings: TrainingSettings) -> "Likeness":
        echoes, pairs = _sample(shots, slice(*depth_range(shots.shape[1], sample_rate_hz, settings)))
        # Cancelling what merely looks like a continuous wave would give one place two different lines.
        front = replace(tune(echoes, pairs, sample_rate_hz, settings), most_peaked=math.inf)
        # The mean echo of a short path is mostly tissue, and taking it out would make the two ends mirror images.
        whole = replace(front, static=np.zeros(0, np.complex64))
        variances = _variances(_survey(echoes[::2], whole)[1])
        front = whole if variances[0] > _SHORT * variances[3] and not len(front.jitter) else front
        scan, survey = _survey(echoes, front)
        if settings.max_shift_mm is None:
            rigid = _survey(echoes, front.rigid())
            alike = survey.similarity > max(0.6 * np.median(survey.closest), 2 * survey.luck - survey.usual)
            missed = rigid[1].similarity[alike] < 0.75 * survey.similarity[alike]
            if missed.sum() <= _MOST_MISSED * len(missed):
                scan, survey = rigid

        repeat, variances = min(float(np.median(survey.closest)), 1.0), _variances(survey)
        if repeat < survey.usual + _CLEAR * (survey.luck - survey.usual):
            raise TrainingError(NO_MOTION)
        extent = -math.log(max(float(np.quantile(survey.similarity, 0.05)) / repeat, FAINTEST))
        if extent < 0.01 or (extent < 1 and variances[0] < _MOVING * variances[:8][-1]):
            raise TrainingError(NO_MOTION)
        noise = (survey.luck - survey.usual) * (1 - repeat) / repeat + 1e-3
        falloff = Falloff(survey.chance, survey.luck, repeat, width_mm=1.0, scatter_mm=2.0, noise_mm=0.0)
        gradual = bool(np.median(falloff.similarity(np.array(_scores_of_successive(shots, scan)))) > survey.luck)
        return cls(scan, Scan(scan.warps, coarse=True), falloff, survey.usual, extent, noise, gradual)

    def unusual(self, deviations: float) -> float:
        """The similarity so many standard deviations above that of unrelated lines."""
        return self.usual + (self.falloff.luck - self.usual) * deviations / 4

    def __call__(
        self, line: np.ndarray, templates: np.ndarray, least: ArrayLike = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each template's similarity and warp. Those surely below `least`, or luck, are only estimated."""
        similarity = self.falloff.similarity(self.sieve.best(line, templates)[0])
        warps = np.zeros(len(templates), int)
        rows = np.flatnonzero(similarity > 0.7 * np.maximum(least, self.unusual(2)))
        scores, warps[rows] = self.scan.best(line, templates[rows])
        similarity[rows] = self.falloff.similarity(scores)
        return similarity, warps

    def between(self, lines: np.ndarray, known: np.ndarray, progress: Progress = no_progress) -> np.ndarray:
        """The lines' similarities, with zeros on the diagonal. Those between the first few are `known`."""
        templates = self.scan.warps.templates(lines)
        similarity = np.pad(known, (0, len(lines) - len(known)))
        for row in range(max(len(known), 1), len(lines)):
            progress("Comparing landmarks", (row / len(lines)) ** 2)
            similarity[row, :row] = similarity[:row, row] = self(lines[row], templates[:row])[0]
        return similarity


def spread_in_time(n_shots: int, count: int) -> np.ndarray:
    """Up to `count` rising shots, one drawn from each equal stretch, so that no period of the motion is favoured."""
    edges = np.linspace(0, n_shots, min(count, n_shots) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _scores_of_successive(shots: Shots, scan: Scan) -> list[float]:
    rows, demodulator = spread_in_time(shots.shape[0] - 1, _N_PAIRS), Demodulator(scan.warps.front)
    (lines, faults), (following, later_faults) = demodulator.lines(shots[rows]), demodulator.lines(shots[rows + 1])
    templates, sound = scan.warps.templates(following), np.flatnonzero((faults == "") & (later_faults == ""))
    return [scan.scores(lines[row], templates[row : row + 1]).max() for row in sound] or [0.0]


def _survey(echoes: np.ndarray, front: FrontEnd) -> tuple[Scan, Survey]:
    scan = Scan(Warps(front))
    lines, faults = Demodulator(front).lines(echoes)
    return scan, Survey(lines[faults == ""], scan)


def _variances(survey: Survey) -> np.ndarray:
    """The variance along each axis of the sample's classical scaling, falling. Noise alone makes them all alike."""
    similarity = np.diag(survey.closest) / 2
    similarity[np.tril_indices(len(similarity), -1)] = survey.similarity
    similarity += similarity.T
    similarity -= similarity.mean(axis=0)
    return np.linalg.eigvalsh(similarity - similarity.mean(axis=1, keepdims=True))[::-1]


def _sample(shots: Shots, depths: slice) -> tuple[np.ndarray, np.ndarray]:
    """Echoes spread over the path however long the motion paused, and pairs (n, 2) of them that lie close together."""
    rows = spread_in_time(shots.shape[0] - 1, _N_SEARCHED)
    echoes = np.asarray(shots[np.union1d(rows, rows + 1)], float)
    echoes = echoes[finite_and_sound(echoes[:, depths])[1]]
    if len(echoes) < MIN_ECHOES:
        raise TrainingError("The echoes are unusable: nearly all are blank, or hold NaN, infinite or huge samples.")
    echoes = echoes[distinct(echoes[:, depths])]
    detail = echoes[:, depths] - echoes[:, depths].mean(axis=1, keepdims=True)
    detail /= np.abs(detail).mean(axis=1, keepdims=True)
    detail -= detail.mean(axis=0)
    spread = detail.std(axis=0)
    if spread.max() < 1e-4:
        raise TrainingError(NO_MOTION)
    detail = (detail / (spread + 0.1 * spread.mean())).astype(np.float32)
    products = detail @ detail.T
    squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
    far = np.quantile(squares, 0.9)
    np.fill_diagonal(squares, np.inf)
    nearest = squares.argmin(axis=1)
    crowding = 2 + np.count_nonzero(squares < (np.median(squares.min(axis=1)) + far) / 2, axis=1)
    drawn = np.argsort(np.random.default_rng(0).exponential(size=len(echoes)) * crowding)[:_N_PAIRS]
    sample, pairs = np.unique(np.column_stack([drawn, nearest[drawn]]), return_inverse=True)
    return echoes[sample], pairs.reshape(-1, 2)
