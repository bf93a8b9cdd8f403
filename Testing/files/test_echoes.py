import tracemalloc
import zlib
from contextlib import suppress
from pathlib import Path

import nrrd
import numpy as np
import pytest
import scipy.io
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from BiometricNavLib.errors import FileError, InputError
from BiometricNavLib.files import shots, stored
from BiometricNavLib.files.echoes import read_echoes
from BiometricNavLib.files.matlab_files import open_mat
from Testing.files.writers import WRITERS, rf_echoes, save_image, save_mat73

RF = rf_echoes()
FRAMES = RF.reshape(5, 12, -1)


def saved(folder, name, array):
    WRITERS[name](folder / name, array)
    return folder / name


def echoes_in(path, **options):
    with read_echoes(path, **options) as recording:
        return recording.echoes[:]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("transposed", [False, True])
def test_every_format_gives_the_echoes_whichever_way_round(tmp_path, name, transposed):
    with read_echoes(saved(tmp_path, name, RF.T if transposed else RF)) as recording:
        assert recording.echoes.shape == RF.shape
        assert_array_equal(recording.echoes[:], RF, strict=True)
        assert_array_equal(recording.echoes[np.array([1, 7, 59])], RF[[1, 7, 59]])
        assert recording.echoes[5:5].shape == (0, RF.shape[1])
        assert recording.sample_rate_hz is None
        assert recording.times_s is None


