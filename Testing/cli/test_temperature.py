import csv
import re

import nrrd
import numpy as np
import pydicom
import pytest

from BiometricNavLib.cli.main import main
from BiometricNavLib.simulation.heated_series import heated_series
from Testing.files.phase_writers import ras_of, save, write_series

SCAN = ["--echo-time", 0.0117, "--field", 1.5, "--pixel", 1.5, "--frame-interval", 3.05]


@pytest.fixture(scope="module")
def heated():
    return heated_series(matrix=40, field_of_view_mm=60, focus=(17, 23), n_frames=24, baselines=5, peak_c=25, snr=40)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    def command(source, *options, baselines=5, pictures=False):
        if not pictures:  # They take most of the time.
            monkeypatch.setattr("BiometricNavLib.reports.temperature.heating_sections", lambda *_: [])
        arguments = ["temperature", source, "--baselines", baselines, "--out", tmp_path / "out", *options]
        return main(list(map(str, arguments))), *capsys.readouterr()

    return command


@pytest.fixture
def array_file(tmp_path, heated):
    np.save(tmp_path / "images.npy", heated.images)
    return tmp_path / "images.npy"


def column(folder, name):
    with (folder / "peak.csv").open() as file:
        return np.array([float(row[name]) for row in csv.DictReader(file)])


def test_dicom_alone_gives_the_true_heating_in_the_right_place(tmp_path, heated, run):
    write_series(tmp_path / "Doe", 1000 * heated.images, interval_s=3.05)
    code, printed, notes = run(tmp_path / "Doe", pictures=True)
    out = tmp_path / "out"
    assert code == 0
    assert "row 17, column 23" in printed
    np.testing.assert_allclose(column(out, "peak_c"), heated.change_c.max(axis=(1, 2)), atol=2)
    np.testing.assert_allclose(column(out, "time_s"), 3.05 * np.arange(24), atol=1e-6)
    change_c, uncertainty_c = (nrrd.read(str(out / f"{name}.seq.nrrd"))[0] for name in ("change", "uncertainty"))
    assert change_c[-1, 23, 17, 0] == pytest.approx(25, abs=2)
    assert 0 < uncertainty_c[-1, 23, 17, 0] < 2
    assert np.isnan(change_c[:, 0, 0]).all()
    (lower, _), (dose, header), (upper, _) = (nrrd.read(str(out / f"dose{s}.nrrd")) for s in ("-lower", "", "-upper"))
    hottest = np.unravel_index(np.nanargmax(dose), dose.shape)
    assert 240 < lower[hottest] < dose[hottest] < upper[hottest]
    np.testing.assert_allclose(
        header["space origin"] + hottest @ header["space directions"], ras_of(17, 23) * [-1, -1, 1]
    )
    page = (out / "report.html").read_text()
    assert page.count("<img") == 2
    page = re.sub('base64,[^"]+', "", page)  # which spells any short word by chance
    assert not any(word in text for text in (printed, notes, page) for word in ("Doe^", "Doe_", "Jane", "20240301"))


def test_each_slice_has_its_own_results(tmp_path, heated, run):
    still = heated_series(matrix=40, field_of_view_mm=60, focus=(17, 23), n_frames=12, baselines=5, peak_c=0, snr=40)
    write_series(tmp_path / "scan", 1000 * np.stack([still.images, heated.images[:12]], axis=1), "ge", "RI")
    assert run(tmp_path / "scan")[0] == 0
    peaks_c = [column(tmp_path / "out" / f"slice-{number}", "peak_c")[-1] for number in (0, 1)]
    assert peaks_c == pytest.approx([0, heated.change_c[11].max()], abs=2)
    assert "--as-frames" in run(tmp_path / "scan", baselines=12)[2]


def test_everything_that_an_array_lacks_is_asked_for_at_once(tmp_path, array_file, run):
    code, _, error = run(array_file)
    assert code == 1
    assert error.endswith("give --echo-time, --field, --pixel, --frame-interval.\n")
    assert not (tmp_path / "out").exists()


def test_a_wrong_phase_sign_prints_an_alarm(array_file, run):
    _, printed, _ = run(array_file, *SCAN, "--phase-sign", -1, "--focus", 17, 23)
    assert printed.startswith("ALARM")
    assert "sign" in printed.splitlines()[0]


def test_phase_alone_does_not_heat_the_air(tmp_path, heated, run):
    np.save(tmp_path / "phase.npy", np.angle(heated.images))
    _, printed, _ = run(tmp_path / "phase.npy", *SCAN, "--phase-scale", "radians")
    assert "ALARM" not in printed
    np.testing.assert_allclose(column(tmp_path / "out", "peak_c"), heated.change_c.max(axis=(1, 2)), atol=2)


