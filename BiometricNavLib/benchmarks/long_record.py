"""A record of a long procedure with something of every kind in it, written faster than in real time."""

import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy.ndimage import gaussian_filter1d

from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.procedure import lanes, temperatures
from BiometricNavLib.procedure.contents import Line, Points, Surface
from BiometricNavLib.procedure.keeper import Keeper
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.procedure.writer import COMMIT_INTERVAL_S, RecordWriter
from BiometricNavLib.registration.points import to_current
from BiometricNavLib.signals import Echo, Readout, ScanImage
from BiometricNavLib.simulation.deformation.pelvis import GLAND_RADII_MM, synthetic_pelvis
from BiometricNavLib.tracking.training import train

_BREATH_S, _LOSS_EVERY_S, _READOUTS_PER_S, _MATRIX = 4, 300, 100, 128
_CORONAL = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
_IJK_TO_RAS = _CORONAL @ [[2, 0, 0, -_MATRIX], [0, 2, 0, -_MATRIX], [0, 0, 5, 0], [0, 0, 0, 1]]


def write_long_record(path: Path, seconds: int, rate_hz: int, n_needles: int, spacing_mm: tuple[float, ...]) -> None:
    # Blocks as small as a live engine's, since their number is what an opening pays for.
    with (
        mock.patch.object(lanes, "_BATCH_ITEMS", round(rate_hz * COMMIT_INTERVAL_S)),
        RecordWriter.create(path) as writer,
    ):
        _write_signals(writer, seconds, rate_hz)
    _keep_objects(Keeper(path), np.linspace(0, seconds, n_needles + 2)[1:-1], spacing_mm)


def _write_signals(writer: RecordWriter, seconds: int, rate_hz: int) -> None:
    rng, zero_s = np.random.default_rng(0), -writer.offset_s
    table = train(gaussian_filter1d(rng.normal(size=(256, 4096)), 2, axis=0), np.arange(256) / 16, sample_rate_hz=100e6)
    table = replace(table, reference_mm=np.zeros(1), axes=MotionAxes.along("S"))
    table_id = writer.add_version("table", "mapping table", table.to_bytes(), zero_s)
    writer.add_version("command", "set_plane", {"plane_to_organ": _CORONAL}, zero_s)
    writer.add_version("command", "set_target", {"target_organ_mm": [0, 0, 0], "focus_ras_mm": [0, 0, 0]}, zero_s)
    path_mm = -12 * np.sin(np.pi * np.arange(_BREATH_S * rate_hz)[:, None] / (_BREATH_S * rate_hz)) ** 4
    breath = [PositionRow(table_id, True, each, 0.9, 0.1, 0.0, each, each[0] > -1) for each in path_mm]
    lost = [PositionRow(table_id, False, np.full(1, np.nan), 0.1, 0.0, 0.0, None, False)] * rate_hz
    samples, line = np.zeros(8, np.int16), np.zeros((1, 8), np.complex64)
    from_centre = np.hypot(*np.indices((1, _MATRIX, _MATRIX))[1:] - _MATRIX / 2)
    for second in range(seconds):
        now_s, is_lost = zero_s + second, second % _LOSS_EVERY_S == _LOSS_EVERY_S - 2
        if is_lost or second == 0 or second % _LOSS_EVERY_S == _LOSS_EVERY_S - 1:
            writer.add_event("state", {"state": "lost" if is_lost else "tracking", "reason": "cough" * is_lost}, now_s)
        rows = lost if is_lost else breath[second % _BREATH_S * rate_hz :][:rate_hz]
        for number, row in enumerate(rows):
            writer.add_echo(Echo(samples, now_s + number / rate_hz), row)
        for number in np.flatnonzero(np.diff([row.gate_open for row in rows])).tolist():
            writer.add_event("gate", {"open": bool(rows[number + 1].gate_open)}, now_s + (number + 1) / rate_hz)
        for number in range(_READOUTS_PER_S):
            readout = Readout(line, now_s + number / _READOUTS_PER_S, line=number, plane_to_ras=_CORONAL)
            writer.add_readout(readout, corrected=True, lost=is_lost)
        noise = rng.normal(size=from_centre.shape)
        pixels = (20 * (from_centre < 50) + noise).astype(np.float32)
        writer.add_image(ScanImage(pixels, _IJK_TO_RAS, now_s), corrected=True, lost=is_lost)
        rise_c = 20 * np.sin(np.pi * second / 60) ** 2
        change_c, dose = (
            rise_c * np.exp(-((from_centre / 3) ** 2)) + noise / 2,
            second * np.exp(-((from_centre / 2) ** 2)),
        )
        frame = temperatures.TemperatureFrame(
            second, True, "", rise_c, 0.5, 20, _IJK_TO_RAS, change_c, 0.5 + 0 * noise, dose, dose / 2, dose * 2
        )
        writer.add_version(temperatures.KIND, temperatures.NAME, frame.to_bytes(), now_s)
        while (
            writer.last_ids["echoes"] - writer.status.committed_id["echoes"] > 20 * rate_hz
            and not writer.status.dropped["echoes"]
        ):
            time.sleep(COMMIT_INTERVAL_S)


