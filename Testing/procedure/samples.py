"""Signals whose content follows from their id, so that any record of them can be checked."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.signals import Echo, Readout, ScanImage

OBLIQUE = np.array([[0, 0.6, 0.8, 10], [1, 0, 0, -20], [0, 0.8, -0.6, 30], [0, 0, 0, 1]])


def echo_samples(ids, samples=64):
    return ((np.asarray(ids)[..., None] * 31 + np.arange(samples) * 7) % 4001 - 2000).astype(np.int16)


def an_echo(number, arrival_s=0.0, samples=64):
    return Echo(echo_samples(number, samples), arrival_s, 500 + number / 1000, 100 + number)


def a_position(number):
    return PositionRow(1, True, np.array([number / 7]), 0.9, 0.1, -0.2, np.array([number / 3]), number % 2 == 0)


def a_readout(number, arrival_s=0.0):
    samples = (np.arange(32).reshape(2, 16) * (1 - 2j) + number).astype(np.complex64)
    return Readout(samples, arrival_s, 500 + number / 1000, 100 + number, number % 16, 220.0, OBLIQUE)


def an_image(number, arrival_s=0.0, name="Leber, schräg"):
    pixels = (np.arange(24).reshape(1, 4, 6) * 1j + number).astype(np.complex64)
    return ScanImage(pixels, OBLIQUE @ np.diag([1.5, 2, 5, 1]), arrival_s, 500.0 + number, name)


def write_procedure(path, echoes=1000, samples=64):
    """Echo and readout n arrive n ms into the record; an image follows each hundredth; tracking starts at 101."""
    with RecordWriter.create(path) as writer:
        start_s = -writer.offset_s
        writer.add_version("table", "liver", b"first table", start_s)
        writer.add_version("settings", "acquisition", {"sample_rate_hz": 50e6, "delay_s": 1e-5}, start_s)
        for number in range(1, echoes + 1):
            now_s = start_s + number / 1000
            writer.add_echo(an_echo(number, now_s, samples), a_position(number) if number > 100 else None)
            writer.add_readout(a_readout(number, now_s), corrected=number > 100, lost=number == 200)
            if number % 100 == 0:
                writer.add_image(an_image(number // 100, now_s), corrected=number > 100)
        writer.add_version("table", "liver", b"second table", start_s + 0.5)
        writer.add_event("sonication", {"power_w": 40}, start_s + 0.3)
        writer.add_event("operator", {"note": "=1+1"}, start_s + 0.2)
    return path


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def start_child(code, *arguments):
    preamble = "import os, sys, time\nfrom Testing.procedure.samples import *\n"
    command = [sys.executable, "-c", preamble + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)


def write_and_die(path, echoes=50):
    code = """
        writer = RecordWriter.create(sys.argv[1])
        for number in range(1, int(sys.argv[2]) + 1):
            writer.add_echo(an_echo(number, time.perf_counter()))
        wait_until(lambda: writer.status.committed_id["echoes"] == number)
        os._exit(0)
    """
    with start_child(code, path, echoes) as child:
        assert child.wait() == 0
    return path
