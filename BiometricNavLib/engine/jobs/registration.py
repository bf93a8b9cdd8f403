"""The worker's part of the Register step. Images and transforms travel as files in a scratch folder."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.files.scans import read_images, read_volume
from BiometricNavLib.files.transforms import read_transform, write_transform
from BiometricNavLib.progress import Progress
from BiometricNavLib.registration.register import register

PLANNING, REGION, START, FOUND = "planning.mha", "region.mha", "start.h5", "found.h5"


def read_planning(folder: str, path: str, series: Any, progress: Progress) -> dict[str, Any]:
    sitk.WriteImage(read_volume(path, series, progress), Path(folder, PLANNING))
    return {}


def register_files(
    folder: str, paths: list[str], series: Any, targets_ras_mm: np.ndarray, method: str, progress: Progress
) -> dict[str, Any]:
    """Register the folder's planning volume, within its region and from its start where it has them."""
    region, start = Path(folder, REGION), Path(folder, START)
    images = [image for path in paths for image in read_images(path, series, progress)]
    result = register(
        sitk.ReadImage(Path(folder, PLANNING)),
        images,
        sitk.ReadImage(region) if region.exists() else None,
        targets_ras_mm=targets_ras_mm if len(targets_ras_mm) else None,
        start=read_transform(start) if start.exists() else None,
        method=method,
        progress=progress,
    )
    write_transform(Path(folder, FOUND), result.transform)
    names = [f"image-{number}.mha" for number in range(len(images))]
    for image, name in zip(images, names, strict=True):
        sitk.WriteImage(image, Path(folder, name))
    return {
        "images": names,
        "valid": result.valid,
        "reason": result.reason,
        "uncertainty_mm": result.uncertainty_mm(targets_ras_mm),
    }