def _keep_objects(keeper: Keeper, times_s: np.ndarray, spacing_mm: tuple[float, ...]) -> None:
    """Each needle lands 1 mm to the right of its target, in a volume that is registered to the plan's."""
    rng, volume = np.random.default_rng(1), sitk.Cast(synthetic_pelvis(spacing_mm=spacing_mm).volume, sitk.sitkInt16)
    targets_mm = rng.uniform(-10, 10, (len(times_s), 3))
    labels = tuple(f"T{number + 1}" for number in range(len(times_s)))
    planning = keeper.keep("planning volume", volume, original_s=0.5)
    keeper.keep("plan", Points(targets_mm, labels), original_s=0.5, role="planned")
    keeper.keep("gland", _ellipsoid(), original_s=0.5)
    for time_s, label, target_mm in zip(times_s.tolist(), labels, targets_mm, strict=True):
        warp = sitk.BSplineTransformInitializer(volume, [12, 12, 8])
        warp.SetParameters(rng.normal(0, 2, warp.GetNumberOfParameters()).tolist())
        transform = sitk.CompositeTransform([warp, sitk.TranslationTransform(3, rng.normal(0, 3, 3).tolist())])
        field = sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *_coarse_grid(volume))
        image = sitk.Resample(volume, sitk.DisplacementFieldTransform(field))
        seen = keeper.keep("confirmation volume", image, original_s=time_s)
        keeper.keep_registration(planning, seen, transform, uncertainty_mm=0.4, approved=True)
        tip_mm = to_current(transform, target_mm)[0] + [1, 0, 0]
        keeper.keep(f"needle {label}", Line(tip_mm - [0, 30, 50], tip_mm, label), original_s=time_s, role="actual")


def _coarse_grid(volume: sitk.Image) -> tuple[tuple[float, ...], ...]:
    coarse = sitk.Shrink(volume, [max(round(3 / spacing), 1) for spacing in volume.GetSpacing()])
    return coarse.GetSize(), coarse.GetOrigin(), coarse.GetSpacing(), coarse.GetDirection()


def _ellipsoid(n: int = 100) -> Surface:
    up, around = np.meshgrid(np.linspace(0, np.pi, n), np.linspace(0, 2 * np.pi, n))
    vertices = np.stack([np.sin(up) * np.cos(around), np.sin(up) * np.sin(around), np.cos(up)], axis=-1)
    corners = np.arange(n * n).reshape(n, n)[:-1, :-1].reshape(-1, 1)
    triangles = corners + np.array([0, 1, n, 1, n + 1, n])
    return Surface(vertices.reshape(-1, 3) * GLAND_RADII_MM, triangles.reshape(-1, 3))
