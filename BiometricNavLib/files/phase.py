"""Read MR phase, in radians, from DICOM, MRD, NRRD or NIfTI."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from BiometricNavLib.files.phase_images import PhaseImages, arrange
from BiometricNavLib.files.phase_scale import named_scale
from BiometricNavLib.files.stored import reading
from BiometricNavLib.progress import Progress, no_progress


def read_phase(
    path: str | os.PathLike[str],
    *,
    series: str | int | Sequence[str | int] | None = None,
    echo: int | None = None,
    phase_scale: str | float | None = None,
    as_frames: bool = False,
    progress: Progress = no_progress,
) -> PhaseImages:
    """Read the phase images of a file or a folder."""
    from BiometricNavLib.files.phase_dicom import read_dicom

    scale = None if phase_scale is None else named_scale(phase_scale)
    names = (
        [] if series is None else str(series).split(",") if isinstance(series, str | int) else list(map(str, series))
    )
    with reading(path), warnings.catch_warnings(action="ignore"):
        Path(path).stat()
        return arrange(read_dicom(Path(path), names, scale, progress), echo, as_frames)
