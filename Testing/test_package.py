import subprocess
import sys

import pytest
import SimpleITK as sitk

import BiometricNavLib as bn


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import BiometricNavLib as bn; bn.InputError", {"numpy"}),
        ("import BiometricNavLib.cli.main", {"numpy"}),
        ("from BiometricNavLib import train, track", {"matplotlib", "h5py", "ismrmrd", "scipy.signal", "scipy.stats"}),
    ],
)
def test_importing_loads_only_what_is_used(code, unwanted):
    program = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(program, check=True, capture_output=True, text=True).stdout.split()
    assert "BiometricNavLib" in loaded
    assert not unwanted.intersection(loaded)


def test_compiled_libraries_open_paths_with_accents(tmp_path):
    sitk.WriteImage(sitk.Image(2, 3, sitk.sitkUInt8), tmp_path / "José 患者.mha")
    assert [path.name for path in tmp_path.iterdir()] == ["José 患者.mha"]


def test_every_public_name_loads():
    assert [getattr(bn, name).__name__ for name in dir(bn)] == bn.__all__
    assert not hasattr(bn, "no_such_name")


def test_every_error_is_a_biometricnav_error():
    assert all(issubclass(getattr(bn, name), bn.BiometricNavError) for name in bn.__all__ if name.endswith("Error"))
