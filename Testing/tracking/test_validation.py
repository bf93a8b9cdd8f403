import numpy as np
import pytest
from scipy.stats import linregress

import BiometricNavLib as bn


@pytest.fixture(scope="module")
def later_echoes(the_tissue):
    return the_tissue.afresh(3).echoes(np.linspace(1, 19, 100))


@pytest.fixture(scope="module")
def tracked_mm(a_table, later_echoes):
    return bn.track(a_table, later_echoes).position_mm[:, 0]


@pytest.mark.parametrize(("scale", "offset_mm"), [(1, 0), (1, 3), (2, 0), (-1, 0)])
def test_a_linear_reference_gives_its_slope_and_offset(a_table, later_echoes, tracked_mm, scale, offset_mm):
    result = bn.validate(a_table, later_echoes, scale * tracked_mm + offset_mm)
    assert result.slope == pytest.approx([1 / scale])
    assert result.r_squared == pytest.approx([1])
    assert result.offset_mm == pytest.approx([(1 - scale) * tracked_mm.mean() - offset_mm])
    assert result.residual_mm == pytest.approx([abs(1 - scale) * tracked_mm.std()])


def test_a_noisy_reference_with_holes_agrees_with_scipy(a_table, later_echoes, tracked_mm):
    reference_mm = tracked_mm + np.resize([2, -2], 100)
    reference_mm[:10] = np.nan
    result, fit = bn.validate(a_table, later_echoes, reference_mm), linregress(reference_mm[10:], tracked_mm[10:])
    assert [*result.slope, *result.r_squared, *result.residual_mm] == pytest.approx([fit.slope, fit.rvalue**2, 2])


def test_losses_show_over_time_and_stay_out_of_the_statistics(a_table, later_echoes, tracked_mm):
    result = bn.validate(a_table, later_echoes * (np.arange(100) < 75)[:, None], tracked_mm)
    assert result.valid_over_time.tolist() == [1] * 7 + [0.5, 0, 0]
    assert result.valid_fraction == 0.75
    assert result.slope == pytest.approx([1])


def test_what_cannot_be_measured_is_unknown(a_table, later_echoes, tracked_mm):
    assert "Residual (mm): unknown" in bn.validate(a_table, 0 * later_echoes, tracked_mm).summary()
    assert "Slope: unknown" in bn.validate(a_table, later_echoes, np.ones(100)).summary()


def test_a_reference_of_another_shape_is_refused(a_table, later_echoes):
    for shape in [(99,), (100, 2)]:
        with pytest.raises(bn.InputError):
            bn.validate(a_table, later_echoes, np.ones(shape))


def test_positions_that_are_unknown_or_still_give_no_slope(a_table, a_breathing_run):
    echoes = a_breathing_run[0][:60]
    assert np.isnan(bn.validate(a_table, echoes, np.full(60, 0.1)).slope).all()
    with pytest.raises(bn.InputError, match="No echo has a position"):
        bn.validate(a_table, echoes, np.full(60, np.nan))
