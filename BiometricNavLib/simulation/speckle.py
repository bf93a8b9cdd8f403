"""Simulated pulse-echo lines from speckled tissue that moves under one transducer."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from BiometricNavLib.arrays import positive_number, real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.scatterers import Scatterers, complex_normal
from BiometricNavLib.simulation.transducer import PHANTOM_TRANSDUCER, Transducer

DEPTH_MM_PER_S = 1540e3 / 2
"""Depth per second of echo time, at 1,540 m/s there and back."""
RECEIVER_BAND_HZ = (1e6, 10e6)
"""Schwartz 2012, section 2.4.1."""
MAX_STRETCH = 0.2
MAX_SAMPLES = 65_536
MAX_SAMPLES_PER_CALL = 1_000_000_000

_SAMPLES_PER_BATCH = 2**17
_BAND_IN_SIGMAS = 4.5
_RING_DOWN_DECAY_MM = 1.5
_WALL_ECHOES = ((2.5, 1.0), (4.2, -0.7), (6.0, 0.8))  # mm past the first sample, and relative amplitude
_MOTION_NAMES = ("along_mm", "sideways_mm", "axial_mm", "stretch", "gain")


class Tissue:
    """A block of speckled tissue, seen by one transducer.

    Echoes are scaled so that the speckle's expected power, averaged over the record, is 1.

    start_depth_mm: depth of the first sample; by default the record is centred on the focus.
    along_mm, sideways_mm, axial_mm: the (lowest, highest) displacements that `echoes` accepts.
    snr: speckle power over noise power in the record (Schwartz 2012, equation 2.1); `math.inf` for no noise.
    clutter: peak amplitude of the static ring-down, skin and wall echoes in the record's first 7 mm; 0 for none.
    attenuation_db_cm_mhz: one way, applied at the centre frequency; the default is liver's.
    seed: the same seed and geometry give the same tissue.
    """

    def __init__(
        self,
        transducer: Transducer = PHANTOM_TRANSDUCER,
        *,
        sample_rate_hz: float = 100e6,
        n_samples: int = 4096,
        start_depth_mm: float | None = None,
        along_mm: tuple[float, float] = (-45, 45),
        sideways_mm: tuple[float, float] = (-5, 5),
        axial_mm: tuple[float, float] = (-10, 10),
        snr: float = 3.0,
        clutter: float = 10.0,
        attenuation_db_cm_mhz: float = 0.5,
        seed: int = 0,
    ) -> None:
        self.transducer = transducer
        self.sample_rate_hz = positive_number("sample_rate_hz", sample_rate_hz)
        self.n_samples = int(_setting("n_samples", n_samples, 16, MAX_SAMPLES))
        sample_mm = DEPTH_MM_PER_S / self.sample_rate_hz
        length_mm = self.n_samples * sample_mm
        if start_depth_mm is None:
            start_depth_mm = max(transducer.focus_mm - length_mm / 2, 0)
        self.start_depth_mm = _setting("start_depth_mm", start_depth_mm, 0, 1000)
        self.depths_mm = self.start_depth_mm + np.arange(self.n_samples) * sample_mm
        self._middle_mm = self.start_depth_mm + length_mm / 2
        along, sideways, axial = map(_extent, _MOTION_NAMES, (along_mm, sideways_mm, axial_mm))
        self._limits = np.array([along, sideways, axial, (-MAX_STRETCH, MAX_STRETCH), (0, 1e12)])
        tissue_rng, self._noise_rng = np.random.default_rng(seed).spawn(2)

        # Scatterers within a margin of the record reach into it, and padding keeps them from wrapping round.
        margin_mm = 5 * DEPTH_MM_PER_S / (2 * np.pi * transducer.spectrum_sigma_hz)
        self._n_fft = fft.next_fast_len(self.n_samples + math.ceil(2 * margin_mm / sample_mm), real=True)
        self._period_mm = self._n_fft * sample_mm
        frequencies_hz = fft.rfftfreq(self._n_fft, 1 / self.sample_rate_hz)
        half_band_hz = _BAND_IN_SIGMAS * transducer.spectrum_sigma_hz
        self._band = _bins(frequencies_hz, transducer.centre_hz - half_band_hz, transducer.centre_hz + half_band_hz)
        self._bins = np.arange(self._band.start, self._band.stop)
        pulse = np.exp(-0.5 * ((frequencies_hz[self._band] - transducer.centre_hz) / transducer.spectrum_sigma_hz) ** 2)

        self._pitch_mm = DEPTH_MM_PER_S / (7 * transducer.spectrum_sigma_hz)
        reach_mm = (length_mm / 2 + margin_mm - np.array([-axial[1], axial[0]])) / (1 - MAX_STRETCH)
        rest_depths_mm = self._middle_mm + np.arange(
            -max(reach_mm[0], reach_mm[0] * (1 - MAX_STRETCH) / (1 + MAX_STRETCH)),
            max(reach_mm[1], reach_mm[1] * (1 - MAX_STRETCH) / (1 + MAX_STRETCH)) + self._pitch_mm,
            self._pitch_mm,
        )
        self.scatterers = Scatterers(transducer, along, sideways, rest_depths_mm, tissue_rng)

        attenuation = _setting("attenuation_db_cm_mhz", attenuation_db_cm_mhz, 0, 5)
        self._seen_mm = np.linspace(self.start_depth_mm - margin_mm, self.start_depth_mm + length_mm + margin_mm, 512)
        loss_db = 2 * attenuation * transducer.centre_hz / 1e6 * (self._seen_mm - self.start_depth_mm) / 10
        self._sensitivity = 10 ** (-loss_db / 20) / np.hypot(1, transducer.defocus(self._seen_mm))
        self._sensitivity /= np.sqrt(np.mean(np.interp(self.depths_mm, self._seen_mm, self._sensitivity) ** 2))
        self._pulse = (pulse / np.sqrt(2 * np.sum(pulse**2) * self._period_mm / self._pitch_mm)).astype(np.float32)

        self._noise_band = _bins(frequencies_hz, *RECEIVER_BAND_HZ)
        self._n_noise_bins = self._noise_band.stop - self._noise_band.start
        self._noise_amplitude = (2 * self._n_noise_bins * _setting("snr", snr, 1e-6, math.inf)) ** -0.5
        self._ring_down, self._clutter = self._static_echoes(_setting("clutter", clutter, 0, 1e6))

    def echoes(
        self,
        along_mm: ArrayLike,
        sideways_mm: ArrayLike = 0,
        axial_mm: ArrayLike = 0,
        stretch: ArrayLike = 0,
        gain: ArrayLike = 1,
        rng: np.random.Generator | None = None,
    ) -> np.ndarray:
        """Return float32 (shots, samples). Each argument is a number or (shots,); numbers alone give one shot.

        A scatterer at rest at depth z is seen at z + axial_mm + stretch * (z - the record's middle depth), so positive
        `axial_mm` is away from the probe. `gain` is the receiver's, and scales noise and clutter too. Noise is fresh
        in every shot, from `rng` or else from the tissue's own seeded generator.
        """
        motion = self._motion(along_mm, sideways_mm, axial_mm, stretch, gain)
        return self._record(motion, self._clutter, rng, coupled=True)

    def lifted_echoes(
        self, n_shots: int = 1, gain: ArrayLike = 1, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return float32 (shots, samples) from a probe that has left the skin: ring-down and noise only."""
        n_shots = int(_setting("n_shots", n_shots, 0, MAX_SAMPLES_PER_CALL // self.n_samples))
        along_mm, sideways_mm, axial_mm = self._limits[:3, 0]
        motion = self._motion(np.full(n_shots, along_mm), sideways_mm, axial_mm, 0, gain)
        return self._record(motion, self._ring_down, rng, coupled=False)

    def _motion(self, *values: ArrayLike) -> np.ndarray:
        """Check the arguments of `echoes`, and return them as (shots, 5)."""
        arrays = list(map(real_array, _MOTION_NAMES, values))
        shapes = {array.shape for array in arrays} - {(), (1,)}
        shape = shapes.pop() if shapes else (1,)
        if shapes or len(shape) > 1:
            found = ", ".join(f"{name} {array.shape}" for name, array in zip(_MOTION_NAMES, arrays, strict=True))
            raise InputError(f"Give one number, or one number a shot, for each argument; the shapes are {found}.")
        if shape[0] * self.n_samples > MAX_SAMPLES_PER_CALL:
            raise InputError(f"One call makes at most {MAX_SAMPLES_PER_CALL // self.n_samples:,} of these echoes.")
        motion = np.empty((shape[0], len(arrays)))
        for column, array in enumerate(arrays):
            motion[:, column] = array
        inside = (motion >= self._limits[:, 0]) & (motion <= self._limits[:, 1])
        if not inside.all():
            shot, column = np.argwhere(~inside)[0]
            low, high = self._limits[column]
            raise InputError(
                f"{_MOTION_NAMES[column]} is {motion[shot, column]:g} in shot {shot}, "
                f"outside the simulated tissue's range of {low:g} to {high:g}."
            )
        return motion

    def _record(
        self, motion: np.ndarray, static: np.ndarray, rng: np.random.Generator | None, *, coupled: bool
    ) -> np.ndarray:
        echoes = np.empty((len(motion), self.n_samples), np.float32)
        step = max(_SAMPLES_PER_BATCH // self._n_fft, 1)
        for first in range(0, len(motion), step):
            batch = motion[first : first + step]
            spectra = np.zeros((len(batch), self._n_fft // 2 + 1), np.complex64)
            noise = complex_normal(rng or self._noise_rng, (len(batch), self._n_noise_bins))
            spectra[:, self._noise_band] = self._noise_amplitude * noise
            if coupled:
                spectra[:, self._band] += self._speckle_spectra(batch)
            lines = fft.irfft(spectra, self._n_fft, norm="forward")[:, : self.n_samples]
            np.multiply(lines + static, batch[:, 4:].astype(np.float32), out=echoes[first : first + step])
        return echoes

    def _speckle_spectra(self, motion: np.ndarray) -> np.ndarray:
        """Move the scatterers and leave the pulse as it is: stretched tissue does not lower the echo's frequency."""
        scale = 1 + motion[:, 3:4]
        depths_mm = (self.scatterers.depths_mm - self._middle_mm) * scale + (self._middle_mm + motion[:, 2:3])
        sensitivity = np.interp(depths_mm, self._seen_mm, self._sensitivity, left=0, right=0).astype(np.float32)
        first = (depths_mm[:, :1] - self.start_depth_mm) / self._period_mm
        pitch = scale * (self._pitch_mm / self._period_mm)
        return self._pulse * _impulse_spectra(
            self.scatterers.in_beam(motion[:, :2]) * sensitivity, first, pitch, self._bins
        )

    def _static_echoes(self, amplitude: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the ring-down alone, and with the skin and wall echoes."""
        past_start_mm = self.depths_mm - self.start_depth_mm
        radians_per_mm = 2 * np.pi * self.transducer.centre_hz / DEPTH_MM_PER_S
        pulse_sigma_mm = DEPTH_MM_PER_S / (2 * np.pi * self.transducer.spectrum_sigma_hz)
        ring_down = np.exp(-past_start_mm / _RING_DOWN_DECAY_MM) * np.sin(radians_per_mm * past_start_mm)
        wall_mm, strengths = np.transpose(_WALL_ECHOES)
        past_wall_mm = past_start_mm[:, None] - wall_mm
        walls = np.exp(-0.5 * (past_wall_mm / pulse_sigma_mm) ** 2) * np.cos(radians_per_mm * past_wall_mm) @ strengths
        return (amplitude * ring_down).astype(np.float32), (amplitude * (ring_down + walls)).astype(np.float32)


def _impulse_spectra(strengths: np.ndarray, first: np.ndarray, pitch: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Sum strengths[:, k] * exp(-2 pi i bins (first + k pitch)) over k, by Bluestein's chirp z-transform.

    Unlike scipy's, every row has its own `first` and `pitch`, both (shots, 1).
    """
    n_impulses = strengths.shape[1]
    impulses = np.arange(n_impulses)
    lags = np.arange(bins[0] - n_impulses + 1, bins[-1] + 1)
    n_fft = fft.next_fast_len(len(lags))
    half_pitch = pitch / 2
    chirped = fft.fft(strengths * _phasor(-half_pitch * impulses**2), n_fft)
    chirped *= fft.fft(_phasor(half_pitch * lags**2), n_fft)
    return fft.ifft(chirped)[:, n_impulses - 1 : len(lags)] * _phasor(-bins * (first + half_pitch * bins))


def _phasor(turns: np.ndarray) -> np.ndarray:
    # Single-precision sines are many times faster than complex exp, and accurate once whole turns are removed.
    radians = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    phasor = np.empty(radians.shape, np.complex64)
    phasor.real, phasor.imag = np.cos(radians), np.sin(radians)
    return phasor


def _bins(frequencies_hz: np.ndarray, low_hz: float, high_hz: float) -> slice:
    """The bins in a band, without zero frequency and the last bin."""
    return slice(*np.clip(np.searchsorted(frequencies_hz, [low_hz, high_hz]), 1, len(frequencies_hz) - 1).tolist())


def _setting(name: str, value: float, low: float, high: float) -> float:
    number = real_array(name, value)
    if number.ndim or not low <= number <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(number)


def _extent(name: str, value: ArrayLike) -> tuple[float, float]:
    ends = real_array(name, value)
    if ends.shape != (2,) or not -1000 <= ends[0] <= ends[1] <= 1000:
        raise InputError(f"{name} must be (lowest, highest), within 1000 mm of zero, not {value!r}.")
    return float(ends[0]), float(ends[1])
