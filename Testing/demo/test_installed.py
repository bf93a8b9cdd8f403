"""The wheel works away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
LOOP = """
import psutil
from BiometricNavLib.engine.process import EngineProcess
from BiometricNavLib.engine.virtual import suite_profile
from BiometricNavLib.resources import resource_path
from BiometricNavLib.simulation.suite_process import SuiteProcess
from BiometricNavLib.simulation.suite_settings import SuiteSettings

with SuiteProcess(SuiteSettings(sequence="navigator", echo_port=0, scanner_port=0)) as suite:
    with EngineProcess(suite_profile(suite), "installed.bnav") as engine:
        engine.wait(lambda: engine.status.n_echoes > 10)
        print(resource_path(), psutil.Process(engine.pid).environ()["PYTHONPATH"], sep="\\n")
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    built = run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT)
    assert not built.returncode, built.stderr
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    installed = run(*install, "--target", folder / "site", *folder.glob("*.whl"))
    assert not installed.returncode, installed.stderr
    return (folder / "site").resolve()


@pytest.fixture
def away(target, tmp_path):
    return {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}


def test_the_installed_command_finds_its_bundled_profiles(target, away):
    (command,) = target.glob("*/biometricnav*")
    done = run(command, "live", "--profile", "absent", "--record", "r.bnav", **away)
    assert done.returncode == 1
    assert all(path.stem in done.stderr for path in (CHECKOUT / "Resources" / "Profiles").glob("*.toml"))


def test_the_installed_library_starts_its_own_children_and_its_command_reads_their_record(target, away):
    done = run(sys.executable, "-c", LOOP, **away)
    assert not done.returncode, done.stderr
    resources, childs_path = done.stdout.splitlines()
    assert Path(resources) == target / "BiometricNavLib" / "Resources"
    assert Path(childs_path.split(os.pathsep)[0]) == target
    done = run(sys.executable, "-m", "BiometricNavLib", "export", "installed.bnav", "--report", "r.html", **away)
    assert not done.returncode, done.stderr
    assert "<th>State<td>complete" in (away["cwd"] / "r.html").read_text("utf-8")
