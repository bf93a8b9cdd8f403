"""The image readouts of a record, paired with its echoes, for cine and retrospective correction."""

import math

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_pose
from BiometricNavLib.mri.scan import MAX_VALUES, KspaceScan
from BiometricNavLib.procedure.pairing import Pairs, pair
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.signal_streams import Echoes, Readouts
from BiometricNavLib.pseudoposition.paired import PairedScan, place_among

_MARGIN_S = 0.5  # of echoes on either side of the readouts


def paired_stretch(
    echoes: Echoes,
    readouts: Readouts,
    *,
    sample_rate_hz: float | None,
    slice_mm: float = 1.0,
    plane_to_ras: ArrayLike | None = None,
    phase_field_of_view_mm: float | None = None,
    ignore_planes: bool = False,
) -> PairedScan:
    """Pair the lines of one slice with the echoes of the same time. Navigators among them are passed over.

    `plane_to_ras` is for readouts that name no plane. Pixels are square unless `phase_field_of_view_mm` is given.
    With `ignore_planes` the scan has no geometry, and shows only the motion that steering has left.
    """
    headers = readouts.headers()
    rows = np.flatnonzero(headers.line >= 0)
    if not len(rows):
        raise InputError("No lines of an image came from the scanner: it must send its k-space, not only images.")
    if len(rows) * (first := readouts[int(rows[0])]).size > MAX_VALUES:
        raise InputError(f"The readouts hold over {MAX_VALUES:,} samples, the limit: take a shorter stretch.")
    read_mm = headers.field_of_view_mm[rows]
    if not np.ptp(read_mm) < 1e-3:
        raise InputError("The readouts do not state one field of view: take a stretch of a single scan.")
    planes = headers.plane_to_ras[rows]
    unknown = np.isnan(planes).any(axis=(1, 2))
    if not ignore_planes and (unknown & (headers.corrected | headers.lost)[rows]).any():
        raise InputError("The scanner was being steered, and did not say which plane it applied to each readout.")
    if plane_to_ras is not None:
        planes[unknown] = checked_pose("plane_to_ras", plane_to_ras)
    elif not unknown.all():
        planes[unknown] = planes[~unknown][0]

    n_lines, n_samples = int(headers.line[rows].max()) + 1, first.shape[1]
    oversampling = 2 if n_samples >= 2 * n_lines else 1
    scan = KspaceScan.of(
        readouts[rows],
        headers.line[rows],
        field_of_view_mm=(read_mm[0] / oversampling, phase_field_of_view_mm or read_mm[0] * n_lines / n_samples),
        oversampling=oversampling,
        planes_to_ras=None if ignore_planes or np.isnan(planes).any() else planes,
        slice_mm=slice_mm,
    )
    pairs = pair(echoes.times(), headers)
    return PairedScan(echoes, scan, echoes_of_readouts(pairs)[rows], sample_rate_hz, (pairs.summary(),))


def paired_record(
    record: Record, start_s: float = -math.inf, end_s: float = math.inf, phase_field_of_view_mm: float | None = None
) -> PairedScan:
    """The longest unbroken run of image readouts between two times of a record."""
    runs: list[tuple[int, Readouts]] = []
    for segment in record.readouts.during(start_s, end_s).segments():
        headers = segment.headers()
        rows = np.flatnonzero(headers.line >= 0)
        changed = np.diff(np.nan_to_num(headers.field_of_view_mm[rows])) != 0
        breaks = changed | (np.diff(headers.run[rows]) != 0) | (np.diff(headers.time_s[rows]) > 2)
        for run in np.split(rows, np.flatnonzero(breaks) + 1) if len(rows) else []:
            runs.append((len(run), segment.between(headers.id[run[0]], headers.id[run[-1]])))
    if not runs:
        raise InputError(f"{record.path} holds no lines of an image" + " in that time" * (start_s > 0) + ".")
    readouts = max(runs, key=lambda run: run[0])[1]
    first_s, last_s = readouts.item(0).time_s, readouts.item(-1).time_s
    settings = record.at(last_s).versions.get(("settings", "acquisition"))
    return paired_stretch(
        record.echoes.during(first_s - _MARGIN_S, last_s + _MARGIN_S),
        readouts,
        sample_rate_hz=record.payload(settings.id)["sample_rate_hz"] if settings else None,
        phase_field_of_view_mm=phase_field_of_view_mm,
    )


def echoes_of_readouts(pairs: Pairs) -> np.ndarray:
    """(readouts,): each readout's place among the echoes; NaN for none."""
    echoes = np.flatnonzero(np.isfinite(pairs.readout_index))
    if len(echoes) < 2:
        raise InputError(f"The echoes and the readouts are not of the same time. {pairs.summary()}")
    echoes = echoes[np.argsort(pairs.readout_index[echoes], kind="stable")]
    return np.interp(place_among(np.arange(pairs.readouts), pairs.readout_index[echoes]), range(len(echoes)), echoes)
