"""Write DICOM as each vendor does, from known complex images."""

from datetime import datetime, timedelta

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

NAME = "Doe^Jane"
START = datetime(2024, 3, 1, 10, 0, 0)
ROW_MM, COLUMN_MM, SLICE_MM = 2.0, 1.5, 4.0
ACROSS, DOWN = np.array([0.8, 0.6, 0]), np.array([-0.36, 0.48, -0.8])
NORMAL, CORNER = np.cross(ACROSS, DOWN), np.array([-30.0, 12.0, 45.0])
_MAKERS = {"siemens": "SIEMENS", "philips": "Philips Medical Systems", "ge": "GE MEDICAL SYSTEMS"}
_KINDS = {"M": "MAGNITUDE", "P": "PHASE", "R": "REAL", "I": "IMAGINARY"}


def random_images(*counts, shape=(10, 12), span_rad=3.1, seed=0):
    rng = np.random.default_rng(seed)
    size = (*counts, *shape)
    return rng.uniform(900, 1900, size) * np.exp(1j * rng.uniform(-span_rad, span_rad, size))


def ras_of(row, column, slice_number=0):
    lps = CORNER + column * COLUMN_MM * ACROSS + row * ROW_MM * DOWN + slice_number * SLICE_MM * NORMAL
    return lps * [-1, -1, 1]


def dataset(**tags):
    made = Dataset()
    made.update({key: value for key, value in tags.items() if value is not None})
    return made


def encoded(image, vendor, kind):
    """Stored values, slope and intercept."""
    values = {"M": np.abs, "P": np.angle, "R": np.real, "I": np.imag}[kind](image)
    if vendor == "ge":
        return np.rint(values * (1000 if kind == "P" else 1)).astype("i2"), None, None
    slope, intercept = {"M": (1, 0), "P": (2, -4096)}.get(kind, (1, -2048))
    if kind == "P":
        values = values * (4096 / np.pi if vendor == "siemens" else 1000)
        slope, intercept = (slope, intercept) if vendor == "siemens" else (1.53455433455433, -3142)
    return np.rint((values - intercept) / slope).clip(0, 4095).astype("u2"), slope, intercept


def classic(image, vendor, kind, *, series=1, frame=0, slice_number=0, echo=0, start=START, interval_s=2.5, **tags):
    stored, slope, intercept = encoded(image, vendor, kind)
    moment = start + timedelta(seconds=0 if vendor == "ge" else interval_s * frame)
    made = dataset(
        **{
            "SOPClassUID": uid.MRImageStorage,
            "PatientName": NAME,
            "StudyInstanceUID": "1.2.3",
            "SeriesInstanceUID": f"1.2.3.{series}",
            "SeriesNumber": series,
            "SeriesDescription": NAME,
            "InstanceNumber": 100 * frame + 10 * slice_number + echo,
            "Manufacturer": _MAKERS[vendor],
            "ImageType": ["ORIGINAL", "PRIMARY", "OTHER" if vendor == "ge" else kind],
            "AcquisitionDate": f"{moment:%Y%m%d}",
            "AcquisitionTime": f"{moment:%H%M%S.%f}",
            "TriggerTime": round(1e3 * interval_s * frame) if vendor == "ge" else None,
            "EchoTime": 11.7 + 5 * echo,
            "EchoNumbers": echo + 1,
            "MagneticFieldStrength": 1.5,
            "ImagePositionPatient": (CORNER + slice_number * SLICE_MM * NORMAL).round(6).tolist(),
            "ImageOrientationPatient": [*ACROSS, *DOWN],
            "PixelSpacing": [ROW_MM, COLUMN_MM],
            "SliceThickness": SLICE_MM,
            "RescaleSlope": slope,
            "RescaleIntercept": intercept,
        }
        | tags
    )
    if vendor == "ge":
        made.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", "MPRI".index(kind))
    made.file_meta = FileMetaDataset()
    made.set_pixel_data(stored, "MONOCHROME2", 16)
    return made


def enhanced(images, slopes, **content):
    """One Philips file of phase frames, each with its own slope."""
    made = classic(images[0], "philips", "P", SOPClassUID=uid.EnhancedMRImageStorage, RescaleSlope=None)
    where = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    }
    groups = {group: [dataset(**{key: made.pop(key).value for key in keys})] for group, keys in where.items()}
    made.SharedFunctionalGroupsSequence = [dataset(**groups, MREchoSequence=[dataset(EffectiveEchoTime=9)])]
    made.ImageType = ["ORIGINAL", "PRIMARY", "T1", "MIXED"]
    made.PerFrameFunctionalGroupsSequence = [
        dataset(
            MRImageFrameTypeSequence=[dataset(ComplexImageComponent=_KINDS["P"])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=slope, RescaleIntercept=-4000, RescaleType="mrad")],
            FrameContentSequence=[dataset(**{key: values[index] for key, values in content.items()})],
        )
        for index, slope in enumerate(slopes)
    ]
    stored = np.rint((1000 * np.angle(images) + 4000) / np.reshape(slopes, (-1, 1, 1)))
    made.set_pixel_data(stored.astype("u2"), "MONOCHROME2", 16)
    return made


def save(folder, datasets, syntax=uid.ExplicitVRLittleEndian):
    """Under names that hold the patient's, and say nothing of the order."""
    folder.mkdir(parents=True, exist_ok=True)
    datasets = list(datasets)
    paths = [folder / f"Doe_Jane.{number}" for number in np.random.default_rng(1).permutation(len(datasets))]
    for made, path in zip(datasets, paths, strict=True):
        made.file_meta.TransferSyntaxUID = syntax
        made.save_as(path, enforce_file_format=True)
    return paths


def write_series(folder, images, vendor="siemens", kinds="MP", series=1, syntax=uid.ExplicitVRLittleEndian, **tags):
    """`images` is (frames, [slices, [echoes,]] rows, columns). Siemens gives each kind a series of its own."""
    images = images.reshape(*(*images.shape[:-2], 1, 1)[:3], *images.shape[-2:])
    datasets = (
        classic(
            images[frame, number, echo],
            vendor,
            kind,
            series=series + kinds.index(kind) * (vendor == "siemens"),
            frame=frame,
            slice_number=number,
            echo=echo,
            **tags,
        )
        for kind in kinds
        for frame, number, echo in np.ndindex(images.shape[:3])
    )
    return save(folder, datasets, syntax)


def assert_same_phase(actual_rad, expected_rad, atol=2e-3):
    assert actual_rad.shape == expected_rad.shape
    assert abs(np.angle(np.exp(1j * (actual_rad - expected_rad)))).max() < atol
