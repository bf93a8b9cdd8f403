"""NI-SCOPE digitizers: one long acquisition of many records, fetched while it runs."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from BiometricNavLib.devices.digitizer_settings import NiScopeSettings
from BiometricNavLib.devices.hardware import WAIT_S, Hardware, Lost, Report
from BiometricNavLib.errors import DeviceError
from BiometricNavLib.signals import Echo

_MAX_TIME_EXCEEDED = 0xBFFA2003 - 2**32
_DATA_OVERWRITTEN = 0xBFFA4018 - 2**32
_DEVICE_DEFAULT_BANDWIDTH = 0.0
_RECORDS_PER_FETCH = 32


class NiScope(Hardware):
    """An echo's trigger count is its record number, so it starts again from 0 whenever the digitizer is armed."""

    product = "NI-SCOPE digitizer"
    package = "niscope"
    _settings: NiScopeSettings
    _session: Any = None
    _next_record = 0

    def _open(self) -> tuple[float, float]:
        settings = self._settings
        session = self._session = self._driver.Session(settings.resource)
        self._channel = session.channels[settings.channel]
        # The impedance goes first, because it limits the ranges.
        self._channel.configure_chan_characteristics(settings.impedance_ohm, _DEVICE_DEFAULT_BANDWIDTH)
        self._channel.configure_vertical(2 * settings.range_v, self._driver.VerticalCoupling[settings.coupling])
        session.allow_more_records_than_memory = True
        session.configure_horizontal_timing(
            settings.sample_rate_hz,
            settings.n_samples,
            ref_position=0,
            num_records=settings.records,
            enforce_realtime=True,
        )
        self._configure_trigger(settings.trigger_source)
        return session.horz_sample_rate, session.trigger_delay_time.total_seconds()

    def _configure_trigger(self, source: str) -> None:
        settings, driver = self._settings, self._driver
        slope = driver.TriggerSlope.POSITIVE if settings.trigger_slope == "rising" else driver.TriggerSlope.NEGATIVE
        if source == "VAL_EXTERNAL":  # the one analogue input
            level_v, coupling = settings.trigger_level_v, driver.TriggerCoupling.DC
            self._session.configure_trigger_edge(source, level_v, coupling, slope, delay=settings.delay_s)
        else:
            self._session.configure_trigger_digital(source, slope, delay=settings.delay_s)

    def _arm(self, source: str) -> None:
        self._session.abort()
        self._configure_trigger(source)
        self._session.initiate()
        self._next_record = 0

    def _read(self) -> Iterator[Report]:
        first, n_samples = self._next_record, self._settings.n_samples
        if first == self._settings.records:
            self._arm(self._armed_source or self._settings.trigger_source)
            yield f"The digitizer was armed again after {first:,} echoes, and may have missed pulses: raise `records`."
            return
        count = min(max(self._session.records_done - first, 1), _RECORDS_PER_FETCH)
        samples = np.empty((count, n_samples), np.int16)
        try:
            infos = self._channel.fetch_into(samples.ravel(), record_number=first, num_records=count, timeout=WAIT_S)
        except self._driver.errors.DriverError as error:
            if error.code == _DATA_OVERWRITTEN:
                # Go to the newest: the oldest that survives is the next to be overwritten.
                self._next_record = max(self._session.records_done - 1, first + 1)
                yield Lost(self._next_record - first, "The digitizer overwrote echoes before they were fetched.")
            elif error.code != _MAX_TIME_EXCEEDED:
                raise
            return
        arrival_time_s = time.perf_counter()
        self._next_record += count
        for line, info in zip(samples, infos, strict=True):
            if len(info.samples) != n_samples:
                raise DeviceError(f"a record had {len(info.samples):,} samples, not {n_samples:,}.")
            # Devices without a time stamp give 0.
            trigger_time_s = info.absolute_initial_x - info.relative_initial_x if info.absolute_initial_x else math.nan
            yield Echo(line, arrival_time_s, trigger_time_s, info.record)

    def _release(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()
