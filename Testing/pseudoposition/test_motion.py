import numpy as np
import pytest

import BiometricNavLib as bn
from BiometricNavLib.mri.compensation import Compensator
from BiometricNavLib.mri.scan import KspaceScan
from BiometricNavLib.pseudoposition.bins import cine_bins, nearest_bin
from BiometricNavLib.pseudoposition.correction import correct_scan
from BiometricNavLib.pseudoposition.paired import PairedScan
from Testing.pseudoposition import scans
from Testing.pseudoposition.scans import FIELD_MM, MATRIX, PLANE_TO_RAS, RATE_HZ, Scan, image_at, usual_scan


def motion_of(scan, readouts=None, **options):
    readouts = scan.readouts if readouts is None else readouts
    options = {"sample_rate_hz": RATE_HZ, "field_of_view_mm": FIELD_MM, "n_bins": 14} | options
    return bn.motion_from_kspace(scan.echoes, readouts, scan.lines, **options)


def assert_follows(motion, poses, within_mm=0.2, within_degrees=0.2):
    assert np.sqrt(np.nanmean((motion.translation_mm - poses[:, :2]) ** 2)) < within_mm
    assert np.degrees(np.sqrt(np.nanmean((motion.rotation_rad - poses[:, 2]) ** 2))) < within_degrees


def error(images, pose=(0, 0, 0)):
    return np.sqrt(np.mean((np.abs(images) - image_at(pose)) ** 2))


def paired(scan, readouts=None, **options):
    kspace = KspaceScan.of(
        scan.readouts if readouts is None else readouts, scan.lines, field_of_view_mm=FIELD_MM, **options
    )
    return PairedScan.one_to_one(scan.echoes, kspace, RATE_HZ)


@pytest.fixture(scope="module")
def motion():
    return motion_of(usual_scan(), ijk_to_ras=scans.ijk_to_ras())


def test_the_motion_has_the_stated_sign_centre_and_zero(motion):
    assert_follows(motion, usual_scan().poses)


def test_corrected_images_show_the_object_at_rest(motion):
    assert motion.images.shape == (24, MATRIX, MATRIX)
    assert motion.frames.valid.all()
    assert error(motion.images) < error(motion.uncorrected) / 10
    np.testing.assert_allclose(motion.ijk_to_ras, scans.ijk_to_ras(), atol=1e-9)


def test_the_table_steers_and_finds_each_positions_bin(motion):
    table = bn.MappingTable.from_bytes(motion.table.to_bytes())
    for share in (0.1, 0.5, 0.9):
        pose = share * np.array([12, -7, 0.2])
        position = bn.Tracker(table).update(scans.echoes_at(10 * share)[0]).position_mm
        expected = PLANE_TO_RAS @ scans.as_matrix(pose) @ np.linalg.inv(PLANE_TO_RAS)
        found = table.axes.organ_to_scanner(position - table.reference_mm)
        np.testing.assert_allclose(found[:3, :3], expected[:3, :3], atol=0.006)
        np.testing.assert_allclose(found[:, 3], expected[:, 3], atol=0.4)
        assert error(motion.cine[nearest_bin(motion.bin_positions_mm, position)], pose) < 0.015
    assert nearest_bin(motion.bin_positions_mm, np.full(3, np.nan)) is None


