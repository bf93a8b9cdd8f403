import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from BiometricNavLib.errors import InputError
from BiometricNavLib.registration.images import ijk_to_ras_of
from Testing.panels.test_panel import open_step, press


def add_volume(logic, patient, name):
    image = getattr(patient, name)
    return logic.biopsy.views.add_volume(name, sitk.GetArrayFromImage(image), ijk_to_ras_of(image))


def test_a_biopsy_by_clicks(desktop, module, patient):
    logic, biopsy = module.logic, module.logic.biopsy
    desktop.fill_in(module.panel.ui.procedureBox, "Biopsy")
    ui = open_step(desktop, module, "plan")
    desktop.fill_in(ui.deviceBox, "template")
    desktop.fill_in(ui.diagnosticSelector, add_volume(logic, patient, "diagnostic"))
    desktop.fill_in(ui.planningSelector, add_volume(logic, patient, "planning"))
    desktop.click(ui.addButton)
    for point_mm in patient.diagnostic_targets_mm.tolist():
        ui.targetsSelector.currentNode().AddControlPoint(*point_mm)
    press(desktop, ui.planButton)
    desktop.wait_until(lambda: "T2: R 10.0, A 5.0" in ui.resultLabel.text and not logic.activity, 90)

    ui = open_step(desktop, module, "calibrate")
    desktop.fill_in(ui.volumeSelector, add_volume(logic, patient, "calibration"))
    press(desktop, ui.findButton)
    assert "Residual: 0.0" in ui.resultLabel.text
    assert biopsy.views.find("Calibration overlay")
    assert biopsy.case.calibration is None
    press(desktop, ui.acceptButton)
    assert ui.volumeSelector.currentNode() is None
    ui = open_step(desktop, module, "aim")
    desktop.wait_until(lambda: ui.settingsLabel.text.startswith("hole F, 0; depth 75.0 mm"))
    assert biopsy.views.find("Reachable region").GetPolyData().GetBounds()[4:] == pytest.approx((-70, 100), abs=0.1)

    ui = open_step(desktop, module, "confirm")
    desktop.fill_in(ui.volumeSelector, add_volume(logic, patient, "confirmation"))
    press(desktop, ui.findButton)
    desktop.wait_until(lambda: logic.registration.attempt and not logic.activity, 90)
    np.testing.assert_allclose(biopsy.case.targets_ras_mm["T2"], patient.targets_mm[1], atol=0.1)
    assert "registration first" in logic.why_not("biopsy.mark_done")
    press(desktop, module.panel.steps["register"].ui.approveButton)
    np.testing.assert_allclose(biopsy.case.targets_ras_mm["T2"], patient.moved_mm[1], atol=0.2)
    assert biopsy.case.miss.across_mm == pytest.approx(2, abs=0.2)
    biopsy.views.find("Actual needle").SetNthControlPointPositionWorld(1, 1, 0, 5)
    desktop.wait_until(lambda: re.search(r"Error at T1: (0\.9|1\.[01]) mm.*\nCorrected by hand", ui.resultLabel.text))
    press(desktop, ui.doneButton)
    assert ui.volumeSelector.currentNode() is None
    assert (list(biopsy.case.done), biopsy.target, logic.settings.step) == (["T1"], "T2", "aim")
    with logic.history.keeper.read() as axes:
        assert [version.source for version in axes.versions("actual needle")] == ["image", "by hand"]
        np.testing.assert_allclose(axes.place(axes.versions("plan")[0]).content.ras_mm, patient.moved_mm, atol=0.2)
        np.testing.assert_allclose(axes.place("completed targets").content.ras_mm, [(1, 0, 5)], atol=0.01)


def test_the_manuals_example_aims_the_robot_only_while_the_calibration_is_current(desktop, module, patient, tmp_path):
    logic, biopsy, robot = module.logic, module.logic.biopsy, module.logic.robot
    names = {name: add_volume(logic, patient, name) for name in ("planning", "calibration")}
    names |= {"logic": logic, "targets": biopsy.views.add_targets("Targets", ["T1", "T2"], patient.targets_mm)}
    page = (Path(__file__).parents[2] / "Docs" / "biopsy.md").read_text("utf-8")
    exec(re.search(r"```python\n(biopsy = .*?)```", page, re.DOTALL)[1], names)
    desktop.fill_in(module.panel.ui.procedureBox, "Biopsy")
    ui = open_step(desktop, module, "plan")
    desktop.wait_until(lambda: ui.planningSelector.currentNode() is names["planning"])
    assert ui.targetsSelector.currentNode() is names["targets"]
    logic.start("virtual-biopsy")
    logic.wait()
    logic.wait(until=lambda: not logic.why_not("robot.start_up"))
    for action in (robot.start_up, robot.send_target, robot.move):
        action()
        logic.wait()
    np.testing.assert_allclose(biopsy.live_needle.tip_ras_mm, patient.targets_mm[1], atol=0.1)
    assert "has been started" in logic.why_not("robot.start_up")
    robot.manual()
    logic.wait()
    assert "needle is in" in logic.why_not("robot.send_target")
    assert "depth 70.0 mm" in biopsy.case.describe("T2")
    assert "confirmation image" in logic.why_not("biopsy.place_needle")
    robot.emergency()
    logic.wait(until=lambda: robot.report and robot.report.state == "emergency")
    assert "needle is in" in logic.why_not("robot.start_up")
    biopsy.retract()
    robot.start_up()
    logic.wait()

    names["targets"].SetNthControlPointPosition(1, 80, 0, 0)
    logic.poll()
    assert "out of reach" in logic.why_not("robot.send_target")
    biopsy.choose("T1")
    biopsy.doubt_calibration()
    with pytest.raises(InputError, match="has been moved"):
        robot.send_target()
    assert biopsy.live_needle is biopsy.views.find("Manipulator") is None
    biopsy.keep_calibration()
    assert not logic.why_not("robot.send_target")

    from BiometricNavLib.biopsy.calibration import Calibration

    biopsy.use_device("transrectal")
    assert "Calibrate" in logic.why_not("robot.send_target")
    biopsy.change(biopsy.case.with_calibration(Calibration(np.eye(4))))
    robot.simulate("encoders", rotation_deg=0, needle_angle_deg=32.73, depth_mm=112.74)
    logic.wait(until=lambda: biopsy.views.find("Expected needle"))
    np.testing.assert_allclose(biopsy.live_needle.tip_ras_mm, (30, 0, 50), atol=0.02)

    logic.stop()
    desktop.save_scene(tmp_path / "scene.mrb")
    desktop.close_scene()
    assert not biopsy.begun
    desktop.load_scene(tmp_path / "scene.mrb")
    assert "reopened" in biopsy.case.why_not_calibrated
    assert list(biopsy.case.targets_ras_mm) == ["T1", "T2"]
