"""Notices a scanner that has hung with its link still up."""

import math

_GRACE_S = 1.0


class Silence:
    """Scanners send anything from every readout to an image every few seconds, so each is judged by its own pace."""

    def __init__(self, stale_after_s: float) -> None:
        self._least_s = stale_after_s + _GRACE_S
        self.expect(math.nan)

    def expect(self, since_s: float) -> None:
        """A sequence has been asked for; or with NaN, none is running."""
        self._heard_s, self._longest_s, self._due_s = since_s, 0.0, math.inf

    def hear(self, now_s: float) -> None:
        if not math.isnan(self._heard_s):
            self._longest_s = max(self._longest_s, now_s - self._heard_s)
            self._heard_s, self._due_s = now_s, now_s + self._least_s + 2 * self._longest_s

    def has_begun(self, now_s: float) -> bool:
        """True once for each silence."""
        if begun := now_s > self._due_s:
            self._heard_s = self._due_s = math.inf
        return begun
