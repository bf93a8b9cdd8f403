"""A probe presses on a gland within a body: linear elasticity, with the materials of Lasso 2011, 3.4.5.1.2."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import cg
from skfem import Basis, BilinearForm, ElementTetP1, LinearForm
from skfem.models.elasticity import lame_parameters

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import InputError
from BiometricNavLib.geometry import direction_ras
from BiometricNavLib.simulation.deformation.mesh import BodyMesh

GLAND_KPA, BODY_KPA, POISSON_RATIO = 21.0, 15.0, 0.4
_PROBE_RADIUS_MM, _PROBE_LENGTH_MM = 10.0, 30.0
_FIXED_CAP = 0.4
"""The body's surface is held where it is further anterior than this fraction of its radius. The thesis gives no
size; with this one, turning the force sideways about doubles the dislocation, as it reports."""


@dataclass(frozen=True)
class Load:
    """The probe's push, from behind the middle of the gland."""

    direction: str | ArrayLike = "A"
    force_n: float = 3.0
    largest_mm: float | None = None
    """If given, the force is scaled until the gland's largest displacement is this."""

    def __post_init__(self) -> None:
        direction_ras(self.direction)
        positive_number("force_n", self.force_n)
        if self.largest_mm is not None:
            positive_number("largest_mm", self.largest_mm)


def random_load(rng: np.random.Generator) -> Load:
    """A mostly anterior push. The sizes are those at which 30 give the dislocation of the thesis's table 3-6."""
    right, superior = rng.normal(0, 0.15, 2)
    return Load((right, 1, superior), largest_mm=rng.uniform(2.0, 7.0))


def press(mesh: BodyMesh, load: Load) -> np.ndarray:
    """(nodes, 3) displacements in millimetres. The force is spread evenly over the body's part of the probe."""
    nodes_mm = mesh.nodes_mm
    behind = mesh.gland_nodes & (np.hypot(nodes_mm[:, 0], nodes_mm[:, 2]) < 4)
    axis_mm = nodes_mm[behind, 1].min() - _PROBE_RADIUS_MM

    @LinearForm
    def probe(test: np.ndarray, at: Any) -> np.ndarray:
        right, anterior, superior = at.x
        within = (np.hypot(right, anterior - axis_mm) < _PROBE_RADIUS_MM) & (abs(superior) < _PROBE_LENGTH_MM / 2)
        return test * within * ~mesh.in_gland[:, None]

    share = probe.assemble(Basis(mesh.tetrahedra, ElementTetP1()))
    forces_n = np.outer(share / share.sum(), load.force_n * direction_ras(load.direction))
    fixed = (mesh.shell == 1) & (nodes_mm[:, 1] > _FIXED_CAP * mesh.radius_mm)
    moved_mm = equilibrium(mesh, forces_n, fixed, np.zeros_like(nodes_mm))
    if load.largest_mm is not None:
        moved_mm *= load.largest_mm / np.linalg.norm(moved_mm[mesh.gland_nodes], axis=1).max()
    return moved_mm


def equilibrium(mesh: BodyMesh, forces_n: np.ndarray, fixed: np.ndarray, prescribed_mm: np.ndarray) -> np.ndarray:
    """(nodes, 3) displacements under (nodes, 3) forces, where the `fixed` nodes have the prescribed ones."""
    stiffness, free = _stiffness(mesh), np.tile(~fixed, 3)
    moved_mm = np.where(free, 0.0, prescribed_mm.T.ravel())
    rows = stiffness[free]
    matrix = rows[:, free]
    moved_mm[free], unconverged = cg(
        matrix, forces_n.T.ravel()[free] - rows @ moved_mm, rtol=1e-6, M=sparse.diags(1 / matrix.diagonal())
    )
    if unconverged:
        raise InputError("The finite elements found no equilibrium: is the gland one compact piece?")
    return moved_mm.reshape(3, -1).T


def _stiffness(mesh: BodyMesh) -> sparse.csr_matrix:
    """In newtons a millimetre, ordered by component and then by node.

    With one Poisson ratio throughout, each block is a sum of scalar forms, which assemble several times faster than
    the vector form.
    """
    basis = Basis(mesh.tetrahedra, ElementTetP1(), intorder=1)
    young_mpa = np.where(mesh.in_gland, GLAND_KPA, BODY_KPA)[:, None] / 1000
    lame, shear = lame_parameters(1.0, POISSON_RATIO)

    def gradients(i: int, j: int) -> sparse.csr_matrix:
        return BilinearForm(lambda trial, test, _: young_mpa * test.grad[i] * trial.grad[j]).assemble(basis)

    parts = [[gradients(i, j) for j in range(3)] for i in range(3)]
    laplacian = sum(parts[i][i] for i in range(3))
    blocks = [[lame * parts[i][j] + shear * parts[j][i] for j in range(3)] for i in range(3)]
    return sparse.bmat(blocks, "csr") + shear * sparse.block_diag([laplacian] * 3, "csr")
