"""What is known of the robot. This file needs only numpy."""

from dataclasses import dataclass

import numpy as np

BUSY = ("starting", "targeting", "moving", "locking", "stopping")
"""The states in which an answer is awaited. The others are off, ready, aimed, arrived, manual and emergency."""


@dataclass(frozen=True, eq=False)
class RobotReport:
    state: str = "off"
    connected: bool = False
    refusal: str = ""
    """Why the last request was not granted, although the robot is sound."""
    alarm: str = ""
    """Only a new start-up ends it."""
    needle_to_ras: np.ndarray | None = None
    """The last pose that the robot reported on this connection; z points along the needle."""
    encoders: dict[str, float] | None = None
    """None unless they are fresh."""
    past_target_mm: float | None = None
    """Once it has arrived, how much deeper than planned it says that the tip is; negative while short."""

    @property
    def busy(self) -> bool:
        return self.state in BUSY

    @property
    def words(self) -> str:
        state = self.state if self.connected else "not connected"
        past_mm = round(self.past_target_mm or 0, 1)
        depth = f"The tip is {abs(past_mm)} mm {'past' if past_mm > 0 else 'short of'} its planned depth."
        return f"Robot: {state}. {self.alarm or self.refusal or depth * bool(past_mm)}".strip()
