"""The mapping table's file: a NumPy .npz archive of its arrays, with everything else as JSON in `header`."""

import io
import json
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from typing import IO, Any, TypeVar, get_args, get_type_hints

import numpy as np

from BiometricNavLib.errors import FileError

FORMAT = "BiometricNav mapping table"
VERSION = 1
MAX_BYTES = 2**31

_Table = TypeVar("_Table")


def encode(table: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def flatten(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = value
            return {"array": path}
        if is_dataclass(value):
            parts = {part.name: flatten(getattr(value, part.name), f"{path}.{part.name}") for part in fields(value)}
            return {"class": type(value).__name__, "fields": parts}
        if isinstance(value, dict):
            return {"items": {key: flatten(item, f"{path}.{key}") for key, item in value.items()}}
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps({"format": FORMAT, "version": VERSION, "table": flatten(table, "table")})
    content = io.BytesIO()
    np.savez(content, header=np.array(header), **arrays)
    return content.getvalue()


def decode(kind: type[_Table], file: IO[bytes], name: str) -> _Table:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise FileError(f"{name} is not a mapping table: it unpacks to over {MAX_BYTES // 2**30} GB.")
            # NumPy would parse a damaged member before reaching its checksum, and might never reach it.
            if archive.testzip():
                raise zipfile.BadZipFile
        file.seek(0)
        with np.load(file) as arrays:
            header = json.loads(arrays["header"].item()) if "header" in arrays else {}
            if header.get("format") != FORMAT:
                raise FileError(f"{name} is not a mapping table. Make one with `biometricnav train`.")
            if header["version"] > VERSION:
                raise FileError(f"{name} is a table of format {header['version']}: it needs a newer BiometricNav.")
            return _rebuild(header["table"], kind, arrays)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise FileError(f"{name} is not a mapping table, or is damaged or cut short.") from error


def _rebuild(node: Any, hint: Any, arrays: Any) -> Any:
    """Only the classes that the table's own annotations name can be made."""
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "items" in node:
        return {key: _rebuild(item, None, arrays) for key, item in node["items"].items()}
    kind = {option.__name__: option for option in get_args(hint) or [hint]}[node["class"]]
    hints = get_type_hints(kind)
    return kind(**{name: _rebuild(part, hints[name], arrays) for name, part in node["fields"].items()})
