"""Rotation found without a navigator, from echoes and ordinary images (Schwartz 2012, section 5.2)."""

from dataclasses import replace

import numpy as np

from BiometricNavLib.demo.session import Findings, Review
from BiometricNavLib.mri.poses import compose, in_plane, inverse
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.motion import Motion, motion_from_kspace
from BiometricNavLib.reports.cine import motion_sections
from BiometricNavLib.simulation.free_scan import free_scan
from BiometricNavLib.simulation.suite_settings import EXPERIMENT_5_2

_SETTINGS = replace(EXPERIMENT_5_2, matrix=96, n_samples=2048, amplitude_mm=25, period_s=3.95)
_N_IMAGES = 20
_TITLE = "Rotation corrected without a navigator"
_TEXT = "Apart from the procedure above: a gel swings about a pivot, and is imaged without a navigator or correction. "


def swing_phantom(progress: Progress) -> Review:
    """It runs in simulated time, since nothing is steered."""
    scan = free_scan(_SETTINGS, _N_IMAGES * _SETTINGS.matrix, progress)
    motion = motion_from_kspace(
        scan.echoes,
        scan.readouts,
        scan.line_numbers,
        sample_rate_hz=_SETTINGS.sample_rate_hz,
        field_of_view_mm=_SETTINGS.field_of_view_mm,
        n_bins=20,
        progress=progress,
    )
    return lambda _: _review(motion, scan.organ_to_ras)


def _review(motion: Motion, organ_to_ras: np.ndarray) -> Findings:
    plane = np.array(_SETTINGS.plane_to_ras)
    truth = in_plane(np.linalg.solve(plane, organ_to_ras @ plane))
    # Rest is found from the data, and may be either end of the swing.
    truth = compose(truth, inverse(truth[np.nanargmin(np.abs(motion.rotation_rad))]))
    error_deg = np.degrees(np.sqrt(np.nanmean((motion.rotation_rad - truth[:, 2]) ** 2)))
    error_mm = np.sqrt(np.nanmean(np.sum((motion.translation_mm - truth[:, :2]) ** 2, axis=1)))
    *details, frames = motion_sections(motion)
    facts = [
        f"Cine of a swinging gel: {np.degrees(np.ptp(truth[:, 2])):.0f} degrees of rotation, found without a navigator "
        f"to within {error_deg:.2f} degrees and {error_mm:.2f} mm (RMS)"
    ]
    return Findings(facts, {"cine": replace(frames, title=_TITLE, text=_TEXT + frames.text)}, details)
