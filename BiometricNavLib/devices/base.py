"""What every source of echoes offers the engine."""

from abc import ABC, abstractmethod
from typing import Protocol, Self

from BiometricNavLib.devices.digitizer_settings import Trigger
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.devices.strict import under_key
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.signals import Acquisition, Echo

ECHOES_PER_TURN = 16
"""The most that one poll hands over, so that a backlog cannot starve the sockets."""


class EchoSink(Protocol):
    """Called on the loop's thread, from inside `loop.poll` or `Digitizer.service`, in the order things happened."""

    def on_echo(self, echo: Echo, /) -> None: ...

    def on_gap(self, count: int, cause: str, /) -> None:
        """So many echoes were lost here."""

    def on_fault(self, text: str, /) -> None:
        """The digitizer goes on trying. The same fault is not repeated until an echo has come between."""


class Digitizer(ABC):
    """Use it from the loop's thread only."""

    def __init__(self, profile: Profile, loop: Loop, sink: EchoSink) -> None:
        settings = profile.digitizer
        self.acquisition: Acquisition | None = None
        """What is in force. None for a stream or a recording whose sample rate nobody has stated."""
        if settings.sample_rate_hz:
            self.acquisition = Acquisition(settings.sample_rate_hz, settings.delay_s, dict(profile.pulser))
        self.trigger: Trigger = settings.trigger
        self.ended = False
        """Whether a recording has given its last echo. Live sources never end."""
        self._loop, self._sink = loop, sink
        self._last_fault = ""
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    @abstractmethod
    def connected(self) -> bool:
        """Whether echoes could come now."""

    def service(self) -> None:  # noqa: B027  # Only some kinds have anything to hand over.
        """Call after each `loop.poll`: hands waiting echoes to the sink."""

    def set_trigger(self, trigger: Trigger) -> None:
        """Follow the scanner's pulses or the pulser's own. Rate, delay and length stay, so the table stays good."""
        self.trigger = under_key("trigger", Trigger, trigger)

    def close(self) -> None:
        """Stop, and release the device. The sink hears nothing more."""
        self._closed = True

    def _deliver(self, echo: Echo) -> None:
        self._last_fault = ""
        self._sink.on_echo(echo)

    def _fault(self, text: str) -> None:
        if text != self._last_fault and not self._closed:
            self._last_fault = text
            self._sink.on_fault(text)
