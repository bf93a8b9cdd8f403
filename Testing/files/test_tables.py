import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from BiometricNavLib.errors import InputError
from BiometricNavLib.files.tables import write_csv


def rows_in(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_blocks_follow_one_header_in_its_order(tmp_path):
    blocks = [{"valid": [True], "z": np.float32([0.1])}, {"valid": [], "z": []}, {"z": [np.nan], "valid": [False]}]
    assert write_csv(tmp_path / "a.csv", iter(blocks)) == 2
    assert (tmp_path / "a.csv").read_bytes() == b"valid,z\n1,0.1\n0,nan\n"


@given(st.lists(st.floats(), min_size=1))
def test_numbers_read_back_exactly(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    write_csv(path, [{"z": values}])
    assert_array_equal(np.genfromtxt(path, delimiter=",", names=True)["z"], values)
    assert_array_equal([float(cell) for (cell,) in rows_in(path)[1:]], values)


def test_text_stays_text(tmp_path):
    write_csv(tmp_path / "a.csv", [{"=name": ["=1+1", "\t@x", "-2", 'a,"b"\nc', "", "\u00e9"]}])
    assert rows_in(tmp_path / "a.csv") == [["'=name"], ["'=1+1"], ["'\t@x"], ["'-2"], ['a,"b"\nc'], [""], ["\u00e9"]]


@pytest.mark.parametrize("bad", [{"a": [1]}, {"a": [1], "b": [1, 2]}, {"a": [[1]], "b": [[1]]}])
def test_a_failure_leaves_the_old_file(tmp_path, bad):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(InputError, match="equally long"):
        write_csv(tmp_path / "a.csv", [{"a": [1], "b": [2]}, bad])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
