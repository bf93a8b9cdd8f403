"""Planning volumes are the real T2 series of two PROSTATEx patients (Litjens et al., CC BY 3.0), 0.5 x 0.5 x 3 mm.
Each gland is a model-labelled ellipsoid. Current images are simulated from them: a finite-element probe load of 2-7 mm,
a patient shift of 4 mm and 3 degrees, cubic resampling and 5% Rician noise. Slices are axial, sagittal and coronal,
3 mm thick. An error is a case's 95th percentile over the gland. Simulated images share the planning volume's own
noise and slice profile, which flatters every method; the real repeat pair, nine minutes apart, does not.

Hard cases add a shift of 20 mm and 10 degrees, another contrast, fourfold coil shading and a 5 mm needle void. A
sliding gland moves in a volume whose other tissue stays still. itk-elastix runs its default rigid and B-spline maps on
every core, and only its registration is timed; this method has one core, so the ratio falls where there are more. Where
this method has the gland's mask, so has elastix, 5 mm wider and not eroded. It and the thesis's multi-slice method run
on the first case only. These images have no new shading, so the thesis's N4 cannot help on them.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.benchmarks.figures import Figure
from BiometricNavLib.benchmarks.simulation_cycle import cycle_figure
from BiometricNavLib.files.scans import read_volume
from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.images import ijk_to_ras_of, image_of
from BiometricNavLib.registration.points import FLIP, to_current, to_planning
from BiometricNavLib.registration.register import register
from BiometricNavLib.simulation.deformation.mechanics import random_load
from BiometricNavLib.simulation.deformation.motion import Motion, deform
from BiometricNavLib.simulation.deformation.pelvis import ellipsoid_gland

_GLANDS = {
    "0000-t2-tra": ((191, 198, 9), (26, 18, 15)),
    "0001-t2-tra-s6": ((192, 194, 10), (22, 16, 17)),
    "0001-t2-tra-s10": ((190, 189, 10), (22, 16, 17)),
}
"""Each centre as (column, row, slice), and the radii in RAS millimetres."""
_N_CASES, _NOISE = 12, 0.05
_Contrast = Callable[[np.ndarray], np.ndarray]
_CONTRASTS: list[_Contrast] = [np.sqrt, np.square, lambda values: np.maximum(1.5 - values, 0)]


@dataclass(frozen=True, eq=False)
class Patient:
    volume: sitk.Image
    gland: sitk.Image
    centre_ras_mm: np.ndarray


def read_patient(data: Path, name: str) -> Patient:
    volume, (index, radii_mm) = read_volume(data / "prostate" / name), _GLANDS[name]
    centre_ras_mm = FLIP * volume.TransformIndexToPhysicalPoint(index)
    return Patient(volume, ellipsoid_gland(volume, centre_ras_mm, radii_mm), centre_ras_mm)


def measure(data: Path | None) -> list[Figure]:
    if data is None:
        return [cycle_figure()]
    other, first, repeat = (read_patient(data, name) for name in _GLANDS)
    rng = np.random.default_rng(7)
    cases = [(p, _shifted(deform(p.gland, random_load(rng)), 4, 3, rng)) for p in [other, first] * (_N_CASES // 2)]
    return [
        *_slices(cases),
        *_hard_slices(cases, rng),
        *_sliding(cases[:4]),
        *_volumes(*cases[0]),
        *_real(first, repeat, read_volume(data / "prostate" / "0001-t2-sag"), cases[1][1].gland_points_ras_mm),
        _wrong_patients(other, first),
        cycle_figure(),
    ]


def spoiled(image: sitk.Image, centre_ras_mm: np.ndarray, contrast: _Contrast) -> sitk.Image:
    """With another contrast, an endorectal coil's shading, and the void of a needle that ends near the centre."""
    values, ijk_to_ras = sitk.GetArrayFromImage(image), ijk_to_ras_of(image)
    offsets_mm = posed(ijk_to_ras, np.moveaxis(np.indices(values.shape)[::-1], 0, -1)) - centre_ras_mm
    shading = 0.5 + 1.5 * np.exp(-np.square(offsets_mm - [0, -25, 0]).sum(axis=-1) / (2 * 25**2))
    needle = np.array([0, 0.5, 0.866])
    void = (np.linalg.norm(np.cross(offsets_mm, needle), axis=-1) < 2.5) & (offsets_mm @ needle < 8)
    return image_of(np.where(void, 0.02, contrast(values / np.percentile(values, 95)) * shading), ijk_to_ras)


