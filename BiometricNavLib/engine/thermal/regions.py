"""Regions with limits on temperature and dose, and regions of fat. This file needs only numpy."""

import base64
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from BiometricNavLib.arrays import positive_number, real_array
from BiometricNavLib.engine.thermal.grid import Grid
from BiometricNavLib.errors import InputError
from BiometricNavLib.thermometry.dose import DoseMeter
from BiometricNavLib.thermometry.frame import Frame

MAX_REGIONS, MAX_VOXELS = 32, 2**22
"""The voxels are those of the box around one region."""
MEASURED_SHARE = 0.9
_LIMITS = ("max_change_c", "max_dose_cem43")
_KEYS = ("name", "mask", "ijk_to_organ", "frame", *_LIMITS)


def checked_regions(regions: object) -> list[dict[str, Any]]:
    """Each with every key, and with its mask cropped."""
    if not isinstance(regions, list | tuple) or len(regions) > MAX_REGIONS:
        raise InputError(f"The regions must be a list of at most {MAX_REGIONS}.")
    checked = [_checked(region) for region in regions]
    if len({region["name"] for region in checked}) < len(checked):
        raise InputError("Each region needs a name of its own.")
    return checked


def moved_regions(regions: list[dict[str, Any]], old_to_new: np.ndarray) -> list[dict[str, Any]]:
    """Those in the scanner frame stay."""
    return [
        each | {"ijk_to_organ": old_to_new @ each["ijk_to_organ"]} if each["frame"] == "organ" else each
        for each in regions
    ]


def _checked(region: object) -> dict[str, Any]:
    if not isinstance(region, dict) or not set(_KEYS[:3]) <= region.keys() <= set(_KEYS):
        raise InputError(f"A region has the keys {', '.join(_KEYS[:3])}, and may have {', '.join(_KEYS[3:])}.")
    name, frame = str(region["name"]), region.get("frame", "organ")
    limits = {key: None if region.get(key) is None else positive_number(key, region[key]) for key in _LIMITS}
    mask, matrix = cropped_mask(name, region["mask"], region["ijk_to_organ"])
    if frame not in ("organ", "scanner"):
        raise InputError(f'The frame of {name!r} must be "organ" or "scanner", not {frame!r}.')
    if not any(limits.values()):
        raise InputError(f"The region {name!r} needs {' or '.join(_LIMITS)}.")
    return {"name": name, "mask": mask, "ijk_to_organ": matrix, "frame": frame, **limits}


def cropped_mask(name: str, given_mask: Any, ijk_to_organ: Any) -> tuple[np.ndarray, np.ndarray]:
    mask, matrix = real_array("A mask", given_mask), real_array("ijk_to_organ", ijk_to_organ).astype(float)
    if mask.ndim != 3 or not mask.any():
        raise InputError(f"The mask of {name!r} must be (slices, rows, columns), and not empty.")
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise InputError(f"The ijk_to_organ of {name!r} must be an invertible 4 x 4 matrix.")
    filled = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    mask = mask[*(slice(each[0], each[-1] + 1) for each in filled)]
    if mask.size > MAX_VOXELS:
        raise InputError(f"The region {name!r} spans over {MAX_VOXELS:,} voxels: use a coarser mask.")
    matrix[3] = 0, 0, 0, 1
    matrix[:, 3] = matrix @ [*(each[0] for each in filled[::-1]), 1]
    return mask != 0, matrix


def packed_fat(fat: object) -> dict[str, Any]:
    """A map of fat as plain values, small enough for an event of the record."""
    if not isinstance(fat, dict) or fat.keys() != {"mask", "ijk_to_organ"}:
        raise InputError("The fat is given as a mask and its ijk_to_organ.")
    mask, matrix = cropped_mask("fat", fat["mask"], fat["ijk_to_organ"])
    bits = base64.b64encode(np.packbits(mask).tobytes()).decode()
    return {"bits": bits, "shape": list(mask.shape), "ijk_to_organ": matrix.tolist()}


def fat_on(grid: Grid, packed: dict[str, Any]) -> np.ndarray:
    source = Grid(tuple(packed["shape"]), np.array(packed["ijk_to_organ"]))
    mask = np.unpackbits(np.frombuffer(base64.b64decode(packed["bits"]), np.uint8), count=math.prod(source.shape))
    return _touched(grid, mask.reshape(source.shape) != 0, source)[0]


def fat_in_images(packed: dict[str, Any], shape: tuple[int, ...], ijk_to_ras: np.ndarray) -> np.ndarray:
    """A `fat_mask` for stored images of (rows, columns) or (slices, rows, columns)."""
    return fat_on(Grid((1, *shape)[-3:], ijk_to_ras), packed).reshape(shape)


def _touched(grid: Grid, mask: np.ndarray, own: Grid) -> tuple[np.ndarray, float]:
    """The pixels that a mask touches, and the share of what lies in the slices that is within their edges."""
    pixels = grid.resampled(mask, own)
    # A region thinner than a pixel may hold no pixel's centre.
    indices, within = grid.nearest(own.points_mm(np.argwhere(mask)))
    inside = within.all(axis=1)
    pixels[*indices[inside].T] = True
    return pixels, inside.sum() / within[:, 0].sum() if within[:, 0].any() else 1.0


@dataclass(frozen=True)
class Reading:
    change_c: float
    dose_cem43: float
    """The upper bound. Both are the highest in the region, and NaN if none of it is measured."""
    uncovered: str
    excess: str


@dataclass(eq=False)
class Region:
    name: str
    mask: np.ndarray
    ijk_to_organ: np.ndarray
    frame: str
    max_change_c: float | None
    max_dose_cem43: float | None
    hottest: DoseMeter | None = None
    """In the scanner frame the region slides over the organ's map, so its hottest point has a dose of its own."""
    _seen: tuple[Grid, np.ndarray, float] | None = field(default=None, init=False)

    def read(self, frame: Frame, grid: Grid, organ_to_scanner: np.ndarray, body_c: float, interval_s: float) -> Reading:
        if self.frame == "scanner" and frame.valid:
            grid = Grid(grid.shape, organ_to_scanner @ grid.ijk_to_organ)
        if self._seen is None or self._seen[0] is not grid:
            self._seen = grid, *_touched(grid, self.mask, Grid(self.mask.shape, self.ijk_to_organ))
        _, pixels, in_view = self._seen
        change_c, uncertainty_c, dose = (
            np.fmax.reduce(values[pixels], initial=np.nan)
            for values in (frame.change_c, frame.uncertainty_c, frame.dose_upper_cem43)
        )
        if self.frame == "scanner":
            self.hottest = self.hottest or DoseMeter((1,), body_c, frame.time_s)
            self.hottest.add(np.array([change_c]), np.array([uncertainty_c]), frame.time_s, interval_s)
            dose = np.fmax(dose, self.hottest.read(frame.time_s)[2, 0])
        uncovered = excess = ""
        if not pixels.any():
            uncovered = f"the region {self.name!r} is outside the image"
        elif (share := in_view * frame.measured[pixels].mean()) < MEASURED_SHARE:
            uncovered = f"only {share:.0%} of the region {self.name!r} is measured"
        if change_c > (self.max_change_c or math.inf):
            excess = f"{self.name!r} has warmed by {change_c:.1f} C, over its limit of {self.max_change_c:g}."
        elif dose > (self.max_dose_cem43 or math.inf):
            excess = f"{self.name!r} may have had {dose:.3g} CEM43 minutes, over its limit of {self.max_dose_cem43:g}."
        return Reading(float(change_c), float(dose), uncovered, excess)
