"""From positions to the scanner's plane, and what that makes of the readouts and images that come back."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import MotionAxes, plane_of
from BiometricNavLib.signals import Readout, ScanImage
from BiometricNavLib.tracking.prediction_filter import CrossFilter

_HISTORY = 16_384
_SAME_PLACE_MM = 1.0
_LEVER_MM = 30.0  # Orientations are compared by how far they move a point this far from the plane's centre.
_UNMEASURED_DELAY_S = 0.1
_LONGEST_DELAY_S = 10.0
_ONE_ACQUISITION_S = 0.1  # Images this close together, such as magnitude and phase, were acquired together.


class Prediction:
    """Runs a cross-filter only on evenly spaced echoes, at the interval for which it was fitted."""

    def __init__(self, cross_filter: dict[str, Any], interval_s: float, delay_s: float) -> None:
        if not 0 <= delay_s <= _LONGEST_DELAY_S:
            raise InputError(f"delay_s must be from 0 to {_LONGEST_DELAY_S:g}, not {delay_s!r}.")
        fitted = CrossFilter.from_dict(cross_filter)
        self.delay_s, self.active, self.n_components = delay_s, True, len(fitted.components)
        self._predictor, self._interval_s = fitted.start(), positive_number("interval_s", interval_s)
        self._usual_step_s, self._last_s = self._interval_s, math.nan

    def reset(self) -> None:
        self._predictor.reset()
        self._last_s = math.nan

    def step(self, position_mm: np.ndarray, source_time_s: float, arrival_time_s: float) -> np.ndarray:
        stamped = source_time_s > 0
        time_s = source_time_s if stamped else arrival_time_s
        step_s, self._last_s = time_s - self._last_s, time_s
        if step_s >= 0:
            self._usual_step_s += 0.02 * (min(step_s, 3 * self._interval_s) - self._usual_step_s)
            self.active = abs(self._usual_step_s / self._interval_s - 1) < 0.15
        # Arrivals jitter, so only a stamp can show one missed echo.
        if not self.active or step_s > (1.5 if stamped else 5) * self._interval_s:
            self._predictor.reset()
        return self._predictor.step(position_mm)


class Steering:
    """Keeps the planes that were sent. `plane_to_organ` is the prescription, in the organ frame."""

    def __init__(self, max_rate_hz: float | None, *, per_image: bool = False) -> None:
        self.plane_to_organ: np.ndarray | None = None
        self.prediction: Prediction | None = None
        self.n_sent = 0
        self._per_image = per_image
        self._period_s = 1 / max_rate_hz if max_rate_hz else 0.0
        self._due_s = -math.inf
        self._poses = np.zeros((_HISTORY, 4, 4))
        self._n_poses = 0
        self._last_plane: np.ndarray | None = None
        self._held_plane: np.ndarray | None = None
        self._moving = False
        self._doubt_until_s = math.inf
        """Until then, the plane may be one that was held while it should have followed."""
        self._released_until_s = -math.inf
        """Until then, it may still have followed while it should have stood still."""
        self._image_arrivals_s = [-math.inf] * 3
        self._readout_stamp_s = math.nan

    @property
    def _obeyed_s(self) -> float:
        return 2 * (self.prediction.delay_s if self.prediction else _UNMEASURED_DELAY_S) + self._period_s

    def prescribe(self, plane_to_organ: np.ndarray) -> None:
        self.plane_to_organ = plane_to_organ
        self.interrupt()
        self._n_poses = 0

    def release(self, now_s: float) -> None:
        """The prescription itself has been sent."""
        if self._moving:
            self._released_until_s = now_s + self._obeyed_s
        self._moving, self._last_plane, self._held_plane = False, self.plane_to_organ, self.plane_to_organ

    def interrupt(self) -> None:
        """The plane has stopped following, and the scanner holds the last one."""
        if self.prediction:
            self.prediction.reset()
        self._held_plane, self._doubt_until_s = self._last_plane, math.inf

    def is_due(self, now_s: float) -> bool:
        return now_s >= self._due_s

    def plane(self, axes: MotionAxes, displacement_mm: np.ndarray, now_s: float) -> np.ndarray:
        """The plane to send now, in the scanner frame."""
        if self._doubt_until_s == math.inf:
            self._doubt_until_s, self._moving = now_s + self._obeyed_s, True
        # Counting from when it was due keeps the mean rate at the limit, even where echoes come at another.
        self._due_s = max(self._due_s, now_s - self._period_s / 2) + self._period_s if self._period_s else -math.inf
        self._poses[self._n_poses % _HISTORY] = pose = axes.organ_to_scanner(displacement_mm)
        self._n_poses += 1
        self.n_sent += 1
        self._last_plane = plane = pose @ self.plane_to_organ
        return plane

    def spoils(self, readout: Readout, following: bool) -> bool:
        """Whether the readout's plane may date from a loss, or from before correction was switched."""
        self._readout_stamp_s = readout.source_time_s
        plane, taken_s = readout.plane_to_ras, readout.arrival_time_s
        if self._per_image and plane is None and readout.line is not None:
            taken_s = self._image_arrivals_s[-1]
        if not following:
            return taken_s < self._released_until_s
        if taken_s <= self._doubt_until_s:
            return True
        if self._held_plane is not None and plane is not None and np.abs(plane - self._held_plane).max() < 1e-3:
            self._doubt_until_s = taken_s  # A scanner that follows every image takes longer to let go.
            return True
        self._held_plane = None
        return False

    def began_s(self, image: ScanImage) -> float:
        """The earliest that its acquisition may have begun. Ask once for each image, in order."""
        arrivals_s = self._image_arrivals_s
        if image.arrival_time_s - arrivals_s[-1] > _ONE_ACQUISITION_S:
            arrivals_s[:] = *arrivals_s[1:], image.arrival_time_s
        before_last_s, last_s, now_s = arrivals_s
        # Reconstruction makes an image late. Readouts' stamps show by how much; without them, allow a whole image.
        since_centre_s = self._readout_stamp_s - image.source_time_s
        if not 0 <= since_centre_s < _LONGEST_DELAY_S:
            return before_last_s
        return min(last_s, now_s - since_centre_s - (now_s - last_s) / 2)

    def settle(self, image: ScanImage, following: bool, began_s: float) -> tuple[ScanImage, bool, bool]:
        """Return the image, whether it is corrected, and whether its plane is in doubt during any of it.

        A corrected image is returned in the organ frame: the motion that the scanner applied is taken off its geometry.
        """
        if not following:
            return image, False, began_s < self._released_until_s
        spoiled, pose = began_s <= self._doubt_until_s, self._applied_pose(image)
        if pose is None:
            return image, False, spoiled
        return replace(image, ijk_to_ras=np.linalg.inv(pose) @ image.ijk_to_ras), True, spoiled

    def _applied_pose(self, image: ScanImage) -> np.ndarray | None:
        """Of the poses that were sent, the one that puts the prescription where the image lies, if any does."""
        if self.plane_to_organ is None or not self._n_poses:
            return None
        seen, axes = plane_of(image.ijk_to_ras, image.pixels.shape), self.plane_to_organ[:3, :3]
        flips = np.rint(axes.T @ seen[:3, :3])  # The pixels may be mirrored or transposed within the plane.
        if not flips[2, 2]:
            return None
        poses, turn = self._poses[: self._n_poses], np.zeros((4, 4))
        turn[:3, :3] = seen[:3, :3] @ (axes @ flips).T
        offsets_mm = (poses.reshape(-1, 4) @ self.plane_to_organ[:, 3]).reshape(-1, 4) - seen[:, 3]
        # For two rotations an angle apart, 3 less the sum of their products is about that angle squared.
        squares_mm2 = np.einsum("ij,ij->i", offsets_mm, offsets_mm)
        squares_mm2 += _LEVER_MM**2 * (3 - poses.reshape(-1, 16) @ turn.ravel())
        # A scanner may put its centre half a pixel from ours, along both axes.
        limit_mm = _SAME_PLACE_MM + np.linalg.norm(image.ijk_to_ras[:3, :2]) / 2
        return poses[squares_mm2.argmin()] if squares_mm2.min() <= limit_mm**2 else None