def _shifted(motion: Motion, shift_mm: float, turn_deg: float, rng: np.random.Generator) -> Motion:
    shift, turn = (direction / np.linalg.norm(direction) for direction in rng.normal(size=(2, 3)))
    return motion.moved(shift_mm * shift, turn_deg * turn)


def _timed(action: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start_s = time.perf_counter()
    return action(*arguments, **options), time.perf_counter() - start_s


def _p95(errors_mm: np.ndarray) -> float:
    return float(np.percentile(errors_mm, 95))


def _slices(cases: list[tuple[Patient, Motion]]) -> Iterator[Figure]:
    inputs = [(p.volume, motion.slices(p.volume, noise=_NOISE), p.gland) for p, motion in cases]
    results, times_s = zip(*(_timed(register, *arguments) for arguments in inputs), strict=True)
    errors_mm = [_p95(motion.errors_mm(r.transform)) for r, (_, motion) in zip(results, cases, strict=True)]
    worst_mm, slowest_s = max(errors_mm), max(times_s)
    yield Figure(
        f"Three slices: error, worst of {len(cases)}", worst_mm, 0.9, "mm", "<= 0.8", worst_mm <= 0.8, "published"
    )
    yield Figure("Three slices: time, slowest", slowest_s, 40, "s", "< 1", slowest_s < 1, "published")
    thesis, thesis_s = _timed(register, *inputs[0], method="multi-slice")
    yield Figure("Three slices, first case: error", errors_mm[0], _p95(cases[0][1].errors_mm(thesis.attempt)), "mm")
    yield Figure("Three slices, first case: time", times_s[0], thesis_s, "s")


def _hard_slices(cases: list[tuple[Patient, Motion]], rng: np.random.Generator) -> Iterator[Figure]:
    errors_mm, covered = [], []
    for (patient, near), contrast in zip(cases, cycle(_CONTRASTS)):
        motion = _shifted(near, 20, 10, rng)
        slices = [spoiled(s, patient.centre_ras_mm, contrast) for s in motion.slices(patient.volume, noise=_NOISE)]
        if (result := register(patient.volume, slices, patient.gland)).valid:
            errors_mm.append(_p95(misses_mm := motion.errors_mm(result.transform)))
            covered.append(np.mean(misses_mm <= result.uncertainty_mm(motion.gland_points_ras_mm)))
    yield Figure("Hard cases: valid", 100 * len(errors_mm) / len(cases), None, "%")
    yield Figure("Hard cases: error, worst valid one", max(errors_mm, default=np.nan), None, "mm")
    yield Figure("Hard cases: points within their stated uncertainty", 100 * float(np.mean(covered)), None, "%")


def _sliding(cases: list[tuple[Patient, Motion]]) -> Iterator[Figure]:
    errors_mm, n_misled = [], 0
    for patient, motion in cases:
        gland = sitk.Resample(sitk.BinaryDilate(patient.gland, [4, 4, 1]), motion.transform, sitk.sitkNearestNeighbor)
        still = sitk.Cast(sitk.MaskNegated(patient.volume, gland), sitk.sitkFloat32)
        current = still + sitk.Mask(motion.image(patient.volume, noise=_NOISE), gland)
        errors_mm.append(_p95(motion.errors_mm(register(patient.volume, current, patient.gland).transform)))
        unmasked = register(patient.volume, current)  # its uncertainty is infinite unless it is valid
        n_misled += _p95(motion.errors_mm(unmasked.transform) / unmasked.uncertainty_mm(motion.gland_points_ras_mm)) > 1
    yield Figure(f"Sliding gland: error, worst of {len(cases)}", max(errors_mm), None, "mm")
    yield Figure("Sliding gland without a mask: valid beyond its uncertainty", n_misled, None, "", "0", not n_misled)


def _volumes(patient: Patient, motion: Motion) -> Iterator[Figure]:
    current, planned = motion.image(patient.volume, noise=_NOISE), motion.gland_points_ras_mm
    for name, mask in ("Volumes", patient.gland), ("Volumes without a mask", None):
        result, time_s = _timed(register, patient.volume, [current], mask)
        peer_mm = peer_s = None
        if find_spec("itk"):
            from BiometricNavLib.benchmarks.elastix import elastix

            now, peer_s = elastix(patient.volume, current, mask, planned)
            peer_mm = _p95(np.linalg.norm(now - motion.to_current(planned), axis=1))
        yield _beside_elastix(f"{name}: error", _p95(motion.errors_mm(result.transform)), peer_mm, "mm", 2)
        yield _beside_elastix(f"{name}: time", time_s, peer_s, "s", 10)


def _beside_elastix(name: str, ours: float, peer: float | None, unit: str, factor: int) -> Figure:
    target = f"<= 1/{factor} of the peer's"
    if peer is None:
        return Figure(name, ours, None, unit, target, None, "itk-elastix not installed: not measured")
    return Figure(name, ours, peer, unit, target, factor * ours <= peer, "itk-elastix")


def _real(first: Patient, repeat: Patient, sagittal: sitk.Image, planned: np.ndarray) -> Iterator[Figure]:
    def miss_mm(transform: sitk.Transform, start: np.ndarray, goal: np.ndarray) -> float:
        return _p95(np.linalg.norm(to_planning(transform, start) - goal, axis=1))

    forward, backward = (
        register(first.volume, repeat.volume, first.gland),
        register(repeat.volume, first.volume, repeat.gland),
    )
    now = forward.move(planned)
    yield Figure("Real pair: the gland's mean motion", float(np.linalg.norm(now - planned, axis=1).mean()), None, "mm")
    round_trip_mm = miss_mm(backward.transform, planned, now)
    yield Figure("Real pair: forward then backward", round_trip_mm, None, "mm", "<= 0.5", round_trip_mm <= 0.5)
    cuts = [repeat.volume[:, :, 10:11], repeat.volume[190:191], repeat.volume[:, 189:190]]
    from_slices = register(first.volume, cuts, first.gland).transform
    yield Figure("Real pair: three slices against the whole volume", miss_mm(from_slices, now, planned), None, "mm")
    direct, indirect = (register(patient.volume, sagittal, patient.gland) for patient in (first, repeat))
    there, verdict = to_current(direct.attempt, planned), "valid" if direct.valid and indirect.valid else "not valid"
    motion_mm = float(np.linalg.norm(there - planned, axis=1).mean())
    yield Figure(f"Real sagittal series ({verdict}): the gland's mean motion", motion_mm, None, "mm")
    yield Figure(
        "Real sagittal series: direct against by way of the repeat", miss_mm(indirect.attempt, there, now), None, "mm"
    )


def _wrong_patients(*patients: Patient) -> Figure:
    """The other's gland is put where the planned one is, so that only the anatomy differs."""
    verdicts = []
    for planned, other in patients, patients[::-1]:
        volume = sitk.Image(other.volume)
        volume.SetOrigin((volume.GetOrigin() + (planned.centre_ras_mm - other.centre_ras_mm) * FLIP).tolist())
        cuts = [volume[:, :, 9:10], volume[191:192], volume[:, 196:197]]
        choices = [[volume], cuts, *([cut] for cut in cuts)]
        verdicts += [register(planned.volume, current, planned.gland).valid for current in choices]
    return Figure(f"Wrong patient: taken as valid, of {len(verdicts)}", sum(verdicts), None, "", "0", not any(verdicts))
