"""Navigator readouts of slabs, in closed form."""

import numpy as np

FIELD_OF_VIEW_MM = 256.0
# (start_mm, end_mm, complex density, blur_mm)
BLOCK = [(-45, 35, 1.0, 0)]
LIVER = [(-100, 10, 1.0, 1.0), (-40, -34, 0.3, 1.0)]
DOME = [(-100, 10, 1.0, 5.0)]
WALL = [(-120, 110, 2.0 * np.exp(1.7j), 2.0), (28, 42, 4.0, 0), (3, 9, 2.0j, 0.5), (-118, -108, 5.0, 0)]


def breaths(shots, depth_mm, cycles=5.3):
    phase = np.linspace(0, cycles * np.pi, shots)
    return depth_mm * np.sin(phase) ** 4 * (0.85 + 0.15 * np.cos(0.37 * phase))


def slabs(parts, frequency, shift_mm=0.0):
    """The integral of density * exp(-2 pi i frequency x), with frequency in cycles a millimetre."""
    still = sum(
        density * (end - start) * np.sinc(frequency * (end - start)) * np.exp(-1j * np.pi * frequency * (start + end))
        * np.exp(-2 * (np.pi * frequency * blur) ** 2)
        for start, end, density, blur in parts
    )  # fmt: skip
    return still * np.exp(-2j * np.pi * frequency * np.reshape(shift_mm, (-1, 1)))


def acquire(groups, *, samples=256, coils=1, shading=0.0, noise=0.0, wander=0.0, applied_mm=0.0, seed=0):
    """Return (shots, coils, samples) of `groups`, a list of (parts, shift_mm).

    Coil sensitivities are sums of three waves, fixed to the bore. `noise` is per pixel, against a density of 1.
    """
    rng, coil_rng = np.random.default_rng(seed), np.random.default_rng(coils)
    frequency = (np.arange(samples) - samples // 2) / FIELD_OF_VIEW_MM
    channels = []
    for _ in range(coils):
        place, turn, ramp = np.exp(2j * np.pi * coil_rng.random()), coil_rng.random(), shading * coil_rng.normal() / 200
        waves = [(ramp, 1), (ramp + 1 / 300, shading * place / 2), (ramp - 1 / 300, shading / place / 2)]
        signal = sum(w * slabs(parts, frequency - f, shift) for f, w in waves for parts, shift in groups)
        channels.append(signal * np.exp(2j * np.pi * turn))
    lines = np.stack(channels, axis=1) * np.exp(2j * np.pi * frequency * np.reshape(applied_mm, (-1, 1, 1)))
    shots = (len(lines), 1, 1)
    lines = lines * np.exp(wander * (rng.uniform(-0.3, 0.3, shots) + 2j * np.pi * rng.random(shots)))
    sigma = noise * FIELD_OF_VIEW_MM / np.sqrt(2 * samples)
    return lines + sigma * (rng.normal(size=lines.shape) + 1j * rng.normal(size=lines.shape))
