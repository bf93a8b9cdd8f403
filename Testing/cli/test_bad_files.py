"""Every file that a command reads or writes, gone wrong in every usual way: one line, quickly, and nothing lost."""

import gzip
import io
import os
import shutil
import struct
import sys
import time
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import SimpleITK as sitk
from pydicom import dcmread, uid

import BiometricNavLib as bn
from BiometricNavLib.cli.main import main
from BiometricNavLib.devices.biopsy_profile import load_device
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.process import EngineProcess
from BiometricNavLib.files import stored
from BiometricNavLib.files.targets import Targets, write_targets
from BiometricNavLib.procedure.writer import RecordWriter
from Testing.files.phase_writers import random_images, write_series
from Testing.files.writers import WRITERS, rf_echoes
from Testing.tracking.scatterers import Medium
from Testing.vessels.xa_files import write_xa

IMAGES, PLAN = "a.nrrd a.nii.gz a.mha mr.dcm", "biopsy plan OUT/b.bnav --device template"
SCAN = "--baselines 1 --echo-time 0.01 --field 3 --pixel 1 --frame-interval 1"
READ = {
    "track {} --table table.npz --out OUT/a": "plain.npy packed.npz packed.mat packed73.mat gzip.nrrd packed.mha",
    "train rf.npy --positions {} --sample-rate 25e6 --out OUT/a": "mm.npy",
    "validate rf.npy --positions mm.npy --table {}": "table.npz",
    "order {} --sample-rate 25e6 --out OUT/a": "plain.npy",
    "navigator {} --field-of-view 200 --out OUT/a": "complex.npy",
    f"temperature {{}} {SCAN} --out OUT": "complex.npy phase.dcm scan.h5 a.nrrd",
    f"temperature complex.npy {SCAN} --fat {{}} --out OUT": "a.nrrd",
    "cine {} --out OUT": "scan.npz scan.h5",
    "reconstruct {} --table table.npz --out OUT": "a.bnav",
    "register {} a.nrrd --out OUT": IMAGES,
    "register a.nrrd a.nrrd --start {} --out OUT": "a.h5",
    f"{PLAN} --planning a.nrrd --targets {{}}": "a.mrk.json",
    "biopsy aim {}": "a.bnav",
    "registration-study --atlas {} --study surfaces --out OUT": "a.nrrd",
    "vessels {} --frame-rate 4 --out OUT": "xa.dcm a.nii.gz",
    "info {}": "table.npz plain.npy",
    "export {} --table OUT/a": "a.bnav",
    "replay {}": "a.bnav",
    "live --profile simulator --table {}": "table.npz",
}
WRITE = {
    "train rf.npy --positions mm.npy --sample-rate 25e6 --out {}": "",
    "track rf.npy --table table.npz --out {}": "",
    "validate rf.npy --positions mm.npy --table table.npz --report {}": "",
    "order rf.npy --sample-rate 25e6 --out {}": "",
    "navigator rf.npy --field-of-view 200 --out {}": "",
    "biopsy confirm a.bnav rf.npy --target T1 --picture {}": "",
    "export rf.npy --mrd {}": "",
    f"temperature complex.npy {SCAN} --out {{}}": "report.html",
    "cine scan.npz --out {}": "report.html",
    "register a.nrrd a.nrrd --out {}": "report.html",
    "vessels xa.dcm --out {}": "roadmap.png",
    "demo --out {}": "report.html",
}
ZEROS = bytes(2**21)


def npy(shape, data=b""):
    np.lib.format.write_array_header_1_0(head := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape})
    return head.getvalue() + data


