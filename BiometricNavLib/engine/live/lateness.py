"""How old an echo is when the engine reads it."""

import math

from BiometricNavLib.devices.digitizer_settings import StreamSettings
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.procedure.clocks import SourceClock
from BiometricNavLib.signals import Echo


class Lateness:
    """Goes by the stamps. Without them, whatever a stall of the engine left in the socket is as old as the stall."""

    def __init__(self, profile: Profile, now_s: float, *, simulated: bool = False) -> None:
        self.behind_since_s = math.inf
        """When the loop stalled, if it has not caught up since."""
        self._trust_stamps, self._clock = profile.trust_stamps, SourceClock()
        stream = profile.digitizer.address if isinstance(profile.digitizer, StreamSettings) else None
        self._stall_s = profile.stale_after_s if stream else math.inf
        # A client has not called before the loop runs, so a slow start leaves nothing waiting.
        self._awake_s = now_s if stream and stream.role == "server" else math.nan
        # A simulation may be free of noise, and a script on loopback may send one echo again and again.
        has_noise = not simulated and (profile.trust_stamps or profile.gate.address)
        self._stuck_s = profile.stale_after_s if has_noise else math.inf
        self._samples, self._changed_s = b"", now_s

    def is_stuck(self, echo: Echo) -> bool:
        """Noise makes every real echo differ, so a source that repeats one has hung."""
        if (samples := echo.samples.tobytes()) != self._samples:
            self._samples, self._changed_s = samples, echo.arrival_time_s
        return echo.arrival_time_s - self._changed_s > self._stuck_s

    def stamp_s(self, echo: Echo) -> float:
        return echo.source_time_s if self._trust_stamps else math.nan

    def age_s(self, echo: Echo) -> float:
        if (stamp_s := self.stamp_s(echo)) > 0:
            return self._clock.age_s(stamp_s, echo.arrival_time_s)
        self.note_awake(echo.arrival_time_s)
        return max(echo.arrival_time_s - self.behind_since_s, 0.0)

    def note_awake(self, now_s: float) -> None:
        if now_s - self._awake_s > self._stall_s:
            self.behind_since_s = min(self.behind_since_s, self._awake_s)
        self._awake_s = max(now_s, self._awake_s)

    def note_caught_up(self, now_s: float) -> None:
        self.behind_since_s, self._awake_s = math.inf, now_s

    def forget_clock(self) -> None:
        self._clock = SourceClock()
