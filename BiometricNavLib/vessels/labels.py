"""Which samples are vessel and which are motion. Samples that share a time course vote together."""

from dataclasses import astuple, dataclass

import numpy as np

from BiometricNavLib.vessels.background import Background
from BiometricNavLib.vessels.cells import Cells
from BiometricNavLib.vessels.cues import cross_sections, new_share
from BiometricNavLib.vessels.curves import half_rise_s
from BiometricNavLib.vessels.run import Run

_ALIKE = 0.95
_FEWEST = 3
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


def label(
    run: Run, cells: Cells, samples: Samples, background: Background, polarity: int, n_added: int, n_removed: int
) -> Labels:
    """Contrast lies along lines, has one sign, washes out slowly, and is not a shift of what was there before.

    The first samples are those that the user added, and then those that the user removed.
    """
    numbers, signs = np.arange(len(samples.places)), samples.signs
    added, removed = numbers < n_added, (numbers >= n_added) & (numbers < n_added + n_removed)
    if not len(numbers):
        return Labels(0, added, removed)
    gauges = background.gauges(samples.fits) * signs[:, None]
    radius, is_ridge, is_dot = cross_sections(cells, samples.places, gauges)
    alike = _alike(samples, background) & ~is_dot | np.eye(len(numbers), dtype=bool)
    votes = alike * np.maximum(samples.strengths, 1e-3)
    votes /= votes.sum(axis=1, keepdims=True)
    radius_mm = radius * cells.size * run.pixel_mm

    onsets = (samples.fits > 0.02).argmax(axis=1)
    masks = np.where(onsets, onsets // 2, samples.fits.argmin(axis=1))
    new = votes @ np.clip(new_share(cells, samples.places, gauges, masks, radius), -0.5, 1.5)
    agreement = signs * (votes @ signs)
    rejected = alike[:, removed].any(axis=1)
    possible = (new > 0.6) & (agreement > 0.5) & ~rejected & ~is_dot
    on_lines = possible & (votes @ is_ridge > 0.4)
    is_twitch = _twitches(run, samples, background, votes, on_lines & is_ridge, radius_mm * (radius > 3))

    evidence = on_lines & is_ridge & ~is_twitch
    scores = {sign: np.sqrt(samples.strengths[evidence & (signs == sign)]).sum() for sign in (-1, 1)}
    sign = polarity or int(np.sign(signs[added].sum())) or max(scores, key=scores.__getitem__)
    is_sure = (evidence & (signs == sign)).sum() >= _FEWEST and (polarity or scores[sign] > 1.5 * scores[-sign])
    is_sac = possible & (votes @ (radius_mm <= _SAC_RADIUS_MM) > 0.8)
    is_vessel = (signs == sign) & (added | (on_lines | is_sac) & ~is_twitch & bool(is_sure or n_added))

    is_artifact = (new < 0.5) | (agreement < 0.5) | is_twitch | (votes @ is_ridge < 0.25) & ~is_sac
    is_motion = is_artifact & ~is_dot & (alike.sum(axis=1) >= _FEWEST) & (votes @ is_vessel < 0.3)
    is_motion &= is_motion.sum() >= _FEWEST
    return Labels(sign if is_vessel.any() else 0, is_vessel, (is_motion | rejected) & ~is_vessel)


def _alike(samples: Samples, background: Background) -> np.ndarray:
    """(samples, samples): whether two have one time course, allowing for what noise takes from a correlation."""
    energies = ((samples.courses @ background.whitener) ** 2).sum(axis=1)
    purity = np.sqrt(np.clip(1 - samples.courses.shape[1] / np.maximum(energies, 1e-6), 0.3, 1))
    directions = background.directions(samples.courses)
    return directions @ directions.T > _ALIKE * np.outer(purity, purity)


def _twitches(
    run: Run, samples: Samples, background: Background, votes: np.ndarray, on_lines: np.ndarray, radius_mm: np.ndarray
) -> np.ndarray:
    """What vanishes at once and everywhere together. Contrast does so only next to the catheter, where it is first."""
    heights = (background.gauges(samples.fits) * samples.courses).sum(axis=1, keepdims=True)
    fitted = heights * samples.fits
    courses = votes @ (fitted + (samples.courses - fitted) @ background.whitener @ background.whitener)
    lag = run.frames_in(_SUDDEN_S)
    falls, noise = courses[:, :-lag] - courses[:, lag:], np.linalg.norm(votes, axis=1)
    is_sudden = falls.max(axis=1) - 2 * noise > _SUDDEN_FALL * np.maximum(votes @ heights[:, 0], 0)
    when = falls.argmax(axis=1)
    together = (np.abs(when[:, None] - when[is_sudden]) <= 1).sum(axis=1) > 0.5 * is_sudden.sum()
    if (slow := on_lines & ~is_sudden).sum() < max(_FEWEST, 0.1 * on_lines.sum()):
        return is_sudden & together & (votes @ (radius_mm > _THIN_RADIUS_MM) > 0.5)
    arrival_s = half_rise_s(samples.fits, run.times_s)
    return is_sudden & together & (arrival_s > np.quantile(arrival_s[slow], 0.25) + _SUDDEN_S)
