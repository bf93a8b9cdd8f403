"""From positions to the scanner's plane, and what that makes of the readouts and images that come back."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from BiometricNavLib.geometry import MotionAxes, plane_of
from BiometricNavLib.signals import Readout, ScanImage
from BiometricNavLib.tracking.prediction_filter import CrossFilter

_HISTORY = 16_384
_SAME_PLACE_MM = 1.0
_UNMEASURED_DELAY_S = 0.1


class Prediction:
    """Runs a cross-filter only on evenly spaced echoes, at the interval for which it was fitted."""

    def __init__(self, cross_filter: dict[str, Any], interval_s: float, delay_s: float) -> None:
        self.delay_s, self.active = delay_s, True
        self._predictor, self._interval_s = CrossFilter.from_dict(cross_filter).start(), interval_s
        self._usual_step_s, self._last_s = interval_s, math.nan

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

    def __init__(self, max_rate_hz: float | None) -> None:
        self.plane_to_organ: np.ndarray | None = None
        self.prediction: Prediction | None = None
        self.n_sent = 0
        self._period_s = 1 / max_rate_hz if max_rate_hz else 0.0
        self._due_s = -math.inf
        self._poses = np.zeros((_HISTORY, 4, 4))
        self._n_poses = 0
        self._held_centre_mm: np.ndarray | None = None
        self._doubt_until_s = math.inf
        self._last_image_s = -math.inf

    def prescribe(self, plane_to_organ: np.ndarray) -> None:
        self.plane_to_organ = plane_to_organ
        self.interrupt()
        self._n_poses = 0

    def interrupt(self) -> None:
        """The plane has stopped following, and the scanner holds the last one."""
        if self.prediction:
            self.prediction.reset()
        if self._n_poses and self.plane_to_organ is not None:
            self._held_centre_mm = self._poses[(self._n_poses - 1) % _HISTORY, :3] @ self.plane_to_organ[:, 3]
        self._doubt_until_s, self._due_s = math.inf, -math.inf

    def is_due(self, now_s: float) -> bool:
        return now_s >= self._due_s

    def plane(self, axes: MotionAxes, displacement_mm: np.ndarray, now_s: float) -> np.ndarray:
        """The plane to send now, in the scanner frame."""
        if self._doubt_until_s == math.inf:
            delay_s = self.prediction.delay_s if self.prediction else _UNMEASURED_DELAY_S
            self._doubt_until_s = now_s + 2 * delay_s + self._period_s
        # Counting from when it was due keeps the mean rate at the limit, even where echoes come at another.
        self._due_s = max(self._due_s, now_s - self._period_s / 2) + self._period_s if self._period_s else -math.inf
        self._poses[self._n_poses % _HISTORY] = pose = axes.organ_to_scanner(displacement_mm)
        self._n_poses += 1
        self.n_sent += 1
        return pose @ self.plane_to_organ

    def spoils(self, readout: Readout) -> bool:
        """Whether the readout's plane may date from a time when tracking was lost or stale."""
        if readout.arrival_time_s <= self._doubt_until_s:
            return True
        held_mm, plane = self._held_centre_mm, readout.plane_to_ras
        if held_mm is not None and plane is not None and np.abs(plane[:3, 3] - held_mm).max() < 1e-3:
            self._doubt_until_s = readout.arrival_time_s  # A scanner that follows every image takes longer to let go.
            return True
        self._held_centre_mm = None
        return False

    def settle(self, image: ScanImage, following: bool) -> tuple[ScanImage, bool, bool]:
        """Return the image, whether it is corrected, and whether tracking failed during any of it.

        A corrected image is returned in the organ frame: the motion that the scanner applied is taken off its geometry.
        """
        began_s, self._last_image_s = self._last_image_s, image.arrival_time_s
        if not following or self.plane_to_organ is None or not self._n_poses:
            return image, False, following
        poses = self._poses[: self._n_poses]
        centre_mm = plane_of(image.ijk_to_ras, image.pixels.shape)[:, 3]
        misses_mm = np.abs(poses @ self.plane_to_organ[:, 3] - centre_mm).max(axis=1)
        spoiled = began_s <= self._doubt_until_s
        # A scanner may put its centre half a pixel from ours.
        if misses_mm.min() > _SAME_PLACE_MM + np.linalg.norm(image.ijk_to_ras[:3, :2], axis=0).max() / 2:
            return image, False, spoiled
        return replace(image, ijk_to_ras=np.linalg.inv(poses[misses_mm.argmin()]) @ image.ijk_to_ras), True, spoiled
