import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import BiometricNavLib as bn


def rewrite_header(path, change):
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | {"header": np.array(change(arrays["header"].item()))})


@pytest.mark.parametrize("name", ["a_table", "a_thesis_table"])
def test_a_loaded_table_gives_identical_estimates(request, name, a_medium, tmp_path):
    table = replace(request.getfixturevalue(name), axes=bn.MotionAxes.along("I"), navigator={"zero": np.arange(3)})
    table.save(tmp_path / "täble")
    assert [path.name for path in tmp_path.iterdir()] == ["täble"]
    loaded = bn.MappingTable.load(str(tmp_path / "täble"))
    echoes = a_medium.echoes(np.linspace(-3, 23, 50))
    np.testing.assert_equal(bn.track(loaded, echoes).columns(), bn.track(table, echoes).columns())
    assert loaded.summary() == table.summary()
    assert loaded.axes.translation_ras.tolist() == [[0, 0, -1]]
    assert loaded.navigator["zero"].tolist() == [0, 1, 2]


def test_the_file_is_a_plain_archive_with_a_version(a_table, tmp_path):
    a_table.save(tmp_path / "table.npz")
    with np.load(tmp_path / "table.npz", allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].item())
        assert np.array_equal(arrays["table.model.entries.positions_mm"], a_table.positions_mm)
    assert (header["format"], header["version"]) == ("BiometricNav mapping table", 1)


@given(st.floats(0, 1, exclude_max=True))
def test_a_truncated_table_is_refused(a_table, share):
    content = a_table.to_bytes()
    with pytest.raises(bn.FileError, match="cut short"):
        bn.MappingTable.from_bytes(content[: int(share * len(content))])


def test_a_flipped_bit_is_refused_or_changes_nothing(a_table):
    content, rng = a_table.to_bytes(), np.random.default_rng(0)
    shape_digit = content.index(b"'shape': (", content.index(b"entries.lines")) + 10
    outcomes = []
    for place in [shape_digit, *rng.integers(len(content), size=20), *rng.integers(-3000, 300, 100)]:
        damaged = bytearray(content)
        damaged[place] ^= 1
        try:
            outcomes.append(bn.MappingTable.from_bytes(bytes(damaged)).to_bytes() == content)
        except bn.FileError:
            outcomes.append("refused")
    assert outcomes[0] == "refused"
    assert False not in outcomes


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "newer"),
        ("BiometricNav mapping", "Other", "not a mapping table"),
        ('"class": "Quality"', '"class": "Path"', "damaged"),
        ('"n_echoes"', '"n_shots"', "damaged"),
    ],
)
def test_a_newer_or_foreign_header_is_refused(a_table, tmp_path, old, new, cause):
    a_table.save(tmp_path / "table.npz")
    rewrite_header(tmp_path / "table.npz", lambda header: header.replace(old, new))
    with pytest.raises(bn.FileError, match=cause):
        bn.MappingTable.load(tmp_path / "table.npz")


def test_other_files_are_refused_by_name(tmp_path):
    np.savez(tmp_path / "echoes.npz", echoes=np.ones(3))
    np.save(tmp_path / "echoes.npy", np.ones(3))
    for name in ("echoes.npz", "echoes.npy", "absent"):
        with pytest.raises(bn.FileError, match=name):
            bn.MappingTable.load(tmp_path / name)


def test_a_failed_save_keeps_the_old_table(a_table, a_thesis_table, tmp_path, monkeypatch):
    a_table.save(tmp_path / "table")
    write = Path.write_bytes

    def fill_the_disk(path, content):
        write(path, content[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(bn.FileError, match="No space"):
        a_thesis_table.save(tmp_path / "table")
    assert bn.MappingTable.load(tmp_path / "table").method == "default"
    assert len(list(tmp_path.iterdir())) == 1
