"""Makes entries into a table that knows when not to answer. Every limit comes from the training data."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from BiometricNavLib.errors import TrainingError
from BiometricNavLib.progress import Progress
from BiometricNavLib.tracking.entries import Entries
from BiometricNavLib.tracking.matching import Coherence, Scan, unrelated
from BiometricNavLib.tracking.search import Match, Search, Thresholds
from BiometricNavLib.tracking.speckle_map import SpeckleMap, Validity
from BiometricNavLib.tracking.stencils import N_AXES, fit_stencils
from BiometricNavLib.tracking.survey import Falloff

FAR_WIDTHS = 2.5
"""Positions this many falloff widths apart share no tissue."""

_FALSE_MATCH_RATE = 3e-4  # by an exponential tail, which overstates it
_N_STRANGERS = 480
_TWIN_MARGIN = 1.15
_SURE_MARGIN = 1.1
_SAME_TISSUE = 0.4  # of the repeat similarity
_EDGE_MARGIN = 0.12  # falloff widths
_MOST_CHECKED = 64
_TOO_FEW = "The echoes show fewer than two places: the motion is too small, or too coarsely sampled."


def false_match_threshold(bests: np.ndarray) -> float:
    """The level that an unrelated echo's best match all but never reaches, given a sample of such bests."""
    start = np.quantile(bests, 0.88)
    return float(start + np.mean(bests[bests >= start] - start) * np.log(0.12 / _FALSE_MATCH_RATE))


def calibrate(
    entries: Entries,
    owners: np.ndarray,
    lines: np.ndarray,
    falloff: Falloff,
    scan: Scan,
    progress: Progress,
    chance: tuple[np.ndarray, float] | None = None,
) -> SpeckleMap:
    """`lines` are the training lines, and `owners` their entries (-1 for none)."""
    model = _uncalibrated(entries, falloff, scan, progress)
    search = model.search()
    by_chance, worth_trying = chance = chance or _chance_matches(lines, model, search)
    twins = _far_matches(model, search, progress)
    of_twins = _strengths(twins)
    # Far parts of real tissue can be more alike than chance.
    kinship = (np.median(of_twins[owners[owners >= 0]], axis=0) / (np.quantile(by_chance, 0.6, axis=0) + 1e-9)).clip(
        1, 2
    )
    levels = kinship * [false_match_threshold(column) for column in by_chance.T]

    # A few echoes with wrong positions would otherwise cast doubt on the many that they resemble.
    rival_counts = np.array([entries.counts[match.entry] if match else 0 for match in twins])
    usual_count = np.median(entries.counts[owners[owners >= 0]])
    # A faint likeness to a crowded place is no reason: real tissue would be removed, and then match that place.
    rival_counts *= falloff.similarity(of_twins[:, 1]) > _SAME_TISSUE * falloff.repeat
    strays = (of_twins[:, 0] > levels[0]) & (np.maximum(rival_counts, usual_count / 3) >= 3 * entries.counts)
    alone = model.stencils.neighbours[:, 1] < 0
    strays |= alone & (usual_count >= 9 * entries.counts)  # such as a lifted probe's echo with a wild position
    if np.count_nonzero(~strays) < 2:
        raise TrainingError(_TOO_FEW)
    if strays.any():
        renumbered = np.append(np.where(strays, -1, np.cumsum(~strays) - 1), -1)
        return calibrate(entries[~strays], renumbered[owners], lines, falloff, scan, progress, chance)

    needed = np.maximum(levels, _TWIN_MARGIN * np.maximum(of_twins, _of_static(entries, scan))) * [1, _SURE_MARGIN]
    # Without neighbours nothing shows how far from the entry an echo is, so only a close likeness will do.
    needed[alone] = needed[alone].clip(0.85 * falloff.repeat)
    thresholds = Thresholds(needed[:, 0], needed[:, 1], worth_trying)
    return replace(
        model,
        validity=Validity(thresholds, *_edges(model, owners, lines, search), _on_path(model, owners, lines, search)),
    )


def with_limits_of(model: SpeckleMap, entries: Entries, scan: Scan, progress: Progress) -> SpeckleMap:
    """A table of `entries`, made from some of the model's echoes, that takes each limit from its nearest entry."""
    apart_mm, nearest = KDTree(model.positions_mm).query(entries.positions_mm)
    kept = np.flatnonzero(apart_mm < model.falloff.width_mm / 2)
    if len(kept) < 2:
        raise TrainingError(_TOO_FEW)
    was, rows = model.validity, nearest[kept]
    thresholds = replace(was.thresholds, evidence=was.thresholds.evidence[rows], score=was.thresholds.score[rows])
    validity = Validity(thresholds, was.outward[rows], was.edge_limits_mm[rows], was.on_path)
    return replace(_uncalibrated(entries[kept], model.falloff, scan, progress), validity=validity)