def test_a_frame_far_from_the_baselines_positions_is_invalid(tmp_path, array_file, run):
    positions_mm = np.where(np.arange(24) == 9, 30, 1)
    np.savetxt(path := tmp_path / "positions.csv", positions_mm, header="position_mm", comments="")
    assert run(array_file, *SCAN, "--positions", path, pictures=True)[0] == 0
    assert np.flatnonzero(column(tmp_path / "out", "valid") == 0).tolist() == [9]
    assert np.isnan(column(tmp_path / "out", "peak_c")[9])
    np.savetxt(path, positions_mm[1:])
    assert "24 frames but 23 positions" in run(array_file, *SCAN, "--positions", path)[2]


def test_a_series_with_no_measurable_frame_fails(tmp_path, array_file, run):
    np.savetxt(path := tmp_path / "positions.csv", np.where(np.arange(24) < 5, 1, 30))
    code, printed, error = run(array_file, *SCAN, "--positions", path, pictures=True)
    assert code == 1
    assert "Peak" not in printed
    assert "No frame after the baselines" in error


def test_fat_is_masked_by_its_place_and_otherwise_said_to_be_assumed_absent(tmp_path, array_file, run):
    assert "Fat is taken to be absent" in run(array_file, *SCAN)[2]
    assert "Fat" not in run(array_file, *SCAN, "--fat-suppressed")[2]
    dose, header = nrrd.read(str(tmp_path / "out" / "dose.nrrd"))
    header["space origin"] = header["space origin"] + [10, 20, 0] @ header["space directions"]
    geometry = {key: header[key] for key in ("space", "space directions", "space origin")}
    nrrd.write(str(tmp_path / "fat.nrrd"), np.ones((4, 3, 1), np.uint8), geometry)
    assert "Fat" not in run(array_file, *SCAN, "--fat", tmp_path / "fat.nrrd")[2]
    dose[10:14, 20:23] = np.nan
    assert np.array_equal(np.isnan(nrrd.read(str(tmp_path / "out" / "dose.nrrd"))[0]), np.isnan(dose))
    np.save(tmp_path / "fat.npy", fat := np.isnan(dose).T.astype(np.uint8))  # with no place, pixel for pixel
    assert run(array_file, *SCAN, "--fat", tmp_path / "fat.npy")[0] == 0
    assert np.array_equal(np.isnan(nrrd.read(str(tmp_path / "out" / "dose.nrrd"))[0]), np.isnan(dose))
    np.save(tmp_path / "fat.npy", fat[:, 1:])
    assert "states no place" in run(array_file, *SCAN, "--fat", tmp_path / "fat.npy")[2]


def test_an_input_is_never_written_over(tmp_path, array_file, run):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / "peak.csv").write_text("1\n" * 24)
    assert "already an input" in run(array_file, *SCAN, "--positions", path)[2]
    assert path.read_text() == "1\n" * 24


def test_a_lost_baseline_and_an_overridden_tag_are_noted(tmp_path, heated, run):
    write_series(tmp_path / "scan", 1000 * heated.images[:10], "ge", "RI")[2].unlink()
    _, _, notes = run(tmp_path / "scan", "--field", 3, baselines=4)
    assert "gap in time" in notes
    assert "--field 3 is used, although the files say 1.5" in notes


def test_a_real_phase_difference_needs_its_own_echo_time(real_data, tmp_path, run):
    rng, datasets = np.random.default_rng(0), []
    rows, columns = np.ogrid[:64, :64]
    spot_rad = -2 * np.pi * 123.25483 * 0.01 * 0.00246 * 20 * np.exp(-((rows - 30) ** 2 + (columns - 26) ** 2) / 8)
    for path in (real_data / "phase-dicom" / "siemens-classic").glob("*/e2_18*"):
        for frame in range(10):
            made = pydicom.dcmread(path)
            change = max(frame - 4, 0) / 5 * spot_rad * 2048 / np.pi * ("P" in made.ImageType)
            stored = np.rint(made.pixel_array + change + rng.normal(0, 5, (64, 64)))
            stored = stored % 4096 if "P" in made.ImageType else stored.clip(0, 4095)
            made.set_pixel_data(stored.astype("u2"), "MONOCHROME2", 12)
            made.AcquisitionNumber, made.AcquisitionTime = frame, f"1402{5 * frame:02}"
            datasets.append(made)
    save(tmp_path / "scan", datasets)
    code, _, error = run(tmp_path / "scan")
    assert code == 1
    assert "0.00246 s apart" in error
    assert error.endswith("--echo-time.\n")
    assert run(tmp_path / "scan", "--echo-time", 0.00246)[0] == 0
    assert column(tmp_path / "out", "peak_c")[-1] == pytest.approx(20, abs=1)
