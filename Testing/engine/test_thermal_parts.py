import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from BiometricNavLib.engine.thermal.grid import Grid
from BiometricNavLib.engine.thermal.meter import Meter
from BiometricNavLib.engine.thermal.regions import Region, checked_regions
from BiometricNavLib.engine.thermal.scans import Scan
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.temperatures import TemperatureFrame, Temperatures
from BiometricNavLib.procedure.writer import RecordWriter
from Testing.engine.thermal_bench import SCAN

RAD_PER_C = -2 * np.pi * 42.576 * 0.01 * 1.5 * 0.0117
GIVEN = SCAN | {"method": "subtraction"}


def a_scan(time_s, rise_c=0.0, first_column_mm=0.0):
    """Two slices and two coils of 1 mm pixels, warm at (x, y, z) = (10, 5, 1) mm."""
    change_c, ijk_to_organ = np.zeros((2, 1, 16, 16)), np.eye(4)
    change_c[1, 0, 5, 10 - int(first_column_mm)], ijk_to_organ[0, 3] = rise_c, first_column_mm
    image = np.exp(1j * RAD_PER_C * change_c) * np.array([1, 2j])[:, None, None]
    return Scan(time_s, 1.0, "", image.shape, ijk_to_organ, np.eye(4), None, lambda: image)


def test_dose_moves_with_the_tissue_to_a_new_plane():
    meter = Meter(1)
    meter.take_baselines([a_scan(0)], GIVEN, None)
    before = [meter.measure(a_scan(time_s, 8 * (time_s <= 60))) for time_s in range(1, 63)][-1]
    assert before.dose_cem43[1, 5, 10] == pytest.approx(4, rel=0.02)  # A minute at 45 C.
    assert "plane or size" in meter.measure(a_scan(63, first_column_mm=3)).reason
    meter.take_baselines([a_scan(64, first_column_mm=3)], GIVEN, None)
    after = meter.measure(a_scan(65, first_column_mm=3))
    assert after.dose_cem43[1, 5, 7] == pytest.approx(4, rel=0.02) == after.dose_cem43.max()
    assert after.running_peak_c == pytest.approx(8, abs=0.01)


@pytest.mark.parametrize(("frame", "shift_mm", "change_c"), [("organ", 4, 8), ("scanner", 4, 0), ("scanner", 0, 8)])
def test_a_region_smaller_than_a_pixel_is_watched_in_its_own_frame(frame, shift_mm, change_c):
    meter, mask, pose = Meter(1), np.zeros((20, 60, 110), bool), np.eye(4)
    meter.take_baselines([a_scan(0)], GIVEN, None)
    mask[12, 53, 103], pose[0, 3] = True, shift_mm
    given = {"name": "A", "mask": mask, "ijk_to_organ": np.diag([0.1, 0.1, 0.1, 1]), "frame": frame, "max_change_c": 5}
    reading = Region(**checked_regions([given])[0]).read(meter.measure(a_scan(1, 8)), meter.grid, pose, 37, 1)
    assert reading.change_c == pytest.approx(change_c, abs=0.01)
    assert (bool(reading.excess), reading.uncovered) == (change_c > 5, "")


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_a_grid_finds_the_pixel_of_any_point_in_it(seed):
    rng = np.random.default_rng(seed)
    ijk_to_organ = np.eye(4)
    ijk_to_organ[:3] = np.c_[np.linalg.qr(rng.normal(size=(3, 3)))[0] * [1, 2, 5], rng.normal(0, 50, 3)]
    grid, pixel = Grid((3, 5, 7), ijk_to_organ), rng.integers(0, (3, 5, 7))
    assert grid.pixel_of((ijk_to_organ @ [*(pixel[::-1] + rng.uniform(-0.49, 0.49, 3)), 1])[:3]) == tuple(pixel)
    assert grid.pixel_of((ijk_to_organ @ [0, 0, 2.6, 1])[:3]) is None


def test_stored_frames_keep_their_bounds_and_what_is_unmeasured(tmp_path):
    rng = np.random.default_rng(0)
    change_c, dose = rng.uniform(-30, 70, (2, 8, 9)), 10 ** rng.uniform(-2, 20, (2, 8, 9))
    change_c[0, 0], dose[0, 0], dose[1, 0, 0] = np.nan, np.nan, 239.9
    with RecordWriter.create(tmp_path / "a.bnav") as writer:
        other_id = writer.add_version("table", "mapping table", b"other", 0)
        for time_s in 1.0, 2.0:
            frame = TemperatureFrame(time_s, True, "", 5, 1, 6, np.eye(4), change_c, dose, dose, dose, dose)
            writer.add_version("temperature", "frame", frame.to_bytes(), time_s - writer.offset_s)
    with open_record(tmp_path / "a.bnav") as record:
        stored = Temperatures(record)
        assert stored.at(0.5) is stored.frame(99) is stored.frame(other_id) is stored.frame(None) is None
        assert [stored.at(time_s).time_s for time_s in (1, 1.9, 9)] == [1, 1, 2]
        assert stored.curve()["time_s"].tolist() == [1, 2]
        read = stored.at(1)
    np.testing.assert_allclose(read.change_c, change_c, atol=0.0101)
    np.testing.assert_allclose(read.dose_cem43, dose, rtol=0.006)
    assert not ((read.dose_lower_cem43 > dose) | (read.dose_upper_cem43 < dose) | (read.uncertainty_c < dose)).any()
