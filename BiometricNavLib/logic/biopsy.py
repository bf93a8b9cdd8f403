"""`logic.biopsy`."""

from BiometricNavLib.logic.feature import Feature


class Biopsy(Feature):
    pass
