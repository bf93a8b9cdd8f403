"""The CTK widgets that the panel may use. Every public name here is one that Python sees on the real widget."""
# ruff: noqa: N801, N802, N815

from PyQt5 import QtCore, QtGui, QtWidgets
from PyQt5.QtCore import QEvent, Qt, pyqtProperty, pyqtSignal
from PyQt5.QtWidgets import QSizePolicy, QStyle

from Testing.standin import dialogs
from Testing.standin.properties import DesignerSetters, delegated, stored


def lay_out_in_a_row(parent, *children):
    layout = QtWidgets.QHBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child, stretch=int(child is children[0]))
    parent.setSizePolicy(QSizePolicy.Preferred, QSizePolicy.Fixed)


class ctkCollapsibleButton(DesignerSetters, QtWidgets.QAbstractButton):
    contentsCollapsed = pyqtSignal(bool)
    collapsed = pyqtProperty(bool, lambda self: not self.isChecked(), lambda self, value: self.setChecked(not value))
    collapsedHeight = stored(int, 10)
    flat = stored(bool, False, "update")

    def __init__(self, *arguments):
        super().__init__(next((each for each in arguments if not isinstance(each, str)), None))
        self.setText(next((each for each in arguments if isinstance(each, str)), ""))
        self.setCheckable(True)
        self.setChecked(True)
        self.setSizePolicy(QSizePolicy.Minimum, QSizePolicy.Preferred)
        self.setContentsMargins(0, self._header().height(), 0, 0)
        self.toggled.connect(self._on_toggled)

    def _header(self):
        return QtCore.QRect(0, 0, self.width(), self.fontMetrics().height() + 10)

    def _on_toggled(self):
        self.setMaximumHeight(
            self._header().height() + self.collapsedHeight if self.collapsed else QtWidgets.QWIDGETSIZE_MAX
        )
        for child in self.findChildren(QtWidgets.QWidget, options=Qt.FindDirectChildrenOnly):
            self._follow(child)
        self.contentsCollapsed.emit(self.collapsed)

    def _follow(self, child):
        """Show or hide a child with the contents, unless its owner has hidden it."""
        if not child.isWindow() and not (child.isHidden() and child.testAttribute(Qt.WA_WState_ExplicitShowHide)):
            child.setVisible(not self.collapsed)
            child.setAttribute(Qt.WA_WState_ExplicitShowHide, not self.collapsed)

    def childEvent(self, event):
        if event.polished() and event.child().isWidgetType():
            event.child().installEventFilter(self)
            if self.collapsed:
                self._follow(event.child())

    def eventFilter(self, child, event):
        if event.type() == QEvent.ShowToParent and self.collapsed:
            self._follow(child)
        return False

    def hitButton(self, point):
        return self._header().contains(point)

    def sizeHint(self):
        return QtCore.QSize(self.fontMetrics().horizontalAdvance(self.text()) + 40, self._header().height())

    def paintEvent(self, event):
        painter, option, header = QtWidgets.QStylePainter(self), QtWidgets.QStyleOptionButton(), self._header()
        option.initFrom(self)
        option.rect = header
        option.state &= ~QStyle.State_HasFocus
        if not self.flat:
            painter.drawControl(QStyle.CE_PushButtonBevel, option)
        option.rect = QtCore.QRect(5, header.center().y() - 6, 14, 14)
        arrow = QStyle.PE_IndicatorArrowRight if self.collapsed else QStyle.PE_IndicatorArrowDown
        painter.drawPrimitive(arrow, option)
        painter.drawItemText(
            header.adjusted(24, 0, 0, 0),
            Qt.AlignVCenter | Qt.TextShowMnemonic,
            self.palette(),
            self.isEnabled(),
            self.text(),
            QtGui.QPalette.ButtonText,
        )


class _SpinBoxOwner(DesignerSetters, QtWidgets.QWidget):
    valueChanged = pyqtSignal(float)
    value = delegated(float, "_box", "value")
    minimum = delegated(float, "_box", "minimum")
    maximum = delegated(float, "_box", "maximum")
    singleStep = delegated(float, "_box", "singleStep")
    decimals = delegated(int, "_box", "decimals")
    prefix = delegated(str, "_box", "prefix")
    suffix = delegated(str, "_box", "suffix")

    def __init__(self, parent=None):
        super().__init__(parent)
        self._box = QtWidgets.QDoubleSpinBox()
        self._box.valueChanged.connect(self.valueChanged)

    def setValue(self, value):
        self.value = value

    def setDecimals(self, decimals):
        self.decimals = decimals


class ctkDoubleSpinBox(_SpinBoxOwner):
    editingFinished = pyqtSignal()
    readOnly = delegated(bool, "_box", "readOnly")

    def __init__(self, parent=None):
        super().__init__(parent)
        self._box.editingFinished.connect(self.editingFinished)
        lay_out_in_a_row(self, self._box)


class ctkSliderWidget(_SpinBoxOwner):
    pageStep = stored(float, 10.0)
    tracking = stored(bool, True)
    spinBoxVisible = stored(bool, True, "_show_box")

    def __init__(self, parent=None):
        super().__init__(parent)
        self._box.setMaximum(99)
        self._slider = QtWidgets.QSlider(Qt.Horizontal, maximum=1000)
        self._box.valueChanged.connect(self._place_handle)
        lay_out_in_a_row(self, self._slider, self._box)

    def _show_box(self):
        self._box.setVisible(self.spinBoxVisible)

    def _place_handle(self):
        self._slider.setValue(round(1000 * (self.value - self.minimum) / ((self.maximum - self.minimum) or 1)))

    def paintEvent(self, event):
        self._place_handle()  # the range may have changed, which has no signal


class ctkPathLineEdit(DesignerSetters, QtWidgets.QWidget):
    Dirs, Files, Drives, NoSymLinks, Readable, Writable, Executable = (1 << bit for bit in range(7))
    Hidden, AllDirs, NoDotAndDotDot, NoDot, NoDotDot = 0x100, 0x400, 0x1000, 0x2000, 0x4000

    currentPathChanged = pyqtSignal(str)
    currentPath = delegated(str, "_box", "currentText")
    filters = stored(int, Dirs | Files | Drives | NoDotAndDotDot | Readable)
    nameFilters = stored("QStringList", [])
    label = stored(str, "")
    settingKey = stored(str, "")
    showHistoryButton = stored(bool, True)
    showBrowseButton = stored(bool, True, "_show_button")

    def __init__(self, parent=None):
        super().__init__(parent)
        self._box = QtWidgets.QComboBox(editable=True)
        self._box.editTextChanged.connect(self.currentPathChanged)
        self._button = QtWidgets.QToolButton(text="...")
        self._button.clicked.connect(self.browse)
        lay_out_in_a_row(self, self._box, self._button)
        self.layout().setSpacing(0)

    def _show_button(self):
        self._button.setVisible(self.showBrowseButton)

    def setCurrentPath(self, path):
        self.currentPath = path

    def addCurrentPathToHistory(self):
        if self.currentPath and self._box.findText(self.currentPath) < 0:
            self._box.addItem(self.currentPath)

    def browse(self):
        if path := dialogs.choose_path(self, self.label):
            self.currentPath = path
