"""The stand-in's `qt` behaves as PythonQt does, not as PyQt5 does."""

import functools
import json

import numpy as np
import pytest


@pytest.fixture
def qt(desktop):
    import qt

    return qt


@pytest.fixture
def observed(real_data):
    """What was observed on real PythonQt, CTK and Slicer."""
    folder = real_data.parent / "slicer"
    if not folder.is_dir():
        pytest.skip("the observations of desktop Slicer are absent")
    return lambda name: json.loads((folder / name).read_text())


def test_every_observed_statement_gives_the_same_answer(qt, desktop, observed):
    def outcome(statement):
        names = {"qt": qt, "np": np}
        try:
            exec(statement, names)
        except Exception as error:
            return f"raises {type(error).__name__}"
        return repr(names["r"])

    expected = observed("pythonqt-behaviour.json")
    assert {statement: outcome(statement) for statement in expected} == expected
    assert [type(error) for error in desktop.take_failures()] == [AttributeError, ZeroDivisionError]


def test_widgets_offer_only_observed_names_each_of_its_observed_kind(qt, observed):
    from PyQt5 import QtCore, QtWidgets

    from Testing.standin.qt_modules import CTK_WIDGETS, MRML_WIDGETS

    kinds = {QtCore.pyqtProperty: "properties", QtCore.pyqtSignal: "signals"}
    for name, widget in (CTK_WIDGETS | MRML_WIDGETS).items():
        real = observed("widget-names.json")[name]
        own = {each for each in set(dir(widget)) - set(dir(getattr(QtWidgets, real["base"]))) if each[0].islower()}
        assert own
        assert [each for each in own if each not in real[kinds.get(type(getattr(widget, each)), "methods")]] == []


def test_a_property_is_a_value_and_cannot_be_called(qt):
    box = qt.QLineEdit("liver")
    assert (box.text, box.readOnly, box.isReadOnly()) == ("liver", False, False)
    with pytest.raises(TypeError):
        box.text()


def test_values_take_the_type_of_the_property(qt):
    label, bar = qt.QLabel(), qt.QProgressBar()
    label.text, bar.value = None, np.float32(41.9)
    assert (label.text, bar.value) == ("None", 41)
    bar.setValue(7.5)
    assert bar.value == 7
    with pytest.raises(TypeError):
        bar.value = "8"


@pytest.mark.parametrize("name", ["QLabel", "QPushButton", "QComboBox", "QTableWidget", "QSlider", "QFormLayout"])
def test_every_property_can_be_read_and_written_back(qt, name):
    widget = getattr(qt, name)()
    meta = widget.metaObject()
    for each in map(meta.property, range(meta.propertyCount())):
        value = getattr(widget, each.name())
        if each.isWritable() and isinstance(value, int | str):
            setattr(widget, each.name(), value)
            assert getattr(widget, each.name()) == value


def test_enumerations_flags_and_value_classes_pass_both_ways(qt):
    label = qt.QLabel()
    font = label.font
    font.setBold(True)
    label.font, label.alignment, label.textFormat = font, qt.Qt.AlignRight | qt.Qt.AlignTop, qt.Qt.PlainText
    label.setFrameShape(qt.QFrame.Box)
    assert label.font.bold()
    assert (int(label.alignment), label.textFormat, label.frameShape) == (0x22, qt.Qt.PlainText, qt.QFrame.Box)


@pytest.mark.parametrize(
    "statement",
    [
        "qt.QPushButton().mine = 1",
        "qt.QProgressBar().text = 'read-only'",
        "qt.QTimer().singleShot = True",
        "qt.QPushButton(checkable=True)",
        "qt.QLabel().setText(text='a')",
        "qt.pyqtSignal",
        "qt.QLabel().pyqtConfigure",
        "qt.QMessageBox.question",
        "ctk.ctkSliderWidget().setMaximum(1)",
        "ctk.ctkCollapsibleButton().setCollapsed(True)",
        "ctk.ctkSliderWidget()._box",
    ],
)
def test_what_only_pyqt_allows_is_refused(qt, statement):
    import ctk

    with pytest.raises((AttributeError, TypeError, ValueError)):
        exec(statement, {"qt": qt, "ctk": ctk})


def test_a_layout_is_false_while_it_is_empty(qt):
    layout, label = qt.QHBoxLayout(), qt.QLabel()
    assert not layout
    layout.addWidget(label)
    assert layout
    assert layout.itemAt(0).widget() is label


def test_a_function_gets_the_arguments_that_it_has_room_for_and_a_partial_gets_all(qt):
    heard, box = [], qt.QSpinBox()
    box.connect("valueChanged(int)", lambda: heard.append("nothing"))
    box.connect("valueChanged(const QString &)", heard.append)
    box.valueChanged.connect(functools.partial(lambda *arguments: heard.append(arguments), "partial"))
    box.value = 4
    assert sorted(heard, key=str) == [("partial", 4), "4", "nothing"]
    assert box.disconnect("valueChanged(QString)", heard.append)
    box.value = 5
    assert "5" not in heard


def test_a_timer_that_nobody_keeps_never_fires(qt, desktop):
    heard, timer = [], qt.QTimer()
    timer.timeout.connect(lambda: heard.append("dropped"))
    timer.start(0)
    del timer
    qt.QTimer.singleShot(5, lambda: heard.append("once"))
    assert desktop.wait_until(lambda: heard) == ["once"]


def test_a_python_subclass_has_attributes_signals_and_virtual_methods(qt):
    class Lamp(qt.QWidget):
        lit = qt.Signal(int)

        def __init__(self):
            super().__init__()
            self.level = 3

        def showEvent(self, event):  # noqa: N802
            self.lit.emit(self.level)

    heard, lamp = [], Lamp()
    lamp.lit.connect(heard.append)
    lamp.show()
    assert heard == [3]