@pytest.mark.parametrize("name", ["plain.mha", "itk.nhdr", "raw.nrrd", "plain.mat"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_echoes_keep_the_files_own_type(tmp_path, name, dtype):
    array = (RF // 80 + 60).astype(dtype)
    assert_array_equal(echoes_in(saved(tmp_path, name, array)), array, strict=True)


@given(
    st.permutations(range(4)), st.booleans(), st.integers(600, 40_000), st.sets(st.integers(0, 59)), st.integers(0, 1)
)
def test_any_layout_and_block_size_reads_like_numpy(tmp_path_factory, order, fortran, block_bytes, rows, channel):
    array = np.stack([FRAMES, -FRAMES], axis=2).transpose(order)
    path = saved(tmp_path_factory.getbasetemp(), "fortran.npy" if fortran else "plain.npy", array)
    layout = shots.Layout(order.index(3), (order.index(0), order.index(1)), {order.index(2): channel}, order.index(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shots, "PIECE_BYTES", block_bytes)
        patch.setattr(stored, "PIECE_BYTES", block_bytes // 4)
        patch.setattr("BiometricNavLib.files.echoes.choose_layout", lambda *_: layout)
        with read_echoes(path, sample_axis=layout.sample_axis) as recording:
            assert_array_equal(recording.echoes[sorted(rows)], (RF, -RF)[channel][sorted(rows)])


@pytest.mark.parametrize(("name", "array"), [("plain.npy", FRAMES), ("plain.mha", FRAMES), ("plain.mat", FRAMES.T)])
def test_frames_are_listed_chosen_or_joined(tmp_path, name, array):
    path = saved(tmp_path, name, array)
    for frame in (None, 5, -1, "first"):
        with pytest.raises(FileError, match=r"--frame.*0, 1, 2, 3, 4"):
            read_echoes(path, frame=frame)
    assert_array_equal(echoes_in(path, frame="2"), FRAMES[2])
    assert_array_equal(echoes_in(path, frame="all"), RF)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_channels_are_on_the_shortest_axis(tmp_path, axis):
    assert_array_equal(echoes_in(saved(tmp_path, "plain.npy", np.stack([RF, -RF], axis)), channel=1), -RF)


@pytest.mark.parametrize("name", ["vector.mha", "vector.nrrd"])
def test_a_vector_image_asks_for_its_channel(tmp_path, name):
    save_image(tmp_path / name, np.stack([RF, -RF], -1), vector=True)
    with pytest.raises(FileError, match=r"--channel.*0, 1"):
        read_echoes(tmp_path / name)
    assert_array_equal(echoes_in(tmp_path / name, channel=1), -RF)


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a73.mat"])
def test_the_echoes_rate_and_times_are_found_among_other_variables(tmp_path, name):
    save = {"a.npz": lambda path, named: np.savez(path, **named), "a.mat": scipy.io.savemat}.get(name, save_mat73)
    variables = {"positions": np.ones((60, 3)), "rf": RF, "fs": 5e7, "time_ms": 20.0 * np.arange(60)}
    save(tmp_path / name, variables)
    with read_echoes(tmp_path / name) as recording:
        assert recording.sample_rate_hz == 5e7
        assert_allclose(recording.times_s, np.arange(60) / 50)
    save(tmp_path / name, variables | {"later": -RF, "fs": 50})
    with pytest.raises(FileError, match=r"--variable.*later \(60, 256\)"):
        read_echoes(tmp_path / name)
    with pytest.raises(FileError, match=r"holds only.*rf"):
        read_echoes(tmp_path / name, variable="RF")
    with read_echoes(tmp_path / name, variable="later") as recording:
        assert_array_equal(recording.echoes, -RF)
        assert recording.sample_rate_hz is None


@pytest.mark.parametrize(("units", "rate_hz"), [(["us", "ms"], 5e7), (["mm", "mm"], None)])
def test_a_spacing_is_a_rate_only_in_a_unit_of_time(tmp_path, units, rate_hz):
    nrrd.write(str(tmp_path / "a.nrrd"), RF, {"spacings": [0.02, 1], "units": units}, index_order="C")
    with read_echoes(tmp_path / "a.nrrd") as recording:
        assert recording.sample_rate_hz == rate_hz


def test_data_unlike_rf_follow_the_formats_habit_or_ask(tmp_path):
    noise = np.random.default_rng(0).normal(size=(300, 64))
    with read_echoes(saved(tmp_path, "plain.npy", noise)) as recording:
        assert recording.echoes.shape == (300, 64)
        assert "Assumed" in recording.notes[0]
    with pytest.raises(FileError, match=r"--sample-axis.*0 \(300 samples\) or 1 \(64 samples\)"):
        read_echoes(saved(tmp_path, "plain.mat", noise))
    assert_array_equal(echoes_in(tmp_path / "plain.mat", sample_axis=0), noise.T)


def test_a_transposed_sweep_along_the_beam_is_refused_rather_than_misread(tmp_path):
    sweep = np.lib.stride_tricks.sliding_window_view(rf_echoes(1, 2048)[0], 1024)[:300]
    assert_array_equal(echoes_in(saved(tmp_path, "plain.npy", sweep)), sweep)
    with pytest.raises(FileError, match="--sample-axis"):
        read_echoes(saved(tmp_path, "plain.npy", sweep.T))


def test_bad_single_shots_pass_through(tmp_path):
    array = RF.astype(float)
    array[3], array[10, 5], array[20] = np.nan, np.inf, 0
    assert_array_equal(echoes_in(saved(tmp_path, "plain.npy", array.T)), array)


def plus_sequence(path, frames, image_type="RF_REAL", orientation="FMA"):
    fields = {"UltrasoundImageType": image_type, "UltrasoundImageOrientation": orientation}
    for frame in range(len(frames)):
        fields[f"Seq_Frame{frame:04}_Timestamp"] = str(100 + frame / 10)
        fields[f"Seq_Frame{frame:04}_ImageStatus"] = "INVALID" if frame == 3 else "OK"
    save_image(path, frames, True, fields)
    return path


@pytest.mark.parametrize("name", ["a.igs.mha", "a.igs.nrrd"])
def test_a_plus_sequence_gives_times_and_blanks_invalid_frames(tmp_path, name):
    path, expected = plus_sequence(tmp_path / name, FRAMES), FRAMES * (np.arange(5) != 3)[:, None, None]
    with read_echoes(path, channel=7) as recording:
        assert_array_equal(recording.echoes, expected[:, 7])
        assert_allclose(recording.times_s, 100 + np.arange(5) / 10)
    with read_echoes(path, frame="all") as recording:
        assert_array_equal(recording.echoes, expected.reshape(60, -1))
        assert_allclose(recording.times_s, 100 + np.arange(60) // 12 / 10)
    with pytest.raises(FileError, match="frame 3 invalid"):
        read_echoes(path, frame=3)


def test_a_plus_sequence_of_single_lines_needs_no_option(tmp_path):
    with read_echoes(plus_sequence(tmp_path / "a.mha", RF[:, None])) as recording:
        assert_array_equal(recording.echoes[4:], RF[4:])
        assert recording.times_s[-1] == 105.9


@pytest.mark.parametrize(("orientation", "frames"), [("NU", FRAMES[..., ::-1]), ("MF", FRAMES.swapaxes(1, 2))])
def test_plus_orientation_puts_the_shallowest_sample_first(tmp_path, orientation, frames):
    assert_array_equal(
        echoes_in(plus_sequence(tmp_path / "a.mha", frames, orientation=orientation), frame=1), FRAMES[1]
    )


@pytest.mark.parametrize(
    ("kind", "cause"), [("BRIGHTNESS", "B-mode"), ("RF_IQ_LINE", "I/Q"), ("RF_I_LINE_Q_LINE", "I/Q")]
)
def test_plus_images_that_are_not_rf_are_refused(tmp_path, kind, cause):
    with pytest.raises(FileError, match=cause):
        read_echoes(plus_sequence(tmp_path / "a.mha", FRAMES, kind), frame=0)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (RF.astype(object), "pickled"),
        (RF * 1j, "complex"),
        (RF.astype(str), "not numbers"),
        (RF[:0], "empty"),
        (RF[0], r"not \(shots, samples\)"),
        (np.ones((500, 3)), "3 samples"),
    ],
)
def test_arrays_that_are_not_echoes_are_refused(tmp_path, array, cause):
    with pytest.raises(FileError, match=cause):
        read_echoes(saved(tmp_path, "plain.npy", array))


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(("mhd", "nhdr"))])
def test_a_truncated_or_damaged_file_gives_one_line(tmp_path, name):
    path = saved(tmp_path, name, RF)
    content = path.read_bytes()
    for broken in (b"", content[:5], content[:140], content[: len(content) // 2], content[:-30], b"x,y\n1,2\n" * 99):
        path.write_bytes(broken)
        with pytest.raises(FileError, match=rf"\ACannot read .*{name}: .*\Z"):
            read_echoes(path)
    rng = np.random.default_rng(0)
    for offset in rng.integers(0, 300, 25):
        path.write_bytes(content[:offset] + rng.bytes(1) + content[offset + 1 :])
        with suppress(FileError):
            assert echoes_in(path).ndim == 2


def metaimage(path, sizes, data, data_file="LOCAL", extra=""):
    header = f"DimSize = {sizes}\r\nElementType = MET_SHORT\r\n{extra}\r\nElementDataFile = {data_file}\r\n"
    path.write_bytes(header.encode() + data)
    return path


@pytest.mark.parametrize(("sizes", "cause"), [("4096 1000000", "times its size"), ("64 64", "more than")])
def test_a_decompression_bomb_is_refused(tmp_path, sizes, cause):
    with pytest.raises(FileError, match=cause):
        read_echoes(metaimage(tmp_path / "a.mha", sizes, zlib.compress(bytes(10**7)), extra="CompressedData = True"))


@pytest.mark.parametrize(("name", "cause"), [("../a.raw", "outside"), ("gone.raw", "missing"), ("LIST", "several")])
def test_a_detached_header_needs_one_data_file_beside_it(tmp_path, name, cause):
    with pytest.raises(FileError, match=cause):
        read_echoes(metaimage(tmp_path / "a.mhd", "64 64", b"", name))


@pytest.mark.parametrize("skip", [-1, 10])
def test_a_header_over_a_digitizers_own_file_reads_as_itk_reads_it(tmp_path, skip):
    (tmp_path / "a.bin").write_bytes(bytes(10) + RF.astype(">i2").tobytes())
    extra = f"NDims = 2\nBinaryData = True\nElementByteOrderMSB = True\nHeaderSize = {skip}"
    path = tmp_path / "a.mhd"
    path.write_text(f"{extra}\nDimSize = 256 60\nElementType = MET_SHORT\nElementDataFile = a.bin\n")
    assert_array_equal(echoes_in(path), SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(path))))


def test_a_missing_file_a_folder_and_a_closed_recording_say_so(tmp_path):
    (tmp_path / "folder.npy").mkdir()
    for name, cause in (("gone.npy", "gone.npy"), ("folder.npy", "a folder"), ("a.png", r"\.mha")):
        with pytest.raises(FileError, match=cause):
            read_echoes(tmp_path / name)
    recording = read_echoes(saved(tmp_path, "plain.npy", RF))
    recording.close()
    with pytest.raises(InputError, match="closed"):
        recording.echoes[:1]


@pytest.mark.parametrize("name", ["plain.npy", "fortran.npy", "packed.npz", "packed.mat", "packed.mha"])
def test_a_long_recording_is_never_held_in_memory(tmp_path, name):
    array = np.tile(rf_echoes(2, 2048), (10_000, 1))
    path = saved(tmp_path, name, array)
    tracemalloc.start()
    with read_echoes(path) as recording:
        total = sum(recording.echoes[start : start + 1000].sum() for start in range(0, len(array), 1000))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == array.sum()
    assert peak_bytes < array.nbytes / 2


@pytest.mark.parametrize("version", ["6.1_SOL2", "6.5.1_GLNX86", "7.4_GLNX86"])
@pytest.mark.parametrize("name", ["testmatrix", "test3dmatrix", "testminus", "teststruct"])
def test_files_that_matlab_wrote_read_as_scipy_reads_them(name, version):
    path = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data" / f"{name}_{version}.mat"
    if not path.exists():
        pytest.skip("this scipy ships without its test data")
    expected = scipy.io.loadmat(path)[name]
    if name == "teststruct":
        name, expected = "teststruct.doublefield", expected["doublefield"][0, 0]
    with stored.Storage() as storage:
        assert_array_equal(open_mat(path, storage).arrays[name].read(), expected.astype(float), strict=True)


def test_real_rf_images_read_as_itk_reads_them(real_data):
    liver, eye_round = real_data / "rf-liver/MouseLiverRF.mha", next(real_data.glob("rf-liver/EyeRound*"))
    with pytest.raises(FileError, match="4 frames of 128 lines"):
        read_echoes(liver)
    for path, frame in ((liver, 2), (eye_round, None)):
        with read_echoes(path, frame=frame) as recording:
            assert_array_equal(
                recording.echoes, SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(path)))[frame or 0]
            )
            assert recording.sample_rate_hz is None


@pytest.mark.parametrize("name", ["data_8.npz", "data_10.npz"])
def test_real_a_mode_shots_are_split_by_channel_and_keep_their_count(real_data, tmp_path, name):
    path = real_data / "a-mode-carotid" / name
    with pytest.raises(FileError, match="8 channels"):
        read_echoes(path)
    with np.load(path) as file, read_echoes(path, channel=3) as recording:
        mine = file["tx_rx_id_arr"] == 3
        assert_array_equal(recording.echoes, file["data_arr"].T[mine])
        assert_array_equal(recording.pulse_numbers, file["acq_num_arr"][mine] - file["acq_num_arr"][0])
        assert echoes_in(saved(tmp_path, "plain.npy", file["data_arr"])).shape == (2000, 400)


def test_a_pulse_counter_is_unwrapped_and_ends_with_the_recording(tmp_path):
    counter = np.r_[65_500 + 2 * np.arange(50), np.zeros(10, int)].astype(np.uint16)
    np.savez(tmp_path / "a.npz", data_arr=RF.T, acq_num_arr=counter)
    with read_echoes(tmp_path / "a.npz") as recording:
        assert_array_equal(recording.pulse_numbers, np.r_[2 * np.arange(50), [np.nan] * 10])
