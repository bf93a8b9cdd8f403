import io

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

import BiometricNavLib as bn
from BiometricNavLib.errors import FileError
from BiometricNavLib.files.scans import read_images, read_volume
from BiometricNavLib.files.tables import write_csv
from BiometricNavLib.files.transforms import read_transform, write_transform
from Testing.files.phase_writers import classic, random_images, ras_of, save
from Testing.registration.cases import RAS, scan, tissue


def stack(numbers, series=1, **tags):
    images = random_images(9, seed=series)
    return [classic(images[k], "siemens", "M", series=series, slice_number=k, **tags) for k in numbers]


def write_nothing(path):
    write_csv(path, [])


def assert_same(image, expected):
    corner = [size - 1 for size in expected.GetSize()]
    assert np.array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(expected))
    assert image.TransformIndexToPhysicalPoint(corner) == pytest.approx(
        expected.TransformIndexToPhysicalPoint(corner), abs=1e-3
    )


@pytest.mark.parametrize("name", ["a.nrrd", "a.nii.gz", "a.mha"])
@pytest.mark.parametrize("n_slices", [1, 4])
def test_oblique_files_keep_their_place(tmp_path, name, n_slices):
    image = scan(tissue(), (6, 5, n_slices))
    sitk.WriteImage(image, tmp_path / name)
    assert_same(read_volume(tmp_path / name), image)


def test_a_metaimage_without_an_origin_has_no_place(tmp_path):
    (tmp_path / "a.mha").write_bytes(b"DimSize = 1 1 1\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n1")
    with pytest.raises(FileError, match="where it lies"):
        read_images(tmp_path / "a.mha")


@pytest.mark.parametrize(
    "read", [read_images, read_transform, bn.read_echoes, bn.read_phase, bn.read_positions, write_nothing]
)
def test_what_is_no_path_is_said_to_be_none(read):
    with pytest.raises(bn.InputError, match="path is needed, not None"):
        read(None)


def test_a_picture_without_a_place_is_refused(tmp_path):
    sitk.WriteImage(sitk.Image(5, 5, sitk.sitkUInt8), tmp_path / "flat.nrrd")
    with pytest.raises(FileError, match="where it lies"):
        read_images(tmp_path / "flat.nrrd")


def test_a_series_is_chosen_by_its_whole_number_or_uid(tmp_path):
    fourteen = stack([2, 0, 1], 14)
    save(tmp_path, [*stack([0, 1], 4), *fourteen])
    assert read_volume(tmp_path, 4).GetDepth() == 2
    volume = read_volume(tmp_path, fourteen[0].SeriesInstanceUID)
    assert RAS * volume.TransformIndexToPhysicalPoint((5, 3, 2)) == pytest.approx(ras_of(3, 5, 2), abs=1e-3)
    assert len(read_images(tmp_path, "4,14")) == 2
    for series, words in (None, r"2 series.*14 \(3 images\)"), (1, "not there"):
        with pytest.raises(FileError, match=words):
            read_images(tmp_path, series)


def test_images_bring_their_frame_of_reference_and_two_are_never_mixed(tmp_path):
    save(tmp_path, [*stack([0, 1], 4, FrameOfReferenceUID="1.2.3"), *stack([0, 1], 5, FrameOfReferenceUID="1.2.4")])
    assert read_volume(tmp_path, 5).GetMetaData("0020|0052") == "1.2.4"
    with pytest.raises(FileError, match="frames of reference"):
        read_images(tmp_path, "4,5")


def test_a_missing_slice_never_stretches_a_volume(tmp_path):
    save(tmp_path, stack([0, 1, 3, 4]))
    assert [image.GetDepth() for image in read_images(tmp_path)] == [1] * 4
    with pytest.raises(FileError, match="Is a file missing"):
        read_volume(tmp_path)


def test_repeats_at_one_place_are_refused(tmp_path):
    save(tmp_path, [*stack([0, 1]), *stack([0, 1], frame=1)])
    with pytest.raises(FileError, match="several images at one place"):
        read_images(tmp_path)


@pytest.mark.parametrize("name", ["0000-t2-tra", "0001-t2-sag"])
def test_real_series_agree_with_gdcm(real_data, name):
    folder = real_data / "prostate" / name
    assert_same(read_volume(folder), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))


def test_transform_files_are_checked(tmp_path):
    (tmp_path / "a.tfm").write_text("nothing")
    with pytest.raises(FileError, match="not an ITK transform"):
        read_transform(tmp_path / "a.tfm")
    with pytest.raises(FileError, match="name ends in"):
        write_transform(tmp_path / "a.csv", sitk.AffineTransform(3))


@pytest.mark.parametrize(
    "coding", [{}, {"no_jp2": False, "plt": True}, {"tile_size": (128, 64), "precinct_size": (32, 32)}]
)
def test_jpeg_2000_is_read_exactly_and_refused_if_no_coder_could_have_written_it(tmp_path, coding):
    rng, (dataset,) = np.random.default_rng(0), stack([0])
    pixels = rng.integers(0, 4096, (96, 128), np.uint16)
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG2000", **{"no_jp2": True} | coding)
    dataset.Rows, dataset.Columns = pixels.shape
    dataset.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless

    def read(patch):
        frame = bytearray(content.getvalue())
        frame[2000 : 2000 + len(patch)] = patch
        dataset.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
        dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
        return sitk.GetArrayFromImage(read_volume(tmp_path / "a.dcm"))[0]

    np.testing.assert_array_equal(read(b""), pixels)
    for patch in b"\xff\xff", rng.bytes(4096), *[bytes(512)] * ("precinct_size" not in coding):
        with pytest.raises(FileError, match="damaged"):
            read(patch)
