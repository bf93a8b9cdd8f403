import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, ndimage

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.bioheat import BioheatSolver, Spot, ThermalTissue, Vessel
from BiometricNavLib.simulation.heated_series import Focus, heated_series, varied_tissue

RAD_PER_C = -0.0401 * 1.17  # At 1.5 T and 11.7 ms.


def test_a_round_source_follows_the_closed_form():
    solver = BioheatSolver(ThermalTissue(0.14), (41, 41, 41), (1, 1, 1))
    solver.advance(60, [Spot(2, (1.5, 1.5, 1.5))])
    expected_c = 2 * 1.5**2 / 0.14 * (1 - 1.5 / np.sqrt(1.5**2 + 2 * 0.14 * 60))
    assert solver.rise_c[20, 20, 20] == pytest.approx(expected_c, rel=1e-4)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(0.05, 0.3), st.floats(0, 0.05), st.floats(-0.3, 0.3))
def test_a_moving_elongated_source_follows_greens_function(diffusivity, perfusion, speed):
    sigma, point = np.array([1.3, 2.5, 3.0]), np.array([2, -1, 1])
    solver = BioheatSolver(ThermalTissue(diffusivity, perfusion), (29, 29, 29), (1, 1, 1))
    solver.follow(0, 10, lambda time_s: [Spot(1, (2.5, 1.3, 3), (speed * time_s, 0, 0), np.pi / 2)])
    solver.advance(5)

    def left_at_15_s(time_s):
        variance = sigma**2 + 2 * diffusivity * (15 - time_s)
        spread = sigma / np.sqrt(variance) * np.exp(-((point - [speed * time_s, 0, 0]) ** 2) / 2 / variance)
        return spread.prod() * np.exp(-perfusion * (15 - time_s))

    assert solver.rise_c[tuple(point + 14)] == pytest.approx(integrate.quad(left_at_15_s, 0, 10)[0], rel=1e-3)


def test_a_vessel_cools_as_finite_differences_say():
    solver = BioheatSolver(ThermalTissue(0.14, 0.01, Vessel((3, 0, 0))), (41, 41, 41), (0.5, 0.5, 0.5))
    solver.advance(15, [Spot(1, (2, 2, 2))])
    x, y, z = solver.axes_mm
    source, sink = np.exp(-(x**2 + y**2 + z**2) / 8), 0.01 + np.clip((1.5 - np.hypot(x - 3, z)) / 0.5 + 0.5, 0, 1)
    rise_c = np.zeros_like(source)
    for _ in range(300):
        curvature = sum(ndimage.correlate1d(rise_c, [-1, 16, -30, 16, -1], axis) for axis in range(3)) / 12 / 0.5**2
        rise_c += 0.05 * (0.14 * curvature - sink * rise_c + source)
    assert np.abs(solver.rise_c - rise_c).max() < 0.01 * rise_c.max()
    assert rise_c[26, 20, 20] < 0.2 * rise_c[14, 20, 20]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_phase_of_a_series_holds_its_temperature_and_its_drift(sign):
    series = heated_series(snr=np.inf, phase_sign=sign, drift_ppm_per_min=0.01, drift_slope_ppm_per_min=(0, 0.02))
    read_c = sign * np.angle(series.images * series.images[0].conj()) / RAD_PER_C
    drift_c = -(series.times_s - series.times_s[0])[:, None, None] / 60 * (1 + (np.arange(128) - 63.5) * 0.9375 / 50)
    assert np.abs(read_c - drift_c - series.change_c)[:, 30:98, 30:98].max() < 0.05
    assert not series.change_c[:7].any()
    assert series.change_c[26, 61, 70] == series.change_c.max() == pytest.approx(20)


def test_a_series_has_the_stated_noise_on_a_given_background():
    background = np.full((128, 128), 300j)
    assert (heated_series(background=background, peak_c=0).images - background).real.std() == pytest.approx(20, 0.01)


def test_sonications_add():
    first, both = (
        heated_series(n_frames=20, sonications=schedule).change_c[:, 61, 70]
        for schedule in ([(0, 9)], [(0, 9), (6 * 3.05, 9, 0.5)])
    )
    expected = first + 0.5 * np.roll(first, 6) * (np.arange(20) >= 6)
    assert both == pytest.approx(expected * 20 / expected.max(), abs=0.02)


def test_shapes_put_heat_where_they_say():
    def last(shape):
        source = Focus(shape, span_mm=7.5, turn_rad=0, orbit_s=1e6)
        return heated_series(n_frames=9, source=source).change_c[-1]

    assert last("two spots")[69, 70] == pytest.approx(14, abs=0.1)
    assert last("moving")[65, 70] == pytest.approx(20)
    assert last("elongated")[65, 70] > 4 * last("elongated")[61, 74]


def test_the_family_of_tissues_is_repeatable_and_varied():
    assert varied_tissue(3) == varied_tissue(3)
    assert np.ptp([varied_tissue(seed).tissue.diffusivity_mm2_s for seed in range(12)]) > 0.1


@pytest.mark.parametrize("changes", [{"phase_sign": 0}, {"focus": (200, 3)}, {"background": np.ones((3, 3))}])
def test_bad_settings_are_refused(changes):
    with pytest.raises(InputError):
        heated_series(**changes)