def _chance_matches(lines: np.ndarray, model: SpeckleMap, search: Search) -> tuple[np.ndarray, float]:
    """The strengths of unrelated lines' best matches, and their typical best score on the coarse grid."""
    matches, tops = [], []
    for line in unrelated(lines[np.linspace(0, len(lines) - 1, _N_STRANGERS).astype(int)], model.front):
        matches.append(search.everywhere(line, n_tries=4))
        tops.append(search.top_score)
    return _strengths(matches), float(np.quantile(tops, 0.3))


def _strengths(matches: list[Match | None]) -> np.ndarray:
    """(matches, 2): evidence and score."""
    return np.array([(match.evidence, match.score) if match else (0, 0) for match in matches])


def _of_static(entries: Entries, scan: Scan) -> np.ndarray:
    """The strengths that the static echo alone can reach: projecting it out prints it on any quiet part of a line."""
    front, templates = scan.warps.front, scan.warps.templates(entries.lines)
    windows = front.static[scan.warps.sample_index]
    energy, coherence = np.vecdot(windows, windows).real + 1e-30, Coherence(front)
    return front.static_likeness * np.array([coherence(windows, energy, template, 0)[::-1] for template in templates])


def _uncalibrated(entries: Entries, falloff: Falloff, scan: Scan, progress: Progress) -> SpeckleMap:
    never = np.full(len(entries.counts), np.inf)
    stencils = fit_stencils(entries, falloff, scan.warps, progress)
    return SpeckleMap(
        scan.warps.front,
        falloff,
        entries,
        stencils,
        Validity(Thresholds(never, never, 0.0), np.zeros_like(entries.positions_mm), never, 1.0),
    )


def _far_matches(model: SpeckleMap, search: Search, progress: Progress) -> list[Match | None]:
    """Each entry's best match among the entries far from it."""
    matches = []
    for entry, (line, position_mm) in enumerate(zip(model.entries.lines, model.positions_mm, strict=True)):
        progress("Finding the threshold", entry / len(model.positions_mm))
        far = np.linalg.norm(model.positions_mm - position_mm, axis=1) > FAR_WIDTHS * model.falloff.width_mm
        matches.append(search.everywhere(line, far, n_tries=2))
    return matches


def _rematch(lines: np.ndarray, rows: np.ndarray, search: Search) -> list[Match]:
    """The matches of some of the training lines in `rows`."""
    matches = [search.everywhere(lines[row], n_tries=1) for row in rows[:: len(rows) // _MOST_CHECKED + 1]]
    return [match for match in matches if match]


def _edges(model: SpeckleMap, owners: np.ndarray, lines: np.ndarray, search: Search) -> tuple[np.ndarray, np.ndarray]:
    """Where an entry's neighbours lie to one side: which way is out, and how far out the training went."""
    positions_mm, width_mm = model.positions_mm, model.stencils.width_mm
    outward, limits_mm = np.zeros_like(positions_mm), np.full(len(positions_mm), np.inf)
    tree = KDTree(positions_mm)
    for entry, position_mm in enumerate(positions_mm):
        near = np.union1d(tree.query_ball_point(position_mm, 1.2 * width_mm), model.stencils.members(entry)).astype(int)
        steps_mm = positions_mm[near] - position_mm
        inward = steps_mm.mean(axis=0)
        if np.linalg.norm(inward) <= 0.2 * np.linalg.norm(steps_mm, axis=1).max():
            continue
        direction = -inward / np.linalg.norm(inward)
        beyond_mm = steps_mm @ direction
        if beyond_mm.max() < 0.45 * width_mm:
            rim = near[beyond_mm > beyond_mm.max() - 0.2 * width_mm]
            reached = [
                match.place[N_AXES:]
                for match in _rematch(lines, np.flatnonzero(np.isin(owners, rim)), search)
                if match.entry in near
            ]
            outward[entry] = direction
            limits_mm[entry] = np.max(np.vstack([*reached, positions_mm[rim]]) @ direction) + _EDGE_MARGIN * width_mm
    # A weak match from past the edge can land on an entry further in, so the edge holds for those too.
    for entry in np.flatnonzero(np.isfinite(limits_mm)).tolist():
        inner = [row for row in model.stencils.members(entry) if np.isinf(limits_mm[row])]
        outward[inner], limits_mm[inner] = outward[entry], limits_mm[entry]
    return outward, limits_mm


def _on_path(model: SpeckleMap, owners: np.ndarray, lines: np.ndarray, search: Search) -> float:
    """Measured where an echo is a small part of its entry; otherwise inferred from the survey."""
    in_a_crowd = np.flatnonzero((owners >= 0) & (model.entries.counts[owners] >= 10))
    matches = _rematch(lines, in_a_crowd, search)
    if len(matches) < 20:
        return float(np.sqrt(model.falloff.repeat) * np.median(model.entries.purity(model.falloff)))
    scores, places = np.array([match.score for match in matches]), np.array([match.place[:N_AXES] for match in matches])
    return float(np.median(model.falloff.similarity(scores) * np.exp(np.sum(places**2, axis=1))))
