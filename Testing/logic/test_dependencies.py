import json
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from BiometricNavLib.errors import BiometricNavError
from BiometricNavLib.logic import dependencies
from BiometricNavLib.logic.dependencies import ensure_packages, missing_packages
from Testing.standin.fixtures import desktop  # noqa: F401

ROOT = Path(__file__).parents[2]
NEEDED = "imaginary-probe>=1.0"


def listed(path):
    return {line for line in path.read_text().splitlines() if not line.startswith("#")}


def package_metadata(name, version, requires="pip"):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: {requires}\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes NEEDED a requirement. Call it to make a package look installed."""
    ensure_packages.cache_clear()
    (tmp_path / "requirements.txt").write_text(f"# A comment\npytest>=1\n\n{NEEDED}\n")
    monkeypatch.setattr(dependencies, "resource_path", tmp_path.joinpath)
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)

    def install(version, name="imaginary_probe", folder_name="imaginary_probe"):
        (folder := site / f"{folder_name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(package_metadata(name, version))

    return install


@pytest.fixture
def in_slicer(request, monkeypatch):
    """Call it with the user's answer and with what pip is to do."""

    def start(answer, pip=None):
        running = request.getfixturevalue("desktop")
        running.answer(answer)
        if pip:
            monkeypatch.setattr("Testing.standin.slicer_packaging.pip_install", pip)
        return running

    return start


def test_the_requirements_are_those_of_pyproject_less_slicers_own_and_the_command_lines():
    left_out = {Requirement(line).name for line in listed(ROOT / "slicer-versions.txt")} | {"packaging", "vtk"}
    left_out |= {"psutil", "tqdm"}  # for the benchmarks and the command line
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    expected = {line for line in project if Requirement(line).name not in left_out}
    assert listed(ROOT / "Resources" / "requirements.txt") == expected
    sources = (ROOT / "BiometricNavLib").rglob("*.py")
    assert {path.parent.name for path in sources if re.search(r"(from|import) tqdm", path.read_text("utf-8"))} == {
        "cli"
    }


def test_checking_finds_everything_here_and_imports_nothing_heavy():
    code = f"import sys, {dependencies.__name__} as d; d.ensure_packages(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "slicer", "vtk", "h5py", "matplotlib", "pyfftw", "pip"} & set(loaded)


@pytest.mark.parametrize(("version", "missing"), [("0.9", [NEEDED]), ("1.0", []), ("10.0rc1", [])])
def test_a_package_is_missing_until_it_is_new_enough(install, version, missing):
    assert missing_packages() == [NEEDED]
    install(version)
    assert missing_packages() == missing


def test_outside_desktop_slicer_the_missing_package_is_only_named(install):
    with pytest.raises(BiometricNavError, match=f"packages {NEEDED}. Install them with pip"):
        ensure_packages()


def test_the_user_is_asked_once_and_only_about_what_is_missing(install, in_slicer):
    running = in_slicer(True, lambda requirements, constraints: install("1.2"))
    ensure_packages()
    ensure_packages()
    assert [(dialog.kind, dialog.details) for dialog in running.dialogs] == [("question", NEEDED)]


def failing_pip(requirements, constraints):
    raise subprocess.CalledProcessError(1, "pip install")


@pytest.mark.parametrize(
    ("answer", "pip", "cause"),
    [(False, None, "declined"), (True, failing_pip, "pip could not"), (True, lambda *_, **__: None, "did not install")],
)
def test_an_install_that_does_not_happen_is_an_error_with_its_cause(install, in_slicer, answer, pip, cause):
    in_slicer(answer, pip)
    with pytest.raises(BiometricNavError, match=f"{NEEDED}.*{cause}"):
        ensure_packages()


def test_real_pip_leaves_installed_packages_alone_under_the_constraints(install, in_slicer, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    for name, version, requires in [
        ("imaginary_probe", "1.0", "numpy"),
        ("imaginary_probe", "2.0", "numpy>=99"),
        ("numpy", "99", "pip"),
    ]:
        with zipfile.ZipFile(wheels / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", package_metadata(name, version, requires))
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    install("0.9")  # too old, so it must not be held
    install("1.0", "numpy", "~umpy")  # what an interrupted pip leaves on Windows

    def would_install(*arguments):
        options = ["--isolated", "--dry-run", "--quiet", "--no-index", "--find-links", wheels, "--report", "-"]
        report = subprocess.check_output([sys.executable, "-m", "pip", "install", *options, *arguments])
        return {each["metadata"]["name"]: each["metadata"]["version"] for each in json.loads(report)["install"]}

    def pip(requirements, constraints):
        assert f"numpy=={np.__version__}" in listed(constraints)
        assert would_install(*requirements) == {"imaginary_probe": "2.0", "numpy": "99"}
        (wheels / "imaginary_probe-3.0.tar.gz").touch()  # a release without a wheel
        assert would_install(*requirements, "-c", constraints) == {"imaginary_probe": "1.0"}
        (tmp_path / "site" / "imaginary_probe-0.9.dist-info" / "METADATA").write_text(package_metadata("probe", "1.0"))

    in_slicer(True, pip)
    ensure_packages()
    assert missing_packages() == []
