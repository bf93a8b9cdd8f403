"""A stand-in for the engine, which notes all that a digitizer says."""

import threading
import time

import numpy as np

from BiometricNavLib.devices.digitizer import open_digitizer
from BiometricNavLib.devices.profile import Profile


def line_of(pulse, n_samples=64):
    """The echo of a pulse: its first sample says which."""
    return (np.arange(n_samples) * -3 + pulse).astype(np.int16)


def wait_for(condition, step=lambda: time.sleep(0.001)):
    give_up_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up_s, "it never happened"
        step()


class Bench:
    def __init__(self, loop, profile):
        self.loop, self.echoes, self.gaps, self.faults, self.threads = loop, [], [], [], set()
        self.digitizer = open_digitizer(Profile.from_dict(profile), loop, self)

    def on_echo(self, echo):
        self._note(self.echoes, echo)

    def on_gap(self, count, cause):
        self._note(self.gaps, (len(self.echoes), count, cause))

    def on_fault(self, text):
        self._note(self.faults, text)

    def _note(self, notes, note):
        self.threads.add(threading.current_thread())
        notes.append(note)

    def turn(self):
        self.loop.poll(0.002)
        self.digitizer.service()

    def until(self, condition):
        wait_for(condition, self.turn)

    def take(self, count):
        self.until(lambda: len(self.echoes) >= count)
        return self.echoes[:count]

    @property
    def pulses(self):
        return [int(echo.samples[0]) for echo in self.echoes]
