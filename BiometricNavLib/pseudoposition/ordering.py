"""Where each echo lies in pseudo-position space."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from BiometricNavLib.errors import TrainingError

N_DIMENSIONS = 4
"""A chain cannot be knotted in four."""

NO_MOTION = (
    "The echoes show no motion across the beam: they differ only by noise or a shift in depth. "
    "Check that the probe is coupled, and that the tissue moves across it."
)

_MOST_COMPARED, _LONGEST_STRIDE = 400, 25
_LEAST_CONNECTED = 0.8
_NOTABLE = 0.01  # of the echoes, for a group to be listed


@dataclass(frozen=True, eq=False)
class Ordering:
    positions: np.ndarray
    """(shots, N_DIMENSIONS), centred, principal axis first; NaN outside group 0.

    The unit is about the distance over which an echo changes. The first placed echo is on the negative side of each axis.
    """
    dimension: int
    """The axes that the path needs: 1 for back and forth, 2 for a loop or for back and forth with drift."""
    group: np.ndarray
    """(shots,): echoes that a chain of similar echoes connects share a number, 0 for the most; -1 if not placed."""
    method: str
    compared: np.ndarray
    """The shots that `dissimilarity` shows."""
    compare: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def dissimilarity(self) -> np.ndarray:
        """Figure 5.1, as distances between `compared`: infinite where too dissimilar, and NaN where not computed."""
        return self.compare()

    def require_connected(self) -> None:
        """Refuse echoes of which no one group holds most."""
        sizes = np.bincount(self.group[self.group >= 0])
        if sizes[0] < _LEAST_CONNECTED * sizes.sum():
            raise TrainingError(
                f"The echoes fall into {self._groups()}, so they have no common order. The probe or the patient may "
                "have shifted, the motion may be too fast for the echo rate, or the echoes are of several channels."
            )

    def columns(self) -> dict[str, np.ndarray]:
        axes = {f"pseudoposition_{number}": axis for number, axis in enumerate(self.positions.T, 1)}
        return {"shot": np.arange(len(self.group)), "valid": self.group == 0, "group": self.group} | axes

    def summary(self) -> list[str]:
        shape = {1: "back and forth", 2: "a loop, or back and forth with drift"}.get(self.dimension, "irregular")
        spans = np.nanmax(self.positions, axis=0) - np.nanmin(self.positions, axis=0)
        return [
            f"Placed: {np.count_nonzero(self.group == 0):,} of {len(self.group):,} echoes ({self.method} method)",
            f"Dimension of the path: {self.dimension} ({shape})",
            f"Extent in pseudo-position: {' by '.join(f'{span:.3g}' for span in spans[: self.dimension])}",
            f"Groups: {self._groups()}; only the first is placed" if self.group.max() else "Groups: one, connected",
        ]

    def _groups(self) -> str:
        shares = np.bincount(self.group[self.group >= 0]) / np.count_nonzero(self.group >= 0)
        listed = [f"{share:.0%}" for share in shares[: np.clip(np.sum(shares >= _NOTABLE), 1, 8)]]
        return f"{len(shares):,} unconnected groups ({', '.join(listed + ['...'] * (len(listed) < len(shares)))})"


def shots_to_compare(n_shots: int) -> np.ndarray:
    """Evenly spaced shots for a picture; of a long recording only its start, so that single cycles still show."""
    return np.arange(0, n_shots, min((n_shots - 1) // _MOST_COMPARED + 1, _LONGEST_STRIDE))[:_MOST_COMPARED]


def groups_of(links: np.ndarray | sparse.sparray) -> np.ndarray:
    """Each node's connected component."""
    return connected_components(sparse.csr_array(links), directed=False)[1]


def by_size(group: np.ndarray) -> np.ndarray:
    """Renumber groups from the largest, and keep -1."""
    ranks = np.argsort(np.argsort(-np.bincount(group[group >= 0], minlength=1), kind="stable"))
    return np.where(group >= 0, ranks[group], -1)


def on_principal_axes(positions: np.ndarray) -> np.ndarray:
    """Centre, turn, sign and pad (shots, axes), as `Ordering.positions` describes. Rows of NaN stay so."""
    placed = np.isfinite(positions).all(axis=1)
    centred = positions[placed] - positions[placed].mean(axis=0)
    turned = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1]
    result = np.full((len(positions), N_DIMENSIONS), np.nan)
    result[placed] = np.pad(turned * np.where(turned[0] > 0, -1, 1), [(0, 0), (0, N_DIMENSIONS - turned.shape[1])])
    return result
