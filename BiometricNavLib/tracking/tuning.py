"""Finds the front end: the band and depths at which echoes from one place agree, and echoes from others do not."""

import math
from dataclasses import replace

import numpy as np
import pyfftw
from scipy import fft
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, median_filter, uniform_filter1d

from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.signals import DEPTH_MM_PER_S
from BiometricNavLib.tracking.frontend import LAGS_PER_SAMPLE, Demodulator, FrontEnd
from BiometricNavLib.tracking.matching import Scan, Warps
from BiometricNavLib.tracking.settings import MIN_SAMPLES, TrainingSettings

_CYCLES_PER_SEGMENT = 16  # a stretch of 2% turns the phase by a third of a cycle across one
_SEGMENTS = 4, 48
_MAX_STRETCH = 0.03
_MAX_SHIFT_MM = 3.0
_BAND_FLOOR = 0.01  # of the spectrum's peak
_USEFUL_BAND = 0.05  # of the usefulness at the peak
_USEFUL_DEPTH = 0.3  # of the greatest weight
_MIN_BINS = 16
_TONE, _NOTCH_SPAN = 8, 31  # a bin with this many times the median power of so many around it
_FEW_BINS = 90  # in the band of a short echo
_RULING, _JITTERING = 0.6, 0.05  # of the power, and of what is left of it
_MOST_DERIVATIVES = 5
_MOST_CLIPPED = 0.08
_CLIPPING_ALLOWANCE = 0.025


def tune(echoes: np.ndarray, pairs: np.ndarray, sample_rate_hz: float, settings: TrainingSettings) -> FrontEnd:
    """Choose a front end from sample `echoes` (shots, samples) and `pairs` (n, 2) of them that lie close together."""
    first, last = depth_range(echoes.shape[1], sample_rate_hz, settings)
    if settings.depth_mm is None:
        front = _tune_range(echoes, pairs, slice(first, last), sample_rate_hz, settings)
        useful = np.flatnonzero(front.segment_weights > _USEFUL_DEPTH * front.segment_weights.max())
        per_segment = front.segment_lags * front.n_fft / front.n_lags
        low, high = int(useful[0] * per_segment), min(math.ceil((useful[-1] + 1) * per_segment), last)
        if MIN_SAMPLES <= high - low < last:
            front = _tune_range(echoes, pairs, slice(low, high), sample_rate_hz, settings)
    else:
        front = _tune_range(echoes, pairs, slice(first, last), sample_rate_hz, settings)
    inside = echoes[:, front.first_sample :][:, : len(front.depth_gain)]
    usual = np.median(np.maximum(*((inside == end(inside, 1, keepdims=True)).mean(1) for end in (np.min, np.max))))
    if usual > _MOST_CLIPPED:
        raise TrainingError(
            f"The echoes are clipped: {usual:.0%} of their samples sit at one extreme. "
            "Lower the receiver's gain, or choose a depth range below the clipped part."
        )
    demodulate = Demodulator(front)
    # Short speckle can be as peaked as a wave, and cancelling it would misplace the echo. There the limit lies above
    # all of this tissue's own echoes, but for a few far above the rest, which did catch a wave.
    high, highest = np.quantile([demodulate.peakedness for echo in echoes if not demodulate(echo)], [0.95, 1])
    most_peaked = 1.25 * (highest if len(front.band_gain) < _FEW_BINS and highest < 2 * high else high)
    clipped_samples = max(int((usual + _CLIPPING_ALLOWANCE) * inside.shape[1]), 4)
    return replace(front, clipped_samples=clipped_samples, most_peaked=float(most_peaked))


