"""NRRD and MetaImage files, with the fields that the PLUS toolkit adds to its sequences.

Axes run from slowest to fastest, as in SimpleITK's and Slicer's arrays. Headers are parsed here because SimpleITK and
pynrrd load compressed data whole.
"""

import bz2
import gzip
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.stored import PIECE_BYTES, Contents, Location, Storage, StoredArray, inflate, pieces_of
from BiometricNavLib.files.units import SECONDS_PER

MAX_LINE_BYTES = 2**16
MAX_HEADER_FIELDS = 10_000
"""Not counting the fields of a sequence's frames."""

_C_TYPES = {"char": "i1", "short": "i2", "int": "i4", "long": "i4", "longlong": "i8"}
_C_TYPES |= {f"int{8 * size}": f"i{size}" for size in (1, 2, 4, 8)}
_TYPES = _C_TYPES | {f"u{name}": f"u{code[1]}" for name, code in _C_TYPES.items()} | {"float": "f4", "double": "f8"}
_NOT_RF = {
    "BRIGHTNESS": "B-mode (brightness) images",
    "RGB_COLOR": "colour images",
    "RF_IQ_LINE": "demodulated I/Q data",
    "RF_I_LINE_Q_LINE": "demodulated I/Q data",
}


class _Header(dict[str, str]):
    """Fields by name, in lower case without spaces. Of each frame's fields only time and status are kept."""

    def __init__(self, file: BufferedIOBase, separator: str) -> None:
        self.times_s: dict[int, float] = {}
        self.invalid: set[int] = set()
        while "elementdatafile" not in self:
            raw = file.readline(MAX_LINE_BYTES)
            line = raw.decode(errors="replace").strip()
            if not raw or (not line and separator == ":"):
                break
            key, found, value = line.partition(separator)
            if found and not line.startswith("#"):
                self._add(key.lower().replace(" ", ""), value.removeprefix("=").strip())
            if len(raw) == MAX_LINE_BYTES or len(self) > MAX_HEADER_FIELDS or (not found and line[:1] not in "#"):
                raise FileError("its header is damaged or of another kind.")

    def _add(self, key: str, value: str) -> None:
        if not (match := re.fullmatch(r"seq_frame(\d+)_(.*)", key)):
            self[key] = value
        elif match[2] == "timestamp":
            with suppress(ValueError):
                self.times_s[int(match[1])] = float(value)
        elif match[2] in ("imagestatus", "status") and value.upper() != "OK":
            self.invalid.add(int(match[1]))

    def __missing__(self, key: str) -> str:
        raise FileError(f"its header is cut short or lacks the field '{key}'.")

    def flag(self, key: str) -> bool:
        return self.get(key, "").lower() in ("true", "1")


def open_metaimage(path: Path, storage: Storage) -> Contents:
    file = storage.open(path)
    header = _Header(file, "=")
    shape = _shape(header["dimsize"])
    frame_axis = 0 if len(shape) > 2 else None
    if (n_channels := int(header.get("elementnumberofchannels", 1))) > 1:
        shape += (n_channels,)
    big_endian = header.flag("binarydatabyteordermsb") or header.flag("elementbyteordermsb")
    dtype = _dtype(re.sub("MET_|_ARRAY|_", "", header["elementtype"]), big_endian)
    if header["elementdatafile"].upper() != "LOCAL":
        file = _data_file(path, header["elementdatafile"], storage)
    start, skip, n_bytes = file.tell(), int(header.get("headersize", 0)), math.prod(shape) * dtype.itemsize
    start = skip if skip > 0 else start

    def locate() -> Location:
        if header.flag("compresseddata"):
            return storage.unpack(inflate(file, start), n_bytes)
        if "binarydata" in header and not header.flag("binarydata"):
            return storage.unpack(_text_pieces(file, dtype), n_bytes)
        return file, file.seek(0, os.SEEK_END) - n_bytes if skip < 0 else start

    channel_axis = len(shape) - 1 if n_channels > 1 else None
    return _contents(header, StoredArray(shape, dtype, locate), frame_axis, channel_axis)


