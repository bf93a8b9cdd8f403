"""Readouts and images to and from the binary headers of MRD (ISMRMRD version 1), for streams and files alike.

MRD is in LPS millimetres from isocentre, and a position is the centre of the volume. Headers are plain bytes, which
`ismrmrd.Acquisition(header, data)` and `ismrmrd.Image(header, attributes, data=data)` accept.
"""

import math
import struct
from collections.abc import Sequence

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import InputError, LinkError
from BiometricNavLib.geometry import LPS_TO_RAS
from BiometricNavLib.link.mrd_xml import Encoding, attributes_xml, read_attributes
from BiometricNavLib.signals import Readout, ScanImage

SIEMENS_TICK_S = 0.0025

# Fields that nothing here uses are padding: skipped when read, zero when written.
# version, flags, scan counter, time, samples, available and active coils, discarded before and after, centre sample,
# encoding, trajectory dimensions, geometry, line, slice, echo
READOUT_HEADER = struct.Struct("<H Q 4x I I 12x H H H 128x H H H H H 4x 48s 12x H 4x H H 88x")
# version, pixel type, matrix, field of view, channels, geometry, time, image type, series, length of the attributes
IMAGE_HEADER = struct.Struct("<H H 12x 3H 3f H 48s 24x I 12x H 2x H 64x I")
_GEOMETRY = struct.Struct("<12f")  # position, then the read, phase and slice directions

_DAY_S = 86_400.0
_PIXEL_TYPES = dict(enumerate(map(np.dtype, ["<u2", "<i2", "<u4", "<i4", "<f4", "<f8", "<c8", "<c16"]), start=1))
_PIXEL_CODES = {dtype: code for code, dtype in _PIXEL_TYPES.items()}
_MAGNITUDE, _COMPLEX = 1, 5
_NAME_SUFFIXES = {2: " phase", 3: " real", 4: " imaginary"}
_PIXEL_AXES = ("ImageRowDir", "ImageColumnDir", "ImageSliceNormDir")


def _flags(*numbers: int) -> int:
    return sum(1 << number - 1 for number in numbers)


_NOISE, _ALSO_IMAGING, _REVERSED, _NAVIGATOR = _flags(19), _flags(21), _flags(22), _flags(23)
_CALIBRATION = _flags(20)
_NOT_IMAGING = _flags(24, 26, 27, 28, 29, 30, 31)  # phase correction, feedback, dummy scans
_COMPRESSED = _flags(53, 54, 55, 56)


class UnusedMessageError(LinkError):
    """A sound message that holds nothing we can use. The stream can be read on."""


class TickClock:
    """Turns time stamps, in ticks since midnight, into float64 seconds that keep rising past midnight.

    Keep one for a whole procedure, since each scan may arrive on a new connection.
    """

    def __init__(self, tick_s: float) -> None:
        self._tick_s = positive_number("The MRD tick length", tick_s)
        self._last_s: float | None = None

    def seconds(self, ticks: int) -> float:
        """NaN for a stamp of zero, which means none, unless midnight really is at hand."""
        time_s = ticks * self._tick_s
        if self._last_s is not None:
            # The nearest day, not the next: an image may be stamped before the readouts that preceded it.
            time_s += _DAY_S * round((self._last_s - time_s) / _DAY_S)
        if ticks == 0 and (self._last_s is None or not -1 < time_s - self._last_s < 60):
            return math.nan
        self._last_s = time_s
        return time_s


def _ticks(time_s: float, tick_s: float) -> int:
    return 0 if math.isnan(time_s) else round(time_s / tick_s) % round(_DAY_S / tick_s) % 2**32


def _pack_geometry(plane_to_ras: np.ndarray | None) -> bytes:
    if plane_to_ras is None:
        return bytes(_GEOMETRY.size)
    return _GEOMETRY.pack(*(LPS_TO_RAS @ plane_to_ras)[:3, [3, 0, 1, 2]].T.flat)


