"""Look again where the fit explains the images least: an organ there may have slid, and been left behind."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from BiometricNavLib.registration.deformable import FieldFit
from BiometricNavLib.registration.evidence import Evidence, closeness
from BiometricNavLib.registration.pair import FINE, MIDDLE, Pair, UntrustedError
from BiometricNavLib.registration.points import fit_pose
from BiometricNavLib.registration.region import ball
from BiometricNavLib.registration.rigid import ShiftSearch, refine
from BiometricNavLib.registration.volume import Volume

SLIDING = 0.85
"""How much less tissue must leave unexplained by itself to have moved by itself."""
_N_LOOKS, _LEAST_UNEXPLAINED = 3, 0.015
_RADIUS_MM, _REACH_MM = 14.0, 16.0
_LIKELY, _SURE = 0.5, 0.7
"""The similarities at which a gap adds to the uncertainty, and at which a wide one refuses the result."""
_MOST_GAP_MM = 4.0
_ORGAN_MM, _GAPS = (30.0, 45.0), (1.5, 0.0)
"""Only the middle of what has slid is looked at. This many times its gap is allowed for, at these distances."""


def allow_for_sliding(pair: Pair, fit: FieldFit, evidence: Evidence) -> Evidence:
    for suspect_ras_mm in _suspects(evidence.unexplained, pair):
        with suppress(UntrustedError):
            centre_ras_mm, gap_mm, similarity = _look(pair, fit, suspect_ras_mm)
            radii = evidence.radii_mm
            shares = np.interp(np.linalg.norm(radii.points_ras_mm - centre_ras_mm, axis=-1), _ORGAN_MM, _GAPS)
            evidence = replace(evidence, radii_mm=Volume(np.maximum(radii.values, gap_mm * shares), radii.kji_to_ras))
            if gap_mm > _MOST_GAP_MM and similarity > _SURE:
                return replace(evidence, left_behind=(centre_ras_mm, gap_mm))
    return evidence


def _suspects(unexplained: Volume, pair: Pair) -> Iterator[np.ndarray]:
    points = unexplained.points_ras_mm.reshape(-1, 3)
    shares = unexplained.values.ravel() * pair.region.nearness(points.T, 1.0, _RADIUS_MM / 2)
    for _ in range(_N_LOOKS):
        if shares.max() < _LEAST_UNEXPLAINED:
            return
        worst = points[shares.argmax()]
        near = np.linalg.norm(points - worst, axis=1) < 1.7 * _RADIUS_MM
        yield np.average(points[near], axis=0, weights=shares[near].clip(0))
        shares[near] = 0


def _look(pair: Pair, fit: FieldFit, centre_ras_mm: np.ndarray) -> tuple[np.ndarray, float, float]:
    """A ball near here; the gap between the field and its own rigid motion, if that fits better; and its similarity."""
    piece = pair.about(ball(centre_ras_mm, _RADIUS_MM))
    matcher = piece.matcher(MIDDLE, fit.pose)
    held = fit_pose(matcher.points_ras_mm.T, fit.moved(matcher).T)
    search = ShiftSearch(piece.planning(MIDDLE), piece.region.box_ras_mm, MIDDLE.step_mm, _REACH_MM)
    seeds = [held, *search.best(*piece.patches(MIDDLE, held), held, 2)]
    found = [refine(piece.matcher(MIDDLE, seed), seed, centre_ras_mm, 6) for seed in seeds]
    pose = max(found, key=lambda each: each[1].similarity)[0]
    for _ in range(2):
        # The ball may straddle the organ's edge, so it moves towards the side that its own motion suits.
        matcher = piece.matcher(FINE, pose)
        points = matcher.posed(pose)
        gains = matcher.match(points).explained ** 2 + 1e-9
        centre_ras_mm = centre_ras_mm + 2.5 * (np.average(points, 1, gains) - points.mean(axis=1))
        piece = pair.about(ball(centre_ras_mm, _RADIUS_MM))
        pose, _ = refine(matcher := piece.matcher(FINE, pose), pose, centre_ras_mm, 4)
    moves = matcher.posed(pose), fit.moved(matcher)
    free, bound = (matcher.match(moved, learn_outliers=False).similarity for moved in moves)
    gap_mm = float(np.linalg.norm(moves[0] - moves[1], axis=0).max())
    is_better = free > _LIKELY and closeness(free, bound) < SLIDING and gap_mm < _REACH_MM
    return centre_ras_mm, gap_mm * is_better, free
