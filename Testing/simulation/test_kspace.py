import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from BiometricNavLib.simulation.anatomy import PHANTOMS
from BiometricNavLib.simulation.kspace import SliceEncoder, bore_weight
from BiometricNavLib.simulation.solids import Layer, Phantom, ellipsoid

BUILT = {name: build() for name, build in PHANTOMS.items()}


def pose(rotation_vector, centre_mm):
    return np.block([[Rotation.from_rotvec(rotation_vector).as_matrix(), np.c_[centre_mm]], [np.eye(4)[3]]])


def signal_at(phantom, points_ras_mm, organ_to_ras):
    """Paint the layers point by point."""
    frames = [points_ras_mm, (points_ras_mm - organ_to_ras[:3, 3]) @ organ_to_ras[:3, :3]]

    def inside(shape, moves):
        unit = (frames[moves] - shape.centre_ras_mm) @ np.linalg.inv(shape.axes_ras_mm).T
        return np.einsum("...i,...i", unit, unit) < 1

    signal = np.zeros(points_ras_mm.shape[:-1])
    for layer in phantom.layers:
        depth = sum(inside(part, layer.moves) for part in layer.parts)
        assert depth.max() <= 7
        signal[(depth > 0) & (inside(layer.within, layer.within_moves) if layer.within else True)] = layer.signal
    return signal


@given(st.sampled_from(sorted(BUILT)), st.integers(0, 10**6))
def test_rays_meet_the_tissue_that_painting_points_gives(name, seed):
    rng = np.random.default_rng(seed)
    grid = pose(rng.normal(0, 2, 3), rng.normal([0, 0, 20], 15)) * [1, 0.1, 1, 1]
    grid[:, 3] -= 1500 * grid[:, 1]
    organ = pose(rng.normal(0, 0.1, 3), rng.normal(0, 10, 3))
    rays = np.array([rng.uniform(-100, 100, 30), rng.uniform(-10, 10, 30), np.ones(30)])
    found = BUILT[name].boundaries(grid, organ, rays, 3000)
    changes = np.zeros((30, 3001))
    np.add.at(changes, (found.ray, found.step), found.change)
    steps = np.arange(0, 3000, 20)
    points = np.stack(np.broadcast_arrays(rays[0, :, None], steps + 0.5, rays[1, :, None], 1), -1) @ grid[:3].T
    wrong = np.abs(changes.cumsum(axis=1)[:, steps] - signal_at(BUILT[name], points, organ)) > 1e-9
    assert wrong.sum() <= 1  # A point may lie within rounding of a surface.


@pytest.mark.parametrize("line", [32, 35, 20])
def test_a_ball_within_the_slice_has_its_analytic_spectrum(line):
    centre_mm, radius_mm = np.array([31.0, -12, 18]), 9
    plane = pose([0.5, -0.9, 0.3], [0, 0, 0])
    plane[:3, 3] = centre_mm - plane[:3, :2] @ [7.3, -11.1]
    ball = Phantom([Layer(1, [ellipsoid((0, 0, 0), [radius_mm] * 3)])], (0, 0, 0))
    samples = SliceEncoder(ball, 64, 64, 20).line(plane, pose([0, 0, 0], centre_mm), line)

    k = np.column_stack([np.arange(64) - 32, np.full(64, line - 32)]) * 2 * np.pi / 64
    field = np.angle(bore_weight(centre_mm + np.eye(3)) / bore_weight(centre_mm - np.eye(3))) / 2
    x = radius_mm * np.linalg.norm(k @ plane[:3, :2].T - field, axis=1)
    spectrum = 4 * np.pi * radius_mm**3 * (np.sin(x) - x * np.cos(x)) / x**3 * np.exp(-1j * k @ [7.3, -11.1])
    peak = 4 / 3 * np.pi * radius_mm**3 / (20 * 64)
    assert np.abs(samples - spectrum * bore_weight(centre_mm) / (20 * 64)).max() < 0.03 * peak


def test_an_oblique_liver_slice_matches_a_dense_sum_over_points():
    plane, organ = pose([1.2, 0.3, -0.4], [30, 5, -10]), pose([0, 0.1, 0], [2, 3, -17])
    encoder = SliceEncoder(BUILT["liver"], 48, 240, 8)
    kspace = np.array([encoder.line(plane, organ, line) for line in range(48)])

    along_mm = (np.arange(192) - 95.5) * 1.25
    grid = np.stack(np.meshgrid(along_mm, along_mm, (np.arange(4) - 1.5) * 2, [1]), -1)[:, :, :, 0]
    points = grid @ plane[:3].T
    dense = (signal_at(BUILT["liver"], points, organ) * bore_weight(points)).mean(axis=2)
    waves = np.exp(-2j * np.pi * np.outer(np.arange(48) - 24, along_mm) / 240) / 4
    seen, truth = (
        np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(k)))[5:-5, 5:-5] for k in (kspace, waves @ dense @ waves.T / 48)
    )
    assert np.linalg.norm(seen - truth) < 0.04 * np.linalg.norm(truth)


def test_shading_and_phase_stay_with_the_bore_when_the_plane_follows_the_organ():
    encoder = SliceEncoder(BUILT["gel"], 64, 128, 4)
    rest, move = pose([1.4, 0.2, 0], [0, 0, 35]), pose([0, 0, 0], [4, -9, -60])
    before, after = (
        np.fft.ifft2(np.fft.ifftshift([encoder.line(organ @ rest, organ, line) for line in range(64)]))[0, 0]
        for organ in (np.eye(4), move)
    )
    expected = bore_weight((move @ rest)[:3, 3]) / bore_weight(rest[:3, 3])
    assert abs(np.angle(expected)) > 0.2
    assert after / before == pytest.approx(expected, abs=0.005)
