"""Thermometry at the settings of experiment 3.6, beside the methods of figure 6.3 (Schwartz 2012).

Heating is simulated with the bio-heat equation at SNR 15, in tissues whose diffusivity and focus width the estimator is
not told. The thesis's method is its Gaussian spot. The unheated runs add simulated noise and drift to three real phase
images. Direct least squares is section 6.1 as written.
"""

import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import fft

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.files.phase import read_phase
from BiometricNavLib.simulation.heated_series import (
    Focus,
    HeatedSeries,
    SeriesSettings,
    beside_vessel,
    heated_series,
    varied_tissue,
)
from BiometricNavLib.thermometry import referenceless
from BiometricNavLib.thermometry.frame import HEATING, HEATING_AWAY
from BiometricNavLib.thermometry.line_baselines import centred_image
from BiometricNavLib.thermometry.phase import polynomial_basis, wrapped
from BiometricNavLib.thermometry.series import Heating, temperature
from BiometricNavLib.thermometry.settings import ThermometrySettings
from BiometricNavLib.thermometry.thermometer import Thermometer

_SCAN = SeriesSettings()
_BROAD = replace(_SCAN, source=Focus(sigma_mm=10, beam_sigma_mm=12))
_TISSUES = range(100, 110)
_THESIS = "gaussian-spot"
_OTHERS = ("subtraction", "polynomial", "reweighted-l1", "gaussian-spot-refined")
_QUIET_MINUTES = 30


def measure(data_folder: Path | None) -> list[Figure]:
    """The unheated backgrounds are real where `data_folder` holds phase-dicom and kspace, and otherwise simulated."""
    return [*_accuracy(), *_other_shapes(), *_vigilance(data_folder), *_speed()]


def direct_spot_rad(image: np.ndarray, focus: tuple[float, float], pixel_mm: float) -> float:
    """Section 6.1 as written: one least-squares solution of equation 6.13 for each radius. The spot's height."""
    weights = referenceless.pair_weights(np.abs(image), 1)
    steps = weights * wrapped(referenceless.differences(np.angle(image)))
    background = referenceless.differences(polynomial_basis(image.shape, referenceless.ORDER)[1:])
    distance_mm = pixel_mm * np.linalg.norm(np.moveaxis(np.indices(image.shape), 0, -1) - focus, axis=-1)
    heights, errors = [], []
    for radius_mm in referenceless.RADII_MM:
        spot = referenceless.differences(np.exp(-np.minimum(0.5 * (distance_mm / radius_mm) ** 2, 50)))
        coefficients, error, *_ = np.linalg.lstsq((np.vstack([background, spot]) * weights).T, steps)
        heights.append(float(coefficients[-1]))
        errors.append(error[0])
    best = referenceless.lowest_local_minimum(np.array(errors))
    return 0.0 if best is None else heights[best]


def _measured(series: HeatedSeries, method: str = "default") -> Heating:
    return temperature(
        series.images,
        echo_time_s=_SCAN.echo_time_s,
        field_t=_SCAN.field_t,
        pixel_mm=_SCAN.pixel_mm,
        times_s=series.times_s,
        baselines=_SCAN.baselines,
        focus=series.focus,
        method=method,
    )


def _peak_errors_c(series: HeatedSeries, heat: Heating) -> np.ndarray:
    return (heat.peak_c - series.change_c.max(axis=(1, 2)))[_SCAN.baselines :]


