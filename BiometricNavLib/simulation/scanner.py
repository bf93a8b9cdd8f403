"""A scanner that acquires one line of k-space at each excitation, in the plane that has reached it."""

import math
from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.geometry import checked_pose, direction_ras
from BiometricNavLib.mri.reconstruction import reconstruct
from BiometricNavLib.signals import Readout, ScanImage
from BiometricNavLib.simulation.anatomy import PHANTOMS
from BiometricNavLib.simulation.field import FieldChange
from BiometricNavLib.simulation.heat import Balls
from BiometricNavLib.simulation.kspace import SliceEncoder
from BiometricNavLib.simulation.prf import rad_per_ppm
from BiometricNavLib.simulation.scatterers import complex_normal
from BiometricNavLib.simulation.suite_settings import CLOCK_START_S, SEQUENCES, SuiteSettings, check_choice

BRIDGE_READ_INTERVAL_S = 0.1
"""mrigtlbridge sleeps this long after each message."""
_MAX_WAITING = 4096


class Scanner:
    def __init__(self, settings: SuiteSettings, rng: np.random.Generator) -> None:
        self.phantom = PHANTOMS[settings.phantom]()
        self.sequence = settings.sequence
        self.plane_to_ras = self._newest_plane = np.array(settings.plane_to_ras)
        """The plane of the latest excitation."""
        self.excitations = 0
        self._settings, self._rng = settings, rng
        per_ppm = rad_per_ppm(settings.echo_time_s, settings.field_t, settings.phase_sign)
        self._field = FieldChange(settings)
        self._encoder = SliceEncoder(
            self.phantom, settings.matrix, settings.field_of_view_mm, settings.slice_mm, per_ppm
        )
        self._direction_ras = direction_ras(settings.direction)
        self._lines: list[Readout] = []
        self._waiting: deque[tuple[float, np.ndarray | str]] = deque(maxlen=_MAX_WAITING)
        self._read_interval_s = BRIDGE_READ_INTERVAL_S if settings.follows == "image" else 0.0
        self._next_read_s = -math.inf
        # The wait for the next excitation is part of the delay, and averages half a repetition.
        self._transit_s = max(settings.delay_s - settings.repetition_time_s / 2, 0)

    def receive_plane(self, time_s: float, plane_to_ras: ArrayLike) -> None:
        plane = checked_pose("A scan plane", plane_to_ras)
        if self._settings.follows != "record":
            self._waiting.append((time_s, plane))

    def receive_sequence(self, time_s: float, sequence: str) -> None:
        """Commands wait in the same queue as planes, so a scan starts in the plane that was sent before it."""
        check_choice("A sequence", sequence, SEQUENCES)
        self._waiting.append((time_s, sequence))

    def obey(self, time_s: float) -> None:
        """Act on all that has come through by `time_s`. A command drops an unfinished image."""
        while self._waiting and (read_s := max(self._waiting[0][0], self._next_read_s)) + self._transit_s <= time_s:
            self._next_read_s = read_s + self._read_interval_s
            message = self._waiting.popleft()[1]
            if isinstance(message, str):
                self.sequence, self._lines = message, []
            else:
                self._newest_plane = message

    def excite(
        self, time_s: float, organ_to_ras: np.ndarray, heat: Balls | None = None
    ) -> tuple[Readout, ScanImage | None]:
        """Acquire the next line of the running sequence, and the image if this line completes one."""
        settings, imaging = self._settings, self.sequence == "imaging"
        if settings.follows == "excitation" or not self._lines:
            self.plane_to_ras = self._newest_plane
        line = len(self._lines) if imaging else settings.matrix // 2
        if not imaging:
            organ_to_ras = organ_to_ras.copy()
            organ_to_ras[:3, 3] += self._rng.normal(0, settings.navigator_noise_mm) * self._direction_ras
        samples = complex_normal(self._rng, (1, settings.matrix)) * (math.sqrt(2) / settings.snr)
        field = partial(self._field.ppm, time_s, organ_to_ras[:3, 3]) if self._field.exists else None
        samples += self._encoder.line(self.plane_to_ras, organ_to_ras, line, field, heat)
        readout = Readout(
            samples,
            time_s,
            CLOCK_START_S + time_s if settings.stamps else math.nan,
            self.excitations if settings.counts else None,
            line if imaging else None,
            settings.field_of_view_mm,
            self.plane_to_ras,
        )
        self.excitations += 1
        self._lines.append(readout)
        image = None
        if len(self._lines) == settings.matrix:
            image = self._image(time_s) if imaging else None
            self._lines = []
        return readout if settings.reports_plane else replace(readout, plane_to_ras=None), image

    def _image(self, time_s: float) -> ScanImage:
        image = reconstruct(self._lines, slice_mm=self._settings.slice_mm)
        pixels = image.pixels if self._settings.complex_images else np.abs(image.pixels)
        return replace(image, pixels=pixels, arrival_time_s=time_s, name="MR Image")
