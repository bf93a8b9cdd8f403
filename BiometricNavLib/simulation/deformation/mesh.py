"""A ball of tetrahedra in concentric shells, one of which lies on the gland's surface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from skfem import MeshTet

BODY_RADIUS_MM = 40.0
_LEAST_COVER_MM = 12.0
_GLAND_SHELLS = 5 / 8


@dataclass(frozen=True, eq=False)
class BodyMesh:
    """In RAS millimetres from the gland's centre. Gland and body share their interface's nodes, which ties them."""

    tetrahedra: MeshTet
    in_gland: np.ndarray
    """(elements,)"""
    shell: np.ndarray
    """(nodes,): from 0 at the centre to 1 on the body's surface."""
    radius_mm: float

    @property
    def nodes_mm(self) -> np.ndarray:
        return self.tetrahedra.p.T

    @property
    def gland_nodes(self) -> np.ndarray:
        return self.shell <= _GLAND_SHELLS


def body_mesh(gland_radius_mm: Callable[[np.ndarray], np.ndarray], refinements: int = 4) -> BodyMesh:
    """Mesh the thesis's 80 mm sphere, or a larger one if the gland needs it, with 8 ** (refinements + 1) elements.

    `gland_radius_mm` gives the distance to the gland's surface along (n, 3) unit vectors.
    """
    octahedron = _octahedron(refinements)
    shell = np.abs(octahedron.p).sum(axis=0)
    # The sine spreads the nodes of each face nearly evenly over the sphere.
    directions = np.sin(np.pi / 2 * octahedron.p.T / np.maximum(shell, 1e-9)[:, None])
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-9)
    surface_mm = np.zeros(len(shell))
    surface_mm[shell > 0] = gland_radius_mm(directions[shell > 0])
    radius_mm = max(BODY_RADIUS_MM, surface_mm.max() + _LEAST_COVER_MM)
    inner, outer = np.minimum(shell / _GLAND_SHELLS, 1), np.maximum(shell - _GLAND_SHELLS, 0) / (1 - _GLAND_SHELLS)
    nodes_mm = directions * (inner * surface_mm + outer * (radius_mm - surface_mm))[:, None]
    in_gland = shell[octahedron.t].mean(axis=0) < _GLAND_SHELLS
    return BodyMesh(MeshTet(np.ascontiguousarray(nodes_mm.T), octahedron.t), in_gland, shell, radius_mm)


@cache
def _octahedron(refinements: int) -> MeshTet:
    """Each of its elements lies between two neighbouring values of |x| + |y| + |z|."""
    corners = np.hstack([np.zeros((3, 1)), np.eye(3), -np.eye(3)])
    octants = [(0, x, y, z) for x in (1, 4) for y in (2, 5) for z in (3, 6)]
    return MeshTet(corners, np.ascontiguousarray(np.transpose(octants))).refined(refinements)
