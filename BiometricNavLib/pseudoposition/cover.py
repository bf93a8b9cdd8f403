"""Chooses landmarks: averaged echoes that between them cover the path."""

import math

import numpy as np

from BiometricNavLib.errors import TrainingError
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.likeness import Likeness
from BiometricNavLib.tracking.entries import Entries, average_lines

MAX_LANDMARKS = 2000
_WIDEST_COVER = 0.13  # the square within which a landmark stands for an echo
_FEWEST_STEPS = 12  # the extent over that square, on a short path


def cover(lines: np.ndarray, known: Entries, likeness: Likeness, progress: Progress) -> Entries:
    """New landmarks, such that every line is near one of them or a `known` one. Each averages the lines nearest it."""
    scan, repeat = likeness.scan, likeness.falloff.repeat
    templates = scan.warps.templates(lines)
    share = math.exp(-min(_WIDEST_COVER, likeness.extent / _FEWEST_STEPS) - 2 * likeness.noise)
    needed = np.full(len(lines), share * repeat)
    best, owners, warps = np.zeros(len(lines)), np.full(len(lines), -1), np.zeros(len(lines), int)

    def claim(mean: np.ndarray, count: int, rows: np.ndarray, number: int) -> None:
        similarity, found = likeness(mean, templates[rows], needed[rows] / 2)
        similarity *= repeat**0.5 + (1 - repeat**0.5) / count  # as if the mean were as noisy as one line
        better = similarity > best[rows]
        best[rows[better]], owners[rows[better]], warps[rows[better]] = similarity[better], number, found[better]

    for line, count in zip(known.lines, known.counts, strict=True):
        claim(line, count, np.flatnonzero(best < needed), -1)
    means: list[np.ndarray] = []
    for leader in range(len(lines)):
        if best[leader] >= needed[leader]:
            continue
        progress("Choosing landmarks", float(np.mean(best >= needed)))
        if len(means) + len(known.counts) == MAX_LANDMARKS:
            raise TrainingError(f"The motion does not repeat: it would need over {MAX_LANDMARKS:,} landmarks.")
        similarity, found = likeness(lines[leader], templates, needed / 2)
        similarity[leader], found[leader] = 1, len(scan.shifts) // 2
        least = share * _repeat_near(similarity, likeness)
        near = similarity >= least
        needed[near] = needed[near].clip(max=least)
        if best[leader] < least:
            means.append(average_lines(lines[near], lines[leader], found[near], scan))
            claim(means[-1], near.sum(), np.flatnonzero(similarity > 0.6 * least), len(means) - 1)
    groups = [np.flatnonzero(owners == number) for number in np.unique(owners[owners >= 0])]
    averages = [average_lines(lines[rows], means[owners[rows[0]]], warps[rows], scan) for rows in groups]
    return Entries(
        np.array(averages, np.complex64).reshape(-1, lines.shape[1]),
        np.zeros((len(groups), 1)),
        np.array([len(rows) for rows in groups], int),
    )


def _repeat_near(similarity: np.ndarray, likeness: Likeness) -> float:
    """Where tissue is faint, noise keeps even its closest echoes less alike than usual; they are still one place."""
    closest = np.sort(similarity)[-6:-1]
    crowded = len(closest) == 5 and closest[0] > max(0.75 * closest[-1], likeness.unusual(7))
    return min(closest[-1], likeness.falloff.repeat) if crowded else likeness.falloff.repeat
