"""Which samples are vessel and which are motion. Samples that share a time course vote together."""

from dataclasses import astuple, dataclass

import numpy as np

from BiometricNavLib.vessels.background import Background
from BiometricNavLib.vessels.cells import Cells
from BiometricNavLib.vessels.cues import creep, cross_sections, new_share
from BiometricNavLib.vessels.curves import half_rise_s
from BiometricNavLib.vessels.run import Run

_ALIKE, _NEXT_ALONG = 0.95, 0.9
_FEWEST = 3
_SAC_SDS = 8.0
_ADDED_SDS = 4.0
"""A click that shows less has missed."""
_SUDDEN_S, _SUDDEN_FALL = 0.5, 0.7
_SAC_RADIUS_MM, _THIN_RADIUS_MM = 20.0, 5.0


@dataclass(frozen=True, eq=False)
class Samples:
    places: np.ndarray
    """Flat numbers of cells."""
    signs: np.ndarray
    """1 where the change is bright, and -1 where it is dark."""
    strengths: np.ndarray
    """In standard deviations of the background."""
    courses: np.ndarray
    """(samples, frames): the cell's changes times its sign."""
    fits: np.ndarray
    """(samples, frames): the nearest bolus of the family."""

    def only(self, chosen: np.ndarray) -> "Samples":
        return Samples(*(values[chosen] for values in astuple(self)))


@dataclass(frozen=True, eq=False)
class Labels:
    polarity: int
    is_vessel: np.ndarray
    is_motion: np.ndarray
    """A doubtful sample is neither."""
    is_edge: np.ndarray
    """Motion that would pass for a vessel but for the anatomy that explains it."""


