"""What Slicer would only print: exceptions in slots and observers, misspelt signals and Qt's warnings."""

from contextlib import contextmanager

pending = []


@contextmanager
def recorded():
    try:
        yield
    except Exception as error:
        pending.append(error)


def take():
    taken, pending[:] = pending[:], []
    return taken


def check():
    if taken := take():
        raise AssertionError(f"Slicer would have printed: {taken!r}") from taken[0]
