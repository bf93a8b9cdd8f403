"""What the operator can tell thermometry. Every public method of `ThermalCommands` is a command."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.engine.commands.checks import flag
from BiometricNavLib.engine.thermal.regions import checked_regions, moved_regions, packed_fat
from BiometricNavLib.engine.thermal.supervisor import Supervisor
from BiometricNavLib.errors import InputError
from BiometricNavLib.files.phase_scale import named_scale
from BiometricNavLib.geometry import checked_point, checked_pose
from BiometricNavLib.link.json_lines import JsonLines, json_line
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.temperatures import KIND, NAME
from BiometricNavLib.thermometry.settings import ThermometrySettings

_SAVED = "thermometry"
_LONGEST_TEST_S = 60.0
_LONGEST_BLIND_S = 0.25


class ThermalCommands:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._live = supervisor, supervisor.live

    def record_baselines(
        self,
        seconds: float,
        echo_time_s: float,
        field_t: float,
        method: str = "default",
        body_c: float = 37.0,
        fat: dict[str, Any] | None = None,
        fat_suppressed: bool = False,
        phase_scale: str | float | None = None,
    ) -> None:
        """Start imaging, and gather unheated frames for `seconds` or until `finish`. Then measure every frame.

        Heat and dose carry over from earlier baselines, which stay in force if these fail or are cancelled. `fat` is a
        mask (slices, rows, columns) and its ijk_to_organ; pixels that it touches are unmeasured. A real scanner needs
        that or `fat_suppressed`. `phase_scale`, as in `read_phase`, is for phase that comes as images of its own.
        """
        checked = ThermometrySettings(echo_time_s, field_t, 1.0, method=method, body_c=body_c)
        if fat is None and not (flag("fat_suppressed", fat_suppressed) or self._live.simulated):
            raise InputError(
                "Fat reads as unheated however hot it is. Give a region that covers it (fat=), "
                "or state that the sequence suppresses it or that there is none (fat_suppressed=True)."
            )
        if phase_scale:
            named_scale(phase_scale)
        settings = {name: getattr(checked, name) for name in ("echo_time_s", "field_t", "method")} | {
            "body_c": float(body_c),
            "fat": None if fat is None else packed_fat(fat),
            "phase_scale": phase_scale or None,
        }
        self._supervisor.begin_baselines(seconds, settings)

    def move_anatomy(self, old_to_new: ArrayLike) -> None:
        """The patient has shifted by this rigid motion within the organ frame. Heat, dose and limits move along."""
        pose = checked_pose("old_to_new", old_to_new)
        self._supervisor.move(pose)
        if regions := self._supervisor.monitor.regions:
            self.set_limits(moved_regions(regions, pose))

    def stop_thermometry(self) -> None:
        """Limits stay, and keep the gate closed. New baselines take the dose up again."""
        self._supervisor.stop()

    def set_limits(self, regions: list[dict[str, Any]]) -> None:
        """Replace all limits. A region has a name, a mask (slices, rows, columns), its ijk_to_organ, and max_change_c
        or max_dose_cem43 or both. With the frame "scanner", the mask and its matrix stay in the scanner's frame.
        """
        self._live.latch("the limits changed")  # First, since a large mask holds up the loop.
        checked = checked_regions(regions)
        self._supervisor.monitor.set_regions(checked)
        self._supervisor.monitor.instruct_gate()
        self._save("set_limits", regions=checked)

    def check_sonication(self, seconds: float) -> None:
        """Watch a low-power test sonication. Meanwhile, the gate may be armed without a confirmed phase sign."""
        if positive_number("seconds", seconds) > _LONGEST_TEST_S:
            raise InputError(f"A test sonication is watched for at most {_LONGEST_TEST_S:g} s.")
        self._supervisor.begin_check(float(seconds))

    def set_beam(self, origin_ras_mm: ArrayLike | None, end_ras_mm: ArrayLike | None = None) -> None:
        """Where the tracking beam runs in the scanner frame, or None, for a warning when it crosses the focus."""
        beam = None
        if origin_ras_mm is not None:
            end = checked_point("end_ras_mm", () if end_ras_mm is None else end_ras_mm)
            beam = np.array([checked_point("origin_ras_mm", origin_ras_mm), end])
            if not 1 <= math.dist(*beam) <= 1000:
                raise InputError("The beam must be from 1 to 1,000 mm long.")
        self._supervisor.beam_ras_mm = beam
        self._save("set_beam", origin_ras_mm=origin_ras_mm, end_ras_mm=end_ras_mm)

    def set_blind_time(self, seconds: float) -> None:
        """For a therapy device that pauses to let clean echoes through: the longest time from one to the next.

        During a sonication, unrecognised echoes are then no loss until this long after the last good one. 0 for none.
        """
        longest_s = min(_LONGEST_BLIND_S, self._live.profile.stale_after_s)
        if not 0 <= seconds <= longest_s:
            raise InputError(f"The blind time must be from 0 to {longest_s:g} s, and within stale_after_s.")
        self._live.latch("the blind time changed")
        self._live.blind_s = float(seconds)
        self._save("set_blind_time", seconds=float(seconds))

    def _save(self, command: str, **arguments: Any) -> None:
        self._live.journal.keep(_SAVED, command, json_line(**arguments))


def resume_thermometry(supervisor: Supervisor, record: Record) -> None:
    """Take up the saved settings. If thermometry was running, rebuild its heat and dose, without its baselines."""
    commands, monitor = ThermalCommands(supervisor), supervisor.monitor
    for name, version_id in {version.name: version.id for version in record.versions(_SAVED)}.items():
        try:
            getattr(commands, name)(**next(JsonLines().feed(record.payload(version_id))))
        except (InputError, TypeError, AttributeError) as error:
            supervisor.live.journal.set_alarm(name, f"The saved {name} cannot be used: {error}")
    monitor.stored_until_s = max((version.time_s for version in record.versions(KIND, NAME)), default=-math.inf)
    steps = [event.details for event in record.events("thermometry") if event.details["step"] != "move"]
    monitor.body_c = next((step["settings"]["body_c"] for step in steps[::-1] if "settings" in step), monitor.body_c)
    if steps and steps[-1]["step"] != "stop":
        monitor.start()
        supervisor.invalidate("The engine was restarted.")
