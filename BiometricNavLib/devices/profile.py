"""A site's devices, names, axes, rates and roles, from one TOML file. Docs/devices.md describes every key."""

import codecs
import itertools
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from BiometricNavLib.atomic import as_path
from BiometricNavLib.devices.address import Address, DeviceName, ServerAddress
from BiometricNavLib.devices.digitizer_settings import DigitizerSettings, PicoScopeSettings, ReplaySettings
from BiometricNavLib.devices.strict import SettingError, build, plain, within
from BiometricNavLib.errors import FileError, InputError
from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.resources import resource_path

FORMAT_VERSION = 1
MAX_PROFILE_BYTES = 65_536
MAX_STEERING_BATCH = 8
_ADDRESS_KEYS = ("address", "mrd")
_COMMON_KEYS = {"name", "version", "rate_hz"}  # A pulser may have these too.
_SYNTAX = """Write text in "straight quotes", paths in 'single' ones, numbers as 0.5 or 1e6, and true in lower case."""
_IMAGE_RATE_HZ = 5.0  # mrigtlbridge reads 10 messages a second, commands included.

Direction = str | tuple[float, ...]
Rate = Annotated[float, within(0.01, 20_000)]
Distance = Annotated[float, within(0.001, 100)]
Timeout = Annotated[float, within(0.01, 900)]


def _direction(direction: Direction) -> Direction:
    direction_ras(direction)
    return direction


@dataclass(frozen=True, kw_only=True)
class ScannerSettings:
    follows: Literal["excitation", "image", "record"]
    address: Address | None = None
    """The OpenIGTLink peer. None only for a scanner that just records, through `mrd`."""
    mrd: ServerAddress | None = None
    mrd_tick_s: Annotated[float, within(1e-9, 1)] | None = None
    max_rate_hz: Rate | None = None
    """Of planes sent; None for no limit."""
    horizon_s: Annotated[float, within(0, 2)] | None = None
    """How far ahead to predict; None for the delay measured in calibration."""
    plane_name: DeviceName = "PLANE_0"
    readout_name: DeviceName = "READOUT"
    """IMAGEs of this name are readouts, and all others are images."""
    command_name: DeviceName = "CMD"
    start_imaging: str = "START_SEQUENCE"
    """Each command is empty where the operator does it at the console."""
    start_navigator: str = "START_NAVIGATOR"
    stop: str = "STOP_SEQUENCE"
    send_metadata: bool = False
    """Needs header version 2, on which older peers lose their framing."""
    directions: tuple[Annotated[Direction, _direction], ...] | None = None
    """For each component, where a rising position moves the organ; ready for `MotionAxes.along`."""
    navigator_region_mm: tuple[Annotated[float, within(-1000, 1000)], ...] | None = None
    """(from, to) along the navigator."""
    simulated: bool = False
    """Only a simulated scanner may be steered without `directions`."""

    def __post_init__(self) -> None:
        if self.address is None and (self.follows != "record" or self.mrd is None):
            raise SettingError("address", "is required, unless the scanner only records and mrd is given.")
        if self.mrd and self.mrd_tick_s is None:
            raise SettingError("mrd_tick_s", "is required with mrd, whose time stamps have no fixed unit.")
        if self.directions is not None and not 1 <= len(self.directions) <= 6:
            raise SettingError("directions", "must hold one to six directions.")
        if (region := self.navigator_region_mm) is not None and (len(region) != 2 or region[0] >= region[1]):
            raise SettingError("navigator_region_mm", "must be two numbers, the lower first.")
        if self.simulated and self.address and not self.address.is_loopback:
            raise SettingError("simulated", f"is for a scanner on loopback, not at {self.address.host!r}.")
        if self.follows == "image" and self.max_rate_hz is None:
            object.__setattr__(self, "max_rate_hz", _IMAGE_RATE_HZ)


@dataclass(frozen=True, kw_only=True)
class GateSettings:
    address: Address | None = None
    gate_name: DeviceName = "GATE"
    target_name: DeviceName = "TARGET"
    tolerance_mm: Distance = 2.0
    max_off_path_mm: Distance = 1.0
    shutoff_delay_s: Annotated[float, within(0, 2)] = 0.05
    rate_hz: Rate = 100.0