def _plane_to_ras(geometry: Sequence[float]) -> np.ndarray | None:
    """None unless the three directions are unit vectors at right angles; unset ones are zero."""
    if not math.isfinite(sum(geometry)) or max(map(abs, geometry[3:])) > 2:
        return None
    plane_to_lps = np.eye(4)
    plane_to_lps[:3, [3, 0, 1, 2]] = np.reshape(geometry, (4, 3)).T
    axes = plane_to_lps[:3, :3]
    return LPS_TO_RAS @ plane_to_lps if abs(axes.T @ axes - np.eye(3)).max() < 0.01 else None


def readout_to_mrd(readout: Readout, tick_s: float, encoding: int = 0) -> tuple[bytes, np.ndarray]:
    """The header and the complex64 (coils, samples) data. The field of view goes in the XML header's `encoding`."""
    coils, samples = readout.samples.shape
    flags = _NAVIGATOR if readout.line is None else 0
    counters = (readout.trigger or 0) % 2**32, _ticks(readout.source_time_s, tick_s)
    layout = samples, coils, coils, 0, 0, samples // 2, encoding, 0
    try:
        header = READOUT_HEADER.pack(
            1, flags, *counters, *layout, _pack_geometry(readout.plane_to_ras), readout.line or 0, 0, 0
        )
    except (struct.error, OverflowError) as error:
        raise InputError(f"MRD cannot hold this readout: {error}.") from error
    return header, np.ascontiguousarray(readout.samples, "<c8")


def readout_sizes(header: bytes | bytearray) -> tuple[int, int]:
    """The bytes of trajectory, and of data, that follow a readout's header."""
    _, flags, _, _, samples, _, coils, *_, dimensions, _, _, _, _ = READOUT_HEADER.unpack(header)
    if flags & _COMPRESSED:
        raise LinkError("Compressed MRD readouts are not supported: turn compression off in the sender.")
    return 4 * samples * dimensions, 8 * samples * coils


def readout_from_mrd(
    header: bytes | bytearray, data: np.ndarray, encodings: Sequence[Encoding], clock: TickClock, arrival_time_s: float
) -> Readout | None:
    """None for noise, calibration and the like. Raises UnusedMessageError for a line that a `Readout` cannot place."""
    fields = READOUT_HEADER.unpack(header)
    _, flags, counter, ticks, samples, _, coils, before, after, centre, space, _, geometry, line, *others = fields
    navigator = bool(flags & _NAVIGATOR)
    encoding = encodings[space] if space < len(encodings) else None
    not_imaging = _NOT_IMAGING if flags & _ALSO_IMAGING else _NOT_IMAGING | _CALIBRATION
    if flags & _NOISE or (flags & not_imaging and not navigator):
        return None
    if any(others) and not navigator:
        raise UnusedMessageError("Only the first slice and the first echo of a scan can be used.")
    if encoding and not navigator:
        if encoding.trajectory != "cartesian" or encoding.matrix[2] > 1:
            raise UnusedMessageError("Only the navigators of a 3D or non-Cartesian scan can be used.")
        if encoding.lines_left_out < 0:
            raise UnusedMessageError("Partial Fourier must leave out the first lines, not the last.")
        line += encoding.lines_left_out
    if not coils or centre >= samples or before + after >= samples:
        raise LinkError("An MRD readout is empty, or its centre sample lies outside it.")
    kept = np.zeros((coils, samples), np.complex64)
    kept[:, before : samples - after] = data.reshape(coils, samples)[:, before : samples - after]
    field_of_view_mm = encoding.field_of_view_mm[0] if encoding else math.nan
    return Readout(
        _centred(kept[:, ::-1] if flags & _REVERSED else kept, centre),
        arrival_time_s,
        clock.seconds(ticks),
        counter,
        None if navigator else line,
        field_of_view_mm if 0 < field_of_view_mm < math.inf else math.nan,
        _plane_to_ras(_GEOMETRY.unpack(geometry)),
    )


