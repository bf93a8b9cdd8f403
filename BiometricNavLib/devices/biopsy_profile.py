"""A biopsy device's constants, from one TOML file. Docs/biopsy.md describes every key."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from BiometricNavLib.atomic import as_path
from BiometricNavLib.biopsy.case import Device
from BiometricNavLib.biopsy.template import Template
from BiometricNavLib.biopsy.transrectal import Transrectal
from BiometricNavLib.devices.profile import read_toml
from BiometricNavLib.devices.strict import build, plain
from BiometricNavLib.errors import InputError
from BiometricNavLib.resources import resource_path


@dataclass(frozen=True, kw_only=True)
class _Profile:
    version: Literal[1]
    transrectal: Transrectal | None = None
    template: Template | None = None


def load_device(path_or_name: str | os.PathLike[str]) -> Device:
    """Read a TOML file, or the bundled "transrectal" or "template"."""
    path, bundled = as_path(path_or_name), bundled_devices()
    if path_or_name in bundled:
        path = resource_path("Profiles", "Biopsy", f"{path_or_name}.toml")
    return device_from_dict(read_toml(path, bundled), str(path))


def bundled_devices() -> list[str]:
    return sorted(path.stem for path in resource_path("Profiles", "Biopsy").glob("*.toml"))


def device_from_dict(table: Mapping[str, Any], source: str = "The device") -> Device:
    try:
        profile = build(_Profile, table)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    devices = [device for device in (profile.transrectal, profile.template) if device]
    if len(devices) != 1:
        raise InputError(f"{source}: needs either a [transrectal] or a [template] table.")
    return devices[0]


def device_to_dict(device: Device) -> dict[str, Any]:
    return {"version": 1, type(device).__name__.lower(): plain(device)}
