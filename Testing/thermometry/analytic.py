"""Heating with closed-form answers, and images of it."""

import numpy as np

import BiometricNavLib as bn

SCAN = {"echo_time_s": 0.0117, "field_t": 1.5, "pixel_mm": 0.94}
RAD_PER_C = -2 * np.pi * 42.576e6 * 1.5 * 0.01e-6 * 0.0117
INTERVAL_S = 3.05


def sonication(
    times_s, size=64, at=(30, 35), widths_mm=(1.5, 1.5), diffusivity=0.14, on_s=(21, 81), peak_c=20, loss=0.003
):
    """A Gaussian source: heat laid down a time ago has spread to a variance 2 D times that time wider."""
    rows, columns = ((np.arange(size) - centre) * 0.94 for centre in at)
    truth = np.zeros((len(times_s), size, size))
    for frame, time_s in zip(truth, times_s, strict=True):
        if time_s > on_s[0]:
            edges = np.linspace(max(time_s - on_s[1], 0), time_s - on_s[0], 121)
            ages = (edges[1:] + edges[:-1])[:, None] / 2
            down, across = (
                np.exp(-(x**2) / (2 * (width**2 + 2 * diffusivity * ages)))
                * width
                / np.sqrt(width**2 + 2 * diffusivity * ages)
                for x, width in zip((rows, columns), widths_mm, strict=True)
            )
            frame[:] = (down * np.exp(-loss * ages)).T @ across * (edges[1] - edges[0])
    return truth * peak_c / truth.max()


def images_of(truth_c, snr=15, seed=0, magnitude=1.0, field_rad=0.0):
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in truth_c.shape[-2:]), indexing="ij")
    phase = 1 + 4 * x - 3 * y + 2 * x * y + 3 * y**2 + field_rad + RAD_PER_C * truth_c
    noise = np.random.default_rng(seed).normal(size=(2, *phase.shape)) / snr
    return magnitude * np.exp(1j * phase) + noise[0] + 1j * noise[1]


def measure(images, **options):
    return bn.temperature(images, **{**SCAN, "frame_interval_s": INTERVAL_S, "baselines": 7, **options})


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))
