"""`logic.history`."""

from BiometricNavLib.logic.feature import Feature


class History(Feature):
    pass
