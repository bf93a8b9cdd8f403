"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import struct
from collections.abc import Callable
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from numpy.lib import format as npy

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.stored import MAX_VARIABLES, Contents, Location, Storage, StoredArray, pieces_of


def open_npy(path: Path, storage: Storage) -> Contents:
    file = storage.open(path)
    return Contents({"the array": _array(file, lambda: (file, 0))})


def open_npz(path: Path, storage: Storage) -> Contents:
    file = storage.open(path)
    archive = storage.enter_context(ZipFile(file))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if len(members) > MAX_VARIABLES:
        raise FileError(f"it holds over {MAX_VARIABLES:,} variables.")
    arrays = {}
    for member in members:
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise FileError("it is compressed in a way that numpy.savez_compressed does not use.")
        with archive.open(member) as stream:
            arrays[member.filename[:-4]] = _array(stream, partial(_locate_member, file, archive, member, storage))
    return Contents(arrays)


def _array(stream: Any, locate_header: Callable[[], Location]) -> StoredArray:
    major, _ = npy.read_magic(stream)
    if major > 1 and int.from_bytes(stream.peek(4)[:4], "little") > 2**16:
        raise FileError("its header is too long for an array of numbers.")
    shape, fortran_order, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)
    header_bytes = stream.tell()

    def locate() -> Location:
        file, offset = locate_header()
        return file, offset + header_bytes

    return StoredArray(shape or (1,), dtype, locate, fortran_order)


def _locate_member(file: BufferedIOBase, archive: ZipFile, member: ZipInfo, storage: Storage) -> Location:
    if member.compress_type == ZIP_DEFLATED:
        with archive.open(member) as stream:
            return storage.unpack(pieces_of(stream.read), member.file_size)
    file.seek(member.header_offset)
    name_bytes, extra_bytes = struct.unpack("<26xHH", file.read(30))
    return file, file.tell() + name_bytes + extra_bytes
