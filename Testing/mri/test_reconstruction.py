from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from BiometricNavLib.errors import InputError
from BiometricNavLib.mri.reconstruction import reconstruct
from BiometricNavLib.signals import Readout

PLANE = np.eye(4)
PLANE[:3] = np.column_stack([Rotation.from_rotvec([0.4, -0.7, 1.1]).as_matrix(), [12, -30, 44]])


def point_readouts(rows, columns, read_mm, phase_mm, coils=(1,)):
    """A point at (read_mm, phase_mm) from the plane's centre, in pixels 2 mm wide and 3 mm high."""
    along = np.exp(-2j * np.pi * (np.arange(columns) - columns // 2) * read_mm / (2 * columns))
    across = np.exp(-2j * np.pi * (np.arange(rows) - rows // 2) * phase_mm / (3 * rows))
    return [
        Readout(np.outer(coils, along * across[line]), line, 100 + line, None, line, 2 * columns, PLANE)
        for line in range(rows)
    ]


@given(st.integers(4, 17), st.integers(4, 17), st.randoms())
def test_a_point_lands_on_its_ras_position_at_any_size_and_line_order(rows, columns, random):
    row, column = random.randrange(rows), random.randrange(columns)
    read_mm, phase_mm = 2 * (column - (columns - 1) / 2), 3 * (row - (rows - 1) / 2)
    readouts = point_readouts(rows, columns, read_mm, phase_mm)
    random.shuffle(readouts)
    image = reconstruct(readouts, slice_mm=5, phase_field_of_view_mm=3 * rows)
    assert image.pixels[0, row, column] == pytest.approx(np.sqrt(rows * columns), abs=1e-4)
    assert image.ijk_to_ras @ [column, row, 0, 1] == pytest.approx(PLANE @ [read_mm, phase_mm, 0, 1])
    assert image.ijk_to_ras[:, 2] == pytest.approx(5 * PLANE[:, 2])
    assert image.source_time_s == 100 + rows // 2


def test_coils_combine_as_the_root_sum_of_squares():
    image = reconstruct(point_readouts(5, 5, 0, 0, coils=(3, 4j)), slice_mm=5)
    assert image.pixels.shape == (1, 5, 5)
    assert image.pixels[0, 2, 2] == pytest.approx(25)


def test_an_unknown_plane_must_be_given():
    readouts = [replace(readout, plane_to_ras=None) for readout in point_readouts(5, 5, 0, 0)]
    with pytest.raises(InputError, match="which plane"):
        reconstruct(readouts, slice_mm=5)
    assert reconstruct(readouts, slice_mm=5, plane_to_ras=np.eye(4)).ijk_to_ras[:3, 3] == pytest.approx([-4, -4, 0])


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"line": None}, "every line"), ({"line": 3}, "every line"), ({"field_of_view_mm": 7}, "the same")],
)
def test_readouts_that_are_not_one_image_are_refused(change, cause):
    first, *rest = point_readouts(5, 5, 0, 0)
    with pytest.raises(InputError, match=cause):
        reconstruct([replace(first, **change), *rest], slice_mm=5)
