"""Plain Cartesian reconstruction of one slice."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import checked_pose
from BiometricNavLib.signals import Readout, ScanImage


def reconstruct(
    readouts: Sequence[Readout],
    *,
    slice_mm: float,
    phase_field_of_view_mm: float | None = None,
    plane_to_ras: ArrayLike | None = None,
) -> ScanImage:
    """Make an image from lines 0 to n - 1, once each and in any order, with the centre of k-space at line n // 2.

    Pixels are (1, lines, samples): complex from one coil, and the root sum of squares from several. The transform is
    orthonormal. The plane's centre is the image's, at index (size - 1) / 2. The times are those of the central line,
    and so is the plane, unless `plane_to_ras` is given: give the prescribed plane to place a corrected image in the
    organ frame. Pixels are square unless `phase_field_of_view_mm` is given.
    """
    ordered = sorted(readouts, key=lambda readout: readout.line or 0)
    if not ordered or [readout.line for readout in ordered] != list(range(len(ordered))):
        raise InputError("An image needs every line from 0 to the last, once each, and no navigators.")
    central = ordered[len(ordered) // 2]
    read_mm = positive_number("The readouts' field of view", central.field_of_view_mm)
    if len({(readout.samples.shape, readout.field_of_view_mm) for readout in ordered}) > 1:
        raise InputError("The readouts of one image must have the same coils, samples and field of view.")
    plane = central.plane_to_ras if plane_to_ras is None else plane_to_ras
    if plane is None:
        raise InputError("The readouts do not say which plane was scanned: give plane_to_ras.")

    kspace = np.stack([readout.samples for readout in ordered], axis=1)
    _, rows, columns = kspace.shape
    column_mm = row_mm = read_mm / columns
    if phase_field_of_view_mm is not None:
        row_mm = positive_number("phase_field_of_view_mm", phase_field_of_view_mm) / rows
    spacing_mm = [column_mm, row_mm, positive_number("slice_mm", slice_mm), 1]
    ijk_to_ras = checked_pose("The plane", plane) * spacing_mm
    ijk_to_ras[:, 3] = ijk_to_ras @ [(1 - columns) / 2, (1 - rows) / 2, 0, 1]

    centred = kspace * np.outer(_to_middle(rows), _to_middle(columns))
    coils = fft.ifft2(fft.ifftshift(centred, axes=(1, 2)), norm="ortho")
    pixels = coils if len(coils) == 1 else np.linalg.norm(coils, axis=0, keepdims=True)
    return ScanImage(pixels, ijk_to_ras, central.arrival_time_s, central.source_time_s)


def _to_middle(size: int) -> np.ndarray:
    """The phase roll that moves the origin from index 0 to (size - 1) / 2."""
    return np.exp(-1j * np.pi * (np.arange(size) - size // 2) * (size - 1) / size).astype(np.complex64)
