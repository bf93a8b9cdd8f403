from BiometricNavLib.simulation.deformation.pelvis import synthetic_pelvis
from Testing.panels.test_panel import open_step, press


def test_a_shift_is_registered_and_approved_by_clicks(desktop, module):
    from Testing.logic.registering import add_box, add_points, add_volume, apart_mm, world

    pelvis, scene = synthetic_pelvis(spacing_mm=(1.5, 1.5, 3)), desktop.scene
    planning, targets = add_volume(scene, pelvis.volume), add_points(scene, pelvis.targets_ras_mm)
    shifted = add_volume(scene, pelvis.volume)
    shifted.SetOrigin([at + step for at, step in zip(shifted.GetOrigin(), (4, -3, 2), strict=True)])
    desktop.fill_in(module.panel.ui.procedureBox, "Registration")
    ui = open_step(desktop, module, "register")
    assert "planning volume" in ui.registerButton.toolTip
    desktop.fill_in(ui.planningSelector, planning)
    desktop.fill_in(ui.regionSelector, add_box(scene, (0, 0, 0), (44, 34, 38)))
    desktop.fill_in(ui.targetsSelector, targets)
    desktop.fill_in(ui.image1Selector, shifted)
    press(desktop, ui.registerButton)
    desktop.wait_until(lambda: "Attempt 1: valid" in ui.verdictLabel.text, 90)
    assert "T-1: 5.4 mm (R +4.0, A -3.0, S +2.0)" in ui.resultLabel.text
    assert apart_mm(world(targets), pelvis.targets_ras_mm) == 0
    press(desktop, ui.handButton)
    assert "drag the ring" in ui.hintLabel.text
    assert [bool(each.GetLocked()) for each in (targets, module.logic.registration.views.markup)] == [True, False]
    press(desktop, ui.approveButton)
    assert not targets.GetLocked()
    assert apart_mm(world(targets) - (4, -3, 2), pelvis.targets_ras_mm) < 0.1

    scene.RemoveNode(planning)
    desktop.wait_until(lambda: "planning volume" in ui.registerButton.toolTip)
    assert ui.planningSelector.currentNode() is None
