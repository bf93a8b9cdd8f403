"""What the vendors' digitizers share: a thread that waits on the device, a bounded queue, and retrying."""

import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import ClassVar, NamedTuple, cast

from BiometricNavLib.devices.base import ECHOES_PER_TURN, Digitizer, EchoSink
from BiometricNavLib.devices.digitizer_settings import HardwareSettings
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.errors import DeviceError
from BiometricNavLib.link.loop import Loop
from BiometricNavLib.signals import Acquisition, Echo

QUEUE_ECHOES = 2048
QUEUE_BYTES = 64 * 2**20
RETRY_S = 1.0
SILENCE_S = 2.0
WAIT_S = 0.1
"""The longest that the thread waits for a pulse before it looks for orders."""
_CLOSE_TIMEOUT_S = 5.0


class Lost(NamedTuple):
    echoes: int
    cause: str


Report = Echo | Lost | str
"""Text is a fault."""


class Hardware(Digitizer):
    """Opens the device on the caller's thread. From then on only its own thread touches the driver."""

    product: ClassVar[str]
    package: ClassVar[str]
    _settings: HardwareSettings

    def __init__(self, profile: Profile, loop: Loop, sink: EchoSink) -> None:
        super().__init__(profile, loop, sink)
        self._settings = cast(HardwareSettings, profile.digitizer)
        self._driver = _import(self.package, self.product)
        self._capacity = min(QUEUE_ECHOES, QUEUE_BYTES // (2 * self._settings.n_samples))
        self._batch_s = getattr(self._settings, "batch", 1) / self._settings.free_rate_hz
        self._queue: deque[Report] = deque()
        self._queue_lock = threading.Lock()
        self._stopping = threading.Event()
        self._armed_source: str | None = None
        try:
            self._timing = self._open()
            self._follow_trigger()
        except Exception as error:
            self._let_go()
            raise DeviceError(f"Cannot open the {self.product}: {_one_line(error)}") from error
        self.acquisition = Acquisition(*self._timing, dict(profile.pulser))
        self._thread = threading.Thread(target=self._run, name="digitizer", daemon=True)
        self._thread.start()

    @abstractmethod
    def _open(self) -> tuple[float, float]:
        """Open and configure the device, and return the sample rate and the delay that are in force."""

    @abstractmethod
    def _arm(self, source: str) -> None:
        """Stop any acquisition, and start one that the input `source` triggers."""

    @abstractmethod
    def _read(self) -> Iterator[Report]:
        """Yield what comes within `WAIT_S`, without holding the interpreter lock while waiting."""

    @abstractmethod
    def _release(self) -> None:
        """Close whatever is open."""

    @property
    def connected(self) -> bool:
        return self._armed_source is not None and not self._closed

    def service(self) -> None:
        for _ in range(ECHOES_PER_TURN):
            if not self._queue or self._closed:
                return
            with self._queue_lock:
                report = self._queue.popleft()
            if isinstance(report, Echo):
                self._deliver(report)
            elif isinstance(report, Lost):
                self._sink.on_gap(*report)
            else:
                self._fault(report)
        self._loop.wake()

    def close(self) -> None:
        super().close()
        self._stopping.set()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._armed_source is None and self._open() != self._timing:
                    raise DeviceError("it came back with another sample rate or delay.")
                self._acquire()
            except Exception as error:  # Whatever a driver raises, the thread must live to say so.
                self._let_go()
                self._post(f"The {self.product} failed, and is being retried: {_one_line(error)}")
                self._stopping.wait(RETRY_S)
        self._let_go()

    def _acquire(self) -> None:
        heard_s = time.perf_counter()
        while not self._stopping.is_set():
            self._follow_trigger()
            for report in self._read():
                self._post(report)
                heard_s = time.perf_counter()
            if self.trigger == "scanner":  # An idle scanner is no fault.
                heard_s = time.perf_counter()
            elif time.perf_counter() - heard_s > SILENCE_S + self._batch_s:
                self._post(f"No pulse reaches {self._armed_source}: switch the pulser to its own clock.")
                heard_s = time.perf_counter()

    def _follow_trigger(self) -> None:
        if (source := self._settings.source_for(self.trigger)) != self._armed_source:
            self._arm(source)
            self._armed_source = source

    def _let_go(self) -> None:
        self._armed_source = None
        with suppress(Exception):  # A device that has gone cannot be closed either.
            self._release()

    def _post(self, report: Report) -> None:
        with self._queue_lock:
            queue = self._queue
            if len(queue) >= self._capacity:
                if isinstance(report, Echo):
                    report = Lost(1, "The engine did not keep up with the digitizer.")
                if isinstance(report, Lost) and isinstance(last := queue[-1], Lost):
                    queue.pop()
                    report = Lost(last.echoes + report.echoes, last.cause)
                elif isinstance(report, str) and report in queue:
                    return
            queue.append(report)
        self._loop.wake()


def _import(package: str, product: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        raise DeviceError(f"The {product} needs the Python package {package}: pip install {package}.") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
