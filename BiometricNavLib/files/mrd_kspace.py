"""Images from the 2D Cartesian k-space of an MRD file, read in blocks."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import h5py
import numpy as np
from scipy import fft

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.phase_images import check_size
from BiometricNavLib.progress import Progress

MAX_READOUTS = 2**21
_BLOCK_READOUTS = 4096
_BLOCK_BYTES = 2**26
# Noise, navigator, phase correction, feedback, dummy, coil correction and phase stabilisation.
_NOT_IMAGING = sum(1 << flag - 1 for flag in (19, 23, 24, 26, 27, 28, 29, 30, 31))
_CALIBRATION, _ALSO_IMAGING, _REVERSED = 1 << 19, 1 << 20, 1 << 21


@dataclass(frozen=True, eq=False)
class Reconstruction:
    coils: np.ndarray
    """complex64 (coils, rows, columns), with the slice's centre at index size // 2."""
    spacing_mm: tuple[float, float, float]
    central: np.void
    """The header of the readout at the centre of k-space."""


@dataclass(frozen=True)
class Space:
    """Sizes are along read, phase and slice."""

    matrix: tuple[int, ...]
    field_of_view_mm: tuple[float, ...]
    shown_read_mm: float
    central_line: int

    @classmethod
    def of(cls, encoding: Element, *, square_pixels: bool = False) -> "Space":
        """With `square_pixels`, a missing field of view along phase follows from that along read."""

        def number(path: str, default: float) -> float:
            return float(encoding.findtext("{*}" + path.replace("/", "/{*}"), default))

        matrix = tuple(int(number(f"encodedSpace/matrixSize/{axis}", 1)) for axis in "xyz")
        extent_mm = tuple(number(f"encodedSpace/fieldOfView_mm/{axis}", 0) for axis in "xyz")
        if square_pixels and not extent_mm[1]:
            extent_mm = extent_mm[0], extent_mm[0] * matrix[1] / max(matrix[0], 1), extent_mm[2]
        if encoding.findtext("{*}trajectory", "cartesian").strip() != "cartesian" or matrix[2] > 1:
            raise FileError("its k-space is 3D or not Cartesian; reconstruct it first, and save complex images.")
        if min(matrix[:2]) < 2 or not all(0 < length_mm < math.inf for length_mm in extent_mm[:2]):
            raise FileError("its header lacks the matrix size or the field of view.")
        shown_mm = number("reconSpace/fieldOfView_mm/x", 0)
        centre = int(number("encodingLimits/kspace_encoding_step_1/center", 0)) or matrix[1] // 2
        return cls(matrix, extent_mm, shown_mm if 0 < shown_mm < extent_mm[0] else extent_mm[0], centre)

    def rows(self, heads: np.ndarray) -> np.ndarray:
        """Each readout's line, with the centre of k-space at the matrix's."""
        rows = heads["idx"]["kspace_encode_step_1"].astype(int) - self.central_line + self.matrix[1] // 2
        if rows.min() < 0 or rows.max() >= self.matrix[1]:
            raise FileError("its lines lie outside the matrix that its header states.")
        return rows


