"""XA files as vendors write them, with a lossless JPEG encoder written from ITU T.81."""

import io
import struct

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate


def lossless_jpeg(frame, bits):
    """Process 14 with the first predictor. Each size of difference has a code of five bits."""
    values = frame.astype(int)
    predicted = np.column_stack([np.r_[2 ** (bits - 1), values[:-1, 0]], values[:, :-1]])
    stream = ""
    for difference in (values - predicted).ravel().tolist():
        size = abs(difference).bit_length()
        stream += f"{size:05b}" + (f"{(difference - (difference < 0)) % 2**size:0{size}b}" if size else "")
    stream += "1" * (-len(stream) % 8)
    scan = int(stream, 2).to_bytes(len(stream) // 8).replace(b"\xff", b"\xff\x00")
    segments = {
        0xC3: struct.pack(">BHHB3B", bits, *frame.shape, 1, 1, 0x11, 0),
        0xC4: bytes([0, 0, 0, 0, 0, 17, *[0] * 11, *range(17)]),
        0xDA: bytes([1, 1, 0, 1, 0, 0]),
    }
    header = b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments.items())
    return b"\xff\xd8" + header + scan + b"\xff\xd9"


def _by_pillow(frame, kind, **options):
    Image.fromarray(frame).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


_ENCODERS = {
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGBaseline8Bit: lambda frame, _: _by_pillow(frame, "JPEG", quality=100),
    uid.JPEG2000Lossless: lambda frame, _: _by_pillow(frame, "JPEG2000", no_jp2=True),
}


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def write_xa(path, frames, syntax=uid.ExplicitVRLittleEndian, fragments=1, **tags):
    """A tag that is None is left out."""
    bits = 8 if frames.itemsize == 1 else 12
    dataset = item(SOPClassUID=uid.XRayAngiographicImageStorage, Modality="XA", PatientName="Secret^Name")
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(frames, "MONOCHROME2", bits)
    if syntax in _ENCODERS:
        encoded = [_ENCODERS[syntax](frame, bits) for frame in frames]
        dataset.PixelData = encapsulate(encoded, fragments, has_bot=fragments == 1)
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    for keyword, value in ({"FrameTime": 250} | tags).items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    dataset.save_as(path, enforce_file_format=True)
    return path
