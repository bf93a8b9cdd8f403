"""Ultrasound motion tracking for MRI-guided interventions.

Public names load on first use, so that importing the package costs nothing and needs no compiled library.
"""

import locale
import sys
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

if sys.platform == "win32":  # Otherwise ITK and VTK open no path with an accent, such as a user's temporary folder.
    locale.setlocale(locale.LC_CTYPE, ".UTF-8")

_EXPORTS = {
    "biopsy.z_frame": ["find_z_frame"],
    "errors": [
        "BiometricNavError",
        "DeviceError",
        "FileError",
        "InputError",
        "LinkError",
        "RecordError",
        "TrainingError",
    ],
    "files.contrast_run": ["read_contrast_run"],
    "files.echoes": ["read_echoes"],
    "files.pairing": ["positions_at_echoes"],
    "files.phase": ["read_phase"],
    "files.positions": ["read_positions"],
    "geometry": ["MotionAxes"],
    "mri.navigator": ["Navigator", "navigator_positions"],
    "procedure.keeper": ["Keeper"],
    "procedure.record": ["open_record"],
    "procedure.time_axes": ["TimeAxes"],
    "pseudoposition.embedding": ["pseudopositions"],
    "pseudoposition.motion": ["motion_from_kspace"],
    "registration.register": ["register"],
    "thermometry.series": ["temperature"],
    "thermometry.settings": ["ThermometrySettings"],
    "thermometry.thermometer": ["Thermometer"],
    "tracking.estimate": ["Estimate", "Track"],
    "tracking.prediction": ["fit_cross_filter"],
    "tracking.table": ["MappingTable"],
    "tracking.thesis": ["dissimilarity"],
    "tracking.tracker": ["Tracker", "track"],
    "tracking.training": ["train"],
    "tracking.validation": ["validate"],
    "vessels.enhance": ["NoContrastWarning", "enhance_vessels", "vessel_roadmap"],
    "vessels.measures": ["cnr"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
