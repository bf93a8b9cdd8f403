"""Motions whose truth is known, and records of an organ that breathes."""

from dataclasses import replace
from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

import BiometricNavLib as bn
from BiometricNavLib.procedure.cine_result import CINE, CineResult, key_of
from BiometricNavLib.procedure.contents import Image, Line, Points, Surface
from BiometricNavLib.procedure.keeper import Keeper
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.signals import Echo

FLIP = np.array([-1, -1, 1])
TARGETS = np.array([[5.0, -8, 3], [-10, 4, -6]])
ECHOES = gaussian_filter1d(np.random.default_rng(0).normal(size=(24, 512)), 2, axis=0)
GRID = np.array([[2.0, 0, 0, -31], [0, 2, 0, -29], [0, 0, 2, -27], [0, 0, 0, 1]])


def rigid(shift=(0, 0, 0), turn_deg=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix(), shift
    return matrix


def through(matrix, points):
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


def by_itk(transform, ras_mm):
    return np.array([transform.TransformPoint(point) for point in (ras_mm * FLIP).tolist()]) * FLIP


def deformation(seed, size_mm=3.0, kind="spline"):
    """From later to earlier points, as a registration gives it."""
    rng = np.random.default_rng(seed)
    domain = sitk.Image([25, 21, 23], sitk.sitkUInt8)
    domain.SetSpacing([5, 6, 5])
    domain.SetDirection(rigid(turn_deg=(0, 10, 20))[:3, :3].ravel().tolist())
    domain.SetOrigin((-np.array(domain.TransformIndexToPhysicalPoint([12, 10, 11]))).tolist())
    warp = sitk.BSplineTransformInitializer(domain, [4, 5, 3])
    warp.SetParameters(rng.normal(0, size_mm, warp.GetNumberOfParameters()).tolist())
    if kind == "field":
        grid = domain.GetSize(), domain.GetOrigin(), domain.GetSpacing(), domain.GetDirection()
        warp = sitk.DisplacementFieldTransform(sitk.TransformToDisplacementField(warp, sitk.sitkVectorFloat64, *grid))
    turn = sitk.Euler3DTransform([1, 2, 3], *rng.normal(0, 0.08, 3).tolist(), rng.normal(0, 3, 3).tolist())
    return sitk.CompositeTransform([warp, turn])


@cache
def a_table(reference_mm=0.0, direction="S"):
    table = bn.train(ECHOES, np.arange(24.0), sample_rate_hz=100e6, method="thesis")
    quality = replace(table.quality, cross_validated_error_mm=0.1)
    axes = direction and bn.MotionAxes.along(direction)
    return replace(table, reference_mm=np.array([reference_mm]), axes=axes, quality=quality)


def breath_mm(time_s):
    return -12 * np.sin(np.pi * np.asarray(time_s) / 4) ** 4


def breathe(writer, start_s, end_s, reference_mm=0.0, lost=(0, 0), direction="S"):
    """Track at 20 Hz with a new table, whose numbers are offset by its reference. Returns the table's id."""
    zero_s, table = -writer.offset_s, a_table(reference_mm, direction)
    table_id = writer.add_version("table", "mapping table", table.to_bytes(), zero_s + start_s - 1e-3)
    for time_s in np.arange(start_s, end_s, 0.05):
        valid = not lost[0] <= time_s < lost[1]
        position = np.array([reference_mm + breath_mm(time_s) if valid else np.nan])
        row = PositionRow(table_id, valid, position, 0.9 if valid else 0.2, 0.0, 0.0, None, False)
        writer.add_echo(Echo(np.zeros(4, np.int16), zero_s + time_s - 1e-6), row)
    return table_id


def breathe_with_cine(writer):
    """Three bins, whose pixels are their numbers, at 0, -6 and -12 mm. It turns a degree for each 2 mm."""
    trained = bn.train(ECHOES, np.outer(np.arange(24), [1, 0, -0.5]), sample_rate_hz=100e6, method="thesis")
    axes = bn.MotionAxes(np.diag([1.0, 1, 0]), np.diag([0, 0, np.pi / 180]), np.zeros(3))
    table = replace(trained, reference_mm=np.zeros(3), axes=axes, in_plane=True)
    bins, fitted = np.arange(3.0)[:, None, None] * np.ones((4, 4)), np.outer([0, -6, -12], [1, 0, -0.5])
    none = np.zeros(0)
    cine = CineResult(
        bins, np.ones(3), none, fitted, fitted, none, bins, bins, np.eye(4), none, none, none, key_of(table)
    )
    writer.add_version(*CINE, cine.to_bytes(), -writer.offset_s)
    table_id = writer.add_version("table", "mapping table", table.to_bytes(), -writer.offset_s)
    for time_s in (1, 2, 3):
        row = PositionRow(table_id, time_s < 3, breath_mm(time_s) * np.array([1, 0, -0.5]), 0.9, 0, 0, None, False)
        writer.add_echo(Echo(np.zeros(4, np.int16), time_s - 1e-3 - writer.offset_s), row)


def blob(centre_mm, brightness=100):
    places = through(GRID, np.indices((28, 30, 32)).T.transpose(2, 1, 0, 3)[..., ::-1])
    return Image(brightness * np.exp(-np.sum((places - centre_mm) ** 2, axis=-1) / 18), GRID)


def write_biopsy(path):
    """Volumes at 10, 20 and 30 s, chained by deformations. The needle of 20 s is 2 mm across and 1 mm beyond "apex".

    Returns where the targets truly are at each.
    """
    keeper, truth = Keeper.create(path), {30: TARGETS}
    for time_s, kind in ((20, "field"), (10, "spline")):
        warp = deformation(time_s, kind=kind)
        truth[time_s] = by_itk(warp, truth[time_s + 10])
        keeper.keep_registration(time_s, time_s + 10, warp, uncertainty_mm=0.3, approved=True)
    for time_s, points in truth.items():
        keeper.keep("volume", blob(points[0], time_s), original_s=time_s)
    keeper.keep("plan", Points(truth[10], ("apex", "<b>$\\x$ 肝 \udce9")), original_s=10, role="planned")
    keeper.keep("gland", Surface([*truth[10], [0, 0, 0]], [[0, 1, 2]]), original_s=10)
    tip = np.add(truth[20][0], [2, 0, 1])
    keeper.keep("needle", Line(tip - [0, 0, 40], tip, "apex"), original_s=20, role="actual")
    return truth