def _centred(data: np.ndarray, centre: int) -> np.ndarray:
    """Zero-fill an asymmetric echo, which leaves its field of view as it was. A centre of 0 was never set."""
    samples = data.shape[1]
    if centre in (0, samples // 2):
        return data
    half = max(centre, samples - centre)
    return np.pad(data, ((0, 0), (half - centre, half + centre - samples)))


def image_to_mrd(image: ScanImage, tick_s: float) -> tuple[bytes, str, np.ndarray]:
    """The header, the XML attributes and the (1, slices, rows, columns) data."""
    dtype = image.pixels.dtype.newbyteorder("<")
    data = np.ascontiguousarray(image.pixels, dtype if dtype in _PIXEL_CODES else "<f8")[None]
    size = np.array(image.pixels.shape[::-1])
    spacing_mm = np.linalg.norm(image.ijk_to_ras[:3, :3], axis=0)
    plane_to_ras = image.ijk_to_ras / [*np.where(spacing_mm > 0, spacing_mm, 1), 1]
    plane_to_ras[:, 3] = image.ijk_to_ras @ [*(size - 1) / 2, 1]
    attributes = attributes_xml({"SeriesDescription": image.name})
    try:
        geometry = _pack_geometry(plane_to_ras)
        header = IMAGE_HEADER.pack(
            *(1, _PIXEL_CODES[data.dtype], *size, *size * spacing_mm, 1, geometry),
            _ticks(image.source_time_s, tick_s),
            *(_COMPLEX if dtype.kind == "c" else _MAGNITUDE, 0, len(attributes.encode())),
        )
    except (struct.error, OverflowError) as error:
        raise InputError(f"MRD cannot hold this image: {error}.") from error
    return header, attributes, data


def image_layout(header: bytes | bytearray) -> tuple[np.dtype, int]:
    """The type and the number of the pixel values that belong to an image's header."""
    _, code, columns, rows, slices, _, _, _, channels, *_ = IMAGE_HEADER.unpack(header)
    if code not in _PIXEL_TYPES:
        raise LinkError(f"An MRD image has the unknown pixel type {code}.")
    return _PIXEL_TYPES[code], channels * slices * rows * columns


def image_from_mrd(
    header: bytes | bytearray, attributes: bytes, data: np.ndarray, clock: TickClock, arrival_time_s: float
) -> ScanImage:
    """Raises UnusedMessageError for an image of several channels, or one that cannot be placed."""
    _, _, *extent, channels, packed_geometry, ticks, image_type, series, _ = IMAGE_HEADER.unpack(header)
    size, field_of_view_mm = np.array(extent[:3]), np.array(extent[3:])
    if channels != 1 or not size.all():
        raise UnusedMessageError("An image that is empty or has several channels.")
    values = read_attributes(attributes)
    geometry = list(_GEOMETRY.unpack(packed_geometry))
    for start, key in zip((3, 6, 9), _PIXEL_AXES, strict=True):  # These follow any flip or turn of the pixels.
        if key in values:
            try:
                geometry[start], geometry[start + 1], geometry[start + 2] = map(float, values[key])
            except ValueError as error:
                raise LinkError(f"An MRD image's {key} is not three numbers.") from error
    plane_to_ras = _plane_to_ras(geometry)
    if plane_to_ras is None or not all(0 < length_mm < math.inf for length_mm in field_of_view_mm):
        raise UnusedMessageError("An image without directions or a field of view.")
    ijk_to_ras = plane_to_ras * [*field_of_view_mm / size, 1]
    ijk_to_ras[:, 3] = ijk_to_ras @ [*(1 - size) / 2, 1]
    name = " ".join(values.get("SeriesDescription", [f"MRD {series}"])) + _NAME_SUFFIXES.get(image_type, "")
    return ScanImage(data.reshape(size[::-1]), ijk_to_ras, arrival_time_s, clock.seconds(ticks), name)
