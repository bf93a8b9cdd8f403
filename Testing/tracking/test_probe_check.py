import numpy as np
import pytest

from BiometricNavLib.simulation.breathing import irregular_breathing
from BiometricNavLib.simulation.speckle import Tissue
from BiometricNavLib.tracking.probe_check import ProbeCheck

BREATH_MM = irregular_breathing(10)(np.arange(100) / 30)


def grade(*runs):
    check = ProbeCheck()
    for echo in np.concatenate(runs):
        check.add(echo)
    return check.signal.grade


@pytest.mark.parametrize(("snr", "expected"), [(3, "good"), (0.02, "no tissue")])
def test_the_grade_follows_the_noise(snr, expected):
    assert grade(Tissue(snr=snr).echoes(BREATH_MM)) == expected


def test_a_lifted_probe_shows_within_half_a_second_despite_its_ring_down():
    tissue = Tissue()
    assert grade(tissue.echoes(BREATH_MM), tissue.lifted_echoes(16)) == "no tissue"


def test_clipping_is_named():
    assert grade(Tissue().echoes(BREATH_MM).clip(-1, 1)) == "clipped"


def test_the_envelope_peaks_at_a_reflector():
    time = np.arange(4096)
    envelope_db = ProbeCheck().add(np.exp(-(((time - 1024) / 30) ** 2)) * np.cos(0.3 * time))
    assert envelope_db.argmax() / len(envelope_db) == pytest.approx(0.25, abs=0.01)
