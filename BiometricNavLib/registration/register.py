"""Put a plan back in place after the patient has moved."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.errors import InputError
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.registration.default import register_default
from BiometricNavLib.registration.images import checked_image
from BiometricNavLib.registration.methods import METHODS
from BiometricNavLib.registration.pair import Pair, UntrustedError
from BiometricNavLib.registration.points import fit_pose, to_current
from BiometricNavLib.registration.region import Region, region_of
from BiometricNavLib.registration.result import Registration
from BiometricNavLib.registration.trust import second_opinion

MAX_IMAGES = 1000


def register(
    planning: sitk.Image,
    current: Sequence[sitk.Image] | sitk.Image,
    mask: sitk.Image | None = None,
    *,
    box_ras_mm: ArrayLike | None = None,
    targets_ras_mm: ArrayLike | None = None,
    start: sitk.Transform | None = None,
    method: str = "default",
    n4: bool = True,
    progress: Progress = no_progress,
) -> Registration:
    """Find the transform from current to planning points (LPS), and say whether it can be trusted.

    `current` is a volume, or slices of size (columns, rows, 1) in any orientations. The region to put in place is the
    union of `mask`, the box with the opposite corners `box_ras_mm` (2, 3), and the tissue about `targets_ras_mm`
    (n, 3), all on the planning volume; without any, it is the whole volume. `start` is an earlier or manual transform
    to search about; the result replaces it and is not added to it. `method` is "default", "rigid" (the default's
    nearest rigid motion), or Lasso's (2011) "three-stage" for a volume or "multi-slice". `n4=False` leaves out the
    bias correction with which those two begin.
    """
    if method not in METHODS:
        raise InputError(f"The method must be one of {', '.join(METHODS)}; not {method!r}.")
    planning, images = checked_image("The planning volume", planning), _checked_images(current)
    if min(planning.GetSize()) < 2:
        raise InputError("The planning volume is a single slice. Were it and the current images swapped?")
    if start is not None and not (isinstance(start, sitk.Transform) and start.GetDimension() == 3):
        raise InputError("The starting transform must be a 3D SimpleITK transform, from current to planning points.")
    region = region_of(planning, mask, box_ras_mm, targets_ras_mm)
    pose = np.eye(4) if start is None else _pose_of(start, region)

    result = _attempt(planning, images, region, pose, progress)
    if not result.valid and not np.allclose(pose, np.eye(4)):  # the patient may have moved back
        fresh = _attempt(planning, images, region, np.eye(4), progress)
        result = fresh if fresh.valid else result
    if method == "rigid":
        result = second_opinion(result, result.rigid, result.rigid, region)
    elif method != "default":
        from BiometricNavLib.registration.thesis import register_as_printed

        try:
            found = register_as_printed(method, planning, images, region, pose, n4, progress)
            result = second_opinion(result, *found, region)
        except UntrustedError as error:
            result = _failure(str(error) if result.valid else result.reason)
    unmoved = sitk.AffineTransform(3) if start is None else start
    return replace(result, method=method, transform=result.attempt if result.valid else unmoved)


def _attempt(
    planning: sitk.Image, images: list[sitk.Image], region: Region, pose: np.ndarray, progress: Progress
) -> Registration:
    try:
        return register_default(Pair(planning, images, region, pose), pose, progress)
    except UntrustedError as error:
        return _failure(str(error))


def _failure(reason: str) -> Registration:
    identity = sitk.AffineTransform(3)
    return Registration(False, reason, identity, identity, identity, "default")


def _checked_images(current: object) -> list[sitk.Image]:
    listed = [current] if isinstance(current, sitk.Image) else current
    if not isinstance(listed, list | tuple) or not 0 < len(listed) <= MAX_IMAGES:
        raise InputError(f"The current images must be a list of 1 to {MAX_IMAGES:,} SimpleITK images.")
    return [checked_image(f"Current image {number}", image) for number, image in enumerate(listed, 1)]


def _pose_of(start: sitk.Transform, region: Region) -> np.ndarray:
    """The rigid motion that is nearest to a transform within the region."""
    planned = region.some_points(60)
    current = to_current(start, planned)
    if not np.isfinite(current).all():
        raise InputError("The starting transform cannot be inverted in the region.")
    return fit_pose(current, planned)
