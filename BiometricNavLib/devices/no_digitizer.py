"""For procedures without ultrasound, such as a biopsy."""

from BiometricNavLib.devices.base import Digitizer


class NoDigitizer(Digitizer):
    @property
    def connected(self) -> bool:
        return False
