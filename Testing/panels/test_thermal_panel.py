import re

import numpy as np

from Testing.logic import heating
from Testing.panels.test_panel import ROOT, open_step, press


def test_a_recorded_series_is_measured_by_clicks_once_its_scale_is_chosen(desktop, module):
    desktop.fill_in(module.panel.ui.procedureBox, "Recorded data")
    ui, images = open_step(desktop, module, "temperature"), heating.images()
    desktop.fill_in(ui.phaseSelector, heating.add_sequence(desktop.scene, "phase", np.degrees(np.angle(images))))
    desktop.wait_until(lambda: "scale" in ui.measureButton.toolTip and ui.partnerSelector.enabled)
    desktop.fill_in(ui.partnerSelector, heating.add_sequence(desktop.scene, "magnitude", np.abs(images)))
    desktop.fill_in(ui.scaleBox, "in degrees")
    desktop.fill_in(ui.baselinesBox, heating.N_BASELINES)
    desktop.fill_in(ui.fieldBox, 1.5)
    press(desktop, ui.measureButton)
    desktop.wait_until(lambda: "do not state the echo time" in module.panel.strip.ui.alarmLabel.text, 90)
    desktop.fill_in(ui.echoTimeBox, 12)
    press(desktop, ui.measureButton)
    desktop.wait_until(lambda: "at 27.0 s" in ui.resultLabel.text, 90)

    desktop.click(ui.addProbeButton)
    module.logic.views.heat.probe_points.AddControlPoint(*heating.SPOT_RAS_MM)
    desktop.fill_in(ui.frameSlider, 5)
    desktop.wait_until(lambda: re.search(r"P1 +rise (9|10)\.\d ±", ui.probesLabel.text))
    assert not ui.limitsGroup.visible


def test_baselines_need_an_echo_time_and_a_field_that_nobody_guessed(desktop, module):
    desktop.fill_in(module.panel.ui.procedureBox, "Thermal therapy")
    ui = open_step(desktop, module, "baselines")
    assert (ui.section.text, ui.echoTimeBox.value, ui.fieldBox.value) == ("5. Baselines", 0, 0)
    desktop.fill_in(ui.echoTimeBox, 11.7)
    desktop.fill_in(ui.fieldBox, 2.89)
    np.testing.assert_allclose(list(module.logic.thermometry.scan.values()), [0.0117, 2.89])


def test_the_console_examples_of_temperature_run(module):
    page = (ROOT / "Docs" / "temperature-in-slicer.md").read_text("utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    assert namespace["heat"].browser.GetNumberOfItems() == 6
