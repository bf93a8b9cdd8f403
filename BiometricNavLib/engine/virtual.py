"""Profiles for peers on this computer."""

from typing import Any

from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.simulation.suite_process import SuiteProcess


def suite_profile(suite: SuiteProcess, **changes: Any) -> Profile:
    """The bundled profile, on this suite's ports. A dictionary in `changes` is merged into its section."""
    table, settings = Profile.load("virtual-suite").to_dict(), suite.settings
    table["digitizer"] |= {
        "sample_rate_hz": settings.sample_rate_hz,
        "n_samples": settings.n_samples,
        "trigger": settings.trigger,
    }
    table["digitizer"]["address"]["port"] = suite.echo_port
    table["scanner"] |= {"follows": settings.follows}
    role = "server" if settings.scanner_is_client else "client"
    table["scanner"]["address"] |= {"role": role, "port": suite.scanner_port}
    return Profile.from_dict(
        table | {key: table[key] | value if isinstance(value, dict) else value for key, value in changes.items()}
    )


def loopback_profile(echoes: tuple[str, int], scanner: tuple[str, int] | None, n_components: int) -> Profile:
    """Every valid echo is answered, unpredicted. The components run along S, A and R."""
    echo_address = {"role": "client", "host": echoes[0], "port": echoes[1]}
    table = {
        "version": 1,
        "name": "Loopback",
        "trust_stamps": False,
        "stale_after_s": 1.0,  # Such peers send in bursts, and nothing is gated.
        "digitizer": {"kind": "openigtlink", "address": echo_address},
    }
    if scanner:
        address = {"role": "client", "host": scanner[0], "port": scanner[1]}
        table["scanner"] = {"follows": "excitation", "address": address, "directions": list("SAR"[:n_components])}
    return Profile.from_dict(table, "The addresses")
