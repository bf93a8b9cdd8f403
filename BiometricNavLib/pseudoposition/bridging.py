"""Places sound echoes that resemble no others, by when they came. Successive echoes must be alike as a rule."""

import numpy as np

from BiometricNavLib.pseudoposition.ordering import by_size, placed_groups

_LONGEST_RUN = 4  # echoes; half as many at either end of the recording
_FASTEST = 1.0  # units an echo
_ASIDE = 2.0  # units: echoes this far apart are unrelated


def bridged(positions: np.ndarray, group: np.ndarray, sound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions (shots, axes) and groups, with each brief run of `sound` strays put on its group's way past them.

    Faint tissue, a spike or a sudden pulse makes such runs.
    """
    stray = ~np.isin(group, placed_groups(group))
    shots, placed = np.arange(len(group)), np.flatnonzero(~stray)
    following = np.searchsorted(placed, shots)
    before, after = placed.take(following - 1, mode="clip"), placed.take(following, mode="clip")
    length = np.select(
        [shots < placed[0], shots > placed[-1]], [2 * placed[0], 2 * (shots[-1] - placed[-1])], after - before - 1
    )
    near = np.linalg.norm(positions[after] - positions[before], axis=1) <= _FASTEST * (length + 1)
    brief = sound & stray & (length <= _LONGEST_RUN) & (group[before] == group[after]) & near
    positions = np.where(brief[:, None], _by_time(positions, placed), positions)
    return positions, by_size(np.where(brief, group[before], group))


def in_transit(positions: np.ndarray, sound: np.ndarray) -> np.ndarray:
    """Among unconnected groups, put the `sound` echoes without a place on the way from one to the next.

    They lie aside on the last axis, so that none is taken for a member of a group that it passes.
    """
    placed, aside = np.isfinite(positions[:, 0]), _ASIDE * np.eye(positions.shape[1])[-1]
    return np.where((sound & ~placed)[:, None], _by_time(positions, np.flatnonzero(placed)) + aside, positions)


def _by_time(positions: np.ndarray, placed: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(np.arange(len(axis)), placed, axis[placed]) for axis in positions.T])