def label(
    run: Run,
    cells: Cells,
    samples: Samples,
    background: Background,
    polarity: int,
    verdicts: np.ndarray,
    on_edges: np.ndarray,
) -> Labels:
    """Contrast lies along lines, has one sign, washes out slowly, and is not a shift of what was there before.

    `verdicts` are the user's: 1 for vessel, -1 for background, else 0. `on_edges` marks those on a known moving edge.
    """
    signs, added, removed = samples.signs, verdicts > 0, verdicts < 0
    if not len(signs):
        return Labels(0, added, removed, removed)
    gauges = background.gauges(samples.fits) * signs[:, None]
    radius, is_ridge, is_dot = cross_sections(cells, samples.places, gauges)
    likeness = np.where(np.eye(len(signs)), 1, _likeness(samples, background) * ~is_dot)
    alike = likeness > _ALIKE
    votes = np.clip(likeness - _ALIKE, 0, 1 - _ALIKE) * np.sqrt(np.maximum(samples.strengths, 1e-3))
    votes /= votes.sum(axis=1, keepdims=True)
    radius_mm = radius * cells.size * run.pixel_mm

    onsets = (samples.fits > 0.02).argmax(axis=1)
    masks = np.where(onsets, onsets // 2, samples.fits.argmin(axis=1))
    new = votes @ np.clip(new_share(cells, samples.places, gauges, masks, radius), -0.5, 1.5)
    new -= votes @ np.minimum(2 * creep(cells, samples.places, background.whitener, radius), 0.35)
    # What a moving edge leaves once its main time courses are removed is a fine line, but it lies on that edge.
    new = np.where(votes @ on_edges > 0.7, 0, new)
    agreement = signs * (votes @ signs)
    rejected = alike[:, removed].any(axis=1)
    possible = (new > 0.6) & (agreement > 0.5) & ~rejected & ~is_dot
    on_lines = possible & (votes @ is_ridge > 0.4)
    is_twitch, is_sure_twitch = _twitches(
        run, samples, background, votes, on_lines & is_ridge, radius_mm * (radius > 3)
    )

    evidence = on_lines & is_ridge & ~is_twitch
    sign, is_sure = _contrast_sign(samples, evidence, votes @ samples.fits[:, [0, -1]].max(axis=1) < 0.7, polarity)
    added &= samples.strengths > _ADDED_SDS
    if added.any() and not (is_sure or polarity):
        sign = int(signs[added][samples.strengths[added].argmax()])
    bounded = votes @ (radius_mm <= _SAC_RADIUS_MM)
    is_sac = possible & (bounded > 0.8) & (samples.strengths > _SAC_SDS)
    is_vessel = (signs == sign) & (added | on_lines & ~is_twitch & bool(is_sure or added.any()))
    is_fed = votes @ _begins_in_time(cells, samples, is_vessel) > 0.3
    is_vessel |= (signs == sign) & is_sac & is_fed & ~is_twitch

    # A vessel that runs along a bone's edge can pass for that edge's shift, but it leads into other vessels.
    doubtful = (signs == sign) & (agreement > 0.5) & (new > 0.15) & ~rejected & (bounded > 0.6)
    continues = votes @ _continues(cells, samples, background, is_vessel) > 0.6
    is_vessel |= doubtful & ~is_twitch & continues & (is_fed | (votes @ is_ridge > 0.25))
    is_vessel = _followed_upstream(cells, samples, likeness, is_vessel, doubtful)

    is_artifact = (
        (new < 0.5)
        | (agreement < 0.5)
        | is_sure_twitch
        | (votes @ is_ridge < 0.25) & ((bounded < 0.6) | ~is_fed & is_vessel.any())
    )
    # The other sign is motion too, unless it is a vessel's curve read upside down.
    is_artifact |= (signs != sign) & is_sure & (likeness[:, is_vessel] >= -0.85).all(axis=1)
    is_motion = is_artifact & ~is_dot & (alike.sum(axis=1) >= _FEWEST) & (votes @ is_vessel < 0.3)
    is_motion &= is_motion.sum() >= _FEWEST
    is_edge = is_motion & is_ridge & (agreement > 0.5) & (new < 0.4)
    is_edge &= is_edge.sum() > 0.4 * is_motion.sum()  # Amid other motion, it is more likely a vessel mixed with that.
    return Labels(sign if is_vessel.any() else 0, is_vessel, (is_motion | rejected) & ~is_vessel, is_edge)


def _contrast_sign(samples: Samples, evidence: np.ndarray, passes: np.ndarray, polarity: int) -> tuple[int, bool]:
    """The sign of the samples that look like vessels, and whether it is sure. What passes outranks what stays."""
    fewest = _FEWEST + 0.02 * len(evidence)  # Among many samples, a few pass every test by chance.
    for voters in (evidence & passes, evidence):
        scores = {sign: np.sqrt(samples.strengths[voters & (samples.signs == sign)]).sum() for sign in (-1, 1)}
        sign = polarity or max(scores, key=scores.__getitem__)
        if (voters & (samples.signs == sign)).sum() >= fewest and (polarity or scores[sign] > 1.5 * scores[-sign]):
            return sign, True
    return sign, False


def _likeness(samples: Samples, background: Background) -> np.ndarray:
    """(samples, samples): the correlation of their time courses, allowing for what noise takes from it."""
    energies = ((samples.courses @ background.whitener) ** 2).sum(axis=1)
    purity = np.sqrt(np.clip(1 - samples.courses.shape[1] / np.maximum(energies, 1e-6), 0.3, 1))
    directions = background.directions(samples.courses)
    return directions @ directions.T / np.outer(purity, purity)


def _continues(cells: Cells, samples: Samples, background: Background, is_vessel: np.ndarray) -> np.ndarray:
    """Whether each sample is near one of these vessel samples, and has much the same bolus."""
    fits = background.directions(samples.fits)
    return (_are_near(cells, samples.places, is_vessel) & (fits @ fits[is_vessel].T > 0.85)).any(axis=1)


def _followed_upstream(
    cells: Cells, samples: Samples, likeness: np.ndarray, is_vessel: np.ndarray, doubtful: np.ndarray
) -> np.ndarray:
    """Add the doubtful samples that fill first and lead into a vessel step by step, as a trunk over the spine does.

    They may look like a twitch, since contrast leaves suddenly next to the catheter.
    """
    rises = (samples.fits > 0.5).argmax(axis=1)
    feeds = _are_near(cells, samples.places, np.ones_like(is_vessel)) & (likeness > _NEXT_ALONG)
    doubtful = doubtful & (rises <= rises[is_vessel].min(initial=len(samples.fits[0])) + 1)
    while (more := doubtful & ~is_vessel & feeds[:, is_vessel].any(axis=1)).any():
        is_vessel = is_vessel | more
    return is_vessel


def _begins_in_time(cells: Cells, samples: Samples, is_vessel: np.ndarray) -> np.ndarray:
    """Whether each sample begins to fill before a vessel near it has passed its peak, as a sac that it feeds would."""
    onsets, peaks = (samples.fits > 0.1).argmax(axis=1), samples.fits[is_vessel].argmax(axis=1)
    return (_are_near(cells, samples.places, is_vessel) & (onsets[:, None] <= peaks)).any(axis=1)


def _are_near(cells: Cells, places: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(places, chosen places): within a fifth of the image."""
    rows, columns = np.unravel_index(places, cells.shape)
    return np.hypot(rows[:, None] - rows[chosen], columns[:, None] - columns[chosen]) < 0.2 * np.sqrt(cells.noise.size)


def _twitches(
    run: Run, samples: Samples, background: Background, votes: np.ndarray, on_lines: np.ndarray, radius_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What vanishes at once and everywhere together; and which of that is surely no contrast.

    Contrast does so only next to the catheter, where it is first, and it never leaves faster than it came. With nothing
    to compare, only thin lines pass.
    """
    heights = (background.gauges(samples.fits) * samples.courses).sum(axis=1, keepdims=True)
    fitted = heights * samples.fits
    courses = votes @ (fitted + (samples.courses - fitted) @ background.whitener @ background.whitener)
    lag, share = run.frames_in(_SUDDEN_S), _SUDDEN_FALL
    if lag == 1 and run.frames_in(2.5 * _SUDDEN_S) > 1:  # A frame may catch a twitch half way down.
        lag, share = 2, 1.2 * share
    falls, noise = courses[:, :-lag] - courses[:, lag:], np.linalg.norm(votes, axis=1)
    limits = share * np.maximum(votes @ heights[:, 0], 0)
    is_sudden = votes @ (falls.max(axis=1) - noise > limits) > 0.25
    when = falls.argmax(axis=1)
    steep = votes @ (falls.max(axis=1) >= limits) > 0.25
    together = (np.abs(when[:, None] - when[steep]) <= 1).sum(axis=1) > 0.5 * steep.sum()
    steps = courses[:, (step := run.frames_in(_SUDDEN_S / 2)) :] - courses[:, :-step]
    leaves_faster = -steps.min(axis=1) - noise > 1.1 * steps.max(axis=1)
    is_backward = steep & together & (votes @ (leaves_faster & (samples.fits[:, 0] < 0.3)) > 0.5)
    if (slow := on_lines & ~steep).sum() < max(_FEWEST, 0.15 * (on_lines & ~is_backward).sum()):
        return is_backward | steep & together & (votes @ (radius_mm > _THIN_RADIUS_MM) > 0.5), is_backward
    arrival_s = half_rise_s(samples.fits, run.times_s)
    is_twitch = is_backward | is_sudden & together & (arrival_s > np.quantile(arrival_s[slow], 0.25) + _SUDDEN_S)
    return is_twitch, is_twitch
