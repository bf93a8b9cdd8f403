"""Simulated pulse-echo lines from speckled tissue that moves under one transducer."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from BiometricNavLib.arrays import real_array
from BiometricNavLib.errors import InputError
from BiometricNavLib.signals import DEPTH_MM_PER_S
from BiometricNavLib.simulation.checks import MAX_SEED, count_within, extent_mm, number_within
from BiometricNavLib.simulation.chirp_z import impulse_spectra
from BiometricNavLib.simulation.clutter import ring_down, wall_echoes
from BiometricNavLib.simulation.scatterers import Scatterers, complex_normal
from BiometricNavLib.simulation.transducer import PHANTOM_TRANSDUCER, Transducer

RECEIVER_BAND_HZ = (1e6, 10e6)
"""Schwartz 2012, section 2.4.1."""
MAX_STRETCH = 0.2
MAX_SAMPLES = 65_536
MAX_SAMPLES_PER_CALL = 1_000_000_000

_SAMPLES_PER_BATCH = 2**17
_BAND_IN_SIGMAS = 4.5
_PITCH_IN_SIGMAS = 0.9  # between layers of scatterers, in the pulse's length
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
        number_within("The transducer's centre_hz", transducer.centre_hz, *RECEIVER_BAND_HZ)
        number_within("The transducer's bandwidth_hz", transducer.bandwidth_hz, 1e5, transducer.centre_hz)
        self.transducer = transducer
        nyquist_rate_hz = 2 * (transducer.centre_hz + _BAND_IN_SIGMAS * transducer.spectrum_sigma_hz)
        self.sample_rate_hz = number_within("sample_rate_hz", sample_rate_hz, nyquist_rate_hz, 2e9)
        self.n_samples = count_within("n_samples", n_samples, 16, MAX_SAMPLES)
        sample_mm = DEPTH_MM_PER_S / self.sample_rate_hz
        half_length_mm = self.n_samples * sample_mm / 2
        if start_depth_mm is None:
            start_depth_mm = max(transducer.focus_mm - half_length_mm, 0)
        self.start_depth_mm = number_within("start_depth_mm", start_depth_mm, 0, 1000)
        self.depths_mm = self.start_depth_mm + np.arange(self.n_samples) * sample_mm
        self._middle_mm = self.start_depth_mm + half_length_mm
        along, sideways, axial = map(extent_mm, _MOTION_NAMES, (along_mm, sideways_mm, axial_mm))
        self._limits = np.array([along, sideways, axial, (-MAX_STRETCH, MAX_STRETCH), (0, 1e12)])
        tissue_rng, self._noise_rng = np.random.default_rng(count_within("seed", seed, 0, MAX_SEED)).spawn(2)

        # Scatterers within a margin of the record reach into it, and padding keeps them from wrapping round.
        margin_mm = 5 * transducer.pulse_sigma_mm
        self._n_fft = fft.next_fast_len(self.n_samples + math.ceil(2 * margin_mm / sample_mm), real=True)
        self._period_mm = self._n_fft * sample_mm
        self._seen_mm = self._middle_mm + np.linspace(-1, 1, 512) * (half_length_mm + margin_mm)
        self._sensitivity = self._depth_response(number_within("attenuation_db_cm_mhz", attenuation_db_cm_mhz, 0, 5))

        self._pitch_mm = _PITCH_IN_SIGMAS * transducer.pulse_sigma_mm
        self.scatterers = Scatterers(transducer, along, sideways, self._rest_depths_mm(axial), tissue_rng)

        frequencies_hz = fft.rfftfreq(self._n_fft, 1 / self.sample_rate_hz)
        detuning = (frequencies_hz - transducer.centre_hz) / transducer.spectrum_sigma_hz
        self._band = _bins(detuning, -_BAND_IN_SIGMAS, _BAND_IN_SIGMAS)
        pulse = np.exp(-0.5 * detuning[self._band] ** 2)
        self._pulse = (pulse / np.sqrt(2 * np.sum(pulse**2) * self._period_mm / self._pitch_mm)).astype(np.float32)

        self._noise_band = _bins(frequencies_hz, *RECEIVER_BAND_HZ)
        self._n_noise_bins = self._noise_band.stop - self._noise_band.start
        self._noise_amplitude = (2 * self._n_noise_bins * number_within("snr", snr, 1e-6, math.inf)) ** -0.5

        clutter = number_within("clutter", clutter, 0, 1e6)
        self._ring_down = clutter * ring_down(transducer, self.depths_mm - self.start_depth_mm)
        self._clutter = self._ring_down + clutter * wall_echoes(transducer, self.depths_mm - self.start_depth_mm)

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
        n_shots = count_within("n_shots", n_shots, 0, MAX_SAMPLES_PER_CALL // self.n_samples)
        along_mm, sideways_mm, axial_mm = self._limits[:3, 0]
        motion = self._motion(np.full(n_shots, along_mm), sideways_mm, axial_mm, 0, gain)
        return self._record(motion, self._ring_down, rng, coupled=False)

    def _depth_response(self, attenuation_db_cm_mhz: float) -> np.ndarray:
        """The speckle's amplitude at the depths seen, from attenuation and the beam's spreading."""
        path_cm = 2 * (self._seen_mm - self.start_depth_mm) / 10
        loss_db = attenuation_db_cm_mhz * path_cm * self.transducer.centre_hz / 1e6
        response = 10 ** (-loss_db / 20) / np.hypot(1, self.transducer.defocus(self._seen_mm))
        return response / np.sqrt(np.mean(np.interp(self.depths_mm, self._seen_mm, response) ** 2))

    def _rest_depths_mm(self, axial_mm: tuple[float, float]) -> np.ndarray:
        """Layers of scatterers at every depth that an allowed shift and stretch can bring into view."""
        ends_mm = self._seen_mm[[0, -1]] - self._middle_mm - axial_mm[::-1]
        reach_mm = ends_mm[:, None] / [1 - MAX_STRETCH, 1 + MAX_STRETCH]
        return self._middle_mm + np.arange(reach_mm.min(), reach_mm.max() + self._pitch_mm, self._pitch_mm)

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
        strengths = self.scatterers.in_beam(motion[:, :2]) * sensitivity
        return self._pulse * impulse_spectra(strengths, first, pitch, np.arange(self._band.start, self._band.stop))


def _bins(frequencies: np.ndarray, low: float, high: float) -> slice:
    """The bins in a band, without zero frequency and the last bin."""
    return slice(*np.clip(np.searchsorted(frequencies, [low, high]), 1, len(frequencies) - 1).tolist())