def depth_range(n_samples: int, sample_rate_hz: float, settings: TrainingSettings) -> tuple[int, int]:
    if settings.depth_mm is None:
        return 0, n_samples
    sample_mm = DEPTH_MM_PER_S / sample_rate_hz
    first, last = (round(min(depth_mm / sample_mm, n_samples)) for depth_mm in settings.depth_mm)
    if last - first < MIN_SAMPLES:
        raise InputError(
            f"The depth range {settings.depth_mm} mm holds under {MIN_SAMPLES} samples; "
            f"the echoes run from 0 to {n_samples * sample_mm:.1f} mm."
        )
    return first, last


def _tune_range(
    echoes: np.ndarray, pairs: np.ndarray, samples: slice, sample_rate_hz: float, settings: TrainingSettings
) -> FrontEnd:
    inside = echoes[:, samples] - echoes[:, samples].mean(axis=1, keepdims=True)
    level = np.abs(np.diff(inside)).mean(axis=1, keepdims=True)
    level[level == 0] = level.max() or 1
    inside = (inside / level).astype(np.float32)
    n_inside = inside.shape[1]
    n_fft = pyfftw.next_fast_len(n_inside)
    mean = inside.mean(axis=0)
    moving = inside - np.outer(inside @ mean / (mean @ mean + 1e-30), mean)

    first_guess = fft.rfft(moving * _levelling(moving, n_inside / 50) * _taper(n_inside, n_inside / 50), n_fft)
    notches = _notches(first_guess)
    bins, band_gain, centre_bin = _band(first_guess * notches, pairs, n_fft / sample_rate_hz, settings)
    band_gain *= notches[bins]
    cycle = n_fft / centre_bin
    # A trace of the static echo stays in, since it never cancels perfectly.
    in_band = fft.rfft((moving + 0.1 * mean) * _taper(n_inside, 2 * cycle), n_fft)[:, bins] * notches[bins]
    envelopes = np.abs(fft.ifft(in_band, n_fft)[:, :n_inside])
    depth_gain = _levelling(envelopes, 5 * cycle) * _taper(n_inside, 2 * cycle)

    n_baseband = pyfftw.next_fast_len(len(band_gain)) * n_inside / n_fft
    n_segments = int(np.clip(round(n_inside / cycle / _CYCLES_PER_SEGMENT), *_SEGMENTS))
    segment_length = max(round(n_baseband / n_segments), 4)
    n_segments = max(round(n_baseband / segment_length), 2)
    n_lags = LAGS_PER_SAMPLE * n_baseband
    range_mm = n_inside * DEPTH_MM_PER_S / sample_rate_hz
    shift_share = (
        min(settings.max_shift_mm / range_mm, 0.5) if settings.max_shift_mm else min(_MAX_SHIFT_MM / range_mm, 0.1)
    )
    front = FrontEnd(
        sample_rate_hz=sample_rate_hz,
        n_samples=echoes.shape[1],
        first_sample=samples.start,
        depth_gain=(depth_gain / np.median(level)).astype(np.float32),
        first_bin=bins.start,
        centre_bin=centre_bin,
        band_gain=(band_gain / n_fft).astype(np.float32),
        segment_length=segment_length,
        segment_weights=np.full(n_segments, 1 / n_segments, np.float32),
        static=np.zeros(0, np.complex64),
        static_likeness=1.0,
        max_shift_lags=math.ceil(shift_share * n_lags) + 1,
        max_stretch_lags=math.ceil(_MAX_STRETCH * n_lags / 2),
        clipped_samples=n_inside,
    )
    lines = _unit(Demodulator(front).lines(echoes)[0])
    jitter = _jitter(front, lines)
    front = _with_static_echo(replace(front, jitter=jitter), lines - lines @ jitter.conj().T @ jitter)
    return replace(front, segment_weights=_depth_weights(front, Demodulator(front).lines(echoes)[0], pairs))


def _taper(length: int, ramp: float) -> np.ndarray:
    from_end = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return np.sin(np.pi / 2 * np.minimum(from_end / ramp, 1)).astype(np.float32) ** 2


