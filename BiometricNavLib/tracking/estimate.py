"""What tracking returns."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

UNRECOGNISED = "unrecognised"
OUT_OF_RANGE = "out of range"


@dataclass(frozen=True, slots=True, eq=False)
class Estimate:
    valid: bool
    position_mm: np.ndarray
    """(components,); NaN unless valid."""
    similarity: float
    """Of the best match: 1 for the very echo in the table, near 0 for an unrelated one."""
    off_path_mm: float
    """How far the tissue seems to be from the trained path; infinite when it is not recognised."""
    axial_shift_mm: float
    """How much deeper the tissue lies than it did at this position in training."""
    reason: str = ""
    """Why it is not valid: unrecognised, out of range, blank, clipped or not finite."""

    @classmethod
    def lost(cls, n_components: int, reason: str, similarity: float = 0.0, off_path_mm: float = math.inf) -> "Estimate":
        return cls(False, np.full(n_components, np.nan), similarity, off_path_mm, math.nan, reason)


@dataclass(frozen=True, eq=False)
class Track:
    """The fields of `Estimate`, with one row a shot."""

    valid: np.ndarray
    position_mm: np.ndarray
    similarity: np.ndarray
    off_path_mm: np.ndarray
    axial_shift_mm: np.ndarray
    reason: np.ndarray

    @classmethod
    def of(cls, estimates: list[Estimate]) -> "Track":
        return cls(*(np.array([getattr(estimate, name) for estimate in estimates]) for name in Estimate.__slots__))

    @classmethod
    def joined(cls, tracks: list["Track"]) -> "Track":
        return cls(*(np.concatenate([getattr(track, name) for track in tracks]) for name in Estimate.__slots__))

    def __len__(self) -> int:
        return len(self.valid)

    def summary(self) -> list[str]:
        return summarise(Counter(self.reason.tolist()))

    def columns(self) -> dict[str, np.ndarray]:
        """As the columns of a table."""
        names = ["position_mm"] + [f"position_{number}_mm" for number in range(2, self.position_mm.shape[1] + 1)]
        rest = {name: getattr(self, name) for name in Estimate.__slots__[2:]}
        return {"valid": self.valid} | dict(zip(names, self.position_mm.T, strict=True)) | rest


def summarise(reasons: Counter[str]) -> list[str]:
    """Describe a track from the number of shots with each reason."""
    lost = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common() if reason)
    return [
        f"Valid: {reasons['']:,} of {reasons.total():,} echoes ({reasons[''] / reasons.total():.1%})",
        f"Lost: {lost or 'none'}",
    ]
