"""Open one DICOM file, and decode its grey frames as they are stored."""

import re
import struct
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.filereader import read_file_meta_info
from pydicom.pixels import iter_pixels

from BiometricNavLib.errors import BiometricNavError, FileError
from BiometricNavLib.files.native import native_io
from BiometricNavLib.files.stored import inflate, unpacked_bytes

_JPEG = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
_JPEG_2000 = (uid.JPEG2000, uid.JPEG2000Lossless)
_PIXEL_TAGS = ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")
_END_OF_IMAGE = b"\xff\xd9"
_META_START = 144
_CORRUPT = re.compile(r"Corrupt JPEG data: (?!1 extraneous)")
"""The decoder's only sign of damage. One spare byte is how some encoders reach an even length."""
_START_OF_TILE, _START_OF_DATA, _STYLE_WITHOUT_PRECINCTS = b"\xff\x90", b"\xff\x93", b"\xff\x52\x00\x0c"
_PACKET_MARKERS = re.compile(rb"(?s)\xff(?:\x91\x00\x04..|\x92)")
_MARKER = re.compile(rb"\xff[\x90-\xff]")
_BLANK_SECTOR = bytes(512)


@contextmanager
def damage_as(words: str) -> Iterator[None]:
    """pydicom raises many kinds of error, and its messages and warnings can quote a tag that names the patient."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (BiometricNavError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise FileError(words) from error


def open_dicom(path: Path, **options: Any) -> Dataset | None:
    """None for a file of another kind. The options are `dcmread`'s."""
    with path.open("rb") as file:
        head = file.read(1024)
        if head[128:132] != b"DICM":
            return None
        if uid.DeflatedExplicitVRLittleEndian.encode() in head:  # pydicom would inflate it whole, whatever its size
            start = _META_START + read_file_meta_info(path).FileMetaInformationGroupLength
            unpacked_bytes(inflate(file, start, wbits=-zlib.MAX_WBITS), path)
    return dcmread(path, **options)


def stored_frames(dataset: Dataset) -> Iterator[np.ndarray]:
    """Each frame as (rows, columns), with no rescaling or table applied. Call it within `damage_as`."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in (*_JPEG, *_JPEG_2000):
        return _decoded_by_gdcm(dataset)
    if syntax.is_compressed and syntax != uid.RLELossless:
        raise FileError(f"its pixels are compressed as {syntax.name}, which is not read; export them uncompressed.")
    padded = dataset.Rows * dataset.Columns + 1  # More than a byte too many is damage.
    warnings.filterwarnings("error", f"The decoded RLE segment contains non-conformant padding - (?!{padded} )")
    return iter_pixels(dataset)


def _decoded_by_gdcm(dataset: Dataset) -> Iterator[np.ndarray]:
    """pydicom has no decoder of lossless or 12-bit JPEG. SimpleITK's gets the pixels alone, so it changes no value."""
    import SimpleITK as sitk  # noqa: N813

    bare = Dataset({dataset[keyword].tag: dataset[keyword] for keyword in _PIXEL_TAGS})
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = uid.XRayAngiographicImageStorage, uid.generate_uid()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    frames = generate_frames(dataset.PixelData, number_of_frames=int(dataset.get("NumberOfFrames") or 1))
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(frames):
            if _END_OF_IMAGE not in frame[-16:] or not _fits(frame, bare):
                raise FileError(f"its compressed frame {number} is damaged or cut short.")
            bare.add_new("PixelData", "OB", encapsulate([frame]))
            bare.save_as(scratch := Path(folder, "frame.dcm"), enforce_file_format=True)
            with native_io() as complaints:
                image = sitk.ReadImage(scratch, imageIO="GDCMImageIO")
            if any(map(_CORRUPT.match, complaints)):
                raise FileError(f"its compressed frame {number} is damaged; copy or export the file again.")
            yield sitk.GetArrayFromImage(image).reshape(bare.Rows, bare.Columns)


def _fits(frame: bytes, tags: Dataset) -> bool:
    """Whether a frame's own header agrees with the tags. GDCM trusts both, and garbles or crashes otherwise."""
    if tags.file_meta.TransferSyntaxUID in _JPEG_2000:
        size = re.escape(struct.pack(">4I", tags.Columns, tags.Rows, 0, 0))
        start = re.search(rb"(?s)\xff\x51\x00\x29.." + size + rb".{8}\x00{9}\x01(.)", frame)
        return start is not None and ord(start[1]) & 0x7F < tags.BitsAllocated and _is_coded(frame, start.start())
    size = re.escape(struct.pack(">HHB", tags.Rows, tags.Columns, 1))
    start = re.search(rb"(?s)\xff[\xc0\xc1\xc3\xf7]\x00\x0b(.)" + size, frame)
    return start is not None and ord(start[1]) <= tags.BitsAllocated


def _is_coded(frame: bytes, at: int) -> bool:
    """Whether a JPEG 2000 coder could have written all from the marker `at` on. The decoder takes any bytes for data.

    Its segments and tiles lead to its end, and its data hold no marker. Only empty precincts give long runs of zeros.
    """
    end, tile_end, has_precincts = frame.rindex(_END_OF_IMAGE), 0, _STYLE_WITHOUT_PRECINCTS not in frame
    while at < end and frame[at] == 0xFF:
        if frame.startswith(_START_OF_TILE, at):
            length = int.from_bytes(frame[at + 6 : at + 10])
            tile_end = at + length if length else end
        if frame.startswith(_START_OF_DATA, at):
            data = _PACKET_MARKERS.sub(b".", frame[at + 2 : tile_end]).rstrip(b"\0")
            if tile_end <= at or _MARKER.search(data) or (_BLANK_SECTOR in data and not has_precincts):
                return False
            at = tile_end
        else:
            at += 2 + int.from_bytes(frame[at + 2 : at + 4])
    return at == end