def _rms(errors: list[np.ndarray] | np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _accuracy() -> list[Figure]:
    errors_c: dict[str, list[np.ndarray]] = {method: [] for method in ("default", _THESIS, *_OTHERS)}
    peak_scores, pixel_scores = [], []
    for seed in _TISSUES:
        series = heated_series(varied_tissue(seed))
        for method, found in errors_c.items():
            heat = _measured(series, method)
            found.append(_peak_errors_c(series, heat))
            if method == "default":
                warm = series.change_c > 1
                peak_scores.append(found[-1] / heat.peak_uncertainty_c[_SCAN.baselines :])
                pixel_scores.append((heat.change_c - series.change_c)[warm] / heat.uncertainty_c[warm])
    ours, thesis = _rms(errors_c["default"]), _rms(errors_c[_THESIS])
    name = f"Peak temperature error, RMS over {len(_TISSUES)} tissues"
    figures = [Figure(name, ours, thesis, "C", "at most half the thesis's", ours <= thesis / 2)]
    figures += [Figure(f"The same, beside {method}", ours, _rms(errors_c[method]), "C") for method in _OTHERS]
    for what, scores in (("Peaks", peak_scores), ("Warm pixels", pixel_scores)):
        one, two = (100 * float(np.mean(np.abs(np.concatenate(scores)) < sigmas)) for sigmas in (1, 2))
        figures.append(Figure(f"{what} within one stated standard deviation", one, None, "%", "nominally 68%"))
        figures.append(Figure(f"{what} within two", two, None, "%", "92-98%", 92 <= two <= 98))
    return figures


def _other_shapes() -> list[Figure]:
    figures: list[Figure] = []
    for name, settings in {
        "an elongated focus": replace(_SCAN, source=Focus("elongated")),
        "two spots": replace(_SCAN, source=Focus("two spots")),
        "a focus beside a vessel": beside_vessel(_SCAN),
        "a moving focus": replace(_SCAN, source=Focus("moving")),
        "a drifting field": replace(_SCAN, drift_ppm_per_min=0.05, drift_slope_ppm_per_min=(0.02, -0.03)),
        "broad heat": _BROAD,
        "heat out to the rim, with drift": replace(
            _BROAD, matrix=48, field_of_view_mm=45, focus=(24, 24), drift_ppm_per_min=0.02
        ),
    }.items():
        series = heated_series(settings, seed=200 + len(figures))
        ours, thesis = (_rms(_peak_errors_c(series, _measured(series, method))) for method in ("default", _THESIS))
        figures.append(Figure(f"Peak temperature error, {name}", ours, thesis, "C"))
    return figures


def _backgrounds(data_folder: Path | None) -> list[np.ndarray]:
    """Complex images of 128 x 128, by cropping or padding k-space."""
    if data_folder is None:
        return [heated_series(n_frames=1, baselines=1, peak_c=0, snr=math.inf).images[0]]
    coil = centred_image(np.load(data_folder / "kspace" / "gre_kspace.npy")[0])
    images = [coil[:, coil.shape[1] // 4 : -coil.shape[1] // 4]]  # The readout is oversampled twice.
    for name in ("siemens-classic", "philips-classic"):
        read = read_phase(data_folder / "phase-dicom" / name)
        middle = len(read.phase_rad) // 2
        images.append(np.exp(1j * read.phase_rad[middle]) * (1 if read.magnitude is None else read.magnitude[middle]))
    lines = np.arange(_SCAN.matrix) - _SCAN.matrix // 2
    resized = []
    for image in images:
        kspace = np.pad(fft.fftshift(fft.fft2(fft.ifftshift(image))), _SCAN.matrix)
        resized.append(centred_image(kspace[np.ix_(*(lines + size // 2 for size in kspace.shape))]))
    return resized


def _thermometer(series: HeatedSeries, method: str = "default") -> Thermometer:
    thermometer = Thermometer(
        ThermometrySettings(_SCAN.echo_time_s, _SCAN.field_t, _SCAN.pixel_mm, series.focus, method)
    )
    for image, time_s in zip(series.images[: _SCAN.baselines], series.times_s, strict=False):
        thermometer.add_baseline(image, time_s)
    return thermometer


def _vigilance(data_folder: Path | None) -> list[Figure]:
    """Half an hour of drift and noise on each background, and then a rise of 10 C in 3 x 3 pixels off the focus."""
    quiet = math.ceil(_QUIET_MINUTES * 60 / _SCAN.frame_interval_s)
    highest_c, false_alarms, delays = 0.0, 0, []
    for seed, background in enumerate(_backgrounds(data_folder)):
        length = _SCAN.baselines + quiet + 5
        series = heated_series(background=background, n_frames=length, peak_c=0, drift_ppm_per_min=0.02, seed=seed)
        thermometer = _thermometer(series)
        row, column = (round(at) + 16 for at in series.focus)
        series.images[-5:, row : row + 3, column : column + 3] *= np.exp(10j * thermometer.settings.rad_per_c)
        frames = map(thermometer.update, series.images[_SCAN.baselines :], series.times_s[_SCAN.baselines :])
        raised = False
        for _, frame in zip(range(quiet), frames, strict=False):
            was_raised, raised = raised, frame.state == HEATING or bool(frame.alarms) or not frame.valid
            highest_c, false_alarms = max(highest_c, frame.peak_c), false_alarms + (raised and not was_raised)
        caught = [any(alarm.kind == HEATING_AWAY for alarm in frame.alarms) for frame in frames]
        delays.append(caught.index(True) + 1 if any(caught) else math.inf)
    kind, rate = "simulated" if data_folder is None else "real", false_alarms / len(delays)
    return [
        Figure(f"Highest peak with no heating, {kind} backgrounds", highest_c, None, "C", "under 2 C", highest_c < 2),
        Figure(f"False alarms in {_QUIET_MINUTES} minutes", rate, None, "", "under 1", rate < 1),
        Figure("Catching 10 C in 3 x 3 pixels, at worst", max(delays), None, "frames", "at most 2", max(delays) <= 2),
    ]


def _speed() -> list[Figure]:
    series = heated_series(_SCAN)

    def frame_ms(method: str, series: HeatedSeries = series) -> float:
        thermometer, start_s = _thermometer(series, method), time.process_time()
        for image, time_s in zip(series.images[_SCAN.baselines :], series.times_s[_SCAN.baselines :], strict=True):
            thermometer.update(image, time_s)
        return 1e3 * (time.process_time() - start_s) / (len(series.images) - _SCAN.baselines)

    def direct_ms(region: tuple[slice, ...], repeats: int) -> float:
        focus, start_s = (series.focus[0] - region[0].start, series.focus[1] - region[1].start), time.process_time()
        for image in series.images[-repeats:]:
            direct_spot_rad(image[region], focus, _SCAN.pixel_mm)
        return 1e3 * (time.process_time() - start_s) / repeats

    square = referenceless.region_around(series.focus, series.images.shape[1:], np.full(2, _SCAN.pixel_mm))
    ours, spot = (min(frame_ms(method) for _ in range(3)) for method in ("default", _THESIS))
    widely_heated = heated_series(_BROAD)
    broad = min(frame_ms("default", widely_heated) for _ in range(3))
    whole, small = direct_ms((slice(0, _SCAN.matrix),) * 2, 2), direct_ms(square, 10)
    target = "under 10 ms, and 10 times faster"
    return [
        Figure("A 128 x 128 frame, beside direct least squares", ours, whole, "ms", target, ours < min(10, whole / 10)),
        Figure("The same under broad heat", broad, whole, "ms", "under 10 ms", broad < 10),
        Figure("The Gaussian spot on its 3 cm square, beside direct least squares", spot, small, "ms"),
    ]
