"""The true temperature and dose in the virtual suite. Maps are drawn by whoever asks, so the suite never waits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.geometry import checked_pose
from BiometricNavLib.simulation.checks import number_within
from BiometricNavLib.simulation.heat import CloudShape
from BiometricNavLib.simulation.suite_settings import SuiteSettings

INTERVAL_S, MAX_MOMENTS = 0.2, 18_000
MOMENT = np.dtype([("time_s", "<f8"), ("energy_j", "<f8"), ("n_clouds", "<i8")])
BODY_C = 37.0
_DEPTHS = (np.arange(32) - 15.5) / 32


@dataclass(frozen=True, eq=False)
class HeatTruth:
    """One row every 0.2 s from a sonication until its heat has gone, and one for the present."""

    settings: SuiteSettings
    time_s: np.ndarray
    energy_j: np.ndarray
    """Delivered so far."""
    clouds: list[np.ndarray]

    @classmethod
    def from_rows(cls, settings: SuiteSettings, moments: np.ndarray, clouds: np.ndarray) -> Self:
        return cls(
            settings, moments["time_s"], moments["energy_j"], np.split(clouds, moments["n_clouds"].cumsum()[:-1])
        )

    @cached_property
    def peak_c(self) -> np.ndarray:
        """The highest rise anywhere in the organ. A slice's average is lower."""
        shape = CloudShape(self.settings)
        return np.array([shape.rise_c(clouds, clouds["centre_mm"]).max(initial=0) for clouds in self.clouds])

    def change_c(
        self, time_s: float, plane_to_organ: ArrayLike | None = None, slice_mm: float | None = None
    ) -> np.ndarray:
        """The rise on the scanner's grid (rows, columns), averaged through the slice.

        The plane and its thickness are by default those of the settings. A time before the first row takes that row.
        """
        time_s = number_within("time_s", time_s, 0, self.time_s[-1] + 1e-6)
        row, share = divmod(float(np.interp(time_s, self.time_s, np.arange(len(self.time_s)))), 1)
        before, after = (self._map(int(at), plane_to_organ, slice_mm) for at in (row, row + (share > 0)))
        return before + share * (after - before)

    def dose_cem43(self, plane_to_organ: ArrayLike | None = None, slice_mm: float | None = None) -> np.ndarray:
        """Minutes at 43 C over all rows, from `change_c` and a body at 37 C. A `slice_mm` of 0 gives the local dose."""
        edges_s = np.r_[self.time_s[0], (self.time_s[1:] + self.time_s[:-1]) / 2, self.time_s[-1]]
        dose = np.zeros((self.settings.matrix,) * 2)
        for row, minutes in enumerate(np.diff(edges_s) / 60):
            above_c = self._map(row, plane_to_organ, slice_mm) + (BODY_C - 43)
            dose += minutes * np.exp2(np.minimum(above_c, 2 * above_c).clip(max=1000))
        return dose

    def _map(self, row: int, plane_to_organ: ArrayLike | None, slice_mm: float | None) -> np.ndarray:
        settings = self.settings
        plane = checked_pose("The plane", settings.plane_to_ras if plane_to_organ is None else plane_to_organ)
        slice_mm = number_within("slice_mm", settings.slice_mm if slice_mm is None else slice_mm, 0, 30)
        balls = CloudShape(settings).balls(self.clouds[row]).seen_from(plane, slice_mm)
        at_mm = ((np.arange(settings.matrix) + 0.5) / settings.matrix - 0.5) * settings.field_of_view_mm
        mean_c = balls.peak_c * balls.along(2, _DEPTHS * slice_mm).mean(axis=0)
        return balls.along(1, at_mm) * mean_c @ balls.along(0, at_mm).T
