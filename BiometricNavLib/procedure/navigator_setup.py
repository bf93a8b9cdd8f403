"""A navigator together with where it lies. A table keeps it, so that retraining measures from the same zero."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from BiometricNavLib.errors import InputError, TrainingError
from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.mri.navigator import Navigator, navigator_profiles
from BiometricNavLib.signals import Readout
from BiometricNavLib.tracking.table import MappingTable


@dataclass(frozen=True, eq=False)
class NavigatorSetup:
    plane_to_ras: np.ndarray
    """Its frozen plane; NaN if that is unknown."""
    direction_ras: np.ndarray
    """Where the organ goes as the position rises."""
    navigator: Navigator | None = None

    @classmethod
    def describe(cls, plane_to_ras: np.ndarray, direction: Any) -> Self:
        """Without a `direction` from the profile, the read direction stands in. That must not steer a real scanner."""
        read = plane_to_ras[:3, 0]
        if direction is None:
            return cls(plane_to_ras, direction_ras(read if np.isfinite(read).all() else "S"))
        if abs(direction_ras(direction) @ read) < 0.95:
            raise TrainingError("The navigator must read along the profile's scanner.directions. Turn the plane.")
        return cls(plane_to_ras, direction_ras(direction))

    @classmethod
    def of(cls, table: MappingTable, direction: Any = None) -> Self:
        """A `direction` from the profile overrides the table's, so that a wrong sign can be put right."""
        if not table.navigator:
            raise InputError(
                "This table was not trained on the scanner's navigator. Train again, with a new reference."
            )
        return cls.from_arrays(
            table.navigator | ({} if direction is None else {"direction_ras": direction_ras(direction)})
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(arrays["plane_to_ras"], arrays["direction_ras"], Navigator.from_arrays(arrays))

    def to_arrays(self) -> dict[str, np.ndarray]:
        assert self.navigator is not None
        return self.navigator.to_arrays() | {"plane_to_ras": self.plane_to_ras, "direction_ras": self.direction_ras}

    def applied_mm(self, planes: np.ndarray) -> np.ndarray:
        """How far the scanner had moved each of `planes` (n, 4, 4) along the motion; NaN where unknown."""
        return (planes[:, :3, 3] - self.plane_to_ras[:3, 3]) @ self.direction_ras


def navigator_report(readouts: Iterable[Readout], setup: NavigatorSetup | None) -> dict[str, Any] | None:
    """The profiles of a few navigators for display and, once there is a model, where it finds the edge in them."""
    *_, newest = readouts = list(readouts)
    readouts = [readout for readout in readouts if readout.samples.shape == newest.samples.shape]
    samples = np.array([readout.samples for readout in readouts])
    position_mm = edge_mm = np.full(len(samples), np.nan)
    try:
        if setup and setup.navigator:
            planes = np.array(
                [setup.plane_to_ras if each.plane_to_ras is None else each.plane_to_ras for each in readouts]
            )
            applied_mm = np.nan_to_num(setup.applied_mm(planes))
            position_mm = setup.navigator.positions(samples, applied_mm)
            edge_mm = position_mm - applied_mm + setup.navigator.edge_mm
        profiles = navigator_profiles(samples)
    except InputError:
        return None  # Only a picture is missed; training says what is wrong with such readouts.
    return {
        "profiles": profiles,
        "field_of_view_mm": newest.field_of_view_mm,
        "position_mm": position_mm,
        "edge_mm": edge_mm,
    }
