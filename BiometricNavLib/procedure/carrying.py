"""Move each kind of content along a route, with the breath taken out before it and put in after it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates

from BiometricNavLib.geometry import posed
from BiometricNavLib.procedure.contents import Image, Line, Points, Pose, Surface
from BiometricNavLib.procedure.routes import Carried, Route

_PROBES_MM = 5.0 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
_FIELD_SPACING_MM = 1.5
_MOST_FIELD_NODES = 300_000


@dataclass(frozen=True, eq=False)
class Passage:
    """From an object's own coordinates to those at another time."""

    before: np.ndarray
    route: Route
    route_back: Route
    after: np.ndarray

    def carry(self, points: np.ndarray) -> Carried:
        carried = self.route.carry(posed(self.before, points))
        return carried._replace(ras_mm=posed(self.after, carried.ras_mm))

    def back(self, points: np.ndarray) -> np.ndarray:
        at_rest = self.route_back.carry(posed(np.linalg.inv(self.after), points)).ras_mm
        return posed(np.linalg.inv(self.before), at_rest)

    def matrix_near(self, point: np.ndarray) -> np.ndarray:
        """4 x 4. It holds everywhere if the route is linear."""
        centre, *ends = self.carry(point + _PROBES_MM).ras_mm
        matrix = np.eye(4)
        matrix[:3, :3] = np.subtract(ends[:3], ends[3:]).T / (2 * _PROBES_MM.max())
        matrix[:3, 3] = centre - matrix[:3, :3] @ point
        return matrix

    def pose_near(self, point: np.ndarray) -> np.ndarray:
        """The same, without stretch or shear. NaN if the point cannot be carried."""
        matrix = self.matrix_near(point)
        if np.isfinite(matrix).all():
            centre, (left, _, right) = posed(matrix, point), np.linalg.svd(matrix[:3, :3])
            matrix[:3, :3] = left @ right
            matrix[:3, 3] = centre - matrix[:3, :3] @ point
        return matrix


def anchors(content: Any) -> np.ndarray:
    """(points, 3): what is carried, and where uncertainty and disagreement are judged."""
    match content:
        case Points():
            return content.ras_mm
        case Line():
            return np.array([content.entry_ras_mm, content.tip_ras_mm])
        case Surface():
            return content.vertices_ras_mm
        case Pose():
            return content.to_ras[None, :3, 3]
    return posed(content.ijk_to_ras, (np.array([content.pixels.shape[::-1]]) - 1) / 2)


def moved(content: Any, passage: Passage, anchors_ras_mm: np.ndarray) -> Any:
    """`anchors_ras_mm` are its anchors, already carried."""
    match content:
        case Points():
            return replace(content, ras_mm=anchors_ras_mm)
        case Line():
            return Line(anchors_ras_mm[0], anchors_ras_mm[1], content.label)
        case Surface():
            return replace(content, vertices_ras_mm=anchors_ras_mm)
        case Pose():
            return Pose(passage.pose_near(anchors(content)[0]) @ content.to_ras)
    if passage.route.is_linear:
        return Image(content.pixels, passage.matrix_near(anchors(content)[0]) @ content.ijk_to_ras)
    return _resampled(content, passage)


def backward_field(
    passage: Passage, ijk_to_ras: np.ndarray, shape: tuple[int, ...], spacing_mm: float, most_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Displacements (slices, rows, columns, 3) back to the object's own coordinates, and the geometry of their lattice.

    It covers a grid at the later time. They are NaN where a deformation has no inverse.
    """
    size = np.array(shape[::-1])
    extent_mm = np.maximum(size * np.linalg.norm(ijk_to_ras[:3, :3], axis=0), spacing_mm)
    counts = np.ceil(extent_mm / max(spacing_mm, (extent_mm.prod() / most_nodes) ** (1 / 3))).astype(int) + 1
    node_to_ijk = np.diag([*(size / (counts - 1)), 1])
    node_to_ijk[:3, 3] = -0.5
    node_to_ras = ijk_to_ras @ node_to_ijk
    nodes = posed(node_to_ras, np.indices(counts[::-1]).reshape(3, -1).T[:, ::-1])
    return (passage.back(nodes) - nodes).reshape(*counts[::-1], 3), node_to_ras


def cut(image: Image, passage: Passage | None, ijk_to_ras: np.ndarray, shape: tuple[int, ...]) -> Image:
    """Its magnitudes, carried onto one slice of (rows, columns). Without a passage it stays where it is."""
    places = posed(ijk_to_ras, np.indices((1, *shape)).reshape(3, -1).T[:, ::-1])
    kji = posed(np.linalg.inv(image.ijk_to_ras), passage.back(places) if passage else places)[:, ::-1]
    magnitudes = np.abs(image.pixels.astype(np.result_type(image.pixels, np.float32)))
    return Image(map_coordinates(magnitudes, np.nan_to_num(kji, nan=-1).T, order=1).reshape(1, *shape), ijk_to_ras)


def _resampled(image: Image, passage: Passage) -> Image:
    """On its own grid, moved rigidly with its centre. What the image did not cover is 0."""
    import SimpleITK as sitk  # noqa: N813

    from BiometricNavLib.registration.images import image_of
    from BiometricNavLib.registration.points import FLIP

    ijk_to_ras = passage.pose_near(anchors(image)[0]) @ image.ijk_to_ras
    field, node_to_ras = backward_field(passage, ijk_to_ras, image.pixels.shape, _FIELD_SPACING_MM, _MOST_FIELD_NODES)
    field_lps = np.nan_to_num(field, nan=1e6) * FLIP
    transform = sitk.DisplacementFieldTransform(
        sitk.Compose([image_of(field_lps[..., n], node_to_ras) for n in range(3)])
    )
    pixels = image.pixels.astype(np.result_type(image.pixels, np.float32))
    resampled = sitk.Resample(image_of(pixels, image.ijk_to_ras), image_of(pixels, ijk_to_ras), transform)
    return Image(sitk.GetArrayFromImage(resampled), ijk_to_ras)
