"""Write a map of one slice, or its frames in time, as NRRD that Slicer loads in place."""

import os
import zlib

import numpy as np

from BiometricNavLib.atomic import atomic_path
from BiometricNavLib.geometry import LPS_TO_RAS

FORMAT_VERSION = 1


def write_map(
    path: str | os.PathLike[str],
    values: np.ndarray,
    ijk_to_ras: np.ndarray,
    content: str,
    times_s: np.ndarray | None = None,
    index: tuple[str, str] = ("time", "s"),
) -> None:
    """Write (rows, columns) as a volume or, given their times, (frames, rows, columns) as a sequence of volumes.

    `index` names and gives the unit of the frames' values. The header is written here because SimpleITK cannot
    mark an axis as a list of frames.
    """
    *axes, origin = (f"({x!r},{y!r},{z!r})" for x, y, z in (LPS_TO_RAS @ ijk_to_ras)[:3].T.tolist())
    sizes, kinds, sequence = [*values.shape[:-3:-1], 1], ["domain"] * 3, []
    if times_s is not None:
        sizes, kinds, axes = [len(values), *sizes], ["list", *kinds], ["none", *axes]
        values = np.moveaxis(values, 0, -1)
        sequence = [
            f'labels: "{index[0]}" "" "" ""',
            f'units: "{index[1]}" "" "" ""',
            "axis 0 index type:=numeric",
            f"axis 0 index values:={' '.join(f'{time_s:.4f}' for time_s in times_s)}",
        ]
    header = [
        "NRRD0005",
        "type: float",
        f"dimension: {len(sizes)}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, sizes))}",
        f"space directions: {' '.join(axes)}",
        f"space origin: {origin}",
        f"kinds: {' '.join(kinds)}",
        f"content: {content}",
        "endian: little",
        "encoding: gzip",
        *sequence,
        f"BiometricNav map version:={FORMAT_VERSION}",
    ]
    packer = zlib.compressobj(1, wbits=zlib.MAX_WBITS | 16)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.write("\n".join([*header, "\n"]).encode())
        file.writelines(packer.compress(row.astype("<f4").tobytes()) for row in values)
        file.write(packer.flush())
