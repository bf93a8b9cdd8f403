"""`logic.vessels`."""

from BiometricNavLib.logic.feature import Feature


class Vessels(Feature):
    pass
