"""Lays landmarks out in pseudo-position space, from the distances between those that are alike.

Shortest paths through the links give the large-scale shape, as the thesis's repulsion does. The stress of equation
5.2 then makes the layout metric. The path's dimension is the fewest axes that leave the links unstrained.
"""

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from BiometricNavLib.pseudoposition.ordering import GROUP_GAP, N_DIMENSIONS, groups_of

_FOLD = 0.9  # links' lengths
_MOST_FOLDED = 0.25
_ITERATIONS = 60


def lay_out(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From links (landmarks, landmarks) to positions (landmarks, axes), and each group's start and dimension.

    Unconnected groups lie one after another along the first axis, too far apart to be taken for neighbours.
    """
    group = groups_of(distances)
    positions, starts, dimensions = np.zeros((len(group), N_DIMENSIONS)), [0.0], []
    for rows in (np.flatnonzero(group == number) for number in range(group.max() + 1)):
        layout = _fewest_axes(distances[np.ix_(rows, rows)]) if len(rows) > 1 else np.zeros((1, 1))
        positions[rows, : layout.shape[1]] = layout
        positions[rows, 0] += starts[-1] - layout[:, 0].min()
        starts.append(positions[rows, 0].max() + GROUP_GAP)
        dimensions.append(layout.shape[1])
    return positions[:, : max(dimensions)], np.array(starts[:-1]), np.array(dimensions)


def _fewest_axes(distances: np.ndarray) -> np.ndarray:
    n_landmarks, linked = len(distances), distances > 0
    wanted = np.where(linked, distances, shortest_path(distances, directed=False))
    step = np.median(distances[linked])
    centred = wanted**2 - np.mean(wanted**2, axis=0)
    centred = (centred.mean(axis=1, keepdims=True) - centred) / 2
    values, vectors = linalg.eigh(centred, subset_by_index=[max(n_landmarks - N_DIMENSIONS, 0), n_landmarks - 1])
    start = (vectors * np.sqrt(values.clip(1e-6)))[:, ::-1]

    for n_axes in range(1, start.shape[1] + 1):
        # A line cannot bend, so its links alone can set it. With more axes, the paths must keep it spread.
        of_paths = 0.02 / (wanted + step) ** 2 if n_axes == 1 else 0.3 * step / (wanted + step)
        layout = _majorize(start[:, :n_axes], wanted, np.where(linked, np.exp(-(distances**2)), of_paths))
        apart = cdist(layout, layout)
        folded = (apart < 0.6 * step) & (wanted > apart + _FOLD * step)
        if folded.any(axis=1).mean() < _MOST_FOLDED:
            break
    return layout


def _majorize(layout: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # Adding a constant takes away the Laplacian's null space, which only moves the centre.
    solve = linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / len(weights))
    for _ in range(_ITERATIONS):
        pulls = weights * wanted / (cdist(layout, layout) + 1e-9)
        layout = solve @ (pulls.sum(axis=1)[:, None] * layout - pulls @ layout)
    return layout