@dataclass(frozen=True, kw_only=True)
class RobotSettings:
    address: Address | None = None
    simulated: bool = False
    tolerance_mm: Distance = 2.0
    """How far from the target the robot's own may lie, and its needle may point or overshoot."""
    tolerance_deg: Annotated[float, within(0.01, 90)] = 3.0
    """How far from the planned direction."""
    acknowledge_timeout_s: Timeout = 1.0
    status_timeout_s: Timeout = 10.0
    """Also the longest silence while it moves."""
    move_timeout_s: Timeout = 120.0
    """For a whole move, and for starting up."""

    def __post_init__(self) -> None:
        if self.simulated == (self.address is not None):
            raise SettingError("address", "is required, unless the robot is simulated; then leave it out.")


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Made by `load` or `from_dict`, which check every value."""

    version: Literal[1]
    name: str = "unnamed"
    stale_after_s: Annotated[float, within(0.001, 10)] = 0.1
    trust_stamps: bool = True
    """Whether an echo's time stamp is when it was acquired, so that a late one can be told."""
    drift_alarm_mm: Distance = 0.7
    digitizer: DigitizerSettings
    pulser: dict[str, str | float] = field(default_factory=dict)
    scanner: ScannerSettings | None = None
    gate: GateSettings = field(default_factory=GateSettings)
    robot: RobotSettings | None = None

    def __post_init__(self) -> None:
        acts_on_positions = self.gate.address or (self.scanner and self.scanner.follows != "record")
        batch = self.digitizer.batch if isinstance(self.digitizer, PicoScopeSettings) else 1
        if acts_on_positions and batch > MAX_STEERING_BATCH:
            cause = f"must be at most {MAX_STEERING_BATCH} to steer or gate, since echoes wait for their whole batch."
            raise SettingError("digitizer.batch", cause)
        for kind, place in ((Profile, "above the first [section]"), (GateSettings, "under [gate]")):
            if strays := (self.pulser.keys() - _COMMON_KEYS) & {each.name for each in fields(kind)}:
                raise SettingError(f"pulser.{min(strays)}", f"would have no effect here: it belongs {place}.")
        self._check_ports()

    def _check_ports(self) -> None:
        """The engine must not listen twice on one port, or call itself."""
        sections = {name: getattr(self, name) for name in ("digitizer", "scanner", "gate", "robot")}
        ends = {f"{name}.{key}": getattr(each, key, None) for name, each in sections.items() for key in _ADDRESS_KEYS}
        here = {key: end for key, end in ends.items() if end and end.port and (end.role == "server" or end.is_loopback)}
        for (first_key, first), (key, second) in itertools.combinations(here.items(), 2):
            if (first.host, first.port) == (second.host, second.port) and "server" in (first.role, second.role):
                raise SettingError(f"{key}.port", f"{second.port} is taken by {first_key}.")

    @staticmethod
    def load(path_or_name: str | os.PathLike[str]) -> "Profile":
        """Read a TOML file, or the bundled profile of that name.

        A recording's relative path starts at the file's folder, or at the current one for a bundled profile.
        """
        path = as_path(path_or_name)
        bundled = path_or_name in bundled_profiles()
        path = resource_path("Profiles", f"{path_or_name}.toml") if bundled else path
        profile = Profile.from_dict({"name": path.stem} | read_toml(path, bundled_profiles()), source=str(path))
        if isinstance(profile.digitizer, ReplaySettings):
            recording = (Path() if bundled else path.parent) / os.path.expanduser(profile.digitizer.path)  # noqa: PTH111
            return replace(profile, digitizer=replace(profile.digitizer, path=str(recording.absolute())))
        return profile

    @staticmethod
    def from_dict(table: Mapping[str, Any], source: str = "The profile") -> "Profile":
        """The reverse of `to_dict`. Raises InputError with `source`, the key and the cause."""
        try:
            if isinstance(table, Mapping) and table.get("version") != FORMAT_VERSION:  # before its keys are judged
                raise SettingError("version", f"must be {FORMAT_VERSION}, the only one that this BiometricNav reads.")
            return build(Profile, table)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, with every default written out. Keys whose value is None are left out."""
        return plain(self)


def bundled_profiles() -> list[str]:
    return sorted(path.stem for path in resource_path("Profiles").glob("*.toml"))


def read_toml(path: Path, bundled: list[str]) -> dict[str, Any]:
    if not os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises on a name that is too long.
        raise FileError(f"The profile {path} is neither a file nor one of {', '.join(bundled)}.")
    try:
        if path.stat().st_size > MAX_PROFILE_BYTES:
            raise FileError(f"The profile {path} is over the limit of {MAX_PROFILE_BYTES:,} bytes.")
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read the profile {path}: {error.strerror}.") from error
    text = _decoded(data)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.strip().rpartition("\n")[2]
        raise FileError(f"The profile {path} is not valid TOML: {error}: {line.strip()[:80]!r}. {_SYNTAX}") from error


def _decoded(data: bytes) -> str:
    """Notepad and PowerShell also save UTF-16 and Windows' own code page."""
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
