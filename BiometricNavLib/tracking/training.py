"""Learns which echo means which position."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.signals import DEPTH_MM_PER_S, Acquisition
from BiometricNavLib.tracking import thesis
from BiometricNavLib.tracking.calibration import FAR_WIDTHS, calibrate, false_match_threshold, with_limits_of
from BiometricNavLib.tracking.entries import Entries, along_path, average_into_entries, evenly_spaced, group_lines
from BiometricNavLib.tracking.estimate import UNRECOGNISED, Estimate, Track
from BiometricNavLib.tracking.frontend import Demodulator
from BiometricNavLib.tracking.inputs import as_positions, as_shots, checked_sample_rate
from BiometricNavLib.tracking.matching import Scan, Warps, one_thread
from BiometricNavLib.tracking.quality import Coverage, Quality
from BiometricNavLib.tracking.settings import TrainingSettings
from BiometricNavLib.tracking.smoothing import smoothed
from BiometricNavLib.tracking.speckle_map import Locator, SpeckleMap
from BiometricNavLib.tracking.survey import Survey, roughness_mm
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.timing import check_ends_in_step, check_in_step, measure_lag
from BiometricNavLib.tracking.training_set import TrainingSet, read_sample
from BiometricNavLib.tracking.tuning import depth_range, tune

_N_HELD_OUT = 400
_FINEST_SPACING, _WIDEST_SPACING = 0.2, 1.2  # falloff widths


@one_thread()
def train(
    echoes: ArrayLike | Shots,
    positions_mm: ArrayLike,
    *,
    sample_rate_hz: float,
    times_s: ArrayLike | None = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> MappingTable:
    """Build a mapping table from echoes (shots, samples) and their positions, (shots,) or (shots, components).

    Shots with a NaN position or a faulty echo are left out. `times_s` (shots,) lets the lag be reported in seconds.
    `settings` are the fields of `TrainingSettings`. Raises `TrainingError` if the data cannot make a table.
    """
    chosen = TrainingSettings.named(settings)
    shots = as_shots(echoes)
    given_mm = as_positions(positions_mm, shots.shape[0])
    sample_rate_hz = checked_sample_rate(sample_rate_hz)
    interval_s = math.nan if times_s is None else _interval_s(as_positions(times_s, len(given_mm), "times_s"))

    progress("Surveying echoes", 0)
    rows, sample, pairs = read_sample(shots, given_mm, slice(*depth_range(shots.shape[1], sample_rate_hz, chosen)))
    scan = Scan(Warps(tune(sample, pairs, sample_rate_hz, chosen)))
    progress("Surveying echoes", 0.5)
    lines, faults = Demodulator(scan.warps.front).lines(sample)
    rows, survey = rows[faults == ""], Survey(lines[faults == ""], scan)
    smooth_mm, similar = smoothed(given_mm), survey.similar(rows)
    check_in_step(given_mm, smooth_mm, similar)
    lag_shots, lag_matters = measure_lag(given_mm, similar, rows)
    timely_mm, smooth_mm = (advanced(each, lag_shots) if lag_matters else each for each in (given_mm, smooth_mm))
    as_printed = chosen.method == "thesis"
    if as_printed or not survey.worth_smoothing(rows, timely_mm, smooth_mm):
        smooth_mm = timely_mm
    falloff = survey.falloff(smooth_mm[rows], roughness_mm(given_mm))

    data = TrainingSet.read(shots, given_mm if as_printed else smooth_mm, scan, falloff, progress)
    build = _thesis_builder(shots, data, chosen) if as_printed else _builder(data, chosen, progress)
    model, n_used, track = build(np.ones(len(data.rows), bool))
    held_out, tracked = _cross_validate(build, data)
    if not as_printed:
        # Echoes left out vouch for the table's own, unless they are too far apart to be tracked.
        if tracked.valid.sum() > max(0.9 * len(tracked), _N_HELD_OUT / 2):
            _check_tracking(held_out, tracked, data)
        else:
            own = np.arange(0, len(data.rows), len(data.rows) // _N_HELD_OUT + 1)
            _check_tracking(own, track(own), data)
    errors_mm = (tracked.position_mm - (given_mm if as_printed else timely_mm)[data.rows[held_out]])[tracked.valid]
    quality = Quality(
        n_echoes=len(given_mm),
        n_used=n_used,
        coverage=Coverage.of(data.positions_mm, falloff.width_mm),
        cross_validated_error_mm=math.sqrt(np.sum(errors_mm**2) / len(errors_mm)) if len(errors_mm) else math.nan,
        cross_validated_fraction=float(tracked.valid.mean()),
        dissimilarity_curve=survey.curve(timely_mm[rows]),
        width_mm=falloff.width_mm,
        lag_shots=lag_shots,
        lag_s=lag_shots * interval_s,
        lag_corrected=lag_matters and not as_printed,
    )
    return MappingTable(model, shots.shape[1], Acquisition(sample_rate_hz), quality, resting_position(given_mm))


def advanced(positions_mm: np.ndarray, lag_shots: float) -> np.ndarray:
    """The positions `lag_shots` later; NaN where the recording has none."""
    shots = np.arange(len(positions_mm))
    return np.column_stack([np.interp(shots + lag_shots, shots, column, np.nan, np.nan) for column in positions_mm.T])


def _interval_s(times_s: np.ndarray) -> float:
    steps_s = np.diff(times_s[:, 0])
    return float(np.nanmedian(steps_s)) if np.isfinite(steps_s).any() else math.nan


_Build = Callable[[np.ndarray], tuple[SpeckleMap | thesis.ThesisMap, int, Callable[[np.ndarray], Track]]]
"""From a mask of training lines to a model, the number of echoes in it, and a way to track other lines."""


def _builder(data: TrainingSet, settings: TrainingSettings, progress: Progress) -> _Build:
    steps = np.diff(np.sort(along_path(data.positions_mm))) / data.falloff.width_mm
    n_entries = settings.n_entries and min(settings.n_entries, int(steps.sum() / _FINEST_SPACING) + 2)
    if n_entries and n_entries < (fewest := int((steps / _WIDEST_SPACING).clip(max=1).sum()) + 1):
        raise TrainingError(f"{n_entries} entries would leave gaps in this path: ask for {fewest} or more.")
    grouping = group_lines(data.lines, data.positions_mm, data.falloff, data.scan, n_entries, progress)

    def averaged(mask: np.ndarray) -> tuple[Entries, np.ndarray]:
        members = grouping._replace(leaders=np.where(mask, grouping.leaders, -1))
        return average_into_entries(
            data.lines, data.positions_mm, members, data.falloff, data.scan, keep_all=bool(n_entries)
        )

    whole = calibrate(*averaged(np.ones(len(data.rows), bool)), data.lines, data.falloff, data.scan, progress)

    def build(mask: np.ndarray) -> tuple[SpeckleMap, int, Callable[[np.ndarray], Track]]:
        model = whole if mask.all() else with_limits_of(whole, averaged(mask)[0], data.scan, progress)

        def track(rows: np.ndarray) -> Track:
            return Track.of(list(map(Locator(model).from_line, data.lines[rows])))

        return model, int(model.entries.counts.sum()), track

    return build


def _thesis_builder(shots: Shots, data: TrainingSet, settings: TrainingSettings) -> _Build:
    if settings.band_hz or settings.max_shift_mm:
        raise InputError("The thesis's method uses the whole band and every shift: leave out band_hz and max_shift_mm.")
    sample_rate_hz = data.scan.warps.front.sample_rate_hz
    first, last = depth_range(shots.shape[1], sample_rate_hz, settings)

    def build(mask: np.ndarray) -> tuple[thesis.ThesisMap, int, Callable[[np.ndarray], Track]]:
        picked = np.flatnonzero(mask)[
            np.sort(evenly_spaced(data.positions_mm[mask], settings.n_entries or thesis.N_ENTRIES))
        ]
        echoes = shots[data.rows[picked]][:, first:last].astype(np.float32)
        order = [row for row in np.argsort(along_path(data.positions_mm[picked])) if np.isfinite(echoes[row]).all()]
        echoes, positions_mm = echoes[order], data.positions_mm[picked][order]
        search = thesis.DissimilaritySearch(echoes)
        false_matches = []
        for row in range(0, len(echoes), len(echoes) // 64 + 1):
            far = np.linalg.norm(positions_mm - positions_mm[row], axis=1) > FAR_WIDTHS * data.falloff.width_mm
            shares = search(echoes[row])[1][far] if far.any() else search(echoes[row, ::-1])[1]
            false_matches.append(1 - shares.min())
        threshold = false_match_threshold(np.array(false_matches))
        model = thesis.ThesisMap(
            echoes, positions_mm, first, DEPTH_MM_PER_S / sample_rate_hz, threshold, thesis.measured_plans()
        )
        return model, len(echoes), lambda rows: Track.of(list(map(model.locator(), shots[data.rows[rows]])))

    return build


def _cross_validate(build: _Build, data: TrainingSet) -> tuple[np.ndarray, Track]:
    """Leave out a fifth of the lines and track some. They go in runs, since neighbours would vouch for each other."""
    n_lines = len(data.rows)
    runs = np.arange(n_lines) // (n_lines // 250 + 1)
    # At a fixed step, the runs could fall on the same part of every breath.
    held_out = runs % 5 == np.random.default_rng(0).integers(1, 4, 50)[runs // 5]
    rows = np.flatnonzero(held_out)[:: int(held_out.sum()) // _N_HELD_OUT + 1]
    try:
        track = build(~held_out)[2](rows)
    except TrainingError:
        track = Track.of([Estimate.lost(data.positions_mm.shape[1], UNRECOGNISED)] * len(rows))
    if not track.valid.any():
        return rows, track
    errors_mm = np.linalg.norm(track.position_mm - data.positions_mm[rows], axis=1)[track.valid]
    spread_mm = np.linalg.norm(data.positions_mm - np.median(data.positions_mm, axis=0), axis=1)
    # Few echoes are far apart, so leaving one out may cost a width or so without any fault.
    least_mm = 0 if len(errors_mm) > 30 else 2 * data.falloff.width_mm
    if np.quantile(errors_mm, 0.8) > max(0.3 * np.quantile(spread_mm, 0.8), least_mm):
        raise TrainingError(
            f"The same tissue has been given positions {2 * np.quantile(errors_mm, 0.8):.2g} mm apart. "
            "They are too noisy for this range of motion, out of step with the echoes (some were dropped, or they lag "
            "by over a quarter of a breath), or from another run."
        )
    return rows, track


def _check_tracking(rows: np.ndarray, own: Track, data: TrainingSet) -> None:
    if own.valid.mean() < 0.5:
        raise TrainingError(
            "The echoes do not tell positions apart: most are as like a far position as their own. "
            "They may be too noisy or too short, or the same tissue has been given different positions."
        )
    errors_mm = (own.position_mm - data.positions_mm[rows])[own.valid]
    check_ends_in_step(errors_mm, data.falloff.width_mm)
    # Tissue that only moves along the beam gets a new entry each time it outruns the shift, and seems to be tracked.
    errors_mm = along_path(errors_mm)
    (of_error, shared), (_, of_shift) = np.cov(errors_mm, own.axial_shift_mm[own.valid])
    if (
        shared**2 > (0.3 + 6 / len(errors_mm)) * of_error * of_shift
        and math.sqrt(of_error) > 0.1 * data.falloff.width_mm
    ):
        raise TrainingError("The tissue moves along the beam, which cannot be tracked: aim the beam across the motion.")


def resting_position(positions_mm: np.ndarray, superior: float = 0.0) -> np.ndarray:
    """End expiration: the end of the path where the motion dwells.

    Deep breaths dwell at both ends alike. `superior`, the S component of a rising position's direction, then decides,
    since the abdomen's organs rise on expiration.
    """
    known = positions_mm[np.isfinite(positions_mm).all(axis=1)]
    along = along_path(known)
    low, middle, high = np.quantile(along, [0.1, 0.5, 0.9])
    odds_on_high = 2.0 ** np.sign(superior) if abs(superior) > 0.5 else 1.0
    return np.median(known[along >= high if odds_on_high * (middle - low) > high - middle else along <= low], axis=0)
