"""What a person at the screen can do to a widget."""

import time

from PyQt5 import QtCore, QtWidgets
from PyQt5.QtTest import QTest

from Testing.standin import ctk_widgets, failures, mrml_widgets
from Testing.standin.bridge import unwrap


def settle():
    """Let layouts, zero timers and deferred deletions happen."""
    QTest.qWait(1)
    failures.check()


def wait_until(condition, timeout_s=30.0):
    """Run the event loop until `condition()` is true, and return its value."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        settle()
        if value := condition():
            return value
        assert time.monotonic() < deadline_s, f"The condition did not hold within {timeout_s} s"


def click(widget):
    button = _reachable(widget)
    assert isinstance(button, QtWidgets.QAbstractButton), f"{widget} is not a button"
    middle = button.rect().center()
    spots = (middle, QtCore.QPoint(8, middle.y()), QtCore.QPoint(8, 8))  # a check box's mark, a section's header
    is_section = isinstance(button, ctk_widgets.ctkCollapsibleButton)
    is_mark = isinstance(button, QtWidgets.QCheckBox | QtWidgets.QRadioButton)
    QTest.mouseClick(button, QtCore.Qt.LeftButton, pos=spots[2 if is_section else is_mark])
    settle()


def fill_in(widget, value):
    """Enter a number, a text or a path; or choose an item or a tab by its text, or a node."""
    field = _reachable(widget)
    if isinstance(field, mrml_widgets.qMRMLNodeComboBox):
        _choose(field._box, field._box.findData("" if value is None else value.GetID()), value)
    elif isinstance(field, ctk_widgets.ctkPathLineEdit):
        _type(field._box.lineEdit(), value)
    elif isinstance(field, QtWidgets.QComboBox):
        _choose(field, field.findText(value), value)
    elif isinstance(field, QtWidgets.QLineEdit):
        _type(field, value)
    elif isinstance(field, QtWidgets.QTabWidget):
        index = [field.tabText(tab) for tab in range(field.count())].index(value)
        assert field.isTabEnabled(index), f"The tab {value!r} is disabled"
        assert field.isTabVisible(index), f"The tab {value!r} is hidden"
        field.setCurrentIndex(index)
    else:
        _set_number(getattr(field, "_box", field), value)
    settle()


def _reachable(widget):
    settle()
    native = unwrap(widget)
    assert native.isVisible(), f"{widget} is hidden"
    assert native.isEnabled(), f"{widget} is disabled: {native.toolTip()}"
    return native


def _choose(box, row, value):
    assert row >= 0, f"{value!r} is not on offer"
    assert box.model().index(row, 0).flags() & QtCore.Qt.ItemIsEnabled, f"{value!r} is disabled"
    box.setCurrentIndex(row)
    box.activated.emit(row)


def _type(line, text):
    assert not line.isReadOnly(), "The field is read-only"
    line.selectAll()
    line.insert(str(text))
    QTest.keyClick(line, QtCore.Qt.Key_Return)


def _set_number(field, value):
    assert not field.property("readOnly"), "The field is read-only"
    assert field.minimum() <= value <= field.maximum(), f"{value} is outside {field.minimum()} to {field.maximum()}"
    field.setValue(value)
    if isinstance(field, QtWidgets.QAbstractSpinBox):
        field.editingFinished.emit()