def with_member(path, member):
    """The archive with its largest array replaced."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        largest = max(old.infolist(), key=lambda each: each.file_size)
        for each in old.infolist():
            new.writestr(each.filename, member if each is largest else old.read(each))
    return content.getvalue()


def dicom(path, syntax=uid.ExplicitVRLittleEndian, **tags):
    (dataset := dcmread(path)).update(tags)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(content := io.BytesIO())
    return content.getvalue()


def huge(path):
    """One file that claims terabytes, and one that unpacks to a thousand times its size."""
    nrrd = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: %b\nencoding: gzip\n\n"
    mha = b"NDims = 3\nDimSize = %b\nElementType = MET_UCHAR\nCompressedData = True\nElementDataFile = LOCAL\n"
    if path.suffix == ".gz":
        head = gzip.decompress(path.read_bytes())[:352]
        return gzip.compress(head[:42] + struct.pack("<3h", *[30_000] * 3) + head[48:]), gzip.compress(head + ZEROS)
    if path.name == "scan.npz":  # It is larger, and so may unpack to more.
        return [with_member(path, npy((10**6,) * 2)), with_member(path, npy((16_384, 1024), ZEROS * 8))]
    if path.name == "table.npz":  # It is held in memory, which is its limit.
        return [with_member(path, npy((10**6,) * 2))]
    return {
        ".npy": lambda: [npy((10**4,) * 3), npy((10**12,))],
        ".npz": lambda: [with_member(path, npy((10**6,) * 2)), with_member(path, npy((2048, 1024), ZEROS))],
        ".nrrd": lambda: [nrrd % size + gzip.compress(ZEROS) for size in (b"9999 9999 9999", b"1024 2048 1")],
        ".mha": lambda: [mha % size + zlib.compress(ZEROS) for size in (b"9999 9999 9999", b"1024 2048 1")],
        ".dcm": lambda: [
            dicom(path, Rows=60_000, Columns=60_000, NumberOfFrames=900),
            dicom(path, uid.DeflatedExplicitVRLittleEndian, PixelData=ZEROS),
        ],
        ".json": lambda: [b"[" * 10**5],
    }.get(path.suffix, list)()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("files") / "Données d'été 患者").mkdir()
    for name in READ[next(iter(READ))].split():
        WRITERS[name](folder / name, rf_echoes())
    positions_mm, images = np.linspace(0, 5, 60), random_images(4, shape=(32, 32))
    echoes = Medium(beam_mm=2).echoes(positions_mm)
    for name, array in {"rf": echoes, "mm": positions_mm, "complex": images}.items():
        np.save(folder / name, array)
    bn.train(echoes, positions_mm, sample_rate_hz=25e6).save(folder / "table.npz")
    np.savez(
        folder / "scan.npz", readouts=images[0], line_numbers=np.arange(32), echoes=echoes[:32], field_of_view_mm=9
    )
    with h5py.File(folder / "scan.h5", "w") as file:
        file["dataset/data"] = images
    volume = sitk.GetImageFromArray(np.abs(images))
    for name in "a.nrrd", "a.nii.gz", "a.mha":
        sitk.WriteImage(volume, folder / name, useCompression=True)
    sitk.WriteTransform(sitk.Euler3DTransform(), folder / "a.h5")
    for name, kind in {"mr.dcm": "M", "phase.dcm": "P"}.items():
        shutil.move(write_series(folder / kind, images[:1], kinds=kind)[0], folder / name)
    write_xa(folder / "xa.dcm", np.abs(images).astype(np.uint16))
    write_targets(folder / "a.mrk.json", Targets(("T1",), np.zeros((1, 3))))
    RecordWriter.create(folder / "a.bnav").close()
    return folder


@pytest.fixture
def refusal(folder, tmp_path, monkeypatch, capfd):
    """Give the one line with which a command fails, within a gigabyte and a few seconds."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(stored, "ALWAYS_UNPACKED_BYTES", 2**20)  # so that a small bomb will do
    process = psutil.Process()

    def refusal(command, path, expected_status=1):
        words = [word.replace("OUT", str(tmp_path / "out")).format(path) for word in command.split()]
        start_s, status = time.thread_time(), main(words)
        printed, said = capfd.readouterr()
        assert (status, printed, said.count("\n")) == (expected_status, "", 1), (path, printed, said)
        assert not any(word in said for word in ("Internal error", "Out of memory", "Errno", "=)")), said
        assert time.thread_time() - start_s < 10
        assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
        return said

    if sys.platform == "linux":
        before = process.rlimit(psutil.RLIMIT_AS)
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**31, before[1]))
    yield refusal
    if sys.platform == "linux":
        process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.parametrize(("command", "name"), [(command, name) for command in READ for name in READ[command].split()])
def test_a_bad_input_is_named(refusal, tmp_path, command, name):
    whole, path = Path(name).read_bytes(), tmp_path / f"é 患 {name}"
    flipped = [whole[:-99] + bytes([whole[-99] ^ 4]) + whole[-98:]] * (name in IMAGES and "dcm" not in name)
    other = Path("a.h5" if name.endswith("dcm") else "xa.dcm").read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"Not found\n", other, *flipped, *huge(Path(name))):
        path.write_bytes(content)
        assert path.name in refusal(command, path), content[:200]
    for make in Path.unlink, getattr(os, "mkfifo", Path.touch), lambda path: path.unlink() or path.mkdir():
        make(path)
        assert path.name in refusal(command, path), make


@pytest.mark.parametrize(("command", "result"), WRITE.items())
def test_a_bad_output_is_refused_before_any_work(refusal, folder, tmp_path, command, result):
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    (tmp_path / "folder" / result).mkdir(parents=True)
    assert "is a folder" in refusal(command, tmp_path / "folder")
    assert "is not a folder" in refusal(command, "mm.npy/below")
    (record := tmp_path / "record" / result).parent.mkdir(exist_ok=True)
    shutil.copy("a.bnav", record)
    assert "procedure record" in refusal(command, tmp_path / "record")
    assert ("is not a folder" if result else "already an input") in refusal(command, "rf.npy")
    assert before == {path: path.stat().st_mtime_ns for path in folder.iterdir()}


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 1)])
def test_ctrl_c_or_a_full_disk_leaves_the_earlier_result(refusal, tmp_path, monkeypatch, error, status):
    def fail(_):
        raise error

    (out := tmp_path / "track.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    refusal("track rf.npy --table table.npz --out {}", out, status)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "earlier")


def test_a_name_that_the_output_cannot_spell_is_no_failure(folder, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["export", str(folder / "a.bnav"), "--csv", str(folder / "M" / "a.csv")]) == 0


def test_an_option_of_another_command_is_not_taken_for_a_longer_one(capsys):
    with pytest.raises(SystemExit):
        main(["cine", "scan.npz", "--out", "out", "--field", "1.5"])
    assert "unrecognized arguments: --field" in capsys.readouterr().err


@pytest.mark.parametrize("wrong", [None, b"a", ["a"], np.zeros(3), io.BytesIO(), "a\0b"])
def test_an_argument_of_the_wrong_type_is_refused_by_every_reader(folder, wrong):
    readers = [getattr(bn, name) for name in dir(bn) if name.startswith(("read_", "open_"))]
    with bn.open_record(folder / "a.bnav") as record:
        readers += [record.at, record.payload, lambda time_s: record.echoes.during(0, time_s)]
        for read in [*readers, bn.MappingTable.load, bn.Keeper, bn.TimeAxes, Profile.load, load_device, EngineProcess]:
            with pytest.raises(bn.InputError):
                read(wrong)
