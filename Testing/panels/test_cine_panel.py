"""The Cine step by clicks: from a file, and then live on the phantom that the file came from."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from BiometricNavLib.simulation.free_scan import free_scan, still_image
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_5_2
from BiometricNavLib.tracking.training import train
from Testing.panels.test_panel import open_step, press

LIGHT = {"matrix": 64, "n_samples": 1024, "amplitude_mm": 14, "period_s": 2.1}
SETTINGS = replace(EXPERIMENT_5_2, **LIGHT)


def centre_mm(pixels, ijk_to_ras):
    """Of the gel."""
    row, column = ndimage.center_of_mass(pixels[0] * (pixels[0] > 0.15 * pixels.max()))
    return (ijk_to_ras @ [column, row, 0, 1])[:3]


def shown_centre_mm(volume):
    import slicer

    from BiometricNavLib.scene.vtk_arrays import ijk_to_world

    return centre_mm(slicer.util.arrayFromVolume(volume), ijk_to_world(volume))


def true_centre_mm(organ_to_ras):
    image = still_image(SETTINGS, organ_to_ras)
    return centre_mm(image.pixels, image.ijk_to_ras)


def test_a_cine_is_made_from_a_file_and_then_played_by_the_phantom(desktop, module, tmp_path):
    from BiometricNavLib.scene.legends import legend_of

    logic, scan = module.logic, free_scan(SETTINGS, 1100)
    arrays = {name: getattr(scan, name) for name in ("echoes", "readouts", "line_numbers")}
    np.savez(tmp_path / "scan.npz", **arrays, planes_to_ras=[SETTINGS.plane_to_ras] * 1100)
    desktop.fill_in(module.panel.ui.procedureBox, "Recorded data")
    ui = open_step(desktop, module, "cine")
    region = desktop.scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    region.SetCenter(0, 0, 35)
    region.SetSize(130, 10, 130)
    for widget, value in {
        ui.regionSelector: region,
        ui.pathEdit: str(tmp_path / "scan.npz"),
        ui.rateBox: 100,
        ui.binsBox: 16,
        ui.optionsEdit: "field_of_view_mm=220",
    }.items():
        desktop.fill_in(widget, value)
    press(desktop, ui.buildButton)
    desktop.wait_until(lambda: "it can steer" in ui.resultLabel.text or logic.failure, 120)
    assert logic.failure is None

    ends_mm = []
    for number in (0, 15):
        desktop.fill_in(ui.binSlider, number)
        ends_mm.append(shown_centre_mm(logic.views.find("Cine")))
    rest_mm, far_mm = true_centre_mm(np.eye(4)), true_centre_mm(scan.organ_to_ras[118])
    assert np.array(sorted(ends_mm, key=lambda each: -each[2])) == pytest.approx(np.array([rest_mm, far_mm]), abs=1)
    with logic.history.keeper.read() as axes:
        kept = axes.place("cine at rest").content
        details = next(each.details for each in axes.kept() if each.name == "cine at rest")
        assert (details["n_bins"], "it can steer" in details["result"]) == (16, True)
        assert centre_mm(kept.pixels, kept.ijk_to_ras) == pytest.approx(rest_mm, abs=1)
    desktop.fill_in(ui.frameSlider, 1)  # The phantom was far from rest.
    assert shown_centre_mm(logic.views.find("Corrected")) == pytest.approx(rest_mm, abs=1)
    assert shown_centre_mm(logic.views.find("Uncorrected"))[2] < rest_mm[2] - 5

    desktop.save_scene(tmp_path / "scene.mrb")
    desktop.close_scene()
    desktop.load_scene(tmp_path / "scene.mrb")
    desktop.fill_in(module.panel.ui.procedureBox, "Cine imaging")
    logic.start_virtual_suite(automatic=False, **LIGHT)
    logic.wait()
    logic.start_tracking()
    open_step(desktop, module, "cine")
    desktop.wait_until(lambda: ui.liveBox.enabled)
    desktop.click(ui.liveBox)
    seen = []

    def has_played():
        if (volume := logic.views.find("LiveCine")) and (pose := logic.status.organ_to_scanner) is not None:
            seen.append(np.linalg.norm(shown_centre_mm(volume) - (pose @ [*rest_mm, 1])[:3]))
            bins.add(logic.cine.live_bin)
        return len(bins) > 8

    def caption():
        return legend_of(logic.views.find("LiveCine/Caption")).GetTitleText()

    bins = set()
    desktop.wait_until(has_played, 60)
    assert np.median(seen) < 1
    assert (logic.status.n_readouts, caption()) == (0, "CINE: recorded earlier, not acquired now")
    logic.patient("lift")
    desktop.wait_until(lambda: caption() == "No cine: tracking is lost")
    assert logic.views.find("LiveCine") is None

    logic.patient("replace")
    logic.open_table(train(scan.echoes[:236], scan.organ_to_ras[:236, 2, 3], sample_rate_hz=100e6))
    desktop.wait_until(lambda: caption() == "No cine: it belongs to another table")
    open_step(desktop, module, "track")
    desktop.wait_until(lambda: logic.views.find("LiveCine/Caption") is None)
