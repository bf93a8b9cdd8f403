"""An analytic texture and an analytic motion, so that no image is made by the code under test, or interpolated."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

CENTRE = np.array([20.0, -35.0, 60.0])
"""LPS, as is everything here."""
OBLIQUE = Rotation.from_euler("xz", [18, -12], degrees=True).as_matrix()
PLANES = [OBLIQUE[:, order] for order in ([0, 1, 2], [1, 2, 0], [0, 2, 1])]
RAS = np.array([-1, -1, 1])
POINTS = CENTRE + np.random.default_rng(0).uniform(-9, 9, (40, 3))


def tissue(seed=0):
    rng = np.random.default_rng(seed)
    waves, phases = rng.normal(0, 0.25, (3, 24)).astype(np.float32), rng.uniform(0, 7, 24).astype(np.float32)
    return lambda points: 300 + 150 * np.tanh(np.sin(points.astype(np.float32) @ waves + phases).sum(axis=-1) / 5)


def motion(shift=(3, -2, 2), turn_deg=(2, 0, -2), bump_mm=2.5):
    """From current to planning points."""
    turn = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix()

    def to_planning(points):
        offsets = (points - CENTRE - shift) @ turn
        push = np.exp(-np.square(offsets - [0, 12, 0]).sum(axis=-1, keepdims=True) / (2 * 16**2))
        return CENTRE + offsets + push * [0, bump_mm, 0]

    return to_planning


def scan(values_at, size=(56, 56, 28), spacing=(1.4, 1.4, 2.5), axes=OBLIQUE, centre=CENTRE):
    steps = axes * spacing
    origin = centre - steps @ (np.array(size) - 1) / 2
    image = sitk.GetImageFromArray(values_at(origin + np.moveaxis(np.indices(size[::-1])[::-1], 0, -1) @ steps.T))
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing)
    image.SetDirection(axes.ravel().tolist())
    return image


def slices(values_at, planes=PLANES, centre=CENTRE):
    return [scan(values_at, (80, 72, 1), (1.2, 1.3, 3), axes, centre) for axes in planes]


def gland(centre=CENTRE, **grid):
    return scan(lambda points: (np.linalg.norm(points - centre, axis=-1) < 16).astype(np.uint8), **grid)


def moved(to_planning, values_at=None):
    return lambda points: (values_at or tissue())(to_planning(points))


def miss_mm(transform, to_planning, points=POINTS):
    found = np.array([transform.TransformPoint(point) for point in points.tolist()])
    return np.linalg.norm(found - to_planning(points), axis=1).max()
