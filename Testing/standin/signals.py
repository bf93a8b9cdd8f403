"""PythonQt's signal connections, by C++ signature."""

import inspect

from PyQt5 import QtCore, sip

from Testing.standin import failures

_connections = []


def signatures(native):
    """{C++ signature: PyQt's argument types} for every signal, in the order of their declaration."""
    meta = native.metaObject()
    found = {}
    for method in map(meta.method, range(meta.methodCount())):
        if method.methodType() == QtCore.QMetaMethod.Signal:
            signature = bytes(method.methodSignature()).decode()
            signature = signature.replace("PyQt_PyObject", getattr(native, "_signal_object_type", "PyObject*"))
            found[signature] = tuple(bytes(name).decode() for name in method.parameterTypes())
    return found


def connect(native, signature, slot, convert):
    signature, known = _normalised(signature), signatures(native)
    if signature not in known:
        return _misspelt(native, signature)
    if not callable(slot):
        raise TypeError(f"{slot!r} is not callable")
    name, types = signature.partition("(")[0], known[signature]
    # PyQt has clicked() only as clicked(bool).
    forms = [form for other, form in known.items() if other.startswith(f"{name}(") and form[: len(types)] == types]
    signal = getattr(type(native), name).__get__(native)
    if longest := max(forms, key=len):
        signal = signal[longest]

    def relay(*arguments):
        with failures.recorded():
            slot(*map(convert, arguments[: len(types)][: _positional_count(slot)]))

    _connections.append((sip.unwrapinstance(native), signature, slot, signal.connect(relay)))
    return True


def disconnect(native, signature, slot=None):
    signature = _normalised(signature)
    if signature not in signatures(native):
        return _misspelt(native, signature)
    found = [c for c in _connections if c[:2] == (sip.unwrapinstance(native), signature) and slot in (None, c[2])]
    return _drop(found if slot is None else found[:1])


def disconnect_all():
    _drop(_connections[:])


def _drop(connections):
    for connection in connections:
        QtCore.QObject.disconnect(connection[3])
    _connections[:] = [kept for kept in _connections if not any(kept is dropped for dropped in connections)]
    return bool(connections)


def _normalised(signature):
    return bytes(QtCore.QMetaObject.normalizedSignature(signature)).decode()


def _misspelt(native, signature):
    failures.pending.append(AttributeError(f"{type(native).__name__} has no signal {signature}"))
    return False


def _positional_count(slot):
    """PythonQt trims the arguments for functions and methods only: a functools.partial gets them all."""
    function = slot.__func__ if inspect.ismethod(slot) else slot
    if not inspect.isfunction(function) or function.__code__.co_flags & inspect.CO_VARARGS:
        return None
    return function.__code__.co_argcount - inspect.ismethod(slot)