def _levelling(signals: np.ndarray, smoothing: float) -> np.ndarray:
    """The gain that makes `signals` equally strong at every depth, without raising silence."""
    power = gaussian_filter1d(np.mean(signals**2, axis=0), smoothing)
    return 1 / np.sqrt(power + 1e-5 * np.quantile(power, 0.8) + 1e-9 * power.max() + 1e-20)


def _notches(spectra: np.ndarray) -> np.ndarray:
    """Each bin's gain against narrow-band interference, which looks the same at every position and with no tissue."""
    power = np.mean(np.abs(spectra) ** 2, axis=0) + 1e-20
    excess = power / median_filter(power, _NOTCH_SPAN, mode="nearest")
    # In a short echo the transducer's whole band spans few bins, but it is never as narrow as a tone.
    narrow = power > _TONE / 2 * np.maximum(np.roll(power, 3), np.roll(power, -3))
    return np.where(maximum_filter1d(excess * narrow, _NOTCH_SPAN // 2) > _TONE, 1 / excess.clip(1), 1)


def _strangers(pairs: np.ndarray) -> np.ndarray:
    return np.column_stack([pairs[:, 0], np.random.default_rng(0).permutation(pairs[:, 1])])


def _better_half(agreement: np.ndarray) -> np.ndarray:
    """The mean of the rows that agree best: lag and hysteresis part some pairs whose positions are close."""
    overall = agreement.mean(axis=1)
    return agreement[overall >= np.median(overall)].mean(axis=0)


def _band(
    spectra: np.ndarray, pairs: np.ndarray, duration_s: float, settings: TrainingSettings
) -> tuple[slice, np.ndarray, int]:
    """The band's bins, their gain, and the bin at the centre of what passes."""
    n_bins = spectra.shape[1]
    energy = uniform_filter1d(np.abs(spectra) ** 2, 12).clip(0) + 1e-20

    def coherence(between: np.ndarray) -> np.ndarray:
        one, other = between.T
        cross = uniform_filter1d(spectra[one] * spectra[other].conj(), 12)
        return (np.abs(cross) / np.sqrt(energy[one]) / np.sqrt(energy[other])).clip(0, 1) ** 2

    usefulness = _better_half(coherence(pairs)) - coherence(_strangers(pairs)).mean(axis=0)
    power = energy.mean(axis=0)
    # Weighting by frequency passes over a wandering baseline, which is strong but holds little detail.
    merit = gaussian_filter1d(np.arange(n_bins) * power * usefulness.clip(0.01), 4)
    if settings.band_hz:
        low, high = (round(min(frequency_hz * duration_s, n_bins)) for frequency_hz in settings.band_hz)
        low = max(low, 1)
        if high - low < _MIN_BINS:
            raise InputError(
                f"The band {settings.band_hz} Hz is too narrow, or lies above half the sample rate: "
                f"it must span {_MIN_BINS / duration_s:.3g} Hz below {(n_bins - 1) / duration_s:.3g} Hz."
            )
    peak = max(int(merit[low:high].argmax()) + low if settings.band_hz else int(merit.argmax()), 4)
    power, usefulness = (gaussian_filter1d(curve, peak / 25) for curve in (power, usefulness))
    usefulness = usefulness.clip(0.01)
    if not settings.band_hz:
        bins = np.arange(n_bins)
        good = (power > _BAND_FLOOR * power[peak]) & (usefulness > max(_USEFUL_BAND * usefulness[peak], 0.02))
        outside = np.concatenate([[0], bins[~good | (bins < 0.3 * peak) | (bins > 2 * peak)], [n_bins]])
        low = int(np.clip(outside[outside < peak].max() + 1, 1, max(peak - _MIN_BINS // 2, 1)))
        high = int(np.clip(outside[outside > peak].min(), low + _MIN_BINS, n_bins))
    relative = power[low:high] / power[peak]
    # Whitening gives the most independent detail; frequencies that are mostly noise count for less.
    gain = np.sqrt(usefulness[low:high] ** 0.35 / (relative + _BAND_FLOOR)) * _taper(high - low, (high - low) / 12)
    centre = np.average(np.arange(low, high), weights=relative * gain**2 + 1e-30)
    return slice(low, high), gain / gain.max(), round(centre)


def _jitter(front: FrontEnd, lines: np.ndarray) -> np.ndarray:
    """The static echo's derivatives in depth, if it rules the lines, as far as they hold a good share of the rest."""
    typical = lines[np.abs(lines @ lines.mean(axis=0).conj()).argmax()]
    inside, powers = slice(front.margin_lags, front.margin_lags + front.n_lags), np.arange(_MOST_DERIVATIVES + 1)
    spectrum = fft.fft(np.sign(lines.conj() @ typical) @ lines[:, inside])
    basis = np.zeros((len(powers), lines.shape[1]), np.complex64)
    basis[:, inside] = np.linalg.qr(fft.ifft(spectrum * fft.fftfreq(front.n_lags) ** powers[:, None]).T)[0].T
    shares = np.mean(np.abs(lines @ basis.conj().T) ** 2, axis=0)
    needed = (shares[0] > _RULING) & (shares[1:] > _JITTERING * (1 - np.cumsum(shares)[1:]))
    # One more, since even a faint trace of the static echo makes far tissue alike.
    return basis[1 : 1 + np.cumprod(needed).sum() + needed[0]]


def _with_static_echo(front: FrontEnd, lines: np.ndarray) -> FrontEnd:
    lines = _unit(lines)
    mean = lines.mean(axis=0)
    # A trigger that jitters turns the static echo's phase, which must not pass for the two ends of a short path.
    rest = _unit(lines - np.outer(np.sign(lines @ mean.conj()), mean))
    alike = (rest @ rest.conj().T).real - np.eye(len(rest))
    if len(front.jitter) or np.quantile(alike, 0.05) >= -0.35 * np.median(alike.max(axis=1)):
        return replace(front, static=_unit(mean))
    # On a short path the mean is largely tissue, and removing all of it would make the two ends mirror images.
    power = np.mean(np.abs(front.segments(lines)) ** 2, axis=(0, 2))
    share = np.mean(np.abs(front.segments(mean)) ** 2, axis=1) / (power + 1e-30)
    of_tissue = np.quantile(share, 0.4)
    in_tissue = share < min(2 * of_tissue, (1 + of_tissue) / 2)
    # There, remove just the share of its power that leaves the least alike lines uncorrelated.
    tissue = front.segments(lines)[:, in_tissue].reshape(len(lines), in_tissue.sum() * front.segment_lags)
    shared = np.abs(tissue @ _unit(tissue.mean(axis=0)).conj()) + 1e-15
    clutter = float(np.quantile((tissue @ tissue.conj().T).real / np.outer(shared, shared), 0.01).clip(0, 1))
    static = mean.copy()
    front.segments(static)[in_tissue] *= 1 - math.sqrt(1 - clutter)
    static /= math.sqrt(np.vdot(static, mean).real + 1e-30)
    return replace(front, static=static, static_likeness=min(2 * clutter, 1))


def _unit(lines: np.ndarray) -> np.ndarray:
    return lines / (np.linalg.norm(lines, axis=-1, keepdims=True) + 1e-20)


def _depth_weights(front: FrontEnd, lines: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    scan = Scan(Warps(front), coarse=True)
    templates = scan.warps.templates(lines)

    def agreement(between: np.ndarray) -> np.ndarray:
        return np.array([scan.segment_scores(lines[one], templates[other]) for one, other in between])

    usefulness = (_better_half(agreement(pairs)) - agreement(_strangers(pairs)).mean(axis=0)).clip(0) ** 0.5 + 1e-6
    return (usefulness / usefulness.sum()).astype(np.float32)
