"""Confirm the phase sign and the focus from a low-power test sonication."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from BiometricNavLib.thermometry.alarms import CERTAIN_SIGMAS, distance_mm
from BiometricNavLib.thermometry.frame import Frame
from BiometricNavLib.thermometry.settings import ThermometrySettings

_LEAST_CHANGE_C, _SEEN_SIGMAS = 1.5, 3.0


@dataclass(frozen=True)
class SonicationCheck:
    confirmed: bool
    """Heating was seen with the settings' sign, and at their focus if they have one."""
    message: str
    phase_sign: int | None = None
    """The sign that the images show; None where they show none."""
    focus: tuple[float, ...] | None = None
    """Where the spot is, in pixels."""
    offset_mm: float | None = None
    """From the settings' focus, within the plane."""
    change_c: float | None = None
    """The spot's height, as it reads with the settings' sign."""


def _stands_out(frame: Frame, sigmas: float) -> np.ndarray:
    return np.abs(frame.change_c) > np.maximum(_LEAST_CHANGE_C, sigmas * frame.local_uncertainty_c)


def check_test_sonication(
    frames: Iterable[Frame], settings: ThermometrySettings, tolerance_mm: float = 3.0
) -> SonicationCheck:
    """Judge the frames measured during a test sonication in unheated tissue. The spot must show in two of them."""
    change_c, frames = np.zeros(1), list(frames)
    # Noise adds to a spot's height in one frame and takes from it in the next, so only one sighting need be certain.
    sightings = sum(_stands_out(frame, _SEEN_SIGMAS) for frame in frames)
    spots = [_stands_out(frame, CERTAIN_SIGMAS) for frame in frames]
    for frame, certain in zip(frames, spots, strict=True):
        repeated = certain & (sightings > 1)
        if repeated.any() and np.abs(frame.change_c[repeated]).max() > np.abs(change_c).max():
            change_c = np.where(certain, frame.change_c, 0)
    if not change_c.any() and any(certain.any() for certain in spots):
        return SonicationCheck(False, "A spot showed in only one frame: record more baselines, and repeat the test.")
    if not change_c.any():
        return SonicationCheck(
            False, "No heating was found: use more power, or check that the slice crosses the focus."
        )
    summit = np.unravel_index(np.abs(change_c).argmax(), change_c.shape)
    height_c = float(change_c[summit])
    shape = change_c / height_c
    if shape.min() < -0.5:
        return SonicationCheck(False, "Both warm and cold spots were found, as motion causes: repeat the test.")
    labels, _ = ndimage.label(shape > 0.5)
    focus = tuple(float(at) for at in ndimage.center_of_mass(shape - 0.5, labels, labels[summit]))
    sign = settings.phase_sign * int(np.sign(height_c))
    offset_mm = None if settings.focus is None else float(distance_mm(settings, np.array(focus), settings.focus))
    faults = []
    if height_c < 0:
        faults.append(f"The spot reads {height_c:.1f} C: set phase_sign to {sign:+d}.")
    if offset_mm is not None and offset_mm > tolerance_mm:
        faults.append(f"The spot is {offset_mm:.1f} mm from the focus.")
    message = " ".join(faults) or f"A rise of {height_c:.1f} C confirms phase_sign {sign:+d} and the focus."
    return SonicationCheck(not faults, message, sign, focus, offset_mm, height_c)
