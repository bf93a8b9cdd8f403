import h5py
import ismrmrd
import numpy as np
import pytest
from ismrmrd.hdf5 import acquisition_dtype

import BiometricNavLib as bn
from Testing.files.phase_writers import ACROSS, DOWN, NORMAL, assert_same_phase, random_images, ras_of

ROWS, COLUMNS = 16, 20
AXES = {"read_dir": tuple(ACROSS), "phase_dir": tuple(DOWN), "slice_dir": tuple(NORMAL)}


def header(rows=ROWS, columns=COLUMNS, vendor="SIEMENS", trajectory="cartesian"):
    def space(n):
        size = f"<matrixSize><x>{n}</x><y>{rows}</y><z>1</z></matrixSize>"
        return f"{size}<fieldOfView_mm><x>{1.5 * n}</x><y>{2 * rows}</y><z>4</z></fieldOfView_mm>"

    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
        f"<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor></acquisitionSystemInformation>"
        "<experimentalConditions><H1resonanceFrequency_Hz>63864000</H1resonanceFrequency_Hz></experimentalConditions>"
        f"<encoding><encodedSpace>{space(2 * columns)}</encodedSpace><reconSpace>{space(columns)}</reconSpace>"
        f"<trajectory>{trajectory}</trajectory></encoding>"
        "<sequenceParameters><TE>11.7</TE><TE>16.7</TE></sequenceParameters></ismrmrdHeader>"
    )


def kspace_of(images):
    """The signal equation, summed directly, with the readout oversampled twice."""
    y, x = np.arange(ROWS) - ROWS // 2, np.arange(COLUMNS) - COLUMNS // 2
    along = np.exp(-2j * np.pi * np.outer(x, np.arange(-COLUMNS, COLUMNS)) / (2 * COLUMNS))
    return np.exp(-2j * np.pi * np.outer(y, y) / ROWS) @ images @ along


