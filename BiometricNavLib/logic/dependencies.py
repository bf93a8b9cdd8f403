"""The Python packages that Slicer lacks: find what is missing, and install it without touching what is there."""

import importlib
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from BiometricNavLib.errors import BiometricNavError
from BiometricNavLib.resources import resource_path


class DependencyError(BiometricNavError):
    """A Python package is missing and was not installed."""


def missing_packages() -> list[str]:
    """The lines of Resources/requirements.txt that are absent or too old. None of the packages is imported."""
    lines = resource_path("requirements.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#") and not _is_met(Requirement(line))]


@cache  # Every action asks. A failure is not remembered.
def ensure_packages() -> None:
    """Ask the user, then install what is missing. Call it on first use and before starting a child process.

    Raises DependencyError if anything is still missing. Outside desktop Slicer it installs nothing.
    """
    missing = missing_packages()
    if not missing:
        return
    needs = f"BiometricNav needs the Python packages {', '.join(missing)}"
    if not hasattr(sys.modules.get("slicer"), "app"):
        raise DependencyError(f"{needs}. Install them with pip.")

    from slicer.packaging import pip_ensure

    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text(_constraints(missing), "utf-8")
        try:
            pip_ensure(missing, constraints=constraints, requester="BiometricNav")
        except RuntimeError as error:
            raise DependencyError(f"{needs}, and installing them was declined. Try again and choose OK.") from error
        except subprocess.CalledProcessError as error:
            raise DependencyError(f"{needs}, and pip could not install them. Slicer's log has its reason.") from error
    importlib.invalidate_caches()
    if missing_packages():  # in its testing mode, Slicer skips the install and reports nothing
        raise DependencyError(f"{needs}, and Slicer did not install them.")


def _constraints(missing: list[str]) -> str:
    """Hold every installed package at its version, except those that the user is asked about."""
    names = {canonicalize_name(name) for each in metadata.distributions() for name in each.metadata.get_all("Name", [])}
    names -= {canonicalize_name(Requirement(line).name) for line in missing}
    pins = [f"{name}=={version}" for name in sorted(names) if (version := _installed_version(name))]
    # Users have no compiler: where the newest release lacks a wheel, pip must take an older one.
    return "\n".join(["--only-binary=:all:", *pins, ""])


def _is_met(requirement: Requirement) -> bool:
    version = _installed_version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
