"""Image series in NRRD, NIfTI, MetaImage and .npy files, as (frames, slices, rows, columns, components)."""

import gzip
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.numpy_files import open_npy
from BiometricNavLib.files.phase_images import check_size
from BiometricNavLib.files.stored import Storage
from BiometricNavLib.files.units import SECONDS_PER
from BiometricNavLib.registration.images import ijk_to_ras_of

_HEADER_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Volumes:
    values: np.ndarray
    """(frames, slices, rows, columns, components); a complex value is one component."""
    ijk_to_ras: np.ndarray
    times_s: np.ndarray | None = None
    is_placed: bool = False
    has_pixel_size: bool = False


def open_volumes(path: Path) -> Volumes:
    if path.suffix.lower() == ".npy":
        return _npy(path)
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    is_meta = path.suffix.lower() in (".mha", ".mhd")
    header = _nrrd_header(path) if is_nrrd else {}
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO" if is_meta else "NiftiImageIO")
    reader.SetFileName(os.fspath(path))
    try:
        reader.ReadImageInformation()
        size, n_components = reader.GetSize(), reader.GetNumberOfComponents()
        n_repeats = n_components if n_components > 2 else 1
        check_size(math.prod(size[2:]) * n_repeats, math.prod(size) * n_repeats)
        if not (is_nrrd or is_meta):
            header = {key: reader.GetMetaData(key) for key in ("vox_offset", "bitpix", "qform_code", "sform_code")}
            values_per_pixel = 1 if "complex" in sitk.GetPixelIDValueAsString(reader.GetPixelID()) else n_components
            n_bytes = math.prod(size) * values_per_pixel * int(header["bitpix"]) // 8
            _check_length(path, int(float(header["vox_offset"])) + n_bytes)
        image = reader.Execute()
    except RuntimeError as error:
        if "not currently handled" in str(error):
            raise FileError("its axes are not supported; save a 4D complex image, or a sequence of phase.") from error
        raise FileError("it is damaged, cut short or of another kind.") from error
    if len(size) > 4:
        raise FileError(f"it has {len(size)} axes; columns, rows, slices and frames are the most that are read.")
    values = sitk.GetArrayFromImage(image).reshape(*(*size, 1, 1, 1)[3::-1], -1)
    if re.search("list|time", header.get("kinds", "")) and len(values) == 1:
        values = values.swapaxes(0, -1)
    is_placed = "space" in header or "space directions" in header if is_nrrd else is_meta or _has_transform(header)
    is_placed &= len(size) > 2  # SimpleITK drops the third coordinate of a flat image
    has_pixel_size = not is_nrrd or "spacings" in header or "space directions" in header
    return Volumes(values, _ijk_to_ras(image), _sequence_times_s(header, len(values)), is_placed, has_pixel_size)


def _npy(path: Path) -> Volumes:
    with Storage() as storage:
        (array,) = open_npy(path, storage).arrays.values()
        if array.dtype.kind not in "iufc" or len(array.shape) != 3 or min(array.shape) < 1:
            raise FileError(f"it holds {array.dtype.name} {array.shape}, not numbers as (frames, rows, columns).")
        check_size(array.shape[0], math.prod(array.shape))
        return Volumes(array.read()[:, None, :, :, None], np.eye(4))


def _nrrd_header(path: Path) -> dict[str, str]:
    """SimpleITK does not say whether a pixel's values are frames or components."""
    with path.open(encoding="latin-1") as file:
        text = file.read(_HEADER_BYTES).partition("\n\n")[0]
    return dict(re.findall(r"(?m)^([\w ]+):=? ?(.*)$", text))


def _check_length(path: Path, n_bytes: int) -> None:
    """SimpleITK fills what a NIfTI file lacks with zeros."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(n_bytes - 1)
        if not file.read(1):
            raise FileError(f"it is cut short: its header promises {n_bytes:,} bytes.")


def _has_transform(header: dict[str, str]) -> bool:
    return (header["qform_code"], header["sform_code"]) != ("0", "0")


def _ijk_to_ras(image: sitk.Image) -> np.ndarray:
    ijk_to_ras = ijk_to_ras_of(image)
    if not np.isfinite(ijk_to_ras).all() or not np.linalg.det(ijk_to_ras):
        raise FileError("its geometry is not usable.")
    return ijk_to_ras


def _sequence_times_s(header: dict[str, str], n_frames: int) -> np.ndarray | None:
    """The index of a Slicer sequence, if it is time. Slicer labels a plain count of frames as seconds too."""
    stamps = next((value.split() for key, value in header.items() if key.endswith("index values")), [])
    unit = next(iter(re.findall(r'"([^"\s]+)"', header.get("units", ""))), "")
    if len(stamps) != n_frames or unit not in SECONDS_PER or stamps == list(map(str, range(n_frames))):
        return None
    return np.array(stamps, float) * SECONDS_PER[unit]
