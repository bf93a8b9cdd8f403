"""Qt properties for the stand-in's own classes."""

from PyQt5 import QtCore


def stored(kind, default, changed=None):
    """A property that keeps its value, and then calls the method named `changed`."""

    def get(self):
        return vars(self).get(key, default)

    def put(self, value):
        vars(self)[key] = value
        if changed:
            getattr(self, changed)()

    key = f"_stored_{id(get)}"
    return QtCore.pyqtProperty(kind, get, put)


def delegated(kind, child, name):
    """A property that is the property `name` of the attribute `child`."""
    return QtCore.pyqtProperty(
        kind,
        lambda self: getattr(self, child).property(name),
        lambda self, value: getattr(self, child).setProperty(name, value),
    )


class DesignerSetters:
    """PyQt's .ui loader calls setFoo() for a property foo. PythonQt has no such method, and the bridge hides these."""

    def __getattr__(self, name):
        target = name[3:4].lower() + name[4:]
        if name.startswith("set") and isinstance(getattr(type(self), target, None), QtCore.pyqtProperty):
            return lambda value: setattr(self, target, value)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
