"""slicer.packaging. It asks as Slicer does, but never runs pip: a test that needs an install replaces pip_install."""

from importlib import metadata

import slicer.util
from packaging.requirements import Requirement


def pip_check(requirement):
    requirement = Requirement(str(requirement))
    try:
        return metadata.version(requirement.name) in requirement.specifier
    except metadata.PackageNotFoundError:
        return False


def pip_ensure(requirements, constraints=None, *, requester=None):
    if not isinstance(requirements, list):
        raise TypeError("The stand-in takes requirements as a list")
    if missing := [str(requirement) for requirement in requirements if not pip_check(requirement)]:
        title = f"{requester} - Install Python Packages"
        if not slicer.util.confirmOkCancelDisplay("Install Python packages?", title, detailedText="\n".join(missing)):
            raise RuntimeError("User declined package installation")
        pip_install(missing, constraints=constraints)


def pip_install(requirements, constraints=None):
    raise AssertionError(f"A test would have installed {requirements}")
