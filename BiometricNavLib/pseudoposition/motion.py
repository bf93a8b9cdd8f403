"""Motion, cine, corrected images and a mapping table, from echoes and ordinary images (Schwartz 2012, chapter 5)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import Shots
from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.mri.compensation import Compensator, combined_magnitude
from BiometricNavLib.mri.poses import compose, inverse
from BiometricNavLib.mri.scan import KspaceScan
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.pseudoposition.bins import N_BINS, Bins, cine_bins
from BiometricNavLib.pseudoposition.correction import Frames, corrected_frames
from BiometricNavLib.pseudoposition.embedding import order_echoes
from BiometricNavLib.pseudoposition.field_drift import without_drift
from BiometricNavLib.pseudoposition.model import TABLE_UNITS, MotionFit, fit_motion, region_mask
from BiometricNavLib.pseudoposition.ordering import Ordering
from BiometricNavLib.pseudoposition.paired import PairedScan
from BiometricNavLib.pseudoposition.rigidity import through_plane_mm, why_not_rigid
from BiometricNavLib.tracking.matching import one_thread
from BiometricNavLib.tracking.table import MappingTable
from BiometricNavLib.tracking.tracker import track
from BiometricNavLib.tracking.training import train

_MOST_FITS = 4
_COLUMNS = "read_mm", "phase_mm", "rotation_deg"


@dataclass(frozen=True, eq=False)
class Motion:
    """The tissue at p when at rest is at R p + t, where p is measured from the centre of the image.

    x runs along the columns (read) and y along the rows (phase), and the centre is the pixel (rows // 2, columns // 2).
    Rest is end expiration: the end of the path where the motion dwells. `images` show the tissue there.
    """

    rotation_rad: np.ndarray
    """(readouts,): positive from x towards y, which is clockwise with row 0 at the top; NaN without a usable echo."""
    translation_mm: np.ndarray
    """(readouts, 2): t, as (x, y)."""
    cine: np.ndarray
    """float32 (bins, rows, columns): magnitudes, in order along the path."""
    frames: Frames
    table: MappingTable | None
    """Its components are x and y in millimetres, and the rotation in degrees."""
    no_table: str
    """Why no table could be trained, where it could not."""
    through_plane_mm: float
    """How far the tissue seems to travel through the plane, or to deform. The motion and the table lack this."""
    lag_echoes: float
    """How many echoes later than it was paired each readout's true echo was found to be. The motion allows for it."""
    ordering: Ordering
    bins: Bins
    fit: MotionFit

    @cached_property
    def images(self) -> np.ndarray:
        """float32 (frames, rows, columns): the magnitudes of the corrected images, in the order of acquisition."""
        return np.abs(self.frames.corrected)

    @cached_property
    def uncorrected(self) -> np.ndarray:
        return np.abs(self.frames.uncorrected)

    @property
    def ijk_to_ras(self) -> np.ndarray | None:
        return self.frames.ijk_to_ras

    @property
    def bin_positions_mm(self) -> np.ndarray:
        """(bins, 3): each bin's position in the table."""
        return self.fit.fitted

    def columns(self) -> dict[str, np.ndarray]:
        valid, values = np.isfinite(self.rotation_rad), [*self.translation_mm.T, np.degrees(self.rotation_rad)]
        return {"readout": np.arange(len(valid)), "valid": valid} | dict(zip(_COLUMNS, values, strict=True))

    def bin_columns(self) -> dict[str, np.ndarray]:
        return self.bins.columns() | dict(zip(_COLUMNS, self.bin_positions_mm.T, strict=True))

    def model_summary(self) -> list[str]:
        x_mm, y_mm, degrees = np.ptp(self.fit.fitted, axis=0)
        steers = "it can steer" if self.ijk_to_ras is not None else "without the scanner's geometry it cannot steer"
        return [
            f"Motion: {x_mm:.2f} mm along read, {y_mm:.2f} mm along phase, {degrees:.2f} degrees",
            f"Through the plane, or deforming, and not followed: about {self.through_plane_mm:.1f} mm",
            *self.fit.summary(),
            *[f"Lag of echoes behind readouts: {self.lag_echoes:.1f} echoes, corrected"] * bool(self.lag_echoes),
            f"Table: {len(self.table):,} entries; {steers}" if self.table else f"Table: none. {self.no_table}",
        ]

    def summary(self) -> list[str]:
        of_frames = self.frames.summary() if len(self.frames.valid) else []
        return [*self.ordering.summary(), *self.bins.summary(), *self.model_summary(), *of_frames]


def motion_from_kspace(
    echoes: ArrayLike | Shots,
    readouts: ArrayLike,
    line_numbers: ArrayLike,
    *,
    sample_rate_hz: float,
    field_of_view_mm: ArrayLike,
    ijk_to_ras: ArrayLike | None = None,
    oversampling: float | None = None,
    n_lines: int | None = None,
    planes_to_ras: ArrayLike | None = None,
    region: ArrayLike | None = None,
    n_bins: int = N_BINS,
    method: str = "default",
    training: dict[str, Any] | None = None,
    progress: Progress = no_progress,
) -> Motion:
    """Find the rigid motion in a scan from `echoes` (shots, samples) and one centred readout for each.

    `KspaceScan.of` describes the readouts and their geometry, and `motion_from_scan` the other options.
    """
    scan = KspaceScan.of(
        readouts,
        line_numbers,
        field_of_view_mm=field_of_view_mm,
        oversampling=oversampling,
        n_lines=n_lines,
        ijk_to_ras=ijk_to_ras,
        planes_to_ras=planes_to_ras,
    )
    paired = PairedScan.one_to_one(echoes, scan, sample_rate_hz)
    return motion_from_scan(paired, region=region, n_bins=n_bins, method=method, training=training, progress=progress)


def bin_scan(
    paired: PairedScan,
    *,
    n_bins: int = N_BINS,
    method: str = "default",
    training: dict[str, Any] | None = None,
    progress: Progress = no_progress,
) -> tuple[Ordering, Bins]:
    """Order the echoes and bin the scan by them. This needs no rigid motion, so it also serves a beating heart."""
    if paired.sample_rate_hz is None:
        raise InputError("The echoes do not state their sample rate: give --sample-rate (sample_rate_hz=).")
    settings = (training or {}) | {"method": method}
    ordering = order_echoes(paired.echoes, sample_rate_hz=paired.sample_rate_hz, progress=progress, **settings)
    if ordering.unconnected:
        raise TrainingError(f"{ordering.unconnected} Take a part of the scan without such a break.")
    positions = paired.at_readouts(ordering.positions[:, : 1 if method == "thesis" else ordering.dimension])
    bins = cine_bins(paired.scan if method == "thesis" else without_drift(paired.scan, positions), positions, n_bins)
    if method == "thesis":  # Section 5.2.1 seeds a bin at each line through the centre of k-space.
        central = positions[(paired.scan.line_numbers == paired.scan.shape[0] // 2) & np.isfinite(positions[:, 0])]
        bins = Bins.around(np.unique(central[:: len(central) // 400 + 1], axis=0), paired.scan, positions)
    return ordering, bins


@one_thread()
def motion_from_scan(
    paired: PairedScan,
    *,
    region: ArrayLike | None = None,
    n_bins: int = N_BINS,
    method: str = "default",
    training: dict[str, Any] | None = None,
    with_images: bool = True,
    progress: Progress = no_progress,
) -> Motion:
    """Order the echoes, bin the scan, register the bins, label every echo, train a table and correct the images.

    region: the tissue to follow, at rest: a mask (rows, columns), or (first row, end row, first column, end column).
        By default it is whatever moves.
    method: "thesis" runs every step as in section 5.2.1, and takes the final motion from its 256-entry table.
    training: the other fields of `TrainingSettings`, for the ordering and the table.
    with_images: False leaves `frames` empty, and saves their time.
    """
    scan = paired.scan
    mask = None if region is None else region_mask(region, scan.shape)
    ordering, bins = bin_scan(paired, n_bins=n_bins, method=method, training=training, progress=progress)
    of_echoes = ordering.positions[:, : bins.seeds.shape[1]]
    timely, lag_echoes = paired, 0.0
    for left in reversed(range(_MOST_FITS)):
        later = timely.later(1).at_readouts(of_echoes)
        fit = fit_motion(bins, timely.at_readouts(of_echoes), later, mask, method, progress)
        if not (left and fit.lag_echoes):
            break
        lag_echoes += fit.lag_echoes
        timely = paired.later(lag_echoes)
        bins = Bins.around(bins.seeds, bins.scan, timely.at_readouts(of_echoes))
    fit.check(min(scan.spacing_mm[:2]))
    labels = fit.poses(of_echoes) * TABLE_UNITS
    poses = timely.at_readouts(labels / TABLE_UNITS)
    cine = bins.images if method == "thesis" else _sharpened(bins, poses, fit.fitted / TABLE_UNITS, progress)

    travel_mm = through_plane_mm(cine, fit.fitted, mask, scan.spacing_mm[:2])
    table, no_table = None, why_not_rigid(travel_mm, fit.motion_mm, scan.spacing_mm[:2])
    try:
        table = None if no_table else _table(paired, labels, (training or {}) | {"method": method}, progress)
    except TrainingError as error:
        no_table = str(error)
    if table and method == "thesis":
        poses = timely.at_readouts(track(table, paired.echoes, progress=progress).position_mm / TABLE_UNITS)
    frames = corrected_frames(scan, poses, scan.frames() if with_images else [], progress)
    return Motion(poses[:, 2], poses[:, :2], cine, frames, table, no_table, travel_mm, lag_echoes, ordering, bins, fit)


def _table(paired: PairedScan, labels: np.ndarray, settings: dict[str, Any], progress: Progress) -> MappingTable:
    assert paired.sample_rate_hz is not None
    table = train(paired.echoes, labels, sample_rate_hz=paired.sample_rate_hz, progress=progress, **settings)
    axes = None
    if (plane := paired.scan.plane_to_ras) is not None:
        read, phase, _, centre = plane[:3].T
        none = np.zeros(3)
        turn = np.cross(read, phase) / TABLE_UNITS[2]
        axes = MotionAxes(np.array([read, phase, none]), np.array([none, none, turn]), centre.copy())
    return replace(table, reference_mm=np.zeros(3), axes=axes, in_plane=True)


def _sharpened(bins: Bins, poses: np.ndarray, of_bins: np.ndarray, progress: Progress) -> np.ndarray:
    """The bins with each line moved the little way to its seed's pose, unless still tissue makes that blur them."""
    image_of, in_own_plane = Compensator(bins.scan), compose(inverse(bins.scan.applied), poses)
    images: list[np.ndarray] = []
    for shots, pose in zip(bins.shots, of_bins, strict=True):
        progress("Making the cine", len(images) / len(of_bins))
        images.append(combined_magnitude(image_of(shots, compose(in_own_plane[shots], inverse(pose)))))
    # Ghosts spread the same energy over more pixels.
    return min(
        np.array(images), bins.images, key=lambda cine: cine.sum(dtype=float) / np.linalg.norm(cine.astype(float))
    )
