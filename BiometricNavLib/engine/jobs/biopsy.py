"""The worker's part of a biopsy. Images travel as files in a scratch folder."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.plan import Plan, carry_plan
from BiometricNavLib.engine.biopsy_record import case_from_dict
from BiometricNavLib.files.transforms import write_transform
from BiometricNavLib.progress import Progress

DIAGNOSTIC, GLAND, VOLUME, CARRIED_GLAND, FOUND = "diagnostic.mha", "gland.mha", "volume.mha", "carried.mha", "found.h5"


def carry(folder: str, names: list[str], targets_ras_mm: np.ndarray, progress: Progress) -> dict[str, Any]:
    """From the folder's diagnostic volume, with its gland if it has one, to its other volume."""
    gland = sitk.ReadImage(path) if (path := Path(folder, GLAND)).exists() else None
    first = Plan(sitk.ReadImage(Path(folder, DIAGNOSTIC)), tuple(names), targets_ras_mm, gland)
    plan, registration = carry_plan(first, sitk.ReadImage(Path(folder, VOLUME)), progress)
    write_transform(Path(folder, FOUND), registration.transform)
    if plan.gland is not None:
        sitk.WriteImage(plan.gland, Path(folder, CARRIED_GLAND))
    return {"targets_ras_mm": plan.targets_ras_mm, "uncertainty_mm": registration.uncertainty_mm(targets_ras_mm)}


def virtual_scan(
    folder: str,
    kind: str,
    case: dict[str, Any],
    seed: int,
    n_moves: int,
    expected: np.ndarray | None,
    progress: Progress,
) -> dict[str, Any]:
    """A "planning" volume with the diagnosis before it, a "calibration" volume or a "confirmation" volume."""
    from BiometricNavLib.simulation.virtual_biopsy import VirtualBiopsy

    progress("Scanning the virtual patient", 0.2)
    believed = case_from_dict(case)
    suite = VirtualBiopsy(believed.device, seed, n_moves)
    targets: dict[str, np.ndarray] = {}
    if kind == "planning":
        diagnostic, gland, targets = suite.diagnosis()
        sitk.WriteImage(diagnostic, Path(folder, DIAGNOSTIC))
        sitk.WriteImage(gland, Path(folder, GLAND))
        volume = suite.planning_volume()
    elif believed.calibration is None or expected is None:
        volume = suite.calibration_volume()
    else:
        volume = suite.confirmation_volume(suite.true_needle(believed.calibration, Needle(*expected)))
    sitk.WriteImage(volume, Path(folder, VOLUME))
    return {"names": list(targets), "targets_ras_mm": np.array(list(targets.values()))}