def readouts_of(kspace, first_tick=1000):
    """From (frames, slices, coils, lines, samples), with slices interleaved and a readout every 10 ms."""
    n_frames, n_slices, n_coils, n_lines, n_samples = kspace.shape
    frames, lines, slices = np.indices((n_frames, n_lines, n_slices)).reshape(3, -1)
    table = np.zeros(len(frames), acquisition_dtype)
    heads, counters = table["head"], table["head"]["idx"]
    counters["repetition"], counters["kspace_encode_step_1"], counters["slice"] = frames, lines, slices
    heads["number_of_samples"], heads["center_sample"], heads["active_channels"] = n_samples, n_samples // 2, n_coils
    heads["acquisition_time_stamp"] = (first_tick + 4 * np.arange(len(table))) % 34_560_000
    heads["position"] = ras_of(ROWS // 2, COLUMNS // 2, slices[:, None]) * [-1, -1, 1]
    for name, direction in AXES.items():
        heads[name] = direction
    for row, samples in zip(table, kspace[frames, slices, :, lines].astype("c8"), strict=True):
        row["data"], row["traj"] = samples.ravel().view("f4"), np.zeros(0, "f4")
    return table


def write_kspace(path, table, xml=None):
    with ismrmrd.Dataset(path) as file:
        file.write_xml_header(xml or header())
    with h5py.File(path, "a") as file:
        file["dataset"].create_dataset("data", data=table)
    return path


def write_images(path, groups):
    with ismrmrd.Dataset(path) as file:
        file.write_xml_header(header())
        for name, (image_type, frames) in groups.items():
            for frame, pixels in enumerate(frames):
                image = ismrmrd.Image.from_array(pixels, transpose=False, image_type=image_type, **AXES)
                image.field_of_view, image.acquisition_time_stamp = (18, 20, 4), 400 * frame
                image.position = tuple(ras_of(4.5, 5.5) * [-1, -1, 1])
                file.append_image(name, image)
    return path


def one_coil(n_frames):
    images = random_images(n_frames, shape=(ROWS, COLUMNS))
    return images, readouts_of(kspace_of(images)[:, None, None])


def test_kspace_of_several_slices_lands_where_dicom_does_at_the_central_lines_time(tmp_path):
    images = random_images(3, 2, shape=(ROWS, COLUMNS))
    table = readouts_of(kspace_of(images)[:, :, None], first_tick=34_560_000 - 150)
    series = bn.read_phase(write_kspace(tmp_path / "scan.h5", table)).time_series(1)
    assert_same_phase(np.angle(series.images), np.angle(images[:, 1]), 1e-4)
    np.testing.assert_allclose((series.ijk_to_ras @ [9, 2, 0, 1])[:3], ras_of(2, 9, 1), atol=1e-4)
    np.testing.assert_allclose(series.times_s, 86_400 - 0.375 + 0.17 + 0.32 * np.arange(3))
    assert (series.echo_time_s, series.field_t, *series.pixel_mm) == pytest.approx((0.0117, 1.5, 2, 1.5))


def test_opposed_coils_add_up_and_keep_changes_of_phase(tmp_path):
    change_rad = np.angle(random_images(shape=(ROWS, COLUMNS)))
    ramp = np.linspace(0.2, 1, COLUMNS)
    coils = np.array([ramp, -ramp[::-1], 1j * ramp**2])[:, None] * np.ones((ROWS, 1))
    images = np.array([coils, coils * np.exp(1j * change_rad)])
    read = bn.read_phase(write_kspace(tmp_path / "scan.mrd", readouts_of(kspace_of(images)[:, None])))
    assert_same_phase(read.phase_rad[1] - read.phase_rad[0], change_rad, 1e-4)
    gain = read.magnitude[1] / np.linalg.norm(coils, axis=0)
    assert gain.min() > 0.98 * gain.max()


def test_frames_without_counters_survive_noise_scans_and_a_lost_line(tmp_path):
    images, table = one_coil(4)
    table["head"]["idx"]["repetition"] = 0
    noise = table[:3].copy()
    noise["head"]["flags"] = 1 << ismrmrd.ACQ_IS_NOISE_MEASUREMENT - 1
    read = bn.read_phase(write_kspace(tmp_path / "scan.h5", np.concatenate([noise, np.delete(table, ROWS)])))
    assert_same_phase(read.phase_rad, np.angle(images[[0, 2, 3]]), 1e-4)
    assert "lack lines: 1" in read.notes[0]


def test_an_asymmetric_echo_and_partial_fourier_are_filled_with_zeros(tmp_path):
    kspace = kspace_of(random_images(1, shape=(ROWS, COLUMNS)))[:, None, None]
    kspace[..., :6] = kspace[..., :3, :] = 0
    short = readouts_of(kspace[..., 6:])[3:]
    short["head"]["center_sample"] = COLUMNS - 6
    whole = bn.read_phase(write_kspace(tmp_path / "whole.h5", readouts_of(kspace)))
    assert_same_phase(bn.read_phase(write_kspace(tmp_path / "short.h5", short)).phase_rad, whole.phase_rad, 1e-3)


def test_the_tick_is_asked_for_unless_the_vendor_is_known(tmp_path):
    path = write_kspace(tmp_path / "scan.h5", one_coil(2)[1], header(vendor="other"))
    assert bn.read_phase(path).time_series().times_s is None
    np.testing.assert_allclose(bn.read_phase(path, tick_s=1e-3).times_s, [1.032, 1.096])


def test_kspace_that_needs_more_than_a_fourier_transform_is_refused(tmp_path):
    _, table = one_coil(2)
    planar = table.copy()
    planar["head"]["flags"][::2] = 1 << ismrmrd.ACQ_IS_REVERSE - 1
    cases = {"undersampled": (table[::2],), "echo-planar": (planar,), "Cartesian": (table, header(trajectory="radial"))}
    for number, (cause, content) in enumerate(cases.items()):
        with pytest.raises(bn.FileError, match=cause):
            bn.read_phase(write_kspace(tmp_path / f"{number}.h5", *content))


def test_real_kspace_agrees_with_a_plain_transform(real_data, tmp_path):
    kspace = np.load(real_data / "kspace" / "gre_kspace.npy")
    coils = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, (1, 2)), norm="ortho"), (1, 2))[..., 80:240]
    table = readouts_of(np.array([kspace, kspace * np.exp(-0.4j)])[:, None])
    read = bn.read_phase(write_kspace(tmp_path / "scan.h5", table, header(160, 160)))
    strength = np.linalg.norm(coils, axis=0)
    inside = strength > 0.2 * strength.max()
    assert np.quantile(abs(read.magnitude[0] / strength - 1)[inside], 0.98) < 0.05  # The sum of squares includes noise.
    assert_same_phase((read.phase_rad[1] - read.phase_rad[0])[inside], np.full(inside.sum(), -0.4))


@pytest.mark.parametrize("kinds", [(5,), (1, 2), (3, 4)])
def test_images_of_each_type_give_the_same_series(tmp_path, kinds):
    images = random_images(3)
    parts = {1: abs(images), 2: np.angle(images), 3: images.real, 4: images.imag, 5: images.astype("c8")}
    path = write_images(tmp_path / "images.h5", {f"image_{kind}": (kind, parts[kind]) for kind in kinds})
    series = bn.read_phase(path, phase_scale="radians").time_series()
    np.testing.assert_allclose(series.images, images, rtol=1e-5)
    np.testing.assert_allclose(series.times_s, [0, 1, 2])
    np.testing.assert_allclose((series.ijk_to_ras @ [9, 2, 0, 1])[:3], ras_of(2, 9), atol=1e-4)


def test_images_that_leave_a_choice_or_hold_no_phase_are_refused(tmp_path):
    images = random_images(2)
    cases = {
        "magnitude images only": {"image_0": (1, abs(images))},
        "--phase-scale": {"image_0": (2, np.angle(images))},
        "image_0, image_1 with --series": {"image_0": (5, images), "image_1": (5, images.conj())},
    }
    for cause, groups in cases.items():
        with pytest.raises(bn.FileError, match=cause):
            bn.read_phase(path := write_images(tmp_path / f"{len(cause)}.h5", groups))
    assert_same_phase(bn.read_phase(path, series="image_1").phase_rad, -np.angle(images))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(bn.FileError, match="damaged"):
        bn.read_phase(path)
