"""`logic.registration`."""

from BiometricNavLib.logic.feature import Feature


class Registration(Feature):
    pass
