import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from BiometricNavLib.simulation.speckle import Tissue
from Testing.logic.support import is_alive
from Testing.standin.bridge import unwrap

ROOT = Path(__file__).parents[2]


def open_step(desktop, module, step):
    ui = module.panel.steps[step].ui
    if ui.section.collapsed:
        desktop.click(ui.section)
    desktop.wait_until(lambda: not ui.section.collapsed)
    return ui


def press(desktop, button):
    desktop.wait_until(lambda: button.enabled, 60)
    desktop.click(button)


def test_a_whole_procedure_by_clicks(desktop, module, tmp_path):
    strip, steps = module.panel.strip.ui, module.panel.steps
    desktop.click(module.panel.ui.automaticBox)
    desktop.click(module.panel.ui.virtualButton)
    setup = steps["setup"].ui
    desktop.wait_until(lambda: setup.signalLabel.text.startswith("Good"))
    assert (strip.stateLabel.text, strip.recordLabel.text) == ("IDLE", "Recording")
    press(desktop, setup.wiringButton)
    desktop.wait_until(lambda: "one echo" in setup.resultLabel.text)

    train = open_step(desktop, module, "train")
    press(desktop, train.trainButton)
    desktop.wait_until(lambda: strip.stateLabel.text == "TRAINING" and strip.progressBar.value >= 35, 60)
    assert module.logic.views.find("Coverage")
    assert module.logic.views.find("Navigator")
    desktop.click(strip.finishButton)
    desktop.wait_until(lambda: "Cross-validated" in train.resultLabel.text, 90)

    verify = open_step(desktop, module, "verify")
    desktop.fill_in(verify.secondsBox, 8)
    press(desktop, verify.verifyButton)
    desktop.wait_until(lambda: verify.resultLabel.text or module.logic.failure, 90)
    assert "Delay" in verify.resultLabel.text, module.logic.failure

    track = open_step(desktop, module, "track")
    desktop.fill_in(track.orientationBox, "sagittal")
    press(desktop, track.planeButton)
    press(desktop, track.imagingButton)
    press(desktop, track.armButton)
    desktop.wait_until(lambda: "OPEN" in strip.gateLabel.text or (track.armButton.enabled and track.armButton.click()))
    assert abs(module.logic.status.plane_to_organ[0, 2]) == 1

    desktop.click(strip.disarmButton)
    assert not module.logic.status.gate_armed
    desktop.wait_until(lambda: "latched closed" in strip.alarmLabel.text)
    desktop.click(track.placeButton)
    desktop.click(module.panel.ui.liftButton)
    desktop.wait_until(lambda: strip.stateLabel.text == "LOST" and not track.armButton.enabled)
    on_screen_mm = module.logic.views.organ_transform.GetTransformToParent().TransformPoint(60, 0, 5)
    track.targetSelector.currentNode().AddControlPointWorld(on_screen_mm)
    desktop.click(track.targetButton)
    assert module.logic.status.target_organ_mm == pytest.approx([60, 0, 5], abs=1e-3)
    assert track.targetLabel.text.startswith("Target in use: R 60.0, A 0.0, S 5.0 mm")
    height_when_lost = module.panel.strip.widget.height
    assert "CLOSED" in strip.gateLabel.text
    assert "LOST" in module.panel.strip.summary.text
    desktop.click(module.panel.ui.replaceButton)
    desktop.wait_until(lambda: strip.stateLabel.text == "TRACKING")

    assert module.panel.strip.widget.height >= height_when_lost  # The buttons have not moved back up.

    summary, pids = train.resultLabel.text, (module.logic.session.pid, module.logic.suite.pid)
    desktop.save_scene(tmp_path / "procedure.mrb")
    desktop.close_scene()
    assert not any(map(is_alive, pids))
    assert not open_step(desktop, module, "train").resultLabel.text
    desktop.load_scene(tmp_path / "procedure.mrb")
    desktop.wait_until(lambda: train.section.collapsed)
    assert open_step(desktop, module, "train").resultLabel.text == summary
    assert "virtual patient" in module.logic.why_not("start")
    assert (strip.stateLabel.text, verify.secondsBox.value, module.logic.session) == ("STOPPED", 8, None)

    review = open_step(desktop, module, "review")
    press(desktop, review.currentButton)
    desktop.wait_until(lambda: not module.logic.activity)  # Entering the step had opened it once already.
    desktop.wait_until(lambda: "complete" in review.resultLabel.text and review.timeSlider.enabled)
    desktop.fill_in(review.timeSlider, 1)
    desktop.wait_until(lambda: review.momentLabel.text == "Not tracking")
    (typing := unwrap(review.timeSlider)._box.lineEdit()).setText("1. s")
    module.panel.steps["review"].refresh()
    assert typing.text() == "1. s"


