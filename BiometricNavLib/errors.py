"""The errors that the library raises. Each message is one line that names the cause."""


class BiometricNavError(Exception):
    """Base of every error that bad input or a failing device causes."""


class InputError(BiometricNavError, ValueError):
    """An argument or setting cannot be used."""


class FileError(BiometricNavError):
    """A file cannot be read or written, or is ambiguous."""


class TrainingError(BiometricNavError):
    """The data cannot make a mapping table or a filter."""


class DeviceError(BiometricNavError):
    """A digitizer is missing, misconfigured or failing."""


class LinkError(BiometricNavError):
    """A network peer cannot be reached, or broke the protocol."""


class RecordError(BiometricNavError):
    """A procedure record cannot be created, written or read."""
