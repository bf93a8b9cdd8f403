"""Classic and enhanced multi-frame X-ray angiography. Nothing that names a patient is kept."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import generate_frames
from pydicom.errors import InvalidDicomError
from pydicom.pixels import pixel_array
from pydicom.valuerep import DT

from BiometricNavLib.errors import BiometricNavError, FileError
from BiometricNavLib.vessels.run import MIN_FRAMES, check_size

_PIXEL_TAGS = ("Rows", "Columns", "NumberOfFrames", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")
_END_OF_IMAGE = b"\xff\xd9"
_STILL_DEG, _STILL_MM = 1.0, 5.0


def read_xa(path: Path) -> dict[str, Any]:
    """The fields of a `ContrastRun`."""
    try:
        return _fields(dcmread(path, defer_size="1 MB"))
    except InvalidDicomError as error:
        raise FileError("it is not a DICOM, NRRD, NIfTI or .npy file.") from error
    except (BiometricNavError, MemoryError, PermissionError):
        raise
    except Exception as error:  # pydicom raises many kinds, and its messages can quote any tag
        raise FileError("it is damaged or cut short.") from error


def _fields(dataset: Dataset) -> dict[str, Any]:
    if "PixelData" not in dataset:
        raise FileError("it holds no pixel data, or is cut short; export the run again with its images.")
    if (n_frames := int(dataset.get("NumberOfFrames") or 1)) < MIN_FRAMES:
        raise FileError(f"it holds {n_frames} of the {MIN_FRAMES} or more frames that a contrast run needs.")
    check_size(n_frames, dataset.Rows * dataset.Columns)
    if dataset.PhotometricInterpretation not in ("MONOCHROME1", "MONOCHROME2"):
        raise FileError("it holds colour images, such as a screen capture; export the original run.")
    _refuse_moving(dataset)
    groups = [
        *dataset.get("SharedFunctionalGroupsSequence", []),
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[:1],
    ]
    sources = [item for group in groups for part in group if part.VR == "SQ" for item in part.value] + [dataset]

    def tag(keyword: str) -> Any:
        return next((value for source in sources if (value := source.get(keyword))), None)

    frames = _pixels(dataset)
    linear = str(tag("PixelIntensityRelationship")).upper() == "LIN"
    # The logarithm needs values that rise with the flux. Otherwise the run is turned as a viewer shows it.
    if tag("PixelIntensityRelationshipSign") == -1 if linear else dataset.PhotometricInterpretation == "MONOCHROME1":
        highest = -1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1
        frames = frames.dtype.type(highest) - frames
    pixel_mm, notes = _pixel_mm(tag)
    if dataset.get("LossyImageCompression") == "01":
        notes.append("The run was compressed with loss, which can hide faint vessels.")
    times_s = _times_s(dataset, n_frames)
    return {"frames": frames, "times_s": times_s, "pixel_mm": pixel_mm, "linear": linear, "notes": tuple(notes)}


def _refuse_moving(dataset: Dataset) -> None:
    limits = dict.fromkeys(("PositionerPrimaryAngleIncrement", "PositionerSecondaryAngleIncrement"), _STILL_DEG)
    limits |= dict.fromkeys(("TableLongitudinalIncrement", "TableLateralIncrement"), _STILL_MM)
    for keyword, limit in limits.items():
        steps = np.array(dataset.get(keyword) or 0, float)
        # One value is the change between frames; several are offsets from the first frame.
        if np.abs(steps).max() * (int(dataset.NumberOfFrames) if steps.size == 1 else 1) > limit:
            raise FileError("the arm or the table moved during it; a roadmap needs a run from one position.")


def _pixels(dataset: Dataset) -> np.ndarray:
    """As stored. A rescaling changes nothing here, and XA's modality table would undo the logarithm."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed or syntax == uid.RLELossless:
        return pixel_array(dataset)
    if syntax not in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, uid.JPEG2000, uid.JPEG2000Lossless):
        raise FileError(f"its pixels are compressed as {syntax.name}; export them as JPEG or uncompressed.")
    return _decoded_by_gdcm(dataset)


def _decoded_by_gdcm(dataset: Dataset) -> np.ndarray:
    """pydicom has no decoder of lossless or 12-bit JPEG. SimpleITK's gets the pixels alone, so it changes no value."""
    import SimpleITK as sitk  # noqa: N813

    n_frames = int(dataset.NumberOfFrames)
    whole = [_END_OF_IMAGE in frame[-16:] for frame in generate_frames(dataset.PixelData, number_of_frames=n_frames)]
    if len(whole) != n_frames or not all(whole):
        raise FileError("its compressed frames are damaged or cut short.")
    bare = Dataset({dataset[keyword].tag: dataset[keyword] for keyword in (*_PIXEL_TAGS, "PixelData")})
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = uid.XRayAngiographicImageStorage, uid.generate_uid()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(scratch := Path(folder, "pixels.dcm"), enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(scratch, imageIO="GDCMImageIO"))


def _times_s(dataset: Dataset, n_frames: int) -> np.ndarray | None:
    """The recommended display rate is not used, since it need not be the rate of acquisition."""
    contents = [group.get("FrameContentSequence") for group in dataset.get("PerFrameFunctionalGroupsSequence", [])]
    stamps = [DT(stamp) for each in contents if each and (stamp := each[0].get("FrameAcquisitionDateTime"))]
    steps_ms = np.atleast_1d(np.array(dataset.get("FrameTimeVector") or [], float))[1 - n_frames :]
    candidates = [
        np.array([(stamp - stamps[0]).total_seconds() for stamp in stamps]),
        np.cumsum([0, *steps_ms]) / 1000,
        np.arange(n_frames) * float(dataset.get("FrameTime") or 0) / 1000,
        np.arange(n_frames) / float(dataset.get("CineRate") or np.inf),
    ]
    return next((times for times in candidates if len(times) == n_frames and (np.diff(times) > 0).all()), None)


def _pixel_mm(tag: Any) -> tuple[tuple[float, float] | None, list[str]]:
    """In the patient where the file allows it."""
    calibrated, detector = tag("ObjectPixelSpacingInCenterOfBeam") or tag("PixelSpacing"), tag("ImagerPixelSpacing")
    sizes = np.array(calibrated or detector or 0, float)
    if sizes.shape != (2,) or not (sizes > 0).all():
        return None, []
    if calibrated and calibrated != detector:
        return tuple(sizes.tolist()), []
    to_detector, to_patient = tag("DistanceSourceToDetector"), tag("DistanceSourceToPatient")
    if factor := tag("EstimatedRadiographicMagnificationFactor") or (
        to_detector and to_patient and to_detector / to_patient
    ):
        return tuple((sizes / float(factor)).tolist()), []
    return tuple(sizes.tolist()), ["The pixel size is the detector's, so vessels appear larger than they are."]
