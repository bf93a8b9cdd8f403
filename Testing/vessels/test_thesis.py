"""The method as printed, the older methods, and the simulator."""

import numpy as np
import pytest
from sklearn.svm import SVC

import BiometricNavLib as bn
from BiometricNavLib.benchmarks.vessel_figures import Artery
from BiometricNavLib.benchmarks.vessels import branch_cnr, widths_px
from BiometricNavLib.simulation.angiogram import AngiogramSettings, simulate_angiogram
from BiometricNavLib.simulation.contrast_flow import dilution, motion_impulse
from BiometricNavLib.vessels import classic, svm
from BiometricNavLib.vessels.enhance import vessel_roadmap
from BiometricNavLib.vessels.measures import cnr
from BiometricNavLib.vessels.settings import METHODS
from Testing.vessels.runs import gamma_variate, make_run

CURVE = gamma_variate(np.arange(16) / 2 - 1)


def test_the_linear_svm_is_the_matched_filter_scaled_to_plus_and_minus_one():
    anatomy = np.linspace(-2, 2, 41)[:, None] + np.zeros(16)
    series, labels = np.vstack([anatomy + CURVE, anatomy]), np.repeat([1, -1], 41)
    machine = svm.train(np.zeros((82, 2)), series, labels, gamma=0, c=1e3)
    frames = np.random.default_rng(0).normal(size=(16, 6, 7))
    expected = 2 * classic.matched_filter(frames, CURVE) / classic.matched_filter(CURVE, CURVE) - 1
    np.testing.assert_allclose(machine.image(frames, 1.0), expected, atol=0.01)


@pytest.mark.parametrize("gamma", [0, 0.15, 5])
def test_the_image_is_the_solvers_own_decision_function(gamma):
    rng = np.random.default_rng(1)
    frames, points = rng.normal(size=(8, 70, 90)), rng.integers(0, 70, (120, 2))
    labels = np.sign(rng.normal(size=120))
    vectors = np.column_stack([np.argwhere(np.ones((70, 90))) / 10, frames.reshape(8, -1).T])
    training = vectors[points @ [90, 1]]

    def kernel(x, z):
        return np.exp(-gamma * ((x[:, None, :2] - z[:, :2]) ** 2).sum(axis=2)) * (x[:, 2:] @ z[:, 2:].T)

    solver = SVC(kernel=kernel, C=len(training) / (training[:, 2:] ** 2).sum()).fit(training, labels)
    machine = svm.train(training[:, :2], training[:, 2:], labels, gamma)
    np.testing.assert_allclose(machine.image(frames, 0.1).ravel(), solver.decision_function(vectors), atol=2e-3)


def test_automatic_samples_lie_on_the_axis_and_ignore_specks():
    frames = np.zeros((16, 40, 60))
    frames[:, 18:23] = 30 * CURVE[:, None, None]
    frames[7, 5, 5] = frames[9, 30:32, 40] = 99
    points = svm.vessel_samples(frames, 2, 30, np.random.default_rng(0))
    assert set(points[(points[:, 1] > 3) & (points[:, 1] < 56), 0]) == {20}
    assert len(points) >= 50


def test_the_older_methods_by_hand():
    frames = np.array([1.0, 3, 9, 6, 2])[:, None]
    assert classic.subtraction(frames, 2, 3) == 4
    assert classic.peak_opacification(frames, 2) == 7
    assert classic.recursive_filter(np.array([[0.0], [12], [0]]), np.arange(3), 1, 1, 3) == 12 / 2 - 12 / 4
    assert classic.matched_filter(frames, np.array([0, 0, 1, 0, 0])) == pytest.approx(4.8 / np.sqrt(0.8))
    later = np.roll(CURVE, 3)
    assert classic.approximate_matched_filter(later[:, None], CURVE) == pytest.approx(later.std() * 4, rel=0.01)
    assert cnr([9, 15], [-4, 4]) == 12 / 5


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("sign", [-1, 1])
def test_each_named_method_shows_vessels_bright(method, sign):
    run = make_run(size=(48, 64), sign=sign, noise=2, tubes=[(0.5, 6, 30, 0)])
    assert run.cnr(bn.enhance_vessels(run.frames, method=method)) > 4


def test_the_svm_takes_the_users_samples():
    run = make_run(size=(48, 64), noise=2, tubes=[(0.5, 6, 30, 0)])
    samples = vessel_roadmap(run.frames, method="svm", add=[(3, 4)], remove=[(24, 30)]).vessel_samples
    assert [3, 4] in samples.tolist()
    assert np.hypot(*(samples - (24, 30)).T).min() > 5


def test_the_dilution_curve_solves_the_convection_dispersion_equation():
    z, t, step = np.array([[8.0], [40], [90]]), np.array([1.0, 2.5, 4, 7]), 1e-3
    ahead, here, behind = (dilution(z + move, t) for move in (step, 0, -step))
    rate = (dilution(z, t + step) - dilution(z, t - step)) / (2 * step)
    np.testing.assert_allclose(
        rate, 84 * (ahead - 2 * here + behind) / step**2 - 17 * (ahead - behind) / (2 * step), atol=1e-4
    )
    np.testing.assert_allclose(dilution(0, [-1, 0.1, 2.9, 3.1]), [0, 1, 1, 0], atol=1e-9)
    np.testing.assert_allclose(dilution(z, np.arange(0, 60, 0.01)).sum(axis=1) / 100, 3, rtol=1e-3)
    np.testing.assert_allclose(motion_impulse(np.array([6, 8, 9.5, 11, 12])), [0, 0.5, 1, 0.5, 0], atol=1e-3)


def test_the_figures_rank_the_methods_as_the_thesis_does():
    artery = Artery()
    still = {name[:3].strip(","): ratios.mean() for name, ratios in artery.stacking_cnr().items()}
    assert still["MAT"] > still["AMF"] > still["REC"] > still["MO"] > still["REF"]
    assert 0.88 * still["MAT"] < artery.svm_cnr().mean() < still["MAT"]
    assert artery.svm_cnr(1e-2).mean() > max(artery.svm_cnr(1e-5).mean(), artery.svm_cnr(10).mean())
    assert (
        artery.svm_cnr(moving=True).mean() > 1.45 * artery.stacking_cnr(moving=True)["AMF, approximate matched"].mean()
    )
    assert 1e-4 < artery.default_c < 1e-3


@pytest.mark.parametrize("seed", [0, 101], ids=["usual", "the trunk runs along the edge of the spine"])
def test_the_default_recovers_the_simulated_tree_through_motion(seed):
    run = simulate_angiogram(AngiogramSettings(impulse=10, displacement_px=2, seed=seed))
    assert np.diff(run.frames[:8], axis=0).std() == pytest.approx(6 * np.sqrt(2), rel=0.02)
    image = bn.enhance_vessels(run.frames)
    assert branch_cnr(run, image) > 3 * branch_cnr(run, classic.peak_opacification(-1.0 * run.frames, 8))
    stenosis, trunk, *_ = widths = widths_px(run, image)
    np.testing.assert_allclose(widths, widths_px(run, run.depth), atol=0.5)
    assert stenosis / trunk == pytest.approx(0.5, abs=0.06)
