import nrrd
import numpy as np
import pytest

from BiometricNavLib.errors import BiometricNavError, InputError
from Testing.logic import heating
from Testing.logic.heating import AIR_RAS_MM, N_BASELINES, PEAKS_C, SCAN, SPOT_RAS_MM, add_sequence, add_volume

IMAGES = heating.images()


def measure(logic, source, **options):
    logic.thermometry.measure(source, N_BASELINES, **SCAN | options)
    logic.wait()
    logic.thermometry.set_probes([SPOT_RAS_MM, AIR_RAS_MM])


def rises_c(logic):
    """At the two probes, frame by frame."""
    rows = []
    for frame in range(len(PEAKS_C)):
        logic.thermometry.show_frame(frame)
        rows.append([change_c for change_c, _ in logic.thermometry.read_probes().values()])
    return np.transpose(rows)


def test_sequences_in_scanner_units_give_a_result_that_scrubs_after_a_save(logic, tmp_path):
    import slicer

    phase = add_sequence(logic.scene, "phase", np.angle(IMAGES) * 4096 / np.pi)
    magnitude = add_sequence(logic.scene, "magnitude", np.abs(IMAGES))
    measure(logic, phase, magnitude=magnitude, phase_scale="siemens", valid=np.arange(14) != 11)
    with logic.history.keeper.read() as axes:
        kept = axes.place("rise at the peak").content
        assert kept.pixels[0, *heating.SPOT] == pytest.approx(PEAKS_C.max(), abs=1)
        details = axes.place("rise at the peak").version.details
        assert (details["phase_scale"], "1 invalid" in details["result"]) == ("siemens", True)
        np.testing.assert_allclose(kept.ijk_to_ras, heating.IJK_TO_RAS, atol=1e-6)
    logic.standalone.save(tmp_path / "heat.mrb")
    logic.scene.Clear()
    logic.poll()
    assert logic.thermometry.browser is None
    logic.standalone.load(tmp_path / "heat.mrb")

    spot_c, air_c = rises_c(logic)
    np.testing.assert_allclose(spot_c, np.where(np.arange(14) == 11, np.nan, PEAKS_C), atol=1)
    assert np.isnan(air_c).all()
    logic.wait(until=lambda: np.array_equal(logic.thermometry.display.probes.curves_c[:, 0], spot_c, equal_nan=True))
    np.testing.assert_array_equal(logic.thermometry.display.frames.curve.times_s, heating.TIMES_S)

    logic.thermometry.browser.SetSelectedItemNumber(9)  # as Slicer's toolbar does
    overlay, hatching = (logic.views.find(f"SeriesTemperature{part}") for part in ("", "/Unmeasured"))
    assert np.nanmax(slicer.util.arrayFromVolume(overlay)) == pytest.approx(23, abs=1)
    assert not slicer.util.arrayFromVolume(hatching).all()
    logic.thermometry.show_frame(11)
    assert slicer.util.arrayFromVolume(hatching).all()
    assert logic.thermometry.display.reading.words.startswith("NO TEMPERATURE")


def test_real_and_imaginary_stacks_then_a_file_replace_each_other(logic, tmp_path):
    real, imaginary = add_volume(logic.scene, "re", IMAGES.real), add_volume(logic.scene, "im", IMAGES.imag)
    measure(logic, real, imaginary=imaginary, as_frames=True, frame_interval_s=3)
    np.testing.assert_allclose(rises_c(logic)[0], PEAKS_C, atol=1)

    np.save(tmp_path / "half.npy", IMAGES)
    measure(logic, tmp_path / "half.npy", pixel_mm=(1.5, 1), frame_interval_s=3, echo_time_s=2 * SCAN["echo_time_s"])
    logic.thermometry.set_probes([(30, 30, 0)])
    np.testing.assert_allclose(rises_c(logic)[0], PEAKS_C / 2, atol=0.5)
    assert logic.scene.GetNumberOfNodesByClass("vtkMRMLSequenceNode") == 4

    browser = logic.thermometry.browser
    logic.thermometry.measure(real, 4, imaginary=imaginary, as_frames=True, frame_interval_s=3, **SCAN)
    logic.wait(until=lambda: logic.stage.text == "Making the sequences")
    logic.cancel()
    assert logic.thermometry.browser is browser
    np.testing.assert_allclose(rises_c(logic)[0], PEAKS_C / 2, atol=0.5)


def test_all_slices_of_a_sequence_are_measured_together(logic):
    volumes = np.stack([np.roll(IMAGES, 8, axis=2), IMAGES], axis=1)
    real, imaginary = (add_sequence(logic.scene, "part", part) for part in (volumes.real, volumes.imag))
    measure(logic, real, imaginary=imaginary)
    logic.thermometry.set_probes(np.add(SPOT_RAS_MM, [(8, 0, 0), (0, 4, 0)]))
    np.testing.assert_allclose(rises_c(logic), [PEAKS_C] * 2, atol=1)
    assert "Fat is taken to be absent" in logic.settings.results["series"][-2]


def test_a_count_of_frames_is_not_taken_for_seconds(logic):
    phase = add_sequence(logic.scene, "phase", np.angle(IMAGES), range(14))
    with pytest.raises(BiometricNavError, match="time between frames"):
        measure(logic, phase, phase_scale="radians")


def test_what_nodes_leave_open_is_asked_for(logic):
    scene, phases = logic.scene, np.angle(IMAGES)
    phase, stack = add_sequence(scene, "phase", phases), add_volume(scene, "stack", phases)
    moved = add_sequence(scene, "moved", phases, ijk_to_ras=heating.IJK_TO_RAS + np.eye(4, k=3))
    for source, options, cause in [
        (phase, {"phase_scale": None}, "scale of its phase"),
        (stack, {}, "one frame.*as_frames"),
        (phase, {"slice_number": 1}, "from 0 to 0"),
        (phase, {"magnitude": moved}, "differ in position"),
        (phase, {"imaginary": add_sequence(scene, "short", phases[:5], range(5))}, "differ in frames"),
        (phase, {"imaginary": add_sequence(scene, "late", phases, heating.TIMES_S + 3)}, "different times"),
        (phase, {"imaginary": phase}, "given twice"),
        (scene.AddNewNodeByClass("vtkMRMLSequenceNode"), {}, "empty"),
        (IMAGES, {}, "volume or a sequence"),
    ]:
        with pytest.raises(InputError, match=cause):
            measure(logic, source, **{"phase_scale": "radians"} | options)
    assert not logic.activity


def test_a_proxy_volume_stands_for_its_sequence_where_it_is_shown(logic, tmp_path):
    import slicer

    from BiometricNavLib.logic.phase_nodes import write_phase_nodes

    sequence = add_sequence(logic.scene, "phase", np.angle(IMAGES))
    sequence.SetIndexUnit("ms")
    browser = logic.scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    shift = logic.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(shift, np.eye(4) + 5 * np.eye(4, k=3))
    browser.GetProxyNode(sequence).SetAndObserveTransformNodeID(shift.GetID())
    job = write_phase_nodes(browser.GetProxyNode(sequence), {"phase_scale": "radians"}, tmp_path)
    np.testing.assert_allclose(nrrd.read(job["path"], index_order="C")[0][:, 0], np.angle(IMAGES), atol=1e-6)
    np.testing.assert_allclose(job["placed"]["times_s"], heating.TIMES_S / 1000)
    np.testing.assert_allclose(job["placed"]["ijk_to_ras"][:3, 3], (15, -7, 50))
