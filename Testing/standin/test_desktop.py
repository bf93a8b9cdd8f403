import sys
from pathlib import Path

import pytest

slicer = pytest.importorskip("slicer")
COUNTER = Path(__file__).parent / "Counter" / "Counter.py"


@pytest.fixture
def counter(desktop):
    widget = desktop.open(COUNTER)
    desktop.fill_in(widget.ui.noteSelector, desktop.scene.AddNewNodeByClass("vtkMRMLTextNode", "Tally"))
    return widget


def test_a_module_lives_through_the_same_calls_as_in_slicer(desktop):
    module = desktop.load(COUNTER)
    assert (module.title, module.categories) == ("Counter", ("Examples",))
    assert not hasattr(slicer.modules, "CounterWidget")
    first = desktop.select("Counter")
    desktop.select("Data")
    assert not first.parent.isEntered
    assert desktop.select("Counter") is first
    second = desktop.reload("Counter")
    assert type(second) is not type(first)
    assert (first.ui.addButton.visible, second.ui.addButton.visible) == (False, True)
    slicer.app.connect("aboutToQuit()", lambda: second.calls.append("aboutToQuit"))
    desktop.quit()
    assert first.calls == ["setup", "enter", "exit", "enter", "cleanup"]
    assert second.calls == ["setup", "aboutToQuit", "cleanup"]


def test_reload_and_test_runs_the_self_test(desktop, counter):
    assert desktop.reload_and_test("Counter").logic.count() == 2


def test_clicks_reach_the_logic_and_the_scene_keeps_the_result(desktop, counter, tmp_path):
    desktop.click(counter.ui.addButton)
    desktop.fill_in(counter.ui.stepSlider, 1.5)
    desktop.click(counter.ui.addButton)
    desktop.save_scene(tmp_path / "scene.mrb")
    desktop.close_scene()
    assert counter.ui.countLabel.text == "0"
    desktop.load_scene(tmp_path / "scene.mrb")
    assert counter.ui.countLabel.text == "4.5"


def test_a_disabled_or_hidden_widget_cannot_be_clicked(desktop):
    ui = desktop.open(COUNTER).ui
    with pytest.raises(AssertionError, match=r"addButton.*disabled"):
        desktop.click(ui.addButton)
    with pytest.raises(AssertionError, match=r"runBox.*hidden"):
        desktop.click(ui.runBox)


def test_timers_run_while_a_test_waits(desktop, counter):
    desktop.click(counter.ui.advancedSection)
    desktop.click(counter.ui.runBox)
    assert desktop.wait_until(lambda: counter.logic.count() >= 30)
    with pytest.raises(AssertionError, match="did not hold"):
        desktop.wait_until(lambda: False, timeout_s=0.01)


def test_an_exception_in_a_slot_fails_the_test_after_its_error_dialog(desktop, counter):
    desktop.fill_in(counter.ui.stepSlider, 0)
    with pytest.raises(AssertionError, match="must not be zero"):
        desktop.click(counter.ui.addButton)
    (dialog,) = desktop.dialogs
    assert (dialog.kind, dialog.text) == ("error", "Cannot count.\n\nThe step must not be zero.")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("qt.QPushButton().connect('pressed(bool)', print)", "no signal"),
        ("slicer.mrmlScene.AddObserver('ModifiedEvent', lambda *_: 1 / 0); slicer.mrmlScene.Modified()", "Zero"),
        ("w = qt.QWidget(); qt.QVBoxLayout(w); qt.QVBoxLayout(w)", "already has a layout"),
        ("slicer.util.confirmYesNoDisplay('Sure?')", "no answer"),
    ],
)
def test_what_slicer_would_only_print_fails_the_test_at_the_end(tmp_path, statement, message):
    from Testing.standin.desktop import Desktop

    with pytest.raises(AssertionError, match=message), Desktop(tmp_path):
        exec(statement, {"qt": sys.modules["qt"], "slicer": slicer})


def test_dialogs_take_the_answers_of_the_test_in_order(desktop, counter, tmp_path):
    import qt

    desktop.answer(True, False, tmp_path, None)
    assert slicer.util.confirmOkCancelDisplay("Replace?")
    slicer.util.warningDisplay("Careful")
    assert not slicer.util.confirmYesNoDisplay("Delete?")
    counter.ui.folderEdit.browse()
    assert counter.ui.folderEdit.currentPath == str(tmp_path)
    assert qt.QFileDialog.getOpenFileName(None, "Open") == ""
    assert [dialog.kind for dialog in desktop.dialogs] == ["question", "warning", "question", "path", "path"]


def test_the_application_keeps_its_files_in_the_folder_of_the_test(desktop, tmp_path):
    slicer.app.settings().setValue("Counter/Step", "4")
    assert slicer.util.settingsValue("Counter/Step", 0, converter=int) == 4
    for path in (slicer.app.userSettings().fileName(), slicer.util.tempDirectory(), slicer.app.defaultScenePath):
        assert Path(path).is_relative_to(tmp_path)


def test_a_custom_layout_makes_its_view_nodes(desktop):
    manager = slicer.app.layoutManager()
    view = '<view class="vtkMRMLSliceNode" singletontag="Echo"/>'
    manager.layoutLogic().GetLayoutNode().AddLayoutDescription(
        900, f'<layout type="vertical"><item>{view}</item></layout>'
    )
    manager.setLayout(900)
    assert manager.layout == 900
    assert desktop.scene.GetSingletonNode("Echo", "vtkMRMLSliceNode") is not None


def test_a_screenshot_shows_the_whole_panel_with_its_text(desktop, counter, tmp_path):
    from matplotlib.image import imread

    collapsed = imread(desktop.screenshot(tmp_path / "collapsed.png", width=400))
    desktop.click(counter.ui.advancedSection)
    expanded = imread(desktop.screenshot(tmp_path / "expanded.png", width=400))
    assert collapsed.shape[1] == expanded.shape[1] == 400
    assert expanded.shape[0] > collapsed.shape[0] + 60
    assert imread(desktop.screenshot(tmp_path / "label.png", counter.ui.noteLabel, scale=2))[..., :3].min() < 0.2


def test_the_stand_in_leaves_nothing_behind(tmp_path):
    from PyQt5.QtWidgets import QApplication

    from Testing.standin.desktop import Desktop

    def state():
        return dict(vars(slicer)), dict(vars(slicer.util)), sys.path[:], sys.excepthook

    before = state()
    with Desktop(tmp_path) as desktop:
        widget = desktop.open(COUNTER)
    assert widget.calls[-1] == "cleanup"
    assert state() == before
    assert not {"qt", "ctk", "Counter", "slicer.packaging"} & set(sys.modules)
    assert QApplication.allWidgets() == []
