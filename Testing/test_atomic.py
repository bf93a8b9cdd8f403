import pytest

from BiometricNavLib.atomic import as_path, atomic_path
from BiometricNavLib.errors import FileError, InputError


def test_the_file_appears_only_when_it_is_complete(tmp_path):
    target = tmp_path / "new" / "result.csv"
    with atomic_path(target) as scratch:
        scratch.write_text("whole")
        assert not target.exists()
    assert target.read_text() == "whole"
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize(("failure", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, FileError)])
def test_a_failure_leaves_the_old_file_and_no_scratch(tmp_path, failure, seen):
    target = tmp_path / "result.csv"
    target.write_text("old")

    def write_half():
        with atomic_path(target) as scratch:
            scratch.write_text("half")
            raise failure

    with pytest.raises(seen):
        write_half()
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_a_folder_or_a_path_through_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for target in (tmp_path, tmp_path / "file" / "inside"):
        with pytest.raises(FileError, match="Cannot write"), atomic_path(target):
            pass


def test_a_file_that_may_be_open_elsewhere_says_so(tmp_path):
    (target := tmp_path / "result.csv").touch()
    with pytest.raises(FileError, match="another program has it open"), atomic_path(target):
        raise PermissionError(13, "Access is denied")


def test_an_empty_path_is_not_the_working_folder():
    with pytest.raises(InputError, match="path is needed"):
        as_path("")
