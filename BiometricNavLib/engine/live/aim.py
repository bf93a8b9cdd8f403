"""Whether the target, and the direction in which it is taken to move, can be trusted. Both outlast a restart."""

import numpy as np

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.live.gate import Gate
from BiometricNavLib.engine.live.journal import Journal
from BiometricNavLib.engine.status import SHIFTED

TARGET_IN_DOUBT, VERIFIED = ("settings", "target in doubt"), ("settings", "direction verified")


class Aim:
    def __init__(self, profile: Profile, journal: Journal) -> None:
        self.verified = False
        """Whether a verification has shown that the directions have the right signs."""
        self.is_new = False
        """Whether the target has been set since a whole breath was last tracked."""
        self.in_doubt = False
        """Whether a shift may have left the target behind."""
        self._scanner, self._journal = profile.to_dict().get("scanner"), journal

    def doubt(self) -> None:
        self.in_doubt = True
        self._journal.keep(*TARGET_IN_DOUBT, {})

    def set_verified(self, verified: bool) -> None:
        self.verified = verified
        self._journal.keep(*VERIFIED, {"scanner": verified and self._scanner})

    def why_not_trusted(self, gate: Gate, *, can_verify: bool) -> str:
        if self.in_doubt:
            return SHIFTED
        # A fixed focus on the resting target is as far from it whichever way the motion is taken.
        at_rest = not gate.reach_mm and np.array_equal(gate.target_organ_mm, gate.focus_ras_mm)  # type: ignore[arg-type]
        if can_verify and not (self.verified or at_rest):
            return "Verify first: a focus that is steered, or off the resting target, depends on the direction."
        return ""
