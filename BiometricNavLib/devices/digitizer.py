"""Open the source of echoes that a profile names."""

from importlib import import_module

from BiometricNavLib.devices.base import Digitizer, EchoSink
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.link.loop import Loop

__all__ = ["Digitizer", "EchoSink", "open_digitizer"]

_CLASSES = {
    "niscope": ("ni_scope", "NiScope"),
    "picoscope": ("pico_scope", "PicoScope"),
    "openigtlink": ("echo_stream", "EchoStream"),
    "replay": ("replay", "Replay"),
    "simulator": ("simulator", "Simulator"),
    "none": ("no_digitizer", "NoDigitizer"),
}


def open_digitizer(profile: Profile, loop: Loop, sink: EchoSink) -> Digitizer:
    """Start acquiring. `sink` hears nothing before the next `loop.poll` or `service`.

    Raises DeviceError if a package, a driver or the device is missing, or refuses the settings. Only the chosen
    kind's libraries are imported.
    """
    module, name = _CLASSES[profile.digitizer.kind]
    return getattr(import_module(f"BiometricNavLib.devices.{module}"), name)(profile, loop, sink)
