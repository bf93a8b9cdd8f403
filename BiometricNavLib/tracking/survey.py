"""What a small sample of the training data shows: how similarity falls with distance."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from BiometricNavLib.errors import TrainingError
from BiometricNavLib.tracking.matching import Scan, unrelated
from BiometricNavLib.tracking.timing import mismatch_mm2

_N_PAIRS = 128
_N_BINS = 48
_LEAST_WIDTHS = 2.5
_MANY_WARPS = 2000
_WORTH_SMOOTHING = 0.85


@dataclass(frozen=True)
class Falloff:
    """How the score falls with distance: score = chance + (1 - chance) * repeat * exp(-(distance / width_mm) ** 2).

    The score with chance taken out is the *similarity*: 1 for equal lines and about 0 for unrelated ones.
    """

    chance: float
    luck: float
    """The similarity that unrelated lines seldom pass, even at their best warp."""
    repeat: float
    """The similarity of two echoes from the same place."""
    width_mm: float
    scatter_mm: float
    """How far apart the given positions of similar echoes can be."""
    noise_mm: float
    """At least the noise of the given positions."""

    def similarity(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.chance) / (1 - self.chance)


def spread_sample(positions_mm: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rising row numbers, drawn evenly over the path however long the motion dwelt at each place."""
    if len(positions_mm) <= count:
        return np.arange(len(positions_mm))
    rng = np.random.default_rng(0)
    landmarks = positions_mm[rng.choice(len(positions_mm), min(len(positions_mm), 2000), replace=False)]
    tree = KDTree(landmarks)
    beside, nearest = tree.query(positions_mm)
    room = tree.query(landmarks, k=[max(len(landmarks) // 50, 2)])[0][nearest, 0] + beside
    room = room.clip(max=np.quantile(room, 0.97))  # stray positions have the most room, and must not be favoured
    return np.sort(np.argsort(rng.exponential(size=len(room)) / (room + 0.02 * room.max() + 1e-300))[:count])


def choose_pairs(positions_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising row numbers of a sample, and pairs (n, 2) of nearest neighbours as indices into that sample."""
    rows = spread_sample(positions_mm, _N_PAIRS)
    nearest = KDTree(positions_mm).query(positions_mm[rows], k=2)[1]
    partners = np.where(nearest[:, 0] == rows, nearest[:, 1], nearest[:, 0])
    sample, pairs = np.unique(np.column_stack([rows, partners]), return_inverse=True)
    return sample, pairs.reshape(-1, 2)


def roughness_mm(positions_mm: np.ndarray) -> float:
    """The positions' noise if they are in time order and closely spaced, and otherwise more."""
    bends = np.linalg.norm(np.diff(positions_mm, 2, axis=0), axis=1)
    return float(np.median(bends[np.isfinite(bends)]) / 1.65) if np.isfinite(bends).any() else math.inf


def _scores_of_pairs(lines: np.ndarray, templates: np.ndarray, scan: Scan, promising: float) -> np.ndarray:
    """Each line's best score against those before it. Where warps are many, a coarse scan sifts the pairs first."""
    sieve = Scan(scan.warps, coarse=True) if len(scan.shifts) > _MANY_WARPS else scan
    rows = []
    for row in range(1, len(lines)):
        rows.append(sieve.best(lines[row], templates[:row])[0])
        if sieve is not scan:
            kept = np.flatnonzero(rows[-1] > promising)
            rows[-1][kept] = scan.best(lines[row], templates[kept])[0]
    return np.concatenate(rows)


class Survey:
    """Every pair of the sample's lines, compared.

    `similarity` is each pair's, and `closest` each line's highest. `usual` is that of unrelated lines at their best
    warp; `chance` and `luck` are as in `Falloff`.
    """

    def __init__(self, lines: np.ndarray, scan: Scan) -> None:
        templates = scan.warps.templates(lines)
        self._one, self._other = np.tril_indices(len(lines), -1)
        strangers = (
            scan.scores(line, templates) for line in unrelated(lines[:: len(lines) // 8 + 1], scan.warps.front)
        )
        unwarped, tops = zip(
            *((scores[len(scores) // 2].copy(), scores.max(axis=0)) for scores in strangers), strict=True
        )
        self.chance = float(np.median(unwarped))
        best = (np.array(tops) - self.chance) / (1 - self.chance)
        self.usual, spread = float(np.median(best)), float(best.std())
        self.luck = self.usual + 4 * spread
        scores = _scores_of_pairs(lines, templates, scan, float(np.quantile(tops, 0.9)))
        self.similarity = (scores - self.chance) / (1 - self.chance)
        # Taking the static echo out of a short path narrows the falloff.
        self._least_widths = _LEAST_WIDTHS + scan.warps.front.static_likeness
        self.closest = np.zeros(len(lines))
        for rows in (self._one, self._other):
            np.maximum.at(self.closest, rows, self.similarity)
        self._shows_tissue = bool(np.quantile(self.closest, 0.6) >= self.luck + 2 * spread)
        self._alike = self.similarity > max(0.7 * np.median(self.closest), self.luck)

    def similar(self, rows: np.ndarray) -> np.ndarray:
        """(2, pairs): the shots of similar echoes, given the sample's `rows`."""
        return rows[np.array([self._one, self._other])[:, self._alike]]

    def worth_smoothing(self, rows: np.ndarray, positions_mm: np.ndarray, smooth_mm: np.ndarray) -> bool:
        """Whether smoothing brings the positions of similar echoes together, and keeps the rest apart."""
        alike, every = (
            mismatch_mm2(smooth_mm, pairs) / (mismatch_mm2(positions_mm, pairs) + 1e-30)
            for pairs in (self.similar(rows), rows[np.array([self._one, self._other])])
        )
        return alike < _WORTH_SMOOTHING * every and every > 0.5

    def curve(self, positions_mm: np.ndarray) -> np.ndarray:
        """Figure 2.2: rows of distance, then the mean, standard deviation, least and greatest dissimilarity."""
        distances_mm = cdist(positions_mm, positions_mm)[self._one, self._other]
        order = np.argsort(distances_mm)[: np.count_nonzero(np.isfinite(distances_mm))]
        edges = np.unique(np.geomspace(min(12, len(order)), len(order), _N_BINS).round().astype(int))
        groups = [(distances_mm[pairs], 1 - self.similarity[pairs]) for pairs in np.split(order, edges[:-1])]
        return np.array([(np.mean(apart), d.mean(), d.std(), d.min(), d.max()) for apart, d in groups])

    def falloff(self, positions_mm: np.ndarray, noise_mm: float) -> Falloff:
        """Fit the curve, and refuse echoes that do not follow the sample's positions."""
        if not self._shows_tissue:
            raise TrainingError(
                "No two echoes show the same moving tissue. They are noise or static echoes alone (is the probe "
                "coupled, and does the tissue move across the beam?), or their positions are over a beam width apart."
            )
        distances_mm, dissimilarity = self.curve(positions_mm)[:, :2].T
        apart_mm = cdist(positions_mm, positions_mm)[self._one, self._other]
        alike_mm, span_mm = apart_mm[self._alike & np.isfinite(apart_mm)], np.nanquantile(apart_mm, 0.95)
        if not len(alike_mm) or not span_mm or np.ptp(dissimilarity) < 0.1 * (1 - dissimilarity.min()):
            raise TrainingError(_UNRELATED)
        widths_mm = np.geomspace(max(np.median(distances_mm[:3]) / 2, span_mm * 1e-4), 4 * span_mm, 160)
        repeats = np.linspace(1, 0.1, 31)
        floors = self.usual + np.array([0, 0.02, 0.05, 0.1, 0.2])
        bell = np.exp(-((distances_mm / widths_mm[:, None]) ** 2))
        model = np.cbrt((repeats[:, None, None, None] * bell[:, None]) ** 3 + floors[:, None] ** 3)
        # Widely spaced echoes fit many ways; leaning to the highest repeat then keeps each echo its own entry.
        misfit = np.sum((model - 1 + dissimilarity) ** 2, axis=-1) + 0.02 * (1 - repeats)[:, None, None]
        repeat, width, _ = np.unravel_index(misfit.argmin(), misfit.shape)
        width_mm, closest = float(widths_mm[width]), float(np.median(self.closest))
        if width_mm > span_mm or np.median(alike_mm) > 0.7 * np.nanmedian(apart_mm) or repeats[repeat] < 0.4 * closest:
            raise TrainingError(_UNRELATED)
        if np.nanmax(apart_mm) < self._least_widths * width_mm:
            raise TrainingError(
                f"The positions span only {np.nanmax(apart_mm):.3g} mm, and an echo takes {width_mm:.2g} mm to change. "
                f"Train on over {self._least_widths * width_mm:.3g} mm of motion, or on positions with less noise."
            )
        return Falloff(
            chance=self.chance,
            luck=self.luck,
            repeat=min(max(float(repeats[repeat]), closest), 1.0),
            width_mm=width_mm,
            scatter_mm=max(1.3 * float(np.quantile(alike_mm, 0.85)), width_mm),
            noise_mm=noise_mm,
        )


_UNRELATED = (
    "The echoes do not change with the positions. Check that both come from the same run, in the same order and with "
    "none dropped, and that the tissue moves across the beam, by more than the beam's width, and not only along it."
)
