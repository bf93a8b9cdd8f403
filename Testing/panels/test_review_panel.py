import numpy as np

from BiometricNavLib.logic.browsing import MOTION, VERSIONS
from BiometricNavLib.procedure.contents import Points
from Testing.panels.test_panel import open_step, press
from Testing.procedure.story import write_biopsy


def test_a_record_is_browsed_in_three_ways_and_exported_by_clicks(desktop, module, tmp_path):
    write_biopsy(tmp_path / "case.bnav")
    ui = open_step(desktop, module, "review")
    desktop.answer(tmp_path / "case.bnav", tmp_path / "case.html")
    press(desktop, ui.openButton)
    desktop.wait_until(lambda: "2.2 mm from the plan" in ui.objectsLabel.text)

    def shows(original_s, valid_s):
        desktop.wait_until(lambda: (ui.originalSlider.value, ui.timeSlider.value) == (original_s, valid_s))
        assert (module.logic.review.time_s, module.logic.review.valid_s) == (original_s, valid_s)

    desktop.fill_in(ui.timeSlider, 25)
    shows(25, 25)
    desktop.fill_in(ui.wayBox, VERSIONS)
    desktop.fill_in(ui.originalSlider, 12)
    shows(12, 25)
    assert not ui.timeSlider.enabled
    assert ui.objectsLabel.text.startswith("Image: volume, 10.0 s")
    desktop.fill_in(ui.wayBox, MOTION)
    press(desktop, ui.nextButton)
    shows(12, 30)
    assert not ui.originalSlider.enabled
    desktop.fill_in(ui.centreBox, "apex")
    assert (module.logic.review.centre, module.logic.review.way) == ("apex", MOTION)

    press(desktop, ui.reportButton)
    desktop.wait_until(lambda: ui.resultLabel.text.endswith("Report: case.html") or module.logic.failure, 120)
    assert "<h2>Errors" in (tmp_path / "case.html").read_text("utf-8")


def test_coming_to_the_step_shows_this_procedure_up_to_now(desktop, module):
    for label in ("first", "second"):
        open_step(desktop, module, "setup")
        module.logic.history.keeper.keep(label, Points([1, 2, 3], [label]))
        open_step(desktop, module, "review")
        desktop.wait_until(lambda: not module.logic.activity)
        assert module.logic.review.objects.labels[-1] == label


def test_a_kept_map_is_shown_with_its_scale(desktop, module):
    pixels = np.repeat([[0.0], [12.5]], 8, axis=1)
    module.logic.history.keep_images({"rise": (pixels, {"unit": "°C"})}, np.eye(4), placed=True)
    ui = open_step(desktop, module, "review")
    desktop.wait_until(lambda: "Black is 0.0 °C or no value; white is 12.5 °C or more" in ui.objectsLabel.text)