def open_nrrd(path: Path, storage: Storage) -> Contents:
    file = storage.open(path)
    if not file.readline(MAX_LINE_BYTES).startswith(b"NRRD000"):
        raise FileError("it is not a NRRD file.")
    header = _Header(file, ":")
    shape, encoding = _shape(header["sizes"]), header["encoding"].lower()
    dtype = _dtype(re.sub(r"nsigned |signed |_t$| int$| ", "", header["type"].replace("unsigned int", "uint")), False)
    if encoding not in ("ascii", "text", "txt") and dtype.itemsize > 1 and header["endian"].lower() == "big":
        dtype = dtype.newbyteorder(">")
    if "datafile" in header:
        file = _data_file(path, header["datafile"], storage)
    for _ in range(min(int(header.get("lineskip", 0)), MAX_HEADER_FIELDS)):
        file.readline(MAX_LINE_BYTES)
    array = StoredArray(shape, dtype, _nrrd_locator(file, header, math.prod(shape), dtype, storage))

    kinds = header.get("kinds", "").lower().split()[::-1]
    frame_axis = next((axis for axis, kind in enumerate(kinds) if kind == "list"), 0 if header.times_s else None)
    channel_axis = kinds.index("vector") if "vector" in kinds else None
    if "complex" in kinds:
        raise FileError("it holds complex (I/Q) data, not real RF echoes.")
    units = re.findall(r'"([^"]*)"', header.get("units", ""))[::-1]
    steps = zip(map(float, header.get("spacings", "").split()[::-1]), units, strict=False)
    rates = {
        i: 1 / (step * SECONDS_PER[unit]) for i, (step, unit) in enumerate(steps) if step > 0 and unit in SECONDS_PER
    }
    return replace(_contents(header, array, frame_axis, channel_axis), axis_rates_hz=rates)


def _nrrd_locator(
    file: BufferedIOBase, header: _Header, count: int, dtype: np.dtype, storage: Storage
) -> Callable[[], Location]:
    encoding, skip, n_bytes = header["encoding"].lower(), int(header.get("byteskip", 0)), count * dtype.itemsize

    def locate() -> Location:
        if encoding == "raw":
            return file, file.seek(0, os.SEEK_END) - n_bytes if skip < 0 else file.tell() + skip
        if encoding in ("ascii", "text", "txt") and skip == 0:
            return storage.unpack(_text_pieces(file, dtype), n_bytes)
        if encoding not in ("gzip", "gz", "bzip2", "bz2") or skip < 0:
            raise FileError(f"the encoding '{encoding}' with byte skip {skip} is not supported; use raw or gzip.")
        with gzip.GzipFile(fileobj=file) if encoding.startswith("gz") else bz2.BZ2File(file) as stream:
            scratch, offset = storage.unpack(pieces_of(stream.read), skip + n_bytes)
        return scratch, offset + skip

    return locate


def _contents(header: _Header, array: StoredArray, frame_axis: int | None, channel_axis: int | None) -> Contents:
    if (image_type := header.get("ultrasoundimagetype", "").upper()) in _NOT_RF:
        raise FileError(f"it holds {_NOT_RF[image_type]}, not real RF echoes; record with the image type RF_REAL.")
    spatial = [axis for axis in range(len(array.shape)) if axis not in (frame_axis, channel_axis)]
    # PLUS names the directions of x and then y; Far and Near run along the beam.
    orientation = header.get("ultrasoundimageorientation", "").upper()[:2]
    along_beam = re.search("[FN]", orientation) if image_type == "RF_REAL" else None
    return Contents(
        {"the image": array},
        header,
        usual_sample_axis=spatial[-1],
        sample_axis=spatial[-1 - along_beam.start()] if along_beam else None,
        frame_axis=frame_axis,
        channel_axis=channel_axis,
        deepest_first=along_beam is not None and along_beam[0] == "N",
        frame_times_s=header.times_s,
        invalid_frames=frozenset(header.invalid),
    )


def _shape(sizes: str) -> tuple[int, ...]:
    return tuple(int(size) for size in reversed(sizes.split()))


def _dtype(name: str, big_endian: bool) -> np.dtype:
    if name.lower() not in _TYPES:
        raise FileError(f"its pixel type '{name}' is not supported.")
    return np.dtype((">" if big_endian else "<") + _TYPES[name.lower()])


def _data_file(header_path: Path, name: str, storage: Storage) -> BufferedIOBase:
    if re.match(r"LIST\b|.*%\d*d\S* +-?\d", name):
        raise FileError("its data are spread over several files; save them as one.")
    folder = header_path.absolute().parent
    path = Path(os.path.normpath(folder / name))
    if not path.is_relative_to(os.path.normpath(folder)):
        raise FileError(f"its data file {name!r} lies outside the header's folder; put the two together.")
    if not path.is_file():
        raise FileError(f"its data file {name!r} is missing.")
    return storage.open(path)


def _text_pieces(file: BufferedIOBase, dtype: np.dtype) -> Iterator[bytes]:
    while lines := file.readlines(PIECE_BYTES // 4):
        yield np.array(b" ".join(lines).split()).astype(dtype).tobytes()
