"""Where each echo lies in pseudo-position space."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

N_DIMENSIONS = 4
"""A chain cannot be knotted in four."""

GROUP_GAP = 10.0

NO_MOTION = (
    "The echoes show no motion: they differ only by noise or a shift in depth. Check that the probe is coupled, and "
    "that the tissue moves across the beam, by more than the beam's width."
)

_MOST_COMPARED, _LONGEST_STRIDE = 400, 25
_LEAST_CONNECTED = 0.8
_SMALLEST_GROUP, _MOST_LISTED = 5, 8


@dataclass(frozen=True, eq=False)
class Ordering:
    positions: np.ndarray
    """(shots, N_DIMENSIONS), centred, principal axis first; NaN for an echo that has no place.

    The unit is about the distance over which an echo changes. The first echo is negative on every axis. If the echoes
    are `unconnected`, their groups follow each other along the first axis, GROUP_GAP apart, and the strays that came
    between two groups lie between them.
    """
    dimension: int
    """The axes that group 0 needs: 1 for back and forth, 2 for a loop or for back and forth with drift."""
    group: np.ndarray
    """(shots,): echoes that a chain of similar echoes connects share a number, 0 for the most; -1 for strays."""
    method: str
    compared: np.ndarray
    """The shots that `dissimilarity` shows."""
    compare: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def dissimilarity(self) -> np.ndarray:
        """Figure 5.1, as distances between `compared`: infinite where too dissimilar, and NaN where not computed."""
        return self.compare()

    @property
    def valid(self) -> np.ndarray:
        """(shots,): whether an echo has a place in a group, and not only on the way between two."""
        return np.isfinite(self.positions[:, 0]) & (self.group >= 0)

    @property
    def unconnected(self) -> str:
        """Empty if one group holds four fifths of the echoes; otherwise it says what was found."""
        if placed_groups(self.group) == [0]:
            return ""
        return (
            f"The echoes fall into {self._groups()}, which have no common order. The probe or the patient may have "
            "shifted, the motion may be too fast for the echo rate, or the echoes are of several channels. "
            f"{self._longest_stay()}"
        )

    def columns(self) -> dict[str, np.ndarray]:
        axes = {f"pseudoposition_{number}": axis for number, axis in enumerate(self.positions.T, 1)}
        return {"shot": np.arange(len(self.group)), "valid": self.valid, "group": self.group} | axes

    def summary(self) -> list[str]:
        shape = {1: "back and forth", 2: "a loop, or back and forth with drift"}.get(self.dimension, "irregular")
        spans = np.ptp(self.positions[self.group == 0, : self.dimension], axis=0)
        placed = (
            "each is placed on its own; the rest describes the first" if self.unconnected else "the first is placed"
        )
        return [
            f"Placed: {self.valid.sum():,} of {len(self.group):,} echoes ({self.method} method)",
            f"Groups: {self._groups()}; {placed}" if self.group.max() else "Groups: one, connected",
            *[self._longest_stay()] * bool(self.unconnected),
            f"Dimension of the path: {self.dimension} ({shape})",
            f"Extent in pseudo-position: {' by '.join(f'{span:.3g}' for span in spans)}",
        ]

    def _longest_stay(self) -> str:
        grouped = np.flatnonzero(self.group >= 0)
        stay = max(np.split(grouped, np.flatnonzero(np.diff(self.group[grouped])) + 1), key=len)
        return f"The longest stay in one group is from echo {stay[0]:,} to {stay[-1]:,}."

    def _groups(self) -> str:
        shares = np.bincount(self.group[self.group >= 0]) / np.count_nonzero(self.group >= 0)
        listed = [f"{share:.0%}" for share in shares[:_MOST_LISTED]] + ["..."] * (len(shares) > _MOST_LISTED)
        return f"{len(shares):,} unconnected groups ({', '.join(listed)})"


def shots_to_compare(n_shots: int) -> np.ndarray:
    """Evenly spaced shots for a picture; of a long recording only its start, so that single cycles still show."""
    return np.arange(0, n_shots, min((n_shots - 1) // _MOST_COMPARED + 1, _LONGEST_STRIDE))[:_MOST_COMPARED]


def groups_of(links: np.ndarray | sparse.sparray) -> np.ndarray:
    """Each node's connected component."""
    return connected_components(sparse.csr_array(links), directed=False)[1]


def by_size(group: np.ndarray) -> np.ndarray:
    """Renumber groups from the largest. Those of a few stray echoes become -1, which is also kept."""
    sizes = np.bincount(group[group >= 0], minlength=1)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where((group >= 0) & (sizes[group] >= _SMALLEST_GROUP), ranks[group], -1)


def placed_groups(group: np.ndarray) -> list[int]:
    """The largest group if it holds most echoes, since the others are then disturbances. Otherwise all, in turn."""
    sizes = np.bincount(group[group >= 0])
    return [0] if sizes[0] >= _LEAST_CONNECTED * sizes.sum() else list(dict.fromkeys(group[group >= 0].tolist()))


def side_by_side(positions: np.ndarray, group: np.ndarray) -> np.ndarray:
    """From (shots, axes) in each group's own frame to `Ordering.positions`."""
    result, end = np.full((len(positions), N_DIMENSIONS), np.nan), None
    for number in placed_groups(group):
        centred = positions[group == number] - positions[group == number].mean(axis=0)
        turned = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1]
        turned *= np.where(turned[0] > 0, -1, 1)
        turned[:, 0] += 0 if end is None else end + GROUP_GAP - turned[:, 0].min()
        result[group == number], end = np.pad(turned, [(0, 0), (0, N_DIMENSIONS - turned.shape[1])]), turned[:, 0].max()
    return result
