"""PythonQt's view of a Qt object, over PyQt5's: properties are values, and nothing new can be attached."""

import functools
import numbers
import weakref
from dataclasses import dataclass

import numpy as np
from PyQt5 import QtCore, QtWidgets, sip

from Testing.standin import failures, signals

replacements = {}
"""{(PyQt class, name): function} for the static methods that would wait for a user."""

_BLOCKING = {
    QtWidgets.QMessageBox: ("about", "critical", "exec", "exec_", "information", "question", "warning"),
    QtWidgets.QFileDialog: ("exec", "get"),
    QtWidgets.QInputDialog: ("exec", "get"),
    QtWidgets.QColorDialog: ("exec", "get"),
}
_wrappers = weakref.WeakValueDictionary()


def wrap(value):
    """What PythonQt would hand to Python."""
    if isinstance(value, list | tuple):
        return tuple(map(wrap, value))
    if not isinstance(value, sip.simplewrapper) or hasattr(value, "__index__"):  # flags pass as numbers
        return value
    if (wrapper := _wrappers.get(id(value))) is None:
        wrapper = object.__new__(wrap_class(type(value)))
        _bind(wrapper, value)
    return wrapper


def unwrap(value):
    """The PyQt5 object behind a wrapper."""
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value._native if isinstance(value, Wrapper | WrapperClass) else value


@functools.cache
def wrap_class(native_class):
    """As in PythonQt, a QLabel is no instance of QWidget."""
    return WrapperClass(native_class.__name__, (Wrapper,), {"_native": native_class})


def _bind(wrapper, native):
    vars(wrapper)["_native"] = native
    _wrappers[id(native)] = wrapper


def _member(native_class, name):
    if (native_class, name) in replacements:
        return replacements[native_class, name]
    if name.startswith(_BLOCKING.get(native_class, ())):
        raise AttributeError(f"{native_class.__name__}.{name} would wait for a user: use slicer.util's dialogs")
    if name.startswith(("_", "pyqt")) or not hasattr(native_class, name):
        raise AttributeError(f"{native_class.__name__} has no attribute named {name!r}")
    return getattr(native_class, name)


def _property(native, name):
    if not isinstance(native, QtCore.QObject) or (name == "singleShot" and isinstance(native, QtCore.QTimer)):
        return None  # the static QTimer.singleShot hides the property
    meta = native.metaObject()
    index = meta.indexOfProperty(name)
    if index < 0 and name == "name":
        index = meta.indexOfProperty("objectName")
    return meta.property(index) if index >= 0 else None


def _coerced(meta_property, value):
    kind = {"QString": str, "bool": bool, "int": int, "double": float}.get(meta_property.typeName())
    value = unwrap(value)
    if kind not in (None, str) and not isinstance(value, numbers.Real):
        raise TypeError(f"{meta_property.name()} takes a number or a truth value, not {value!r}")
    return kind(value) if kind else value


def _is_dynamic(native, name):
    return isinstance(native, QtCore.QObject) and name.encode() in map(bytes, native.dynamicPropertyNames())


@dataclass(frozen=True)
class Method:
    owner: object
    name: str

    def __call__(self, *arguments):
        set_property = self.name.startswith("set") and _property(self.owner, self.name[3:4].lower() + self.name[4:])
        if set_property and len(arguments) == 1:
            arguments = [_coerced(set_property, arguments[0])]
        return wrap(getattr(self.owner, self.name)(*unwrap(arguments)))


@dataclass(frozen=True)
class BoundSignal:
    owner: object
    name: str

    @property
    def _signature(self):
        return next(known for known in signals.signatures(self.owner) if known.startswith(f"{self.name}("))

    def connect(self, slot):
        return signals.connect(self.owner, self._signature, slot, wrap)

    def disconnect(self, slot=None):
        return signals.disconnect(self.owner, self._signature, slot)

    def emit(self, *arguments):
        getattr(self.owner, self.name).emit(*unwrap(arguments))

    __call__ = emit


def _single_shot(milliseconds, slot):
    timer = QtCore.QTimer(QtWidgets.QApplication.instance())
    timer.setSingleShot(True)
    signals.connect(timer, "timeout()", slot, wrap)
    timer.timeout.connect(timer.deleteLater)
    timer.start(int(milliseconds))


replacements[QtCore.QTimer, "singleShot"] = _single_shot


def _override(name):
    def call(native, *arguments):
        with failures.recorded():
            return unwrap(getattr(native._wrapper, name)(*wrap(arguments)))

    return call


class WrapperClass(type):
    def __new__(cls, name, bases, namespace):
        base = next((base for base in bases if "_native" in dir(base)), None)
        if base is not None:  # a class written in Python: Qt must see its signals and its virtual methods
            own = {key: value for key, value in namespace.items() if isinstance(value, QtCore.pyqtSignal)}
            namespace = {key: value for key, value in namespace.items() if key not in own}
            own |= {key: _override(key) for key in namespace if key[0] != "_" and hasattr(base._native, key)}
            namespace |= {"_native": type(name, (base._native,), own), "_written_in_python": True}
        return super().__new__(cls, name, bases, namespace)

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        member = _member(cls._native, name)
        if isinstance(member, type) and issubclass(member, int):
            return cls  # qt.Qt.AlignmentFlag.AlignLeft
        return Method(cls._native, name) if callable(member) and member not in replacements.values() else member


class Wrapper(metaclass=WrapperClass):
    _written_in_python = False

    def __init__(self, *arguments, **keywords):
        if keywords:
            raise ValueError(f"PythonQt's constructors take no keywords: {', '.join(keywords)}")
        _bind(self, type(self)._native(*unwrap(arguments)))
        if self._written_in_python:
            self._native._wrapper = self

    def __getattr__(self, name):
        native = self._native
        if meta_property := _property(native, name):
            return wrap(meta_property.read(native))
        if isinstance(native, QtCore.QObject):
            if name == "connect":
                return lambda signature, slot: signals.connect(native, signature, slot, wrap)
            if name == "disconnect":
                return functools.partial(signals.disconnect, native)
        if name == "className":
            return lambda: type(native).__name__
        if _is_dynamic(native, name):
            return wrap(native.property(name))
        if isinstance(_member(type(native), name), QtCore.pyqtSignal):
            return BoundSignal(native, name)
        member = getattr(type(self), name)
        return Method(native, name) if isinstance(member, Method) else member

    def __setattr__(self, name, value):
        native = vars(self).get("_native")
        if meta_property := _property(native, name):
            if not meta_property.write(native, _coerced(meta_property, value)):
                raise AttributeError(f"{type(self).__name__}.{name} is read-only, or cannot take {value!r}")
        elif _is_dynamic(native, name):
            native.setProperty(name, unwrap(value))
        elif self._written_in_python and not hasattr(type(self)._native, name):
            vars(self)[name] = value
        else:
            raise AttributeError(f"{type(self).__name__} has no property {name!r}, and PythonQt allows no new ones")

    def __bool__(self):
        native = self._native
        if sip.isdeleted(native):
            return False
        if isinstance(native, QtWidgets.QLayout):
            return native.count() > 0
        return isinstance(native, QtCore.QObject) or bool(native)

    def __eq__(self, other):
        return self._native == unwrap(other)

    def __hash__(self):
        return id(self._native)

    def __repr__(self):
        return f"<{type(self).__name__} {getattr(self, 'objectName', '')!r}>"
