"""What comes back from the scanner: each readout and image is marked, recorded and shown."""

from contextlib import suppress

import numpy as np

from BiometricNavLib.engine.commands.checks import checked_plane
from BiometricNavLib.engine.live.live_loop import LiveLoop
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import plane_of
from BiometricNavLib.signals import Readout, ScanImage


class ScannerFeed:
    def __init__(self, live: LiveLoop) -> None:
        self._live = live

    def on_readout(self, readout: Readout) -> None:
        live, following = self._live, self._live.following
        lost = live.steering.spoils(readout, following) or readout.arrival_time_s < live.lost_until_s
        if record := live.journal.record:
            record.add_readout(readout, corrected=following, lost=lost)
        if live.prescribed is None and readout.plane_to_ras is not None:
            self._adopt(readout.plane_to_ras)
        live.telemetry.add_readout(readout)
        live.scanner_silence.hear(readout.arrival_time_s)

    def on_image(self, image: ScanImage) -> None:
        live = self._live
        began_s = live.steering.began_s(image)
        placed, corrected, spoiled = live.steering.settle(image, live.following, began_s)
        lost = spoiled or began_s < live.lost_until_s
        record = live.journal.record
        image_id = record.add_image(placed, corrected=corrected, lost=lost) if record else None
        if live.viewer:
            live.viewer.send_image(placed, corrected=corrected, lost=lost, hurried=live.is_tracking)
        live.telemetry.n_images += 1
        live.scanner_silence.hear(image.arrival_time_s)
        if live.prescribed is None:
            self._adopt(plane_of(image.ijk_to_ras, image.pixels.shape))
        if live.on_stored_image and image_id:
            live.on_stored_image(image_id, began_s, corrected and not lost)

    def _adopt(self, plane_to_ras: np.ndarray) -> None:
        with suppress(InputError):  # A sheared image is no plane to send back.
            self._live.prescribed = checked_plane(plane_to_ras)
            self._live.journal.keep("command", "set_plane", {"plane_to_organ": plane_to_ras})
            self._live.apply_plane()

    def on_scanner_link(self, fault: str) -> None:
        self._live.steering.interrupt()
        self._live.journal.set_alarm("scanner", fault)
        if not fault:
            self._live.apply_plane()

    def on_unusable(self, stream: str, cause: str) -> None:
        self._live.journal.gap(stream, 1, cause)
