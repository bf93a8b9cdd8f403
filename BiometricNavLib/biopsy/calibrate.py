"""Calibration of either device."""

import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike

from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.case import Device
from BiometricNavLib.biopsy.markers import find_markers
from BiometricNavLib.biopsy.template import Template
from BiometricNavLib.biopsy.z_frame import find_z_frame
from BiometricNavLib.errors import InputError
from BiometricNavLib.progress import Progress, no_progress


def calibrate(
    device: Device,
    image: sitk.Image,
    rotation_deg: float | None = None,
    markers_ras_mm: ArrayLike | None = None,
    progress: Progress = no_progress,
) -> Calibration:
    """`rotation_deg` and `markers_ras_mm` are for the transrectal device; see `find_markers`."""
    if isinstance(device, Template):
        return find_z_frame(image, device.frame, progress=progress)
    if rotation_deg is None:
        raise InputError("Give the rotation that the device's dial showed during the calibration scan.")
    return find_markers(image, device, rotation_deg, markers_ras_mm)
