"""What a verification needs and changes in the live loop. The worker judges its data."""

from typing import Any

import numpy as np

from BiometricNavLib.engine.commands.controls import Controls
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.engine.live.steering import Prediction
from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.navigator_setup import NavigatorSetup
from BiometricNavLib.tracking.prediction import METHODS


class Verification:
    def __init__(self, live: LiveLoop, controls: Controls) -> None:
        self._live, self._controls = live, controls
        self._suspended: Prediction | None = None

    def check(self, method: str) -> None:
        live = self._live
        if live.table is None:
            raise InputError("Train a table first.")
        if method not in METHODS:
            raise InputError(f"The method must be {' or '.join(METHODS)}, not {method!r}.")
        if live.table.in_plane:
            _require_trained_plane(live)
        else:
            NavigatorSetup.of(live.table)
        if live.steerable and live.why_not_steering():
            raise InputError(live.why_not_steering())

    def begin(self) -> str:
        """Returns the worker's job."""
        live = self._live
        on_images = live.table and live.table.in_plane
        self._suspended, live.steering.prediction = live.steering.prediction, None
        live.latch("verification began")
        live.correcting = True  # Saved only once it has passed.
        self._controls.start_tracking()
        live.run_sequence("imaging" if on_images else "navigator")
        return "image_verification.verify" if on_images else ""

    def conclude(self, result: dict[str, Any]) -> None:
        """One that did not finish leaves the filter, and an earlier failure, as they were."""
        live = self._live
        if result:
            self._controls.set_prediction(result.pop("prediction", None))
            self.set_failure("" if result["passed"] else result["summary"][0])
        else:
            live.steering.prediction = self._suspended
            self._controls.set_correction(live.correcting and "verification" not in live.journal.alarms)

    def set_failure(self, failure: str) -> None:
        """Any switches correction off, and is an alarm until a verification passes."""
        live = self._live
        self._controls.set_correction(live.correcting and not failure)
        live.journal.keep("settings", "verification", {"failure": failure})
        live.aim.set_verified(not failure)
        live.journal.set_alarm("verification", failure)


def _require_trained_plane(live: LiveLoop) -> None:
    if live.axes is None or live.prescribed is None or not live.steerable:
        return
    read, phase, _, centre_mm = live.prescribed[:3].T
    turned = not np.allclose([read, phase], live.axes.translation_ras[:2], atol=0.01)
    if turned or not np.allclose(centre_mm, live.axes.centre_ras_mm, atol=1):
        raise InputError("A table that was trained on images is verified in their plane: prescribe it again.")
