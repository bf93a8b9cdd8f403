"""`logic.robot`."""

from BiometricNavLib.logic.feature import Feature


class Robot(Feature):
    pass
