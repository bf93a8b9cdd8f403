"""An uncorrected scan of the virtual suite as arrays, with its truth: the input of cine imaging."""

from dataclasses import dataclass, replace

import numpy as np

from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.signals import ScanImage
from BiometricNavLib.simulation.checks import count_within
from BiometricNavLib.simulation.scanner import Scanner
from BiometricNavLib.simulation.suite_settings import SuiteSettings
from BiometricNavLib.simulation.truth import HISTORY
from BiometricNavLib.simulation.virtual_suite import VirtualSuite


@dataclass(frozen=True, eq=False)
class FreeScan:
    echoes: np.ndarray
    """int16 (shots, samples)."""
    readouts: np.ndarray
    """complex64 (shots, 1, matrix)."""
    line_numbers: np.ndarray
    organ_to_ras: np.ndarray
    """(shots, 4, 4): the true pose."""


def free_scan(settings: SuiteSettings, n_shots: int, progress: Progress = no_progress) -> FreeScan:
    """Image in the settings' plane, with an echo at each excitation."""
    suite = VirtualSuite(replace(settings, sequence="imaging", trigger="scanner", missed_trigger_rate=0))
    echoes, readouts = [], []
    for done in range(count_within("n_shots", n_shots, 1, HISTORY)):
        shot = suite.step()
        assert shot is not None
        assert shot.echo is not None
        assert shot.readout is not None
        echoes.append(shot.echo.samples)
        readouts.append(shot.readout.samples)
        progress("Simulating the scan", done / n_shots)
    lines = np.arange(n_shots) % settings.matrix
    return FreeScan(np.array(echoes), np.array(readouts), lines, suite.truth().organ_to_ras)


def still_image(settings: SuiteSettings, organ_to_ras: np.ndarray) -> ScanImage:
    """What the scanner shows in the settings' plane, with the organ held in this pose."""
    scanner = Scanner(replace(settings, sequence="imaging"), np.random.default_rng(settings.seed))
    *_, (_, image) = (scanner.excite(0.0, organ_to_ras) for _ in range(settings.matrix))
    assert image is not None
    return image
