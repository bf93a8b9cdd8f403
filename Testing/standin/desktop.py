"""Install the stand-in, drive it as a user drives Slicer, and remove it."""

import functools
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import slicer
import slicer.util
from PyQt5 import QtCore, QtGui, QtWidgets, sip

from BiometricNavLib.scene.standalone import StandaloneSlicer
from Testing.standin import (
    application,
    dialogs,
    failures,
    qt_modules,
    scripted_module,
    signals,
    slicer_i18n,
    slicer_packaging,
    user,
)
from Testing.standin.bridge import unwrap, wrap, wrap_class

_SUBMODULES = {"ScriptedLoadableModule": scripted_module, "i18n": slicer_i18n, "packaging": slicer_packaging}
_OFFSCREEN_REMARKS = ("This plugin does not support", "QFontDatabase", "QStandardPaths")


@functools.cache
def _qt_application():
    """Qt allows one for the life of the process. The font comes with matplotlib, so pictures match everywhere."""
    qt_application = QtWidgets.QApplication(["Slicer", "-platform", "offscreen", "-style", "Fusion"])
    qt_application.setOrganizationName("slicer.org")
    fonts = Path(find_spec("matplotlib").origin).parent / "mpl-data" / "fonts" / "ttf"
    for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSans-Oblique.ttf"):
        QtGui.QFontDatabase.addApplicationFont(str(fonts / name))
    font = QtGui.QFont("DejaVu Sans")
    font.setPixelSize(12)
    qt_application.setFont(font)
    return qt_application


def _on_qt_message(kind, context, message):
    if kind not in (QtCore.QtDebugMsg, QtCore.QtInfoMsg) and not message.startswith(_OFFSCREEN_REMARKS):
        failures.pending.append(RuntimeWarning(message))


class Desktop:
    """Desktop Slicer for the length of a `with` block, keeping its settings and documents in `folder`."""

    click = staticmethod(user.click)
    fill_in = staticmethod(user.fill_in)
    wait_until = staticmethod(user.wait_until)
    take_failures = staticmethod(failures.take)
    dialogs = dialogs.shown

    def __init__(self, folder):
        self._folder = Path(folder)
        self._loaded = []
        self._running = True

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(failures.check)
            stack.callback(dialogs.shown.clear)
            stack.callback(dialogs.answers.clear)
            stack.callback(QtCore.qInstallMessageHandler, QtCore.qInstallMessageHandler(_on_qt_message))
            _qt_application()
            self._patch = stack.enter_context(pytest.MonkeyPatch.context())
            self.standalone = StandaloneSlicer()
            self.scene = self.standalone.scene
            stack.callback(self.scene.RemoveAllObservers)  # or they would hear of its end during a later test
            stack.enter_context(self.standalone)
            self._app = application.qSlicerApplication(self.standalone, self._folder)
            self._window = application.qSlicerMainWindow()
            stack.callback(self._destroy_qt_objects)
            self._install()
            self._window.show()
            stack.callback(self.quit)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _install(self):
        logics = self.standalone.module_logics.items()
        modules = {name.lower(): wrap(application.qSlicerLoadableModule(logic, self._app)) for name, logic in logics}
        classes = [application.qSlicerScriptedLoadableModule, application.qSlicerScriptedLoadableModuleWidget]
        names = {each.__name__: wrap_class(each) for each in [*classes, *qt_modules.MRML_WIDGETS.values()]}
        names |= {"app": wrap(self._app), "mrmlScene": self.scene, "modules": SimpleNamespace(**modules)}
        for name, value in (names | _SUBMODULES | {"selfTests": {}}).items():
            self._patch.setattr(slicer, name, value, raising=False)
        importable = {f"slicer.{name}": module for name, module in _SUBMODULES.items()}
        for name, module in (importable | {"qt": qt_modules.qt, "ctk": qt_modules.ctk}).items():
            self._patch.setitem(sys.modules, name, module)
        self._patch.setattr(slicer.util, "messageBox", dialogs.message_box)
        self._patch.setattr(sys, "path", sys.path[:])
        # VTK hands an observer's exception to this hook.
        self._patch.setattr(sys, "excepthook", lambda _, error, __: failures.pending.append(error))

    def _destroy_qt_objects(self):
        signals.disconnect_all()
        self._app.layoutManager().layoutLogic().SetMRMLScene(None)
        for native in [*QtWidgets.QApplication.topLevelWidgets(), self._app]:
            if not sip.isdeleted(native) and native.parent() is None:
                sip.delete(native)

    def load(self, path):
        """Load a scripted module as Slicer does when it starts, with no widget yet. Return slicer.modules.<name>."""
        name = Path(path).stem
        self._patch.setitem(sys.modules, name, None)  # so that the module is forgotten afterwards
        self._loaded.append(name)
        module = self._app.moduleManager()._load(path)
        self._app.startupCompleted.emit()
        user.settle()
        return module

    def select(self, name):
        """Switch to a module, calling exit(), setup() and enter() as due. Return its widget, if it is a loaded one."""
        slicer.util.selectModule(name)
        user.settle()
        return slicer.util.getModuleWidget(name) if name in self._loaded else None

    def open(self, path):
        """Load a scripted module and switch to it. Return its widget."""
        return self.select(self.load(path).name)

    def reload(self, name):
        """Slicer's Reload button. Return the new widget."""
        slicer.util.getModuleWidget(name).onReload()
        user.settle()
        return slicer.util.getModuleWidget(name)

    def reload_and_test(self, name):
        """Slicer's Reload and Test button. Return the new widget."""
        widget = self.reload(name)
        slicer.selfTests[name](msec=0)
        user.settle()
        return widget

    def answer(self, *answers):
        """Queue answers for the next dialogs: True or False for a question, a path or None for a file dialog."""
        dialogs.answers.extend(answers)

    def save_scene(self, path):
        self.standalone.save(path)
        user.settle()

    def load_scene(self, path):
        self.standalone.load(path)
        user.settle()

    def close_scene(self):
        self.scene.Clear(False)
        user.settle()

    def quit(self):
        """Emit aboutToQuit and unload the modules, which calls each widget's cleanup()."""
        if self._running:
            self._running = False
            self._app.aboutToQuit.emit()
            for name in reversed(self._loaded):
                self._app.moduleManager().moduleAboutToBeUnloaded.emit(name)
            failures.check()

    def screenshot(self, path, widget=None, width=520, scale=1):
        """Save a PNG of `widget`; by default, of the whole panel at `width`, or wider if it cannot shrink to that."""
        target = unwrap(widget) if widget is not None else self._fit_panel(width)
        picture = QtGui.QPixmap(target.size() * scale)
        picture.setDevicePixelRatio(scale)
        target.render(picture)
        assert picture.save(str(path), "PNG"), f"Cannot write {path}"
        return Path(path)

    def _fit_panel(self, width):
        area = self._window.centralWidget()
        panel = area.widget()
        user.settle()
        width = max(width, panel.minimumSizeHint().width())
        height = panel.heightForWidth(width) if panel.hasHeightForWidth() else panel.sizeHint().height()
        self._window.resize(self._window.size() - area.maximumViewportSize() + QtCore.QSize(width, height))
        user.settle()
        return panel
