"""Images that come in parts and slices, and heat that moves to other pixels."""

import numpy as np
import pytest

from BiometricNavLib.engine.thermal.image_scans import ImageScans
from BiometricNavLib.engine.thermal.meter import Meter
from BiometricNavLib.engine.thermal.motion import Motion
from BiometricNavLib.engine.thermal.scans import Scan, without_lag
from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.signals import ScanImage
from BiometricNavLib.simulation.suite_settings import SuiteSettings, coronal_at
from BiometricNavLib.simulation.virtual_suite import VirtualSuite
from Testing.thermometry.analytic import INTERVAL_S, images_of, sonication

VOLUMES = np.random.default_rng(0).normal(size=(6, 3, 8, 8, 2)) @ [1, 1j]
PARTS = {
    "complex": lambda z: {"T": z.astype(np.complex64)},
    "polar": lambda z: {"T phase": np.round(np.angle(z) * 4096 / np.pi).astype(np.int16), "T": np.abs(z)},
    "cartesian": lambda z: {"T_Real": z.real, "T_Imag": z.imag},
}
GIVEN = {"echo_time_s": 0.0117, "field_t": 1.5, "method": "default"}
TIMES_S = np.arange(44) * INTERVAL_S


def scans_of(tmp_path, parts, scale="siemens", heights_mm=(0, 5, 10), lost=()):
    """Slices are interleaved. `lost` holds (frame, slice, name)."""
    with RecordWriter.create(tmp_path / "a.bnav") as writer:
        for frame, turn in np.ndindex(6, 3):
            number, time_s, ijk_to_ras = (2, 0, 1)[turn], frame + turn / 3, np.diag([1.0, 1, 4, 1])
            ijk_to_ras[2, 3] = heights_mm[number]
            for name, pixels in PARTS[parts](VOLUMES[frame, number, None]).items():
                if (frame, number, name) not in lost:
                    image = ScanImage(pixels, ijk_to_ras, 1 + time_s - writer.offset_s, 100 + time_s, name)
                    writer.add_image(image, corrected=False)
    with open_record(tmp_path / "a.bnav") as record:
        source = ImageScans(record, Motion(record, None), 0, scale)
        return [(scan, None if scan.fault else scan.image()) for scan in source.take(source.waiting(99))]


@pytest.mark.parametrize("parts", PARTS)
def test_parts_and_interleaved_slices_make_whole_frames(tmp_path, parts):
    scans, images = zip(*scans_of(tmp_path, parts), strict=True)
    np.testing.assert_allclose(np.array(images)[:, :, 0], VOLUMES[1:], atol=2e-3)
    np.testing.assert_allclose(scans[0].ijk_to_organ, np.diag([1, 1, 5, 1]))
    np.testing.assert_allclose(np.diff([scan.time_s for scan in scans]), 1, atol=1e-6)


def test_a_lost_half_spoils_its_frame_and_is_never_paired_with_another_frames(tmp_path):
    found = scans_of(tmp_path, "polar", lost=[(3, 1, "T")])
    assert [scan.fault for scan, _ in found] == ["", "", "A slice is missing.", "", ""]
    np.testing.assert_allclose(found[3][1][:, 0], VOLUMES[4], atol=2e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"scale": None}, "phase_scale"), ({"scale": "degrees"}, "one turn"), ({"heights_mm": (0, 5, 20)}, "evenly")],
)
def test_what_cannot_be_put_together_says_why(tmp_path, options, cause):
    assert [cause in scan.fault for scan, _ in scans_of(tmp_path, "polar", **options)] == [True] * 5


def test_lines_from_a_plane_that_lagged_are_put_back():
    def kspace(*centre_mm):
        still = {"phantom": "gel", "amplitude_mm": 0.1, "n_samples": 256, "snr": 1e6, "sequence": "imaging"}
        suite = VirtualSuite(
            SuiteSettings(matrix=32, field_of_view_mm=320, plane_to_ras=coronal_at(*centre_mm), **still)
        )
        return np.stack([suite.step().readout.samples for _ in range(32)], axis=1)

    # Read is superior and phase is right, in pixels of 10 mm.
    lagging, right = kspace(-3, 0, 4), kspace(0, 0, 0)
    errors = [np.linalg.norm(each - right) for each in (without_lag(lagging, np.tile([0.4, -0.3], (32, 1))), lagging)]
    assert errors[0] < 0.05 * errors[1]


def scan_at(frame, image, origin_mm=(0, 0, 0)):
    ijk_to_organ = np.diag([0.94, 0.94, 4, 1])
    ijk_to_organ[:3, 3] = origin_mm
    shape = (1, 1, *image.shape)
    return Scan(TIMES_S[frame], INTERVAL_S, "", shape, ijk_to_organ, np.eye(4), None, lambda: image.reshape(shape))


@pytest.fixture
def warm():
    meter, images = Meter(1), images_of(sonication(TIMES_S, size=40, at=(20, 20)), 40)
    meter.take_baselines([scan_at(frame, images[frame]) for frame in range(7)], GIVEN, None)
    return meter, [meter.measure(scan_at(frame, images[frame])) for frame in range(7, 30)][-1]


@pytest.mark.parametrize("what_moves", ["plane", "anatomy"])
def test_heat_and_dose_follow_the_tissue_to_its_new_pixels(warm, what_moves):
    (meter, before), truth = warm, sonication(TIMES_S, size=40, at=(20, 24))
    origin_mm = (-3.76 * (what_moves == "plane"), 0, 0)
    if what_moves == "anatomy":
        meter.move(np.eye(4) + 3.76 * np.eye(4, k=3))
    scans = [scan_at(frame, image, origin_mm) for frame, image in enumerate(images_of(truth, 40, 1, field_rad=2))]
    meter.take_baselines(scans[31:35], GIVEN, None)
    for frame in range(35, 44):
        after = meter.measure(scans[frame])
        assert np.abs(after.change_c[0] - truth[frame]).max() < 1 < truth[frame].max() - 4
    assert 1 < after.dose_cem43[0, 20, 24] / before.dose_cem43[0, 20, 20] < 1.05


@pytest.mark.parametrize("origin_mm", [(0, 0, 4), (20, 0, 0)], ids=["the next slice", "half of the heat"])
def test_a_plane_whose_heat_is_not_known_waits_for_it_to_go(warm, origin_mm):
    with pytest.raises(InputError, match="still warm"):
        warm[0].take_baselines([scan_at(31, np.ones((40, 40), complex), origin_mm)], GIVEN, None)
