"""What the operator can tell the engine. Every public method of `Controls` is a command."""

import math
import time
from typing import Any

from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.devices.base import Digitizer
from BiometricNavLib.engine.commands.checks import checked_place, checked_plane, flag
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.engine.live.steering import Prediction
from BiometricNavLib.errors import BiometricNavError, InputError
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.procedure.breathing import ORGAN_FRAME, organ_frame
from BiometricNavLib.tracking.table import MappingTable

SEQUENCES = ("stopped", "navigator", "imaging")
REFUSALS = (BiometricNavError, TypeError, ValueError, LookupError, ArithmeticError, AttributeError)
"""What a command may raise for bad arguments."""


class Controls:
    SAVED = ("set_correction", "set_prediction", "set_plane", "set_target", "confirm_phase_sign", "limit_temperature")
    """The commands that a resumed engine gives again."""

    def __init__(self, live: LiveLoop, digitizer: Digitizer) -> None:
        self._live, self._digitizer = live, digitizer

    def load_table(self, content: bytes, same_reference: bool = False) -> None:
        """Take a table, as `MappingTable.to_bytes` gives it. Tracking goes on with it if it was on.

        One that replaces another has its own zero, so the target must be set again, unless `same_reference` is set.
        """
        live = self._live
        self._require_not_training()
        live.latch("the table changed")  # First, since reading a table holds up the loop.
        table = MappingTable.from_bytes(content)
        if self._digitizer.acquisition:
            table.check_acquisition(self._digitizer.acquisition)
        if (n_samples := live.profile.digitizer.n_samples) not in (None, table.n_samples):
            raise InputError(
                f"The table is for echoes of {table.n_samples:,} samples, but the profile has {n_samples:,}."
            )
        moves_zero = not flag("same_reference", same_reference) and live.table is not None
        live.use_table(table, self._axes_for(table))
        if (prediction := live.steering.prediction) and prediction.n_components != table.positions_mm.shape[1]:
            self.set_prediction(None)
        if moves_zero:
            self.set_target(None)
            live.aim.set_verified(False)
        live.table_id = live.journal.keep("table", "mapping table", content)
        frame = organ_frame(live.table_id, live.axes, new_zero=moves_zero)
        live.journal.keep(*ORGAN_FRAME, frame | {"provisional": live.provisional})
        self._live.apply_plane()

    def start_tracking(self) -> None:
        self._require_not_training()
        if self._live.table is None:
            raise InputError("Train or load a table first.")
        if not self._live.is_tracking:
            self._live.enter("stale", "no echoes yet")

    def stop_tracking(self) -> None:
        self._require_not_training()
        self._live.enter("idle")
        self._live.apply_plane()

    def set_correction(self, on: bool) -> None:
        """Whether the plane follows the organ. Without correction it goes back to where it was prescribed."""
        self._live.correcting = flag("on", on)
        self._live.latch("correction was switched")
        self._save("set_correction", on=on)
        self._live.apply_plane()

    def set_prediction(self, prediction: dict[str, Any] | None) -> None:
        """Use a calibrated filter, as verification makes it, or None to send positions as they are."""
        new, table = Prediction(**prediction) if prediction else None, self._live.table
        if new and table and new.n_components != table.positions_mm.shape[1]:
            raise InputError(
                f"The filter has {new.n_components} components, but the table has {table.positions_mm.shape[1]}."
            )
        self._save("set_prediction", prediction=prediction)
        self._live.steering.prediction = new

    def set_plane(self, plane_to_organ: ArrayLike) -> None:
        """Prescribe the plane in the organ frame: a 4 x 4 matrix with the columns read, phase, normal and centre."""
        plane = checked_plane(plane_to_organ)
        self._require_not_training()
        self._live.latch("the plane changed")
        self._live.prescribed = plane
        self._save("set_plane", plane_to_organ=plane)
        self._live.apply_plane()

    def set_sequence(self, sequence: str) -> None:
        """Ask the scanner for "navigator", "imaging" or "stopped"."""
        if sequence not in SEQUENCES:
            raise InputError(f"The sequence must be one of {', '.join(SEQUENCES)}, not {sequence!r}.")
        if sequence != "stopped":
            self._require_not_training()
        self._live.run_sequence(sequence)

    def set_trigger(self, trigger: str) -> None:
        """Pulse at each excitation ("scanner"), or on the pulser's own clock ("free")."""
        self._require_not_training()
        self._digitizer.set_trigger(trigger)  # type: ignore[arg-type]

    def set_target(
        self, target_organ_mm: ArrayLike | None, focus_ras_mm: ArrayLike | None = None, reach_mm: float = 0.0
    ) -> None:
        """The target rides on the organ, or is None. The focus stays in the scanner; by default where it rests.

        Give `reach_mm` only for a device whose focus follows the target: how far it can go from there.
        """
        reach_mm = positive_number("reach_mm", reach_mm) if reach_mm != 0 else 0.0
        target = None if target_organ_mm is None else checked_place("The target", target_organ_mm)
        focus = target if focus_ras_mm is None else checked_place("The focus", focus_ras_mm)
        self._live.latch("the target changed")
        self._live.gate.aim(target, focus, reach_mm)
        self._live.aim.is_new, self._live.aim.in_doubt = True, False
        self._save("set_target", target_organ_mm=target, focus_ras_mm=focus, reach_mm=reach_mm)

    def confirm_phase_sign(self, sign: int) -> None:
        """State that heating lowers the phase (1) or raises it (-1), as a known heating has shown."""
        if sign not in (1, -1):
            raise InputError(f"The phase sign must be 1 or -1, not {sign!r}.")
        self._live.latch("the phase sign was set")
        self._live.gate.phase_sign = sign
        self._save("confirm_phase_sign", sign=sign)

    def limit_temperature(self, max_change_c: float, lasts_s: float) -> None:
        """From now on the gate also needs a valid temperature under the limit, reported within `lasts_s`."""
        limits = positive_number("max_change_c", max_change_c), positive_number("lasts_s", lasts_s)
        self._live.gate.limit_temperature(*limits)
        self._save("limit_temperature", max_change_c=limits[0], lasts_s=limits[1])

    def report_temperature(self, peak_change_c: float, valid: bool = True, age_s: float = 0.0) -> None:
        """`age_s` is how long ago it was measured."""
        if not 0 <= age_s < math.inf:
            raise InputError(f"age_s must be zero or more, not {age_s!r}.")
        if self._live.gate.on_temperature(float(peak_change_c), flag("valid", valid), time.perf_counter() - age_s):
            self._live.journal.set_alarm("temperature", "The temperature is over its limit.", passing=True)

    def arm(self) -> None:
        """Let the gate open whenever its rules hold, until something latches it."""
        if why_not := self._live.why_not_armable():
            raise InputError(why_not)
        self._live.gate.arm()

    def disarm(self) -> None:
        self._live.latch("the operator disarmed it")

    def _save(self, command: str, **arguments: Any) -> None:
        self._live.journal.keep("command", command, arguments)

    def _require_not_training(self) -> None:
        if self._live.state == "training":
            raise InputError("Finish or cancel the training first.")

    def _axes_for(self, table: MappingTable) -> MotionAxes | None:
        if table.in_plane:  # One of its components is an angle, which no list of directions describes.
            return table.axes
        scanner, n_components = self._live.profile.scanner, table.positions_mm.shape[1]
        if scanner and scanner.directions and not (table.axes and table.axes.rotation_ras.any()):
            if len(scanner.directions) != n_components:
                raise InputError(
                    f"The table has {n_components} components, but scanner.directions has {len(scanner.directions)}."
                )
            return MotionAxes.along(*scanner.directions)
        if table.axes is None and self._live.simulated and n_components <= 3:
            return MotionAxes.along(*"SAR"[:n_components])
        return table.axes
