"""Play a recording or a procedure record as if it were live. An engine that falls behind loses nothing."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from BiometricNavLib.devices.base import ECHOES_PER_TURN, Digitizer, EchoSink
from BiometricNavLib.devices.digitizer_settings import ReplaySettings
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.errors import BiometricNavError, DeviceError
from BiometricNavLib.files.echoes import Recording, read_echoes
from BiometricNavLib.files.stored import reading
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.procedure.record import Record, open_record
from BiometricNavLib.signals import Acquisition, Echo

MAX_PAUSE_S = 10.0
_BLOCK_BYTES = 2**20
_SQLITE_MAGIC = b"SQLite format 3\0"


class _Shot(NamedTuple):
    samples: np.ndarray
    time_s: float
    """What paces it; NaN for at once."""
    source_time_s: float
    trigger: int | None
    n_lost_before: int = 0


class Replay(Digitizer):
    def __init__(self, profile: Profile, loop: Loop, sink: EchoSink) -> None:
        super().__init__(profile, loop, sink)
        settings = self._settings = cast(ReplaySettings, profile.digitizer)
        with ExitStack() as files:
            if _is_record(Path(settings.path)):
                record = files.enter_context(open_record(settings.path))
                stated, self._shots = _record_acquisition(record), _record_shots(record)
            else:
                recording = files.enter_context(_open_recording(settings))
                stated = Acquisition(recording.sample_rate_hz) if recording.sample_rate_hz else None
                self._shots = _recording_shots(recording)
            self._next = next(self._shots, None)
            self._check_length()
            if stated:
                self.acquisition = _agreed(stated, profile)
            self._files = files.pop_all()
        self._due_s = math.nan
        self._latest_time_s = self._next.time_s if self._next else math.nan
        loop.call_later(0, self._play)

    @property
    def connected(self) -> bool:
        return not (self.ended or self._closed)

    def close(self) -> None:
        super().close()
        self._files.close()

    def _check_length(self) -> None:
        path, n_samples = self._settings.path, self._settings.n_samples
        if self._next is None:
            raise DeviceError(f"{path} holds no echoes.")
        if n_samples not in (None, found := len(self._next.samples)):
            raise DeviceError(f"The echoes in {path} have {found:,} samples, but digitizer.n_samples is {n_samples:,}.")

    def _play(self) -> None:
        if math.isnan(self._due_s):
            self._due_s = time.perf_counter()
        for _ in range(ECHOES_PER_TURN):
            if self._closed or (shot := self._next) is None or self._due_s > time.perf_counter():
                break
            if shot.n_lost_before:
                self._sink.on_gap(shot.n_lost_before, "The record lacks these echoes.")
            self._deliver(Echo(shot.samples, time.perf_counter(), shot.source_time_s, shot.trigger))
            self._advance()
        if self.connected:
            self._loop.call_later(self._wait_s(), self._play)

    def _wait_s(self) -> float:
        return max(self._due_s - time.perf_counter(), 0)  # A time in the past would run again in the same poll.

    def _advance(self) -> None:
        try:
            self._next = None if self._closed else next(self._shots, None)
        except BiometricNavError as error:
            self._next = None
            self._fault(f"The replay ends early. {error}")
        if self._next is None:
            self.ended = True
        elif self._settings.pace == "free":
            self._due_s += 1 / self._settings.free_rate_hz
        elif self._settings.pace == "recorded" and math.isfinite(self._next.time_s):
            if (step_s := self._next.time_s - self._latest_time_s) > 0:
                self._due_s += min(step_s, MAX_PAUSE_S)
            self._latest_time_s = self._next.time_s


def _is_record(path: Path) -> bool:
    with reading(path):
        if path.exists() and not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _open_recording(settings: ReplaySettings) -> Recording:
    options = {key: getattr(settings, key) for key in ("variable", "frame", "channel", "sample_axis")}
    recording = read_echoes(settings.path, **options)
    if settings.pace == "recorded" and recording.times_s is None:
        recording.close()
        raise DeviceError(f'{settings.path} holds no times: set digitizer.pace to "free" or "fastest".')
    return recording


def _recording_shots(recording: Recording) -> Iterator[_Shot]:
    echoes, times_s, pulses = recording.echoes, recording.times_s, recording.pulse_numbers
    per_block = max(_BLOCK_BYTES // (echoes.shape[1] * echoes.dtype.itemsize), 1)
    for first in range(0, len(echoes), per_block):
        for shot, samples in enumerate(echoes[first : first + per_block], first):
            time_s = math.nan if times_s is None else float(times_s[shot])
            pulse = shot if pulses is None else pulses[shot]
            yield _Shot(samples, time_s, time_s, int(pulse) if pulse >= 0 else None)


def _record_shots(record: Record) -> Iterator[_Shot]:
    last_id = 0
    for stored in record.echoes.items():
        echo = stored.echo
        yield _Shot(echo.samples, stored.time_s, echo.source_time_s, echo.trigger, stored.id - last_id - 1)
        last_id = stored.id


def _record_acquisition(record: Record) -> Acquisition | None:
    stored = (record.payload(version.id) for version in record.versions("settings", "acquisition"))
    found = [
        Acquisition(each["sample_rate_hz"], each.get("delay_s"), each.get("pulser") or {})
        for each in stored
        if each.get("sample_rate_hz")
    ]
    if any(each != found[0] for each in found):
        raise DeviceError(f"{record.path} cannot be replayed as one: its sample rate, delay or pulser settings change.")
    return found[0] if found else None


def _agreed(stated: Acquisition, profile: Profile) -> Acquisition:
    """The profile may add to what the file states, but not contradict it."""
    settings = profile.digitizer
    in_file = {"sample_rate_hz": stated.sample_rate_hz, "delay_s": stated.delay_s, **stated.pulser}
    in_profile = {"sample_rate_hz": settings.sample_rate_hz, "delay_s": settings.delay_s, **profile.pulser}
    for key, ours in in_profile.items():
        theirs = in_file.get(key)
        if ours is None or theirs is None or ours == theirs:
            continue
        if isinstance(ours, str) or isinstance(theirs, str) or not math.isclose(ours, theirs, rel_tol=1e-6):
            raise DeviceError(f"The profile's {key} is {ours!r}, but the recording states {theirs!r}.")
    delay_s = settings.delay_s if stated.delay_s is None else stated.delay_s
    return Acquisition(stated.sample_rate_hz, delay_s, profile.pulser | stated.pulser)
