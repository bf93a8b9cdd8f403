"""How far the tissue travels through a cine's plane, which a table from those images would miss.

Once the motion in the plane is undone, such travel still changes the image, by the distance times the gradient across
the slice. Anatomy varies about as fast across the slice as within it, so the gradient in the image stands in for that.
"""

import math

import numpy as np
from scipy import ndimage

from BiometricNavLib.pseudoposition.model import TABLE_UNITS

_MOST_MM, _MOST_PIXELS = 2.0, 0.5  # whichever is more: coarse pixels blend still tissue with the organ
_BLUR_MM = 2.5  # as a slice's thickness blurs across it
_MOST_BINS, _DEGREE = 40, 3
_MOST_SHARED = 0.6  # beyond this, what bins share is taken for anatomy
_QUANTILE = 0.75  # of the places: an edge that crosses the slice squarely shows no travel


def through_plane_mm(
    cine: np.ndarray, positions: np.ndarray, region: np.ndarray | None, pixel_mm: tuple[float, float]
) -> float:
    """Over the whole path, with any deformation. `cine` is (bins, rows, columns), at a table's `positions`."""
    step, blur_px = (len(cine) - 1) // _MOST_BINS + 1, np.maximum(_BLUR_MM / np.array(pixel_mm[::-1]), 1)
    seen = ndimage.gaussian_filter(cine[::step] / cine.max(), blur_px, mode="wrap", axes=(1, 2))
    at_rest = np.array([_at_rest(*bin_, pixel_mm) for bin_ in zip(seen, positions[::step] / TABLE_UNITS, strict=True)])
    along = np.linalg.norm(positions[::step], axis=1)
    # Fine detail comes and goes along the path, so the change is a curve. Its terms are scaled as a line's slope is.
    terms = np.linalg.qr(np.vander(along / along.max(), min(_DEGREE, len(along) // 4) + 1, increasing=True))[0][:, 1:]
    mean, scale = at_rest.mean(axis=0), np.ptp(along) / along.std() / math.sqrt(len(along))
    amounts = np.tensordot(terms.T, at_rest, 1)
    left = at_rest - np.tensordot(terms, amounts, 1)
    # Neighbouring bins share lines, so their noise averages out less.
    shared = np.clip(
        np.median(np.sum(left[1:] * left[:-1], axis=0) / (np.sum(left**2, axis=0) + 1e-30)), 0, _MOST_SHARED
    )
    noise = scale**2 * left.var(axis=0, ddof=1 + len(amounts)) * (1 + shared) / (1 - shared)

    def around(values: np.ndarray, blurs: float = 1.5) -> np.ndarray:
        return ndimage.gaussian_filter(values, blurs * blur_px)

    slope2 = around(np.mean(np.square(np.gradient(mean, *pixel_mm[::-1])), axis=0))
    followed = ndimage.binary_fill_holes(around(at_rest.var(axis=0)) < 0.5 * around(seen.var(axis=0)))
    followed &= (True if region is None else region) & (slope2 > 0.01 * np.quantile(slope2, 0.98))
    followed &= mean > 0.2 * np.quantile(mean, 0.98)
    if not followed.any():
        return math.inf
    # A coil's shading stays behind as the tissue moves.
    shading = [around(amount * mean * followed, 8) / (around(mean**2 * followed, 8) + 1e-20) for amount in amounts]
    change2 = scale**2 * np.sum((amounts - mean * shading) ** 2, axis=0) - len(amounts) * noise
    clarity = (slope2 / (around(noise) + 1e-20))[followed]
    squares_mm2 = (around(change2)[followed] / slope2[followed])[clarity >= np.quantile(clarity, 0.2)]
    return math.sqrt(max(np.quantile(squares_mm2, _QUANTILE), 0))


def why_not_rigid(travel_mm: float, motion_mm: float, pixel_mm: tuple[float, float]) -> str:
    """Empty if a table may be trained. `motion_mm` is the RMS motion in the plane."""
    if travel_mm <= min(max(_MOST_MM, _MOST_PIXELS * max(pixel_mm)), motion_mm):
        return ""
    return (
        f"The anatomy changes along the path as if it moved {travel_mm:.1f} mm through the plane, or it deforms. "
        "Turn the plane to hold the motion, or draw a region that moves as one."
    )


def _at_rest(image: np.ndarray, pose: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    cosine, sine, aspect = math.cos(pose[2]), math.sin(pose[2]), pixel_mm[0] / pixel_mm[1]
    turn, centre = np.array([[cosine, sine * aspect], [-sine / aspect, cosine]]), np.array(image.shape) // 2
    return ndimage.affine_transform(image, turn, centre + (pose[:2] / pixel_mm)[::-1] - turn @ centre, mode="grid-wrap")