def reconstructions(
    readouts: h5py.Dataset, header: Element, notes: list[str], progress: Progress
) -> Iterator[Reconstruction]:
    """Each whole image, in the order in which it began. An image that lacks lines is left out, with a note."""
    heads, samples, _ = imaging_readouts(readouts, progress)
    space = Space.of(header.findall("{*}encoding")[heads["encoding_space_ref"][0]])
    rows = space.rows(heads)
    groups = _image_groups(heads, rows)
    row_sets = [np.unique(rows[group]) for group in groups]
    full, n_rows = max(row_sets, key=len), space.matrix[1]
    if np.ptp(full) >= len(full) or len(full) <= n_rows // 2 or n_rows // 2 not in full:
        raise FileError("its k-space is undersampled or cut short; reconstruct it first, and save complex images.")
    whole = [group for group, seen in zip(groups, row_sets, strict=True) if np.array_equal(seen, full)]
    check_size(len(whole), len(whole) * math.prod(space.matrix[:2]) * int(heads["active_channels"][0]) // 2)
    if len(whole) < len(groups):
        notes.append(f"Images left out, as they lack lines: {len(groups) - len(whole):,}.")
    if len(full) < n_rows:
        notes.append(f"{len(full)} of {n_rows} lines were acquired; the others are filled with zeros.")
    for done, group in enumerate(whole):
        progress("Reconstructing", done / len(whole))
        yield _reconstruct(heads[group], samples[group], rows[group], space)
        samples[group] = None


def imaging_readouts(readouts: h5py.Dataset, progress: Progress) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The headers and samples of the lines of images, and which of the file's readouts those are."""
    if len(readouts) > MAX_READOUTS:
        raise FileError(f"it holds over {MAX_READOUTS:,} readouts, the limit.")
    heads, samples, chosen, n_values, start, n_block = [], [], [], 0, 0, 16
    while start < len(readouts):
        progress("Reading k-space", start / len(readouts))
        block = readouts[start : start + n_block]
        start += len(block)
        flags, sizes = block["head"]["flags"], np.fromiter(map(len, block["data"]), int)
        n_block = int(np.clip(_BLOCK_BYTES // (4 * sizes.max() + 1), 1, _BLOCK_READOUTS))
        imaging = (flags & _NOT_IMAGING == 0) & (flags & (_CALIBRATION | _ALSO_IMAGING) != _CALIBRATION)
        n_values += sizes[imaging].sum()
        check_size(0, n_values // 4)  # two numbers a sample, and two samples a pixel
        heads.append(block["head"][imaging])
        samples.append(block["data"][imaging])
        chosen.append(imaging)
    if not n_values:
        raise FileError("it holds no imaging readouts.")
    joined = np.concatenate(heads)
    if np.ptp(joined["encoding_space_ref"]) or np.ptp(joined["active_channels"]):
        raise FileError("its readouts differ in their encoded space or their number of coils.")
    if np.ptp(joined["idx"]["set"]):
        raise FileError("its readouts form several sets, as in flow encoding; save one set.")
    return joined, np.concatenate(samples), np.concatenate(chosen)


def centred_lines(heads: np.ndarray, samples: np.ndarray, space: Space) -> np.ndarray:
    """complex64 (readouts, coils, samples), with the centre of k-space at samples // 2 and zeros where none came."""
    if np.ptp(heads["flags"] & _REVERSED):
        raise FileError("it is an echo-planar scan, which needs ghost correction; save complex images.")
    head = heads[0]
    n_coils, n_samples = int(head["active_channels"]), int(head["number_of_samples"])
    lines = np.concatenate(samples).view(np.complex64).reshape(len(heads), n_coils, n_samples)
    lines[..., : head["discard_pre"]] = lines[..., n_samples - int(head["discard_post"]) :] = 0
    if head["flags"] & _REVERSED:
        lines = lines[..., ::-1]
    n_columns, centre = max(space.matrix[0], n_samples), int(head["center_sample"]) or n_samples // 2
    if (n_columns, centre) == (n_samples, n_samples // 2):
        return lines
    return np.roll(np.pad(lines, [(0, 0), (0, 0), (0, n_columns - n_samples)]), n_columns // 2 - centre, axis=2)


def _image_groups(heads: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The readouts of each image. Where no counter tells frames apart, one ends when the order of lines restarts."""
    counters = heads["idx"]
    by_counters = defaultdict(list)
    for index, key in enumerate(counters[["slice", "contrast", "repetition", "phase"]].tolist()):
        by_counters[key].append(index)
    groups = []
    for members in map(np.array, by_counters.values()):
        steps = rows[members] + 2**20 * counters["average"][members].astype(int)
        _, first_seen, step = np.unique(steps, return_index=True, return_inverse=True)
        groups += np.split(members, np.flatnonzero(np.diff(first_seen[step]) <= 0) + 1)
    return sorted(groups, key=lambda group: group[0])


def _reconstruct(heads: np.ndarray, samples: np.ndarray, rows: np.ndarray, space: Space) -> Reconstruction:
    central, n_rows = heads[np.argmax(rows == space.matrix[1] // 2)], space.matrix[1]
    lines = centred_lines(heads, samples, space)
    n_columns = lines.shape[2]
    kspace = np.zeros((n_rows, *lines.shape[1:]), np.complex64)
    for average in np.unique(heads["idx"]["average"]):
        chosen = heads["idx"]["average"] == average
        kspace[rows[chosen]] += lines[chosen]
    kspace /= np.maximum(np.bincount(rows, minlength=n_rows), 1)[:, None, None]
    kspace = fft.ifftshift(kspace, axes=(0, 2))
    coils = fft.fftshift(fft.ifft2(kspace, axes=(0, 2), norm="ortho", overwrite_x=True), axes=(0, 2))
    read_mm, phase_mm, slice_mm = space.field_of_view_mm
    n_shown = max(round(n_columns * space.shown_read_mm / read_mm), 1)
    first = n_columns // 2 - n_shown // 2
    spacing_mm = read_mm / n_columns, phase_mm / n_rows, slice_mm if 0 < slice_mm < math.inf else 1
    return Reconstruction(coils.swapaxes(0, 1)[..., first : first + n_shown], spacing_mm, central)