def test_each_procedure_shows_only_its_steps(desktop, module):
    def shown():
        return [form.ui.section.text for form in module.panel.steps.values() if form.widget.visible]

    assert shown() == ["1. Set up", "2. Train", "3. Verify", "4. Track", "5. Register", "6. Review"]
    desktop.fill_in(module.panel.ui.procedureBox, "Recorded data")
    assert shown() == ["1. Train", "2. Cine", "3. Temperature", "4. Review"]


def test_every_disabled_button_says_what_is_missing(module):
    for form in module.panel.steps.values():
        form.refresh()
    buttons = {
        name: widget
        for form in module.panel.steps.values()
        for name, widget in vars(form.ui).items()
        if name.endswith("Button")
    }
    disabled = [button for button in buttons.values() if not button.enabled]
    assert len(disabled) > 10
    assert all(re.fullmatch(r"<p>\w.+\.</p>", button.toolTip) for button in disabled)
    assert "Start the engine first" in buttons["trainButton"].toolTip


def test_every_label_that_the_code_fills_is_plain_text(module):
    forms = [module.panel, module.panel.strip, module.panel.steps["aim"].robot, *module.panel.steps.values()]
    labels = {name: each for form in forms for name, each in vars(form.ui).items() if name.endswith("Label")}
    filled = [each for each in labels.values() if not each.text] + [module.panel.strip.summary]
    assert len(filled) > 10
    assert all(label.textFormat == 0 for label in filled)


