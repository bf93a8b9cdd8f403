"""Read a contrast run, whose frames are times and not depths."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import FileError, InputError
from BiometricNavLib.files.stored import reading

_VOLUME_SUFFIXES = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".npy")
_NIFTI_SECONDS = {8: 1.0, 16: 1e-3, 24: 1e-6}
NO_PIXEL_SIZE = "The run states no pixel size, so 1 mm is assumed: lengths on the roadmap are in pixels."


@dataclass(frozen=True, eq=False)
class ContrastRun:
    frames: np.ndarray
    """(frames, rows, columns)."""
    times_s: np.ndarray | None = None
    pixel_mm: tuple[float, float] | None = None
    """Between rows, and between columns."""
    linear: bool = False
    """The values are proportional to the X-ray flux."""
    ijk_to_ras: np.ndarray | None = None
    """None for a projection that states no place, as XA files do."""
    notes: tuple[str, ...] = ()

    def completed(
        self, frame_rate_hz: float | None = None, pixel_mm: float | None = None, linear: bool | None = None
    ) -> "ContrastRun":
        """With times and a pixel size. What is given here replaces what the file states."""
        run = self if linear is None else replace(self, linear=bool(linear))
        if frame_rate_hz is not None:
            run = replace(run, times_s=np.arange(len(run.frames)) / positive_number("The frame rate", frame_rate_hz))
        elif run.times_s is None:
            raise InputError("The run does not state its frame rate: give it (--frame-rate, or frame_rate_hz=).")
        if pixel_mm is not None:
            return replace(run, pixel_mm=(positive_number("The pixel size", pixel_mm),) * 2, ijk_to_ras=None)
        return run if run.pixel_mm else replace(run, pixel_mm=(1.0, 1.0), notes=(*run.notes, NO_PIXEL_SIZE))

    @property
    def arguments(self) -> dict[str, Any]:
        """For `vessel_roadmap` and `enhance_vessels`."""
        run = self if self.pixel_mm and self.times_s is not None else self.completed()
        pixel_mm = float(np.mean(run.pixel_mm or ()))
        return {"frames": run.frames, "times_s": run.times_s, "pixel_mm": pixel_mm, "linear": run.linear}

    @property
    def flat_ijk_to_ras(self) -> np.ndarray:
        """The run's pixels on an axial plane at the origin, where Slicer shows them as an X-ray viewer would."""
        row_mm, column_mm = self.pixel_mm or (1.0, 1.0)
        return np.diag([-column_mm, -row_mm, 1.0, 1.0])


def read_contrast_run(path: str | os.PathLike[str]) -> ContrastRun:
    """A multi-frame DICOM file, or NRRD, NIfTI or .npy whose third axis or sequence index is time."""
    source = Path(path)
    # Readers warn of odd tags by quoting them, and a tag may name the patient.
    with reading(path), warnings.catch_warnings(action="ignore"):
        if source.stat() and not source.is_file():
            raise FileError("it is not a file; name the one file that holds the run.")
        if source.name.lower().endswith(_VOLUME_SUFFIXES):
            return _from_volume(source)
        from BiometricNavLib.files.xa_dicom import read_xa

        return ContrastRun(**read_xa(source))


def _from_volume(path: Path) -> ContrastRun:
    from BiometricNavLib.files.volumes import open_volumes

    volumes = open_volumes(path)
    n_frames, n_slices, n_rows, n_columns, n_components = volumes.values.shape
    if min(n_frames, n_slices) > 1 or n_components > 1:
        raise FileError("it holds several slices or components in each frame; a contrast run has one image a frame.")
    times_s = volumes.times_s
    if n_frames > 1 and ".nii" in path.name.lower() and (step_s := _nifti_step_s(path)):
        times_s = step_s * np.arange(n_frames)
    column_mm, row_mm = np.linalg.norm(volumes.ijk_to_ras[:3, :2], axis=0).tolist()
    return ContrastRun(
        volumes.values.reshape(-1, n_rows, n_columns),
        times_s,
        (row_mm, column_mm) if volumes.has_pixel_size else None,
        ijk_to_ras=volumes.ijk_to_ras if volumes.is_placed else None,
    )


def _nifti_step_s(path: Path) -> float:
    """0 if it is not stated. Writers leave the step at 1 s when they know nothing of time, so that does not count."""
    import SimpleITK as sitk  # noqa: N813

    reader = sitk.ImageFileReader()
    reader.SetFileName(os.fspath(path))
    reader.ReadImageInformation()
    step_s = float(reader.GetMetaData("pixdim[4]")) * _NIFTI_SECONDS.get(int(reader.GetMetaData("xyzt_units")) & 56, 0)
    return 0.0 if step_s == 1 else max(step_s, 0.0)