@pytest.mark.parametrize("region", [(4, 28, 7, 28), None])
def test_coils_oversampling_any_order_of_lines_and_a_still_wall(region):
    scan, rng = Scan.of((9, 5, 0)), np.random.default_rng(0)
    scan.lines = np.concatenate([rng.permutation(MATRIX) for _ in range(24)])
    moving = scans.readouts_at(scan.poses, scan.lines, oversampling=2)
    along = np.arange(2 * MATRIX) - MATRIX
    wall = 3 * (scan.lines == MATRIX // 2)[:, None] * np.exp(-((along / 20) ** 2) + 2j * np.pi * along * 14 / 64)
    found = motion_of(scan, (moving + wall)[:, None] * np.array([[0.6], [0.8j]]), region=region)
    assert_follows(found, scan.poses)
    assert found.cine.shape[1:] == (MATRIX, MATRIX)
    assert found.table.axes is None


def test_travel_through_the_plane_is_measured_and_gives_no_table(motion):
    scan = usual_scan()
    found = motion_of(scan, scans.readouts_at(scan.poses, scan.lines, through_mm=scan.poses[:, 0] / 4))  # 12 degrees
    assert motion.through_plane_mm < 0.6
    assert 2 < found.through_plane_mm < 6
    assert found.table is None
    assert "through the plane" in found.no_table


def test_registration_drops_the_oversampling_unless_it_holds_tissue():
    lines = np.arange(MATRIX)
    for x_mm, n_samples in ((5, MATRIX), (60, 2 * MATRIX)):
        readouts = scans.readouts_at(np.tile([x_mm, 0, 0], (MATRIX, 1)), lines, oversampling=2)
        scan = KspaceScan.of(readouts, lines, field_of_view_mm=FIELD_MM, oversampling=2).coarser(MATRIX)[0]
        assert scan.readouts.shape[2] == n_samples
        assert error(Compensator(scan)(lines, np.tile([x_mm, 0.0, 0], (MATRIX, 1)))) < 0.002


def test_a_lag_between_echoes_and_readouts_is_found():
    scan = Scan.of()
    scan.echoes = scans.echoes_at(10 * np.abs(np.sin(np.pi * (np.arange(len(scan.lines)) - 3) / 109)) ** 3)
    found = motion_of(scan)
    assert found.lag_echoes == pytest.approx(3, abs=0.4)
    assert_follows(found, scan.poses)


def test_a_period_near_a_multiple_of_the_image_time_still_fits():
    scan = Scan.of(period=5.03 * MATRIX)
    assert_follows(motion_of(scan), scan.poses, 0.3, 0.3)


def test_the_thesis_method_takes_the_motion_from_its_table():
    scan = Scan.of(n_frames=10)
    scan.echoes = scan.echoes[:, 512:]
    found = motion_of(scan, method="thesis")
    assert (found.table.method, found.fit.degree, len(found.cine)) == ("thesis", 2, 10)
    assert np.isin(found.translation_mm[:, 0].round(6), found.table.positions_mm[:, 0].round(6)).mean() > 0.9
    assert np.nanstd(found.translation_mm[:, 0] - scan.poses[:, 0]) < 0.6


@pytest.mark.parametrize("other", [lambda: Scan.of(period=83), lambda: Scan.of((0, 0, 0))], ids=["other run", "still"])
def test_images_that_do_not_follow_the_echoes_are_refused(other):
    with pytest.raises(bn.TrainingError, match="do not follow the echoes"):
        motion_of(usual_scan(), other().readouts)


def test_bins_take_the_nearest_readout_of_each_line_and_tell_their_fill():
    scan = usual_scan()
    bins = cine_bins(paired(scan).scan, scan.poses[:, 0], 10)
    np.testing.assert_allclose(bins.seeds[:, 0], np.linspace(0, 12, 10), atol=0.2)
    apart = np.abs(scan.poses[:, 0].reshape(24, MATRIX) - bins.seeds[..., None]).min(axis=1)
    np.testing.assert_array_equal(np.abs(scan.poses[bins.shots, 0] - bins.seeds), apart)
    np.testing.assert_allclose(bins.fill, np.mean(apart <= 12 / 9, axis=1), atol=0.1)
    assert error(bins.images[0]) < 0.002


def test_what_the_scanner_applied_is_not_applied_again(motion):
    scan = usual_scan()
    applied = np.array([scans.as_matrix(pose) for pose in 0.7 * np.roll(scan.poses, 2, axis=0)])
    left = np.linalg.inv(applied) @ np.array([scans.as_matrix(pose) for pose in scan.poses])
    poses = np.column_stack([left[:, 0, 3], left[:, 1, 3], np.arcsin(left[:, 1, 0])])
    steered = paired(scan, scans.readouts_at(poses, scan.lines), planes_to_ras=PLANE_TO_RAS @ applied)
    frames = correct_scan(steered, motion.table)
    assert error(frames.corrected) < 0.006 < error(frames.uncorrected) / 3
    assert frames.through_plane_mm < 1e-6


def test_a_navigators_table_corrects_by_phase_roll_once_its_direction_is_known():
    scan = Scan.of((0, -10, 0), n_frames=8)
    table = bn.train(scan.echoes, -scan.poses[:, 1], sample_rate_hz=RATE_HZ)
    with pytest.raises(bn.InputError, match="--along"):
        correct_scan(paired(scan), table)
    scan.echoes[40:43] = scan.echoes[100:120] = 0
    frames = correct_scan(paired(scan), table, along="phase-")
    assert np.flatnonzero(~frames.valid).tolist() == [3]
    assert error(frames.corrected[frames.valid]) < error(frames.uncorrected) / 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": np.ones((3, 3))}, "region must be"),
        ({"field_of_view_mm": 0}, "positive"),
        ({"ijk_to_ras": np.eye(4)}, "pixels of 1 by 1"),
        ({"readouts": np.full((768, 32), np.nan)}, "finite"),
        ({"readouts": np.ones((700, 32))}, "700 readouts"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(bn.InputError, match=message):
        motion_of(usual_scan(), **options)


def test_spikes_lost_lines_and_a_drifting_field_leave_the_motion_right():
    scan = usual_scan()
    readouts = scan.readouts * np.exp(1j * np.linspace(0, 1.5, len(scan.lines)))[:, None]
    readouts[48], readouts[113], readouts[207, 4], readouts[259, 20] = np.nan, 0, 20, 5j
    found = motion_of(scan, readouts)
    assert_follows(found, scan.poses)
    assert np.flatnonzero(~found.frames.valid).tolist() == [1, 3, 6, 8]


def test_a_round_phantom_is_given_no_rotation(monkeypatch):
    monkeypatch.setattr(scans, "BLOBS", ((0, 0, 17, 1.0), (0, 0, 10, -0.7)))
    scan = Scan.of((12, -7, 0))
    found = motion_of(scan, scan.readouts + 0.01 * np.random.default_rng(0).normal(size=scan.readouts.shape))
    assert_follows(found, scan.poses, within_degrees=0.01)
    assert any("round" in line for line in found.summary())