def test_a_deleted_node_leaves_its_selector_empty(desktop, module):
    ui = open_step(desktop, module, "track")
    chosen, _ = (desktop.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode") for _ in range(2))
    desktop.fill_in(ui.targetSelector, chosen)
    module.panel.refresh()
    desktop.scene.RemoveNode(chosen)
    module.panel.refresh()
    assert ui.targetSelector.currentNode() is None


def test_the_virtual_patient_never_takes_over_a_real_plan(desktop, module):
    module.logic.registration.plan.choose(planning=desktop.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"))
    desktop.wait_until(lambda: "holds a patient" in module.panel.ui.virtualButton.toolTip)


def test_typed_options_mean_what_they_say(desktop):
    from BiometricNavLib.panels.form import options_from

    typed = r'linear=False a=no smooth=true direction=-S series=1.2.840 depth=[5,40] rate=1e8 file="C:\a b\c.nii"'
    expected = [False, False, True, "-S", "1.2.840", [5, 40], 1e8, r"C:\a b\c.nii"]
    assert list(options_from(typed).values()) == expected


def test_a_recording_trains_from_files_and_errors_stay_plain_text(desktop, module, tmp_path):
    sweep_mm = np.arange(0, 12, 0.1)
    np.save(tmp_path / "echoes.npy", Tissue(n_samples=2048).echoes(sweep_mm))
    np.savetxt(tmp_path / "positions.csv", sweep_mm)
    desktop.fill_in(module.panel.ui.procedureBox, "Recorded data")
    train, alarm = module.panel.steps["train"].ui, module.panel.strip.ui.alarmLabel
    desktop.fill_in(train.echoesEdit, tmp_path / "<b>none.npy")
    desktop.fill_in(train.positionsEdit, tmp_path / "positions.csv")
    desktop.fill_in(train.rateBox, 100)
    press(desktop, train.trainFromButton)
    desktop.wait_until(lambda: "<b>none.npy" in alarm.text)
    assert alarm.textFormat == 0

    desktop.fill_in(train.echoesEdit, tmp_path / "echoes.npy")
    desktop.fill_in(train.optionsEdit, "n_entries=20")
    press(desktop, train.trainFromButton)
    desktop.wait_until(lambda: train.resultLabel.text.startswith("Entries: 20,"))
    desktop.answer(tmp_path / "table.npz")
    press(desktop, train.saveTableButton)
    assert (tmp_path / "table.npz").is_file()

    review = open_step(desktop, module, "review")
    desktop.answer(tmp_path / "echoes.npy")
    press(desktop, review.trackButton)
    desktop.wait_until(lambda: review.resultLabel.text.startswith("Valid: 1"))


@pytest.mark.parametrize("ending", ["reload", "quit"])
def test_reloading_or_quitting_while_streaming_ends_the_children(desktop, module, ending):
    module.logic.start_virtual_suite(automatic=False)
    desktop.wait_until(lambda: module.logic.status.n_echoes > 10)
    pids = module.logic.session.pid, module.logic.suite.pid
    desktop.reload("BiometricNav") if ending == "reload" else desktop.quit()
    assert not any(map(is_alive, pids))


def test_a_dead_engine_is_announced_and_restarts_from_the_strip(desktop, module):
    strip = module.panel.strip.ui
    module.logic.start_virtual_suite(automatic=False)
    module.logic.wait()
    psutil.Process(module.logic.session.pid).kill()
    desktop.wait_until(lambda: "engine has ended" in strip.alarmLabel.text)
    assert (strip.stateLabel.text, strip.recordLabel.text) == ("STALE", "Not recording")
    press(desktop, strip.restartButton)
    desktop.wait_until(lambda: strip.recordLabel.text == "Recording")


def test_the_console_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "Docs" / "scripting.md").read_text("utf-8"), re.DOTALL)
    assert len(examples) >= 4
    namespace = {}
    for example in examples:
        exec(example, namespace)
    assert namespace["logic"].track.valid.mean() > 0.9


_FROM_THE_ARCHIVE = """
import sys
from pathlib import Path

folder, modules = map(Path, sys.argv[1:3])
sys.path.insert(0, str(modules))
import BiometricNavLib
sys.path.append(sys.argv[3])
from Testing.standin.desktop import Desktop

with Desktop(folder) as desktop:
    desktop.open(modules / "BiometricNav.py")
    extras = {"pyfftw", "fastcrc", "h5py", "ismrmrd", "threadpoolctl", "matplotlib", "tqdm"} & sys.modules.keys()
    assert not extras, f"Loading the module imported {extras}"
    desktop.reload_and_test("BiometricNav")
    ours = [each for name, each in sys.modules.items() if name.startswith("BiometricNav")]
    assert all(Path(each.__file__).is_relative_to(modules) for each in ours)
print("passed")
"""


def test_the_unpacked_archive_loads_without_extra_packages_and_passes_its_self_test(tmp_path):
    pytest.importorskip("slicer_core")
    from Packaging.archive import write_archive
    from Testing.packaging.extensions_manager import MODULES, install_from_file

    installed, _ = install_from_file(write_archive(ROOT, tmp_path), tmp_path / "Extensions é")
    command = [sys.executable, "-c", _FROM_THE_ARCHIVE, tmp_path / "slicer", installed / MODULES, ROOT]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200, check=False)
    assert result.stdout.endswith("passed\n"), result.stderr[-3000:]
