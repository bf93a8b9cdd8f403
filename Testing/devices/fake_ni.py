"""NI-SCOPE's C library, in Python. The real niscope package runs on top, and so checks every call and property."""

import ctypes
import threading

import niscope
import numpy as np

from Testing.devices.bench import line_of

TIMED_OUT, OVERWRITTEN, GONE = -1074126845, -1074118632, -1074118655
_ATTRIBUTES = {
    attribute._attribute_id: name
    for name, attribute in vars(niscope.Session.__base__).items()
    if hasattr(attribute, "_attribute_id")
}


def _plain(argument):
    if isinstance(argument, ctypes._SimpleCData):
        return argument.value
    return argument.value.decode() if getattr(argument, "_type_", None) is ctypes.c_char else argument


class FakeNi:
    """Like a PXI-5124: rates are 200 MS/s over a whole number, and its memory holds the newest records."""

    def __init__(self):
        self.clock_hz, self.memory_records, self.has_time_stamps, self.plugged_in = 200e6, 10_000, True, True
        self.values = {"channel_count": 2}
        self.is_open = self.running = False
        self.n_initiated = self.n_timeouts = self.n_pulses = self.n_fetched = 0
        self._records = []
        self._changed = threading.Condition()

    def pulse(self, count=1, source="VAL_EXTERNAL"):
        with self._changed:
            for _ in range(count):
                if self.running and source == self.trigger["source"] and len(self._records) < self.num_records:
                    self._records.append(self.n_pulses)
                self.n_pulses += 1
            self._changed.notify_all()

    def __getattr__(self, name):
        assert hasattr(niscope._library.Library, name), f"NI-SCOPE has no {name}"
        function = name.removeprefix("niScope_")
        if function in ("LockSession", "UnlockSession", "SetRuntimeEnvironment"):
            return lambda *_: 0
        method = object.__getattribute__(self, "_" + function.split("Vi")[0].lower())
        works = self.plugged_in or function == "close"
        return lambda _, *arguments: (method(*map(_plain, arguments)) or 0) if works else GONE

    def _initwithoptions(self, id_query, reset, options, handle):
        assert not self.is_open
        self.is_open = True

    def _close(self):
        self.is_open = self.running = False

    def niScope_GetError(self, handle, code, size, text):  # noqa: N802
        return self._text(b"", text)  # So the package asks for the code's general message.

    def niScope_error_message(self, handle, code, text):  # noqa: N802
        return self._text(b"The device is gone.\n\nStatus Code: -1", text)

    def niScope_GetChannelNameFromString(self, handle, indices, size, text):  # noqa: N802
        return self._text(b"0,1", text)

    @staticmethod
    def _text(value, buffer):
        if buffer is None:
            return len(value) + 1
        buffer.value = value
        return 0

    def _getattribute(self, channel, attribute, result):
        result.contents.value = (self.values | {"records_done": len(self._records)})[_ATTRIBUTES[attribute]]

    def _setattribute(self, channel, attribute, value):
        self.values[_ATTRIBUTES[attribute]] = value

    def _configurechancharacteristics(self, channel, impedance_ohm, bandwidth_hz):
        self.impedance_ohm = impedance_ohm

    def _configurevertical(self, channel, peak_to_peak_v, offset, coupling, attenuation, enabled):
        self.vertical = channel, peak_to_peak_v, niscope.VerticalCoupling(coupling).name, enabled

    def _configurehorizontaltiming(self, rate_hz, n_samples, reference_percent, num_records, realtime):
        assert reference_percent == 0
        assert realtime
        self.values["horz_sample_rate"] = self.clock_hz / (self.clock_hz // rate_hz)
        self.num_records = num_records

    def _configuretriggeredge(self, source, level_v, slope, coupling, holdoff_s, delay_s):
        self._configuretriggerdigital(source, slope, holdoff_s, delay_s)
        self.trigger["level_v"] = level_v

    def _configuretriggerdigital(self, source, slope, holdoff_s, delay_s):
        assert not self.running
        self.trigger = {"source": source, "slope": niscope.TriggerSlope(slope).name}
        self.values["trigger_delay_time"] = delay_s

    def _initiateacquisition(self):
        assert not self.running
        assert self.values["allow_more_records_than_memory"]
        self._records, self.running = [], True
        self.n_initiated += 1

    def _abort(self):
        self.running = False

    def _actualnumwfms(self, channel, result):
        assert "," not in channel
        result.contents.value = self.values["_fetch_num_records"]

    def _fetchbinary16(self, channel, timeout_s, n_samples, waveform, infos):
        first, count = self.values["_fetch_record_number"], self.values["_fetch_num_records"]
        assert channel == self.vertical[0]
        assert 0 <= first < first + count <= self.num_records
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._records) >= first + count, timeout_s / 10):
                self.n_timeouts += 1
                return TIMED_OUT
            if first < len(self._records) - self.memory_records:
                return OVERWRITTEN
        lines = np.ctypeslib.as_array(waveform).reshape(count, n_samples)
        for line, info, pulse in zip(lines, infos, self._records[first : first + count], strict=True):
            line[:], info.actual_samples = line_of(pulse, n_samples), n_samples
            info.relative_initial_x = self.values["trigger_delay_time"] + 3e-9
            info.absolute_initial_x = self.has_time_stamps * (500 + pulse / 1000 + info.relative_initial_x)
        self.n_fetched += count
        return 0
