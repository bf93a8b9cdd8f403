"""MATLAB files. Arrays keep MATLAB's own shape, and a struct's fields are named `struct.field`.

Version 5 (also written by `-v6` and `-v7`) is walked here because scipy.io.loadmat can only load a variable whole.
"""

import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase, BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.stored import MAX_VARIABLES, PIECE_BYTES, Contents, Location, Storage, StoredArray, inflate

MAX_NESTING = 16
_HEAD_BYTES = 2**12
_MAX_CHUNK_BYTES = 2**28
_ELEMENT_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CLASS_TYPES = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=6))
_COMPRESSED_ELEMENT, _STRUCT_CLASS, _LOGICAL_FLAG, _COMPLEX_FLAG = 15, 2, 0x200, 0x800

_Named = Iterator[tuple[str, StoredArray]]


def open_mat(path: Path, storage: Storage) -> Contents:
    file = storage.open(path)
    version = file.read(128)[124:]
    if version == b"\x00\x02IM":
        found = _hdf5_arrays(path, file, storage)
    elif version in (b"\x00\x01IM", b"\x01\x00MI"):
        found = _Version5("<" if version.endswith(b"IM") else ">", storage).arrays(file)
    else:
        raise FileError("it is not a MATLAB file of version 5 to 7.3; save it with -v7 or -v7.3.")
    arrays = list(islice(found, MAX_VARIABLES + 1))
    if len(arrays) > MAX_VARIABLES:
        raise FileError(f"it holds over {MAX_VARIABLES:,} variables.")
    return Contents(dict(arrays), usual_sample_axis=None)


class _Version5:
    def __init__(self, byte_order: str, storage: Storage) -> None:
        self._order = byte_order
        self._storage = storage

    def arrays(self, file: BufferedIOBase) -> _Named:
        offset, end = 128, file.seek(0, 2)
        while offset < end:
            file.seek(offset)
            kind, n_bytes = self._tag(file)
            if offset + 8 + n_bytes > end:
                raise FileError("it is cut short.")
            if kind == _COMPRESSED_ELEMENT:
                head = next(inflate(file, offset + 8, _HEAD_BYTES))
                unpacked_bytes = 8 + self._tag(BytesIO(head))[1]
                yield from self._matrix(head, partial(self._storage.unpack, inflate(file, offset + 8), unpacked_bytes))
            else:
                yield from self._matrix_at(file, offset)
            offset += 8 + n_bytes

    def _tag(self, stream: BufferedIOBase) -> tuple[int, int]:
        """Return an element's type and size. An element of up to four bytes has both in one word."""
        (word,) = struct.unpack(self._order + "I", stream.read(4))
        return (word & 0xFFFF, word >> 16) if word >> 16 else (word, *struct.unpack(self._order + "I", stream.read(4)))

    def _element(self, stream: BufferedIOBase) -> bytes:
        start = stream.tell()
        content = stream.read(min(self._tag(stream)[1], PIECE_BYTES))
        stream.seek((start - stream.tell()) % 8, 1)
        return content

    def _matrix_at(self, file: BufferedIOBase, offset: int, path: tuple[str, ...] = ()) -> _Named:
        file.seek(offset)
        return self._matrix(file.read(_HEAD_BYTES), lambda: (file, offset), path)

    def _matrix(self, head: bytes, locate: Callable[[], Location], path: tuple[str, ...] = ()) -> _Named:
        stream = BytesIO(head)
        if self._tag(stream)[1] == 0:
            return
        (flags,) = struct.unpack_from(self._order + "I", self._element(stream))
        matlab_class = flags & 0xFF
        if flags & _LOGICAL_FLAG or matlab_class not in (_STRUCT_CLASS, *_CLASS_TYPES):
            return
        shape = tuple(np.frombuffer(self._element(stream), self._order + "i4").tolist())
        own_name = self._element(stream).decode("latin-1")
        path = path or (own_name,)

        def locate_rest() -> Location:
            file, offset = locate()
            return file, offset + stream.tell()

        if matlab_class == _STRUCT_CLASS:
            if math.prod(shape) == 1 and len(path) <= MAX_NESTING:
                yield from self._fields(*locate_rest(), path)
        elif path[0]:  # MATLAB keeps its objects' private data in a variable without a name
            kind, n_bytes = self._tag(stream)
            packed = np.dtype(self._order + _ELEMENT_TYPES[kind])  # whole doubles are saved as narrower integers
            if n_bytes != packed.itemsize * math.prod(shape):
                raise FileError(f"it is damaged: the size of {'.'.join(path)} does not fit its shape.")
            dtype = np.dtype(complex if flags & _COMPLEX_FLAG else _CLASS_TYPES[matlab_class])
            yield ".".join(path), StoredArray(shape, dtype, locate_rest, fortran_order=True, packed_dtype=packed)

    def _fields(self, file: BufferedIOBase, offset: int, path: tuple[str, ...]) -> _Named:
        file.seek(offset)
        (name_bytes,) = struct.unpack(self._order + "i", self._element(file))
        names = np.frombuffer(self._element(file), f"S{name_bytes}")
        offset = file.tell()
        for name in names:
            file.seek(offset)
            n_bytes = self._tag(file)[1]
            yield from self._matrix_at(file, offset, (*path, name.split(b"\0")[0].decode("latin-1")))
            offset += 8 + n_bytes


def _hdf5_arrays(path: Path, file: BufferedIOBase, storage: Storage) -> _Named:
    import h5py

    def locate(dataset: Any) -> Location:
        if (offset := dataset.id.get_offset()) is not None and dataset.id.get_storage_size():
            return file, offset
        if math.prod(dataset.chunks or ()) * dataset.dtype.itemsize > _MAX_CHUNK_BYTES:
            raise FileError(f"it is stored in chunks of over {_MAX_CHUNK_BYTES:,} bytes.")
        # Chunks may run across the shots, and reading in place would unpack each again for every block of shots.
        return storage.unpack(_slabs(dataset), dataset.nbytes)

    root = storage.enter_context(h5py.File(path, "r", locking=False))
    names: list[str] = []
    root.visit(names.append)
    for name in names:
        item = root[name]
        if name.startswith("#") or not isinstance(item, h5py.Dataset) or item.external or item.is_virtual:
            continue
        if item.attrs.get("MATLAB_class") in (b"char", b"logical", b"cell") or item.attrs.get("MATLAB_empty"):
            continue
        dtype = np.dtype(complex) if item.dtype.names == ("real", "imag") else item.dtype
        if item.shape:
            yield name.replace("/", "."), StoredArray(item.shape[::-1], dtype, partial(locate, item), True)


def _slabs(dataset: Any) -> Iterator[bytes]:
    """Yield a dataset's bytes in order, in bounded pieces."""
    strides = [dataset.dtype.itemsize * math.prod(dataset.shape[axis + 1 :]) for axis in range(dataset.ndim)]
    axis = next(axis for axis, stride in enumerate(strides) if stride <= 8 * PIECE_BYTES)
    step = 8 * PIECE_BYTES // strides[axis]
    for outer in np.ndindex(dataset.shape[:axis]):
        for start in range(0, dataset.shape[axis], step):
            yield dataset[*outer, start : start + step].tobytes()
