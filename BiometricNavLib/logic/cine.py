"""`logic.cine`."""

from BiometricNavLib.logic.feature import Feature


class Cine(Feature):
    pass
